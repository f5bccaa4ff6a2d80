//! Metrics and spans. Labels come only from the code, never from events.

pub(crate) mod trace;

use std::time::Duration;

use metrics::{
    Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram, histogram,
};

use crate::{
    event::Ending,
    manifest::Registry,
    transition::{Mark, Micros},
};

const OUTCOMES: [Mark; 9] = [
    Mark::Done,
    Mark::Rejected,
    Mark::GaveUp,
    Mark::Noted,
    Mark::Skipped,
    Mark::Fenced,
    Mark::Called,
    Mark::Failed,
    Mark::Dead,
];

pub(crate) struct Meters {
    handlers: Vec<HandlerMeters>,
    /// By ending.
    durations: [Histogram; 2],
    windows: Histogram,
}

pub(crate) struct HandlerMeters {
    outcomes: [Counter; OUTCOMES.len()],
    time: Histogram,
}

impl Meters {
    pub fn new(registry: &Registry) -> Self {
        describe();
        let handlers = registry.handlers.iter().map(|own| HandlerMeters {
            outcomes: OUTCOMES.map(|mark| {
                counter!("saga_deliveries_total", "handler" => own.full_label().to_owned(), "outcome" => mark.as_str())
            }),
            time: histogram!("saga_handler_seconds", "handler" => own.full_label().to_owned()),
        });
        let durations = ["completed", "compensated"]
            .map(|ending| histogram!("saga_duration_seconds", "ending" => ending));
        Self {
            handlers: handlers.collect(),
            durations,
            windows: histogram!("saga_inconsistency_seconds"),
        }
    }

    pub fn handler(&self, n: usize) -> &HandlerMeters {
        &self.handlers[n]
    }

    /// A saga's last undo here came this long after its start.
    pub fn undone(&self, window: Micros) {
        self.windows.record(window as f64 / 1e6);
    }

    /// A saga ended this long after its start.
    pub fn ended(&self, ending: Ending, took: Micros) {
        self.durations[ending as usize].record(took as f64 / 1e6);
    }
}

impl HandlerMeters {
    pub fn count(&self, mark: Mark) {
        if let Some(outcome) = OUTCOMES.iter().position(|own| *own == mark) {
            self.outcomes[outcome].increment(1);
        }
    }

    pub fn took(&self, time: Duration) {
        self.time.record(time);
    }
}

fn describe() {
    describe_counter!(
        "saga_deliveries_total",
        "Events that a handler has had, by outcome."
    );
    describe_counter!(
        "saga_published_total",
        "Events that Kafka has acknowledged."
    );
    describe_counter!("saga_purged_total", "Sagas that retention has purged.");
    describe_histogram!("saga_handler_seconds", "The time of one call of a handler.");
    describe_histogram!("saga_duration_seconds", "From a saga's start to its end.");
    describe_histogram!(
        "saga_inconsistency_seconds",
        "From a saga's start to its last undo here."
    );
    describe_gauge!("saga_database_up", "1 if the database commits writes.");
    describe_gauge!(
        "saga_outbox_oldest_seconds",
        "The age of the oldest unsent event."
    );
    describe_gauge!(
        "saga_dead_letters",
        "Dead letters, up to 10,000 for each handler."
    );
    describe_gauge!(
        "saga_failing_compensation_oldest_seconds",
        "The age of the oldest undo that has failed."
    );
    describe_gauge!(
        "saga_locked_oldest_seconds",
        "The age of the oldest event that waits for a lock."
    );
    describe_gauge!(
        "saga_overdue",
        "Old sagas that have not ended and wait for no timer here."
    );
}
