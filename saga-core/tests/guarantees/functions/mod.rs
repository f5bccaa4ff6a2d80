//! Plain functions: the library reads and writes their rows in batches, with the result of running
//! their events one at a time.

mod columns;
mod equivalence;
mod locks;
mod mismatches;

use saga_core::{Event, prelude::*};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::world::{Instance, World};

const ACCOUNTS: &str = "
    CREATE TABLE accounts (
        id text PRIMARY KEY,
        cents bigint NOT NULL CHECK (cents < 1000000),
        note text NOT NULL DEFAULT 'new'
    )";

#[derive(Row)]
#[row(table = "accounts", key = id)]
struct Account {
    id: String,
    cents: i64,
}

#[derive(Event, Serialize, Deserialize)]
struct Credit {
    account: String,
    cents: i64,
}

fn credit_of(account: &str, cents: i64) -> Credit {
    let account = account.to_owned();
    Credit { account, cents }
}

/// Opens the account if it is new.
#[handler(retries = 0)]
fn credit(asked: Credit, #[key(asked.account)] account: &mut Option<Account>) {
    let (id, cents) = (asked.account, 0);
    account.get_or_insert(Account { id, cents }).cents += asked.cents;
}

async fn world_with(tables: &str) -> World {
    let world = World::new().await;
    world.sql(tables).await;
    world
}

impl Instance {
    /// Emits each event for a new saga, all in one transaction, so that they make one batch.
    async fn batch<E: Event>(&self, prefix: &str, events: impl IntoIterator<Item = E>) {
        let mut tx = self.pool().begin().await.unwrap();
        for (n, event) in events.into_iter().enumerate() {
            let saga = format!("{prefix}{n:04}");
            self.emit(&mut tx, &saga, event).await.unwrap();
        }
        tx.commit().await.unwrap();
    }
}

impl World {
    /// Another session, in a transaction that has run `sql`.
    async fn holding(&self, sql: &str) -> PgConnection {
        let mut session = PgConnection::connect(&self.url).await.unwrap();
        let statements = sqlx::raw_sql(AssertSqlSafe(format!("BEGIN; {sql}")));
        statements.execute(&mut session).await.unwrap();
        session
    }

    /// Waits until some statement waits for a lock, or an event has been stored because one did.
    async fn blocked(&self) {
        let sql = "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')
            OR EXISTS (SELECT FROM saga.pending WHERE reason = 'lock')";
        self.expect(sql, &["t"]).await;
    }

    /// How many transactions have run handlers.
    async fn transactions(&self) -> usize {
        let sql = "SELECT count(DISTINCT xmin::text) FROM saga.journal WHERE handler <> ''";
        self.sql(sql).await[0].parse().unwrap()
    }
}

async fn commit(mut session: PgConnection) {
    sqlx::raw_sql("COMMIT").execute(&mut session).await.unwrap();
}
