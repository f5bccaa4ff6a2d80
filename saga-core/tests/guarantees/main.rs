//! The guarantees of `docs/guarantees.md`, held by live services on real PostgreSQL and Kafka.

#[path = "../../src/store/tests/database.rs"]
mod database;
mod kinds;
mod observe;
mod script;
mod topics;
mod world;

mod admission;
mod atomic;
mod backlogs;
mod backoff;
mod bad_data;
mod batches;
mod busy_pool;
mod calls;
mod commands;
mod crashes;
mod deploys;
mod emit;
mod functions;
mod instances;
mod joins;
mod locks;
mod long_sagas;
mod once;
mod operators;
mod outages;
mod retention;
mod retries;
mod saga_state;
mod scaling;
mod shared_events;
mod statements;
mod stops;
mod successors;
mod suspects;
mod timers;
mod undo;
mod wide_sagas;
mod wrapped_errors;
