//! Runs plain functions: reads the rows that they name, lets each event decide in turn, and leaves
//! their changes to the transaction's last statement.

use std::{collections::BTreeSet, time::Duration};

use anyhow::anyhow;

use super::{
    Engine,
    classify::{Aborted, Fault},
    invoke::{BATCH_TIME, Ran, Runnable, checked},
    lock_watch::MAX_LOCK_WAIT,
    session::{Mode, Session},
};
use crate::{
    delivery::Blocker,
    handler::{Code, Decision, Stop},
    rows::{Place, RowSet},
    store::{Db, in_time, tables::TableRows},
    transition::caught,
};

/// An event whose function has its arguments, but for the rows.
struct Prepared<'a> {
    runnable: &'a Runnable<'a>,
    named: Vec<Place>,
    decision: anyhow::Result<Decision>,
}

impl Engine {
    /// The result is that of running the events one at a time: whenever a row in memory may differ
    /// from what the table would hold, the changes so far are written, and the row is read again.
    pub(super) async fn run_functions(
        &self,
        session: &mut Session<'_>,
        events: &[Runnable<'_>],
    ) -> Result<Ran, Aborted> {
        let (mut rows, prepared) = in_time(self.prepare_functions(&mut session.db, events)).await?;
        let named: Vec<_> = (prepared
            .iter()
            .map(|own| (own.runnable.place, own.named.clone())))
        .collect();
        self.read_rows(session, &mut rows, &named).await?;

        let (mut ran, started) = (Ran::default(), self.now());
        // The events whose changes have yet to be written.
        let mut unwritten = Vec::new();
        // Once a write has made all rows stale, the next is likely to as well.
        let mut reads_ahead = true;
        for (
            n,
            Prepared {
                runnable,
                named: own,
                decision,
            },
        ) in prepared.into_iter().enumerate()
        {
            if rows.must_write_before(&own)
                || rows.is_written_through(&own) && !unwritten.is_empty()
            {
                self.write_rows(session, &rows, &mut unwritten).await?;
                rows.set.forget_written(false);
            }
            if own.iter().any(|place| rows.set.slot(*place).is_unread()) {
                let last = if reads_ahead { named.len() } else { n + 1 };
                self.read_rows(session, &mut rows, &named[n..last]).await?;
            }

            let decide = || self.timed(runnable, || caught(|| Ok(decision?(&mut rows.set))));
            let answer = decide().unwrap_or_else(|error| Ok(Err(Stop::Failed(error))));
            let answer = answer
                .map_err(|error| Aborted::blaming(Fault::Failed(error), vec![runnable.place]))?;
            let answer = checked(
                &self.registry.handlers[runnable.handler],
                runnable.call,
                answer,
            );
            rows.set.end_event(answer.is_ok());
            unwritten.push(runnable.place);
            ran.answers.push((runnable.place, answer));

            if rows.must_write_after(&own) {
                let has_written = self.write_rows(session, &rows, &mut unwritten).await?;
                rows.set.forget_written(has_written);
                reads_ahead &= !has_written;
            }
            ran.out_of_time = self.now() > started + BATCH_TIME;
            if ran.out_of_time {
                break;
            }
        }
        Ok(Ran { rows, ..ran })
    }

    /// Decodes each event's arguments, and finds out which rows it names.
    async fn prepare_functions<'a>(
        &self,
        db: &mut Db<'_>,
        events: &'a [Runnable<'a>],
    ) -> sqlx::Result<(TableRows, Vec<Prepared<'a>>)> {
        let mut set = RowSet::default();
        let prepare = |runnable: &'a Runnable| {
            let Code::Function(code) = &self.registry.handlers[runnable.handler].spec.code else {
                unreachable!("plain functions share transactions only with each other")
            };
            let decision = caught(|| code(runnable.call, &mut set));
            Prepared {
                runnable,
                named: set.take_named(),
                decision,
            }
        };
        let mut prepared: Vec<_> = events.iter().map(prepare).collect();
        let mut layouts = Vec::new();
        for table in &set.tables {
            layouts.push(self.layouts.get(db, table.row_type, self.now()).await?);
        }
        for event in &mut prepared {
            if let Some(mismatch) = event
                .named
                .iter()
                .find_map(|(table, _)| layouts[*table].as_ref().err())
            {
                event.decision = Err(anyhow!("{mismatch}"));
            }
            if event.decision.is_err() {
                event.named.clear();
            }
        }
        let layouts = layouts.into_iter().map(Result::ok).collect();
        let is_first_run = events.iter().all(|event| event.reruns == 0);
        Ok((TableRows::new(set, layouts, is_first_run), prepared))
    }

    /// Locks and reads the rows of these events, each of which comes with its place in the job.
    async fn read_rows(
        &self,
        session: &mut Session<'_>,
        rows: &mut TableRows,
        events: &[(usize, Vec<Place>)],
    ) -> Result<(), Aborted> {
        let places: BTreeSet<_> = events
            .iter()
            .flat_map(|(_, named)| named)
            .copied()
            .collect();
        // A batch waits about as long as another may take. It then goes on without those that need the row.
        let max_wait = if events.len() > 1 {
            BATCH_TIME
        } else {
            MAX_LOCK_WAIT
        };
        let read = in_time(rows.read(&mut session.db, &places));
        let fault = match self.interrupt_if_blocked(session.pid, max_wait, read).await {
            (Ok(()), None) => return Ok(()),
            (_, Some(blocker)) if events.len() > 1 => {
                return Err(self
                    .blame_for_lock(session, rows, &places, events, blocker)
                    .await?);
            }
            (_, Some(blocker)) => Fault::Blocked(Some(blocker)),
            (Err(error), None) => Fault::of_library(error),
        };
        self.layouts.doubt(self.now());
        let have_rows = events.iter().filter(|(_, named)| !named.is_empty());
        Err(Aborted::blaming(
            fault,
            have_rows.map(|(place, _)| *place).collect(),
        ))
    }

    /// Gives up the transaction, and finds the events that need a locked row or table.
    async fn blame_for_lock(
        &self,
        session: &mut Session<'_>,
        rows: &TableRows,
        places: &BTreeSet<Place>,
        events: &[(usize, Vec<Place>)],
        blocker: Blocker,
    ) -> sqlx::Result<Aborted> {
        let (mut locked, mut locks) = (BTreeSet::new(), 0);
        for table in rows.in_lock_order() {
            let pid = in_time(session.start_over(Mode::Library)).await?;
            let find = in_time(rows.find_locked(&mut session.db, table, places));
            match self.interrupt_if_blocked(pid, Duration::ZERO, find).await {
                (Ok(found), None) => {
                    locks += found.len();
                    locked.extend(found);
                }
                (Err(error), None) => return Err(error),
                // The whole table is locked.
                (_, Some(_)) => {
                    locks += 1;
                    locked.extend(places.iter().filter(|place| place.0 == table));
                }
            }
        }
        if locked.is_empty() {
            let all = events.iter().map(|(place, _)| *place).collect();
            return Ok(Aborted::blaming(
                Fault::Conflict(anyhow!("its rows were locked")),
                all,
            ));
        }
        let waiting = events
            .iter()
            .filter(|(_, named)| named.iter().any(|place| locked.contains(place)));
        Ok(Aborted {
            // With several locks, it is not known who waits for which holder.
            each_is_at_fault: locks == 1,
            ..Aborted::blaming(
                Fault::Blocked(Some(blocker)),
                waiting.map(|(place, _)| *place).collect(),
            )
        })
    }

    /// Writes the changes of the `unwritten` events. Returns whether there were any.
    async fn write_rows(
        &self,
        session: &mut Session<'_>,
        rows: &TableRows,
        unwritten: &mut Vec<usize>,
    ) -> Result<bool, Aborted> {
        let (blamed, write) = (
            std::mem::take(unwritten),
            in_time(rows.write(&mut session.db)),
        );
        let fault = match self
            .interrupt_if_blocked(session.pid, MAX_LOCK_WAIT, write)
            .await
        {
            (Ok(has_written), None) => return Ok(has_written),
            (_, Some(blocker)) => Fault::Blocked(Some(blocker)),
            (Err(error), None) => self.fault_of_write(rows, error),
        };
        Err(Aborted::blaming(fault, blamed))
    }

    /// For an error from a statement that may have written the application's rows.
    pub(super) fn fault_of_write(&self, rows: &TableRows, error: sqlx::Error) -> Fault {
        self.layouts.doubt(self.now());
        match rows.lost_race(&error) {
            true => Fault::Conflict(error.into()),
            false => Fault::of_library(error),
        }
    }
}
