//! Pausing, resuming and retiring a handler.

use std::time::Duration;

use super::{
    Admin, Batch, Cursor, HandlerAction, HandlerState, Result,
    dead::{BATCH, StoredEvent},
    refuse,
    session::bounded,
};
use crate::{
    engine::ROUTES_LAST,
    store::{
        Db,
        admin::{handlers, letters},
    },
};

impl Admin {
    /// Stops a handler on every instance. Its events are stored meanwhile, and its commands are
    /// refused. Once this returns, no further run of it starts. Says whether anything changed.
    pub async fn pause(&self, action: &HandlerAction) -> Result<bool> {
        bounded(self.set_state(action, "pause", HandlerState::Paused)).await
    }

    /// Lets a paused handler run again. Says whether anything changed.
    pub async fn resume(&self, action: &HandlerAction) -> Result<bool> {
        let changed = bounded(self.set_state(action, "resume", HandlerState::Active)).await?;
        self.engine.signals.due_in(Duration::ZERO);
        Ok(changed)
    }

    /// Stops storing events for a handler that this build lacks, and discards the next batch of
    /// those that are stored, which frees the sagas behind them. It refuses a compensation that
    /// has been triggered for a step that stands.
    ///
    /// Of a handler that this build has, it retires only the events that other builds gave it.
    pub async fn retire(&self, action: &HandlerAction) -> Result<Batch> {
        let HandlerAction { handler, after, by } = action;
        let note = by.note("its handler was retired ")?;
        if let Some(n) = self.engine.registry.find(handler) {
            let own = self.engine.registry.handlers[n].manifest();
            let label = own.full_label();
            let narrow = async {
                let mut writing = self.begin_writing().await?;
                if !crate::store::handlers::narrow(&mut writing.db(), &own).await? {
                    return refuse(format!(
                        "the running build has the handler `{label}`: deploy one without it first, or pause it"
                    ));
                }
                writing
                    .commit(
                        Vec::new(),
                        "retire",
                        &[format!("other builds' events for {label}")],
                        by,
                    )
                    .await?;
                Ok(Batch::default())
            };
            return bounded(narrow).await;
        }
        bounded(async {
            if after.is_none() {
                let mut reading = self.begin_reading().await?;
                owes_nothing(&mut reading.connection.db(), handler, None).await?;
                reading.end(()).await?;
            }
            self.set_state(action, "retire", HandlerState::Retired)
                .await?;
            let mut reading = self.begin_reading().await?;
            let after = after.as_ref().map_or("", |Cursor(_, saga)| saga);
            let sagas =
                letters::sagas_of_handler(&mut reading.connection.db(), handler, after, BATCH)
                    .await?;
            let (mut writing, locked, mut batch) =
                self.lock_batch(reading.end(sagas).await?).await?;
            let ids = locked.ids();
            owes_nothing(&mut writing.db(), handler, Some(&ids)).await?;
            let stored = StoredEvent::by_saga(
                letters::take_of_handler(&mut writing.db(), handler, &ids).await?,
            )?;
            let mut all_changes = locked.changes();
            for changes in &mut all_changes {
                for stored in stored.get(changes.saga).into_iter().flatten() {
                    stored.discard(changes, &note);
                    batch.done += 1;
                }
            }
            writing.commit(all_changes, "retire", &[], by).await?;
            Ok(batch)
        })
        .await
    }

    async fn set_state(
        &self,
        action: &HandlerAction,
        verb: &str,
        state: HandlerState,
    ) -> Result<bool> {
        let HandlerAction { handler, by, .. } = action;
        by.note("")?;
        let mut writing = self.begin_writing().await?;
        let known = handlers::known(&mut writing.db()).await?;
        let label = handlers::label(&known, handler);
        match known.iter().find(|known| known.manifest.id == *handler) {
            None => return refuse(format!("no build has had the handler `{handler}`")),
            Some(known) if known.state == HandlerState::Retired && state != known.state => {
                return refuse(format!(
                    "`{label}` is retired: starting a build that has it brings it back"
                ));
            }
            Some(_) => {}
        }
        let changed = handlers::set_state(&mut writing.db(), handler, state).await?;
        let subject = changed.then(|| format!("the handler {label}"));
        writing
            .commit(Vec::new(), verb, subject.as_slice(), by)
            .await?;
        if changed {
            // By then every instance has asked again, or does so before it takes an event.
            tokio::time::sleep(ROUTES_LAST).await;
        }
        Ok(changed)
    }
}

async fn owes_nothing(db: &mut Db<'_>, handler: &str, sagas: Option<&[String]>) -> Result<()> {
    let Some(saga) = letters::saga_to_undo(db, handler, sagas).await? else {
        return Ok(());
    };
    let known = handlers::known(db).await?;
    let label = handlers::label(&known, handler);
    refuse(format!(
        "`{label}` has yet to undo its step in the saga {saga}: deploy a build that has it, or settle it"
    ))
}
