//! An open transaction holds a row that a tenth of the orders want.

use anyhow::{Context, Result, ensure};
use sqlx::Connection;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    healthy::{self, SPARE_CUSTOMER, SPARE_SKU},
    open_loop,
    trial::{POLL, Trial, wait_until_none},
};
use crate::{
    deployment::Deployment,
    report::Goal,
    servers::{APPLICATION, Servers},
    workload::{Fate, Order},
};

/// One for every nine healthy orders.
const BLOCKED_PER_SECOND: f64 = healthy::PER_SECOND / 9.0;
const BLOCKED_DECK: usize = 1_000;
/// No healthy order is for this amount, so it marks those that want the row.
const BLOCKED_CENTS: i64 = 1;
const AFTER_RELEASE_S: Goal = Goal::Under(30.0);

#[derive(Clone, Copy)]
pub enum Row {
    Stock,
    Account,
}

pub async fn run(trial: &mut Trial<'_>, row: Row) -> Result<()> {
    let (servers, deployment) = (trial.servers, &trial.deployment);
    let ledger = trial.healthy.ledger.as_ref().context("no ledger")?;
    let (service, lock, key) = match row {
        Row::Stock => (
            "inventory",
            "select from stock where sku = $1 for update",
            ledger.sku(SPARE_SKU),
        ),
        Row::Account => (
            "payment",
            "select from accounts where id = $1 for update",
            ledger.customer(SPARE_CUSTOMER),
        ),
    };
    let deck = wanting(row, &trial.healthy.deck);
    let request = |order| ledger.request(order).without_waiting();
    let requests: Vec<_> = deck.iter().map(request).collect();
    let mut orders = servers.connect(Some(deployment.database("order")?)).await?;
    let mut holder = servers.connect(Some(deployment.database(service)?)).await?;
    let mut transaction = holder.begin().await?;
    let locked = sqlx::query(lock).bind(key).execute(&mut *transaction);
    ensure!(locked.await?.rows_affected() == 1, "no row was locked");

    let (shop, length, patience) = (&deployment.shop, trial.length, trial.patience);
    let blocked = async {
        let release = Instant::now() + length;
        let offer = open_loop::offer(
            &shop.orders,
            &requests,
            BLOCKED_PER_SECOND,
            length,
            patience,
        );
        let unlock = async {
            sleep_until(release).await;
            Ok(transaction.rollback().await?)
        };
        let (answers, ()) = tokio::try_join!(offer, unlock)?;
        let (offered, accepted) = (answers.due, answers.accepted.iter().sum::<i64>());
        ensure!(
            accepted == offered as i64,
            "only {accepted} of the {offered} orders that want the row were accepted"
        );
        let left = async || {
            let count =
                "select count(*) from orders where amount_cents = $1 and status = 'confirmed'";
            let confirmed = sqlx::query_scalar::<_, i64>(count).bind(BLOCKED_CENTS);
            Ok(accepted - confirmed.fetch_one(&mut orders).await?)
        };
        wait_until_none("unconfirmed orders that wanted the row", patience, left).await?;
        Ok((offered, release.elapsed()))
    };
    let mut connections = 0;
    let (healthy, blocked) = tokio::select! {
        both = async { tokio::join!(trial.healthy.place(shop, length), blocked) } => both,
        failed = watch_connections(servers, deployment, &mut connections) => return failed,
    };

    let findings = &mut trial.findings;
    findings.note("most connections of a service", connections as f64);
    let (waited, time) = match blocked {
        Ok(blocked) => blocked,
        Err(error) => {
            findings.check(healthy);
            return Err(error);
        }
    };
    findings.note("orders that waited", waited as f64);
    findings.judge("last after release, s", time.as_secs_f64(), AFTER_RELEASE_S);
    healthy?;
    let ledger = trial.healthy.ledger.as_mut().context("no ledger")?;
    ledger.book(&deck, waited);
    ledger.audit(shop).await
}

/// Good orders that want the row, and share their other rows with healthy orders.
fn wanting(row: Row, healthy: &[Order]) -> Vec<Order> {
    let good = healthy.iter().filter(|order| order.fate == Fate::Confirmed);
    let mut deck: Vec<_> = good.rev().take(BLOCKED_DECK).cloned().collect();
    for order in &mut deck {
        order.cents = BLOCKED_CENTS;
        match row {
            Row::Stock => order.lines[0].0 = SPARE_SKU,
            Row::Account => order.customer = SPARE_CUSTOMER,
        }
    }
    deck
}

/// Raises `most` to the connections that the server has for any one service. It ends only by
/// failing. The server's count is the one that matters: it includes queries whose client has left.
async fn watch_connections(
    servers: &Servers,
    deployment: &Deployment,
    most: &mut i64,
) -> Result<()> {
    let names: Vec<_> = deployment.databases.iter().map(|(_, name)| name).collect();
    let mut server = servers.connect(None).await?;
    loop {
        let count = sqlx::query_scalar(
            "select count(*) from pg_stat_activity
             where datname = any ($1) and backend_type = 'client backend' and application_name <> $2
             group by datname order by 1 desc",
        );
        let count = count.bind(&names).bind(APPLICATION);
        *most = (count.fetch_optional(&mut server).await?.unwrap_or(0)).max(*most);
        sleep(POLL).await;
    }
}
