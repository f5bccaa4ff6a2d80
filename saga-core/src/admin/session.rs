//! The two kinds of transaction that the admin API has: one that reads, and one that writes.

use std::time::Duration;

use super::{Admin, AdminError, By, HandlerState, Result};
use crate::{
    engine::Engine,
    store::{
        self, Db, PooledConnection, Read, SagaRead, TransactionChanges,
        admin::{self as sql, handlers::Known},
        in_time,
    },
    transition::{Context, History, SagaChanges, Want},
};

/// The longest that one request takes, whatever hangs.
const REQUEST: Duration = Duration::from_secs(12);

/// How often, and how long apart, the locks of sagas that are at work are asked for.
const LOCK_TRIES: usize = 10;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

/// Gives up on a request whose database seems gone. That closes its connection.
pub(super) async fn bounded<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| {
        Err(AdminError::Unavailable(
            "the service did not finish in time".to_owned(),
        ))
    };
    tokio::time::timeout(REQUEST, request)
        .await
        .unwrap_or_else(late)
}

/// A transaction that sees one moment.
pub(super) struct ReadTransaction {
    pub connection: PooledConnection,
    pub handlers: Vec<Known>,
    /// The handlers that this build lacks, and that would run if a build had them.
    pub absent: Vec<String>,
}

impl ReadTransaction {
    pub async fn end<T>(mut self, value: T) -> Result<T> {
        self.connection.db().run("COMMIT").await?;
        self.connection.release();
        Ok(value)
    }
}

/// A transaction that may hold the locks of some sagas.
pub(super) struct WriteTransaction<'a> {
    engine: &'a Engine,
    connection: PooledConnection,
    /// What it writes besides the changes of its sagas.
    pub writes: TransactionChanges,
}

/// The sagas whose locks a [`WriteTransaction`] holds.
pub(super) struct Locked {
    context: Context,
    pub sagas: Vec<(String, History)>,
    /// How many it did not get.
    pub busy: u64,
}

impl Admin {
    pub(super) async fn begin_reading(&self) -> Result<ReadTransaction> {
        let mut connection = self.engine.database.connection().await?;
        sql::begin_reading(&mut connection.db()).await?;
        let handlers = sql::handlers::known(&mut connection.db()).await?;
        let absent = (handlers.iter())
            .filter(|known| known.state != HandlerState::Paused)
            .map(|known| known.manifest.id.clone())
            .filter(|id| self.engine.registry.find(id).is_none())
            .collect();
        Ok(ReadTransaction {
            connection,
            handlers,
            absent,
        })
    }

    pub(super) async fn begin_writing(&self) -> Result<WriteTransaction<'_>> {
        Ok(self.lock_sagas(Vec::new(), &[]).await?.0)
    }

    /// Locks `sagas`, and reads the entries of the handlers `wanted`.
    pub(super) async fn lock_sagas(
        &self,
        sagas: Vec<String>,
        wanted: &[&str],
    ) -> Result<(WriteTransaction<'_>, Locked)> {
        let mut connection = self.engine.database.connection().await?;
        let db = &mut connection.db();
        // With nothing wanted, only the heads would be read.
        let wants =
            || (wanted.iter().map(|handler| Want::All(handler))).chain([Want::Event("-", "")]);
        let reads = sagas.iter().map(|id| SagaRead {
            id,
            wants: wants().collect(),
            wants_states: false,
            timer: None,
        });
        let read = Read {
            sagas: reads.collect(),
            all_timers: true,
            timeout: REQUEST,
            most_bytes: usize::MAX,
        };
        db.run(store::BEGIN).await?;
        let mut histories = store::lock_and_read(db, &read).await?.histories;
        for _ in 0..LOCK_TRIES {
            if histories.iter().all(Option::is_some) {
                break;
            }
            tokio::time::sleep(LOCK_PAUSE).await;
            histories = store::lock_and_read(db, &read).await?.histories;
        }
        db.run(sql::SETTINGS).await?;
        let locked = Locked {
            context: self.engine.context(db).await?,
            busy: histories.iter().filter(|history| history.is_none()).count() as u64,
            sagas: (sagas.into_iter().zip(histories))
                .filter_map(|(saga, history)| Some((saga, history?)))
                .collect(),
        };
        let transaction = WriteTransaction {
            engine: &self.engine,
            connection,
            writes: TransactionChanges::default(),
        };
        Ok((transaction, locked))
    }

    /// The same for one saga, which it must get.
    pub(super) async fn lock_saga(
        &self,
        saga: &str,
        wanted: &[&str],
    ) -> Result<(WriteTransaction<'_>, Locked)> {
        super::check_saga(saga)?;
        let (transaction, locked) = self.lock_sagas(vec![saga.to_owned()], wanted).await?;
        match locked.busy {
            0 => Ok((transaction, locked)),
            _ => Err(AdminError::Unavailable(
                "a handler is at work on this saga: try again".to_owned(),
            )),
        }
    }
}

impl Locked {
    pub fn ids(&self) -> Vec<String> {
        self.sagas.iter().map(|(saga, _)| saga.clone()).collect()
    }

    /// Empty changes for each of the sagas that the service has heard of.
    pub fn changes(&self) -> Vec<SagaChanges<'_>> {
        let known = self
            .sagas
            .iter()
            .filter(|(_, history)| history.head.is_some());
        known
            .map(|(saga, history)| SagaChanges::new(&self.context, saga, history))
            .collect()
    }
}

impl WriteTransaction<'_> {
    pub fn db(&mut self) -> Db<'_> {
        self.connection.db()
    }

    /// Records the action once for each of `subjects`, writes `changes`, and commits.
    pub async fn commit(
        mut self,
        changes: Vec<SagaChanges<'_>>,
        action: &str,
        subjects: &[String],
        by: &By,
    ) -> Result<()> {
        let db = &mut self.connection.db();
        sql::actions::record(db, action, subjects, by).await?;
        changes.iter().for_each(|changes| self.writes.add(changes));
        let moved = in_time(self.writes.write(db, false, &Default::default())).await?;
        in_time(db.run("COMMIT")).await?;
        self.connection.release();
        let mut follow_ups = Vec::new();
        for mut changes in changes {
            self.engine.report(&changes, &tracing::Span::none());
            follow_ups.append(&mut changes.follow_ups);
        }
        self.engine.pass_on_work(&self.writes, follow_ups, moved);
        if let [first, more @ ..] = subjects {
            tracing::info!(
                action,
                subject = first,
                more = more.len(),
                who = by.who,
                "an operator acted"
            );
        }
        Ok(())
    }
}
