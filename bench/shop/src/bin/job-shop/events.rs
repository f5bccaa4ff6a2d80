//! The events of the job shop. The same job goes to different handlers under different names.

use saga_core::prelude::*;

use crate::job::Job;

/// The command that starts a healthy saga.
#[derive(Event, Serialize, Deserialize)]
#[event(starts = "job")]
pub struct Place;

/// For the step that healthy sagas and those with bad data share.
#[derive(Event, Serialize, Deserialize)]
#[event(topic = "job.events")]
pub struct Work(pub Job);

/// For the slow step, through Kafka.
#[derive(Event, Serialize, Deserialize)]
#[event(topic = "job.events")]
pub struct SlowRecord(pub Job);

/// For the slow step, through the service's own database.
#[derive(Event, Serialize, Deserialize)]
pub struct SlowRow(pub Job);

#[derive(OneOf)]
pub enum Slow {
    Record(SlowRecord),
    Row(SlowRow),
}

impl Slow {
    pub fn job(&self) -> Job {
        let (Self::Record(SlowRecord(job)) | Self::Row(SlowRow(job))) = self;
        *job
    }
}

/// One of the many events of a long saga, which the benchmark writes to Kafka itself.
#[derive(Event, Serialize, Deserialize)]
#[event(topic = "job.events")]
pub struct Tick(pub Job);

#[derive(Event, Serialize, Deserialize)]
#[event(ends = completed)]
pub struct Done;

#[derive(Event, Serialize, Deserialize)]
#[event(ends = compensated)]
pub struct Refused;
