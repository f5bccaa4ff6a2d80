//! A batch gives what its events would give one at a time.

use std::collections::BTreeMap;

use saga_core::{Handler, prelude::*};

use super::{ACCOUNTS, Account, credit, credit_of, world_with};

/// Every event counts itself here, which shows the order that they ran in.
#[derive(Row)]
#[row(table = "turns", key = id)]
struct Turn {
    id: i32,
    taken: i64,
}

const TURNS: &str = "CREATE TABLE turns (id integer PRIMARY KEY, taken bigint NOT NULL); INSERT INTO turns VALUES (1, 0)";

/// Another struct for the same table, with the column that has a default.
#[derive(Row)]
#[row(table = "accounts", key = id)]
struct Noted {
    id: String,
    cents: i64,
    note: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Ending {
    Succeeds,
    Rejects,
    Fails,
    Panics,
}

/// Moves a cent. An account is opened when it is paid, and closed when it has paid with nothing in it.
#[derive(Clone, Debug, Event, Serialize, Deserialize)]
struct Move {
    from: String,
    to: String,
    ending: Ending,
}

#[derive(Clone, Debug, Event, Serialize, Deserialize)]
struct Note {
    account: String,
}

/// What an event saw, and how many had succeeded before it.
#[derive(Event, Serialize, Deserialize)]
struct Saw {
    turn: i64,
    found: String,
}

#[step(retries = 0)]
fn shift(
    asked: Move,
    #[key(1)] turn: &mut Turn,
    #[keys([asked.from, asked.to])] accounts: &mut Rows<Account>,
) -> Outcome<Saw, Saw> {
    let found = [&asked.from, &asked.to].map(|id| accounts.get(id).map(|own| own.cents));
    let saw = Saw {
        turn: turn.taken,
        found: format!("{found:?}"),
    };
    turn.taken += 1;
    match accounts.get_mut(&asked.from) {
        Some(from) if from.cents > 0 => from.cents -= 1,
        _ => _ = accounts.remove(&asked.from),
    }
    let id = asked.to.clone();
    accounts
        .get_or_insert_with(&asked.to, || Account { id, cents: 0 })
        .cents += 1;
    match asked.ending {
        Ending::Succeeds => Ok(saw),
        Ending::Rejects => reject(saw),
        Ending::Fails => Err(permanent(anyhow::anyhow!("no")))?,
        Ending::Panics => panic!("no"),
    }
}

#[handler]
fn note(
    asked: Note,
    #[key(1)] turn: &mut Turn,
    #[key(asked.account)] account: Option<&mut Noted>,
) -> Saw {
    let found = account.as_ref().map(|own| (own.cents, own.note.clone()));
    account.into_iter().for_each(|own| own.note.push('+'));
    turn.taken += 1;
    Saw {
        turn: turn.taken - 1,
        found: format!("{found:?}"),
    }
}

/// The table, as running one event at a time would leave it.
#[derive(Default)]
struct Model(BTreeMap<String, (i64, String)>);

impl Model {
    fn shift(&mut self, asked: &Move) -> String {
        let found = [&asked.from, &asked.to].map(|id| self.0.get(id).map(|own| own.0));
        if matches!(asked.ending, Ending::Succeeds) {
            match self.0.get_mut(&asked.from) {
                Some(from) if from.0 > 0 => from.0 -= 1,
                // A row that one event removes and puts back is only changed.
                _ if asked.from == asked.to => {}
                _ => _ = self.0.remove(&asked.from),
            }
            self.0
                .entry(asked.to.clone())
                .or_insert((0, "new".to_owned()))
                .0 += 1;
        }
        format!("{found:?}")
    }

    fn note(&mut self, asked: &Note) -> String {
        let found = self.0.get(&asked.account).cloned();
        self.0
            .entry(asked.account.clone())
            .and_modify(|own| own.1.push('+'));
        format!("{found:?}")
    }
}

#[tokio::test]
async fn random_events_on_two_instances_give_the_result_of_one_at_a_time() {
    let world = world_with(&format!("{ACCOUNTS}; {TURNS}")).await;
    let specs = || [shift::spec(), note::spec()];
    let (one, _other) = tokio::join!(world.start(specs()), world.start(specs()));
    let mut random = fastrand::Rng::with_seed(14);
    let endings = [Ending::Rejects, Ending::Fails, Ending::Panics];
    let mut tx = world.pool.begin().await.unwrap();
    for n in 0..800 {
        let [from, to] = [(); 2].map(|()| {
            random
                .alphabetic()
                .to_ascii_lowercase()
                .min('h')
                .to_string()
        });
        let ending = endings
            .get(random.usize(..12))
            .copied()
            .unwrap_or(Ending::Succeeds);
        let saga = n.to_string();
        match random.u8(..4) {
            0 => one.emit(&mut tx, &saga, Note { account: from }).await,
            _ => one.emit(&mut tx, &saga, Move { from, to, ending }).await,
        }
        .unwrap();
    }
    tx.commit().await.unwrap();
    world.count("saga.pending WHERE state <> 'dead'", 0).await;

    let ran = "SELECT event_type, data, emitted::json #>> '{0,data,found}' FROM saga.journal
        WHERE outcome IN ('done', 'rejected') ORDER BY (emitted::json #>> '{0,data,turn}')::int, outcome DESC";
    let ran: Vec<(String, String, String)> =
        sqlx::query_as(ran).fetch_all(&world.pool).await.unwrap();
    assert!(ran.len() > 600);
    let mut model = Model::default();
    for (name, data, found) in ran {
        let expected = match &*name {
            "Move" => model.shift(&serde_json::from_str(&data).unwrap()),
            _ => model.note(&serde_json::from_str(&data).unwrap()),
        };
        assert_eq!(found, expected, "{name} {data}");
    }
    let rows = model
        .0
        .iter()
        .map(|(id, (cents, note))| format!("{id} {cents} {note}"));
    assert_eq!(
        world.sql("TABLE accounts ORDER BY id").await,
        Vec::from_iter(rows)
    );
    assert!(
        world.transactions().await < 700,
        "the events were not batched"
    );
}

#[tokio::test]
async fn a_write_that_fails_blames_one_event() {
    let world = world_with(ACCOUNTS).await;
    let instance = world.start([credit::spec()]).await;
    let cents = |n| if n == 37 { 1_000_000 } else { 1 };
    instance
        .batch(
            "s",
            (0..100).map(|n| credit_of(&format!("a{}", n % 5), cents(n))),
        )
        .await;
    assert!(
        world
            .dead_letter("s0037")
            .await
            .contains("accounts_cents_check")
    );
    world.count("saga.pending", 1).await;
    assert_eq!(world.sql("SELECT sum(cents) FROM accounts").await, ["99"]);
    world
        .count("saga.journal WHERE outcome IN ('failed', 'dead')", 1)
        .await;
}

#[tokio::test]
async fn a_row_trigger_sees_each_change_also_if_it_is_added_later() {
    let world = world_with(ACCOUNTS).await;
    let instance = world.start([credit::spec()]).await;
    instance.submit("first", credit_of("a", 0)).await.unwrap();
    let trigger = "
        CREATE TABLE audit (n serial, cents bigint);
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO audit (cents) VALUES (NEW.cents);
            UPDATE accounts SET cents = cents + 1 WHERE id = 'fees';
            RETURN NULL;
        END $$;
        CREATE TRIGGER audit AFTER UPDATE ON accounts FOR EACH ROW WHEN (NEW.id = 'a') EXECUTE FUNCTION audit();
        INSERT INTO accounts VALUES ('fees', 0);
        SELECT pg_sleep(1)";
    world.sql(trigger).await;
    let account = |n| if n % 2 == 0 { "a" } else { "fees" };
    instance
        .batch("s", (0..60).map(|n| credit_of(account(n), 1)))
        .await;
    world.idle().await;
    let each: Vec<_> = (1..=30).map(|cents| cents.to_string()).collect();
    assert_eq!(world.sql("SELECT cents FROM audit ORDER BY n").await, each);
    assert_eq!(
        world
            .sql("SELECT id, cents FROM accounts ORDER BY id")
            .await,
        ["a 30", "fees 60"]
    );
    world.assert_nothing_failed().await;
}

#[tokio::test]
async fn later_events_see_what_a_statement_trigger_wrote() {
    let world = world_with(ACCOUNTS).await;
    let trigger = "
        CREATE FUNCTION fee() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            UPDATE accounts SET cents = cents + 1 WHERE id = 'fees';
            RETURN NULL;
        END $$;
        INSERT INTO accounts VALUES ('fees', 0);
        CREATE TRIGGER fee AFTER INSERT ON accounts FOR EACH STATEMENT EXECUTE FUNCTION fee()";
    world.sql(trigger).await;
    let instance = world.start([credit::spec()]).await;
    let credits = (0..20).flat_map(|n| [credit_of(&n.to_string(), 1), credit_of("fees", 10)]);
    instance.batch("s", credits).await;
    world.idle().await;
    let fees = "SELECT cents FROM accounts WHERE id = 'fees'";
    assert_eq!(world.sql(fees).await, ["220"]);
    world.assert_nothing_failed().await;
}

#[tokio::test]
async fn two_spellings_of_one_key_are_one_row() {
    let table = "CREATE TABLE accounts (id character(3) PRIMARY KEY, cents bigint NOT NULL)";
    let world = world_with(table).await;
    let instance = world.start([credit::spec()]).await;
    instance
        .batch(
            "s",
            (0..30).map(|n| credit_of(["a", "a ", "a  "][n % 3], 1)),
        )
        .await;
    world.idle().await;
    assert_eq!(world.sql("SELECT cents FROM accounts").await, ["30"]);
    world.assert_nothing_failed().await;
}

#[derive(Row)]
#[row(table = "cards", key = id)]
struct Card {
    id: String,
}

#[derive(Event, Serialize, Deserialize)]
struct Close;

#[handler]
fn close(
    _: Close,
    #[key("a")] account: &mut Option<Account>,
    #[key("c")] card: Option<&Card>,
) -> Saw {
    let found = format!("{} {}", account.take().is_some(), card.is_some());
    Saw { turn: 0, found }
}

#[tokio::test]
async fn a_delete_that_cascades_is_seen_by_the_next_event() {
    let cards = "CREATE TABLE cards (id text PRIMARY KEY, account text REFERENCES accounts ON DELETE CASCADE);
        INSERT INTO accounts VALUES ('a', 0); INSERT INTO cards VALUES ('c', 'a')";
    let world = world_with(&format!("{ACCOUNTS}; {cards}")).await;
    let instance = world.start([close::spec()]).await;
    instance.batch("s", [Close, Close, Close]).await;
    let saw = "SELECT emitted::json #>> '{0,data,found}' FROM saga.journal WHERE outcome = 'done' ORDER BY 1";
    world
        .expect(saw, &["false false", "false false", "true true"])
        .await;
}
