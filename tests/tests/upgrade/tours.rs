//! The flow `tour`, which the hotel has in Rust and the worker in SQL. Both get the same sagas, each
//! named after the state in which the release leaves it.

use anyhow::Result;
use e2e::Database;

use crate::ledger::{self, add_fault, wait_for_entries};
use crate::stored::{wait_for_pending, wait_for_status};
use crate::system::System;

/// A time at which a tour has no need to sleep, whatever today's date is.
const LONG_AGO: &str = "timestamptz '2000-01-01 00:00Z'";

#[derive(Clone, Copy, PartialEq)]
enum Language {
    /// Hiring the guide is an outside call.
    Rust,
    /// Hiring the guide is a procedure.
    Sql,
}

/// The tours of one service.
pub struct Tours<'a> {
    db: &'a Database,
    language: Language,
}

impl<'a> Tours<'a> {
    pub fn both(system: &'a System) -> [Self; 2] {
        [
            (&system.hotel.db, Language::Rust),
            (&system.worker.db, Language::Sql),
        ]
        .map(|(db, language)| Self { db, language })
    }

    /// Starts a tour that leaves at the time that an SQL expression gives.
    fn start(&self, saga: &str, leaves: &str) -> Result<()> {
        let input = format!("jsonb_build_object('leaves', {leaves})");
        let sql = format!("SELECT saga.start_flow('tour', '{saga}', {input})");
        self.db.execute(&sql)
    }

    /// Starts a tour, and waits until it needs its payment and has only that wait's timeout stored.
    fn book(&self, saga: &str, leaves: &str) -> Result<()> {
        self.start(saga, leaves)?;
        wait_for_entries(self.db, saga, 2)?;
        wait_for_pending(self.db, saga, &["timer"])
    }

    fn wake(&self, saga: &str, event: &str) -> Result<()> {
        let sql = format!("SELECT saga.wake('{saga}', '{event}')");
        self.db.execute(&sql)
    }

    /// Leaves sagas in the states that last.
    pub fn stage(&self) -> Result<()> {
        if self.language == Language::Sql {
            self.db.execute(include_str!("tour.sql"))?;
        }
        self.book("tour-ended", LONG_AGO)?;
        self.wake("tour-ended", "Paid")?;
        wait_for_status(self.db, "tour-ended", "completed")?;
        self.book("tour-waiting", LONG_AGO)?;
        self.book("tour-waiting-to-decline", LONG_AGO)
    }

    /// Leaves sagas in the states that pass within seconds, or in which each retry waits longer.
    pub fn stage_last(&self) -> Result<()> {
        self.book("tour-half-undone", LONG_AGO)?;
        add_fault(self.db, "tour-half-undone", "undo reserve", "error")?;
        self.wake("tour-half-undone", "Declined")?;
        wait_for_entries(self.db, "tour-half-undone", 3)?;

        self.book("tour-sleeping", "now() + '15 s'")?;
        self.wake("tour-sleeping", "Paid")?;

        let (fault, entries) = match self.language {
            Language::Rust => ("hang", 2),
            Language::Sql => ("error", 1),
        };
        add_fault(self.db, "tour-hiring", "hire guide", fault)?;
        self.start("tour-hiring", LONG_AGO)?;
        // The answer comes before the flow has reached its wait, and must be kept.
        self.wake("tour-hiring", "Paid")?;
        wait_for_entries(self.db, "tour-hiring", entries)?;
        self.wait_until_staged()
    }

    fn wait_until_staged(&self) -> Result<()> {
        let hiring = match self.language {
            Language::Rust => "calling",
            Language::Sql => "retry",
        };
        wait_for_pending(self.db, "tour-hiring", &[hiring])?;
        wait_for_pending(self.db, "tour-half-undone", &["retry"])?;
        wait_for_pending(self.db, "tour-sleeping", &["timer"])
    }

    /// Requires that the kill came in time, and adds a saga that no handler has seen.
    pub fn stage_stopped(&self) -> Result<()> {
        self.wait_until_staged()?;
        self.start("tour-queued", LONG_AGO)
    }

    /// Answers the flows that wait.
    pub fn finish(&self) -> Result<()> {
        wait_for_status(self.db, "tour-waiting", "running")?;
        self.wake("tour-waiting", "Paid")?;
        self.wake("tour-queued", "Paid")?;
        self.wake("tour-waiting-to-decline", "Declined")
    }

    /// Waits for every saga's end, and requires that each thing was done exactly once.
    pub fn check(&self) -> Result<()> {
        let departed = ["reserve", "hire guide", "depart from seat 14"];
        let undone = ["reserve", "hire guide", "dismiss guide", "undo reserve"];
        // The call that was cut off is made again. The procedure's failed attempts left nothing.
        let mut hired = departed.to_vec();
        hired.extend((self.language == Language::Rust).then_some("hire guide"));
        for (saga, status, entries) in [
            ("tour-ended", "completed", &departed[..]),
            ("tour-queued", "completed", &departed),
            ("tour-waiting", "completed", &departed),
            ("tour-sleeping", "completed", &departed),
            ("tour-hiring", "completed", &hired),
            ("tour-waiting-to-decline", "compensated", &undone),
            ("tour-half-undone", "compensated", &undone),
        ] {
            wait_for_status(self.db, saga, status)?;
            ledger::check(self.db, saga, entries)?;
        }
        Ok(())
    }
}
