//! Gets a service's database ready.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use sqlx::Connection;
use tokio::time::{Instant, sleep};

use super::Service;
use crate::{
    engine::ROUTES_LAST,
    manifest::Manifest,
    store::{self, Database, grants, handlers, in_time, migrate, tables::Layout},
};

const INSUFFICIENT_PRIVILEGE: &str = "42501";
const ASK_THE_OWNER: &str = "the role may not set up the database: have its owner run the SQL of \
    `--print-sql`, or of `Service::setup_sql`";

/// Migrates and declares the handlers, waiting through any outage.
pub(super) async fn prepare(
    database: &Database,
    manifest: &Manifest,
    service: &Service,
) -> Result<()> {
    for attempt in 0_u64.. {
        let prepared = tokio::select! {
            prepared = try_prepare(database, manifest, service) => prepared,
            never = log_upgrade(database) => match never {},
        };
        let Err(error) = prepared else {
            break;
        };
        let cause = error
            .chain()
            .find_map(|cause| cause.downcast_ref::<sqlx::Error>());
        // A certificate that is refused comes as an I/O error too.
        let refused = matches!(cause, Some(sqlx::Error::Io(io)) if io.kind() == std::io::ErrorKind::InvalidData);
        match cause {
            Some(cause) if store::is_outage(cause) && !refused => {
                if attempt % 10 == 0 {
                    tracing::warn!(error = %cause, "waiting for the database");
                }
            }
            Some(cause) if is_forbidden(cause) => return Err(error.context(ASK_THE_OWNER)),
            _ => return Err(error),
        }
        sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

/// Says once a second how far an upgrade is, whether this instance runs it or waits for it.
async fn log_upgrade(database: &Database) -> Infallible {
    let started = Instant::now();
    loop {
        sleep(Duration::from_secs(1)).await;
        let step = async {
            let mut connection = database.autocommit().await?;
            let step = in_time(migrate::upgrade_step(&mut connection.db())).await?;
            connection.release().await.map(|()| step)
        };
        if let Ok(Some(step)) = step.await {
            tracing::info!(
                step,
                seconds = started.elapsed().as_secs(),
                "upgrading the database"
            );
        }
    }
}

async fn try_prepare(database: &Database, manifest: &Manifest, service: &Service) -> Result<()> {
    let mut connection = database
        .connection()
        .await
        .context("cannot connect to the database")?;
    let mut tx = in_time(connection.raw().begin_with(store::BEGIN)).await?;
    let db = &mut database.schema.on(&mut tx);
    check_encoding(&in_time(migrate::encoding(db)).await?)?;
    migrate::lock(db).await?;
    migrate::ours(db)
        .await
        .context("cannot migrate the database")?;
    // Else the service would be ready, and fail on its first event.
    if let Some(privilege) = grants::lacking(db, None).await?.first() {
        bail!("{ASK_THE_OWNER}: it lacks {privilege}");
    }
    let owner = handlers::claim_database(db, &manifest.service).await?;
    check_owner(&manifest.service, &owner)?;
    // After that check, since another service's migrations would only look like changed ones.
    if let Some(migrations) = &service.migrations {
        migrate::theirs(db, migrations)
            .await
            .context("cannot migrate the database")?;
    }
    for row_type in service.row_types() {
        Layout::of(db, row_type).await??;
    }
    handlers::declare(db, manifest).await?;
    tx.commit().await?;
    connection.release();
    Ok(())
}

pub(super) fn is_forbidden(error: &sqlx::Error) -> bool {
    store::code(error).is_some_and(|code| code == INSUFFICIENT_PRIVILEGE)
}

pub(super) fn check_encoding(encoding: &str) -> Result<()> {
    ensure!(
        encoding == "UTF8",
        "the database's encoding is {encoding}, and it must be UTF8"
    );
    Ok(())
}

pub(super) fn check_owner(own: &str, owner: &str) -> Result<()> {
    ensure!(
        own == owner,
        "this database belongs to the service `{owner}`, and `{own}` needs one of its own"
    );
    Ok(())
}

/// Waits until every running instance knows of this build's handlers.
pub(super) async fn let_others_learn(database: &Database) {
    let ago = async {
        let mut connection = database.autocommit().await?;
        let ago = in_time(handlers::changed_ago(&mut connection.db())).await?;
        connection.release().await.map(|()| ago)
    };
    if let Some(ago) = ago.await.unwrap_or(Some(0)) {
        sleep(ROUTES_LAST.saturating_sub(Duration::from_micros(ago.max(0).unsigned_abs()))).await;
    }
}
