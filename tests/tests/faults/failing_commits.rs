//! PostgreSQL answers queries, but no commit can succeed.

use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::Role::{self, Order, Payment};
use e2e::{Basket, Request, Shop, eventually, together, unique};
use serde_json::{Value, json};
use stack::Postgres;

use crate::connections::{POOL, ensure_within_pool};
use crate::{ensure_no_attempt_spent, shop_on_own_postgres};

/// A command for the order service, and a transaction of the route's own for the payment service.
fn write(shop: &Shop, role: Role) -> Request {
    match role {
        Order => (shop.orders).post("/orders", Basket::unknown().order(1, "1.00")),
        _ => {
            let path = format!("/accounts/{}/deposits", unique("U"));
            shop.accounts.post(&path, json!({ "amount": "1.00" }))
        }
    }
}

/// Requires that the service acknowledges no write from `begin` to `end`, and says why.
fn reports_it(
    role: Role,
    begin: impl Fn(&Postgres, &Shop) -> Result<()>,
    end: impl Fn(&Postgres, &Shop) -> Result<()>,
) -> Result<()> {
    let (postgres, mut shop) = shop_on_own_postgres()?;
    shop[role].set("DATABASE_CONNECTIONS", POOL).start()?;
    write(&shop, role).send()?.success::<Value>()?;
    let (api, logged) = (shop[role].api.clone(), shop[role].log().len());

    begin(&postgres, &shop)?;
    together(2 * POOL, |_| write(&shop, role).expect(503))?;
    eventually("/readyz and the log to tell", || {
        let impatient = || write(&shop, role).timeout(Duration::from_millis(500));
        for answer in together(POOL, |_| Ok(impatient().send()))?.iter().flatten() {
            assert_eq!(answer.status, 503, "{}", answer.text());
        }
        let answer = api.get("/readyz").send()?;
        let body: Value = serde_json::from_slice(&answer.body)?;
        ensure!(answer.status == 503, "/readyz says {body}");
        ensure!(body["reason"].is_string(), "no reason in {body}");
        let told = shop[role].log()[logged..].contains("commits");
        ensure!(told, "the log does not speak of commits");
        Ok(())
    })?;
    ensure_within_pool(&shop, role)?;
    api.get("/healthz").expect(200)?;

    // A load balancer sends nothing to a service that is not ready, so it must notice by itself.
    end(&postgres, &shop)?;
    shop[role].wait_for("/readyz")?;
    eventually("a write", || write(&shop, role).send()?.success::<Value>())?;
    ensure_no_attempt_spent(&shop)
}

fn name_standby(postgres: &Postgres, name: &str) -> Result<()> {
    let setting = format!("alter system set synchronous_standby_names = '{name}'");
    postgres.sql("postgres", &setting)?;
    postgres
        .sql("postgres", "select pg_reload_conf()")
        .map(drop)
}

fn absent_standby(role: Role) -> Result<()> {
    let begin = |postgres: &Postgres, shop: &Shop| {
        name_standby(postgres, "absent")?;
        // The server takes the setting up a moment later. A write that hangs shows that it has.
        eventually("a commit to hang", || {
            let _ = write(shop, role).timeout(Duration::from_millis(500)).send();
            ensure!(shop.db(role).connections("wait_event = 'SyncRep'")? > 0);
            Ok(())
        })
    };
    reports_it(role, begin, |postgres, _| name_standby(postgres, ""))
}

#[test]
fn an_absent_standby_under_commands() -> Result<()> {
    absent_standby(Order)
}

#[test]
fn an_absent_standby_under_a_routes_own_transactions() -> Result<()> {
    absent_standby(Payment)
}

/// Every new row fails as it does when its table cannot grow. Reads and empty commits still work.
const FILL_DISK: &str = "
    create function disk_full() returns trigger language plpgsql as $$ begin
        raise disk_full using message = 'could not extend file: No space left on device';
    end $$;
    do $$ declare name text; begin
        for name in select format('%I.%I', schemaname, tablename) from pg_tables
            where schemaname in ('saga', 'public')
        loop
            execute format('create trigger disk_full before insert or update on %s
                for each row execute function disk_full()', name);
        end loop;
    end $$";

fn full_disk(role: Role) -> Result<()> {
    // Either statement can lose a deadlock with the service, since it locks every table.
    let run = |shop: &Shop, sql| eventually("the tables", || shop.db(role).execute(sql));
    reports_it(
        role,
        |_, shop| run(shop, FILL_DISK),
        |_, shop| run(shop, "drop function disk_full cascade"),
    )
}

#[test]
fn a_full_disk_under_commands() -> Result<()> {
    full_disk(Order)
}

#[test]
fn a_full_disk_under_a_routes_own_transactions() -> Result<()> {
    full_disk(Payment)
}
