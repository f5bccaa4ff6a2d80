//! One member's life in its group: it polls one topic, hands the records to the engine, and stores
//! the offsets.

use std::{collections::BTreeMap, convert::Infallible, mem, pin::pin, time::Duration};

use anyhow::{Result, bail};
use futures_util::future::join_all;
use metrics::Gauge;
use rdkafka::{Message, consumer::Consumer as _};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    admin::Shape,
    leases::{LeaseId, Leases},
    member::Member,
    native,
    polled::{PartitionRecords, PolledRecords},
    reader::{Reader, Source},
    status::KafkaProblem,
};
use crate::{
    engine::Receipt,
    store::topics::{self, Opening},
};

/// How often settled offsets are stored for the next commit, and the lag is measured.
const TICK: Duration = Duration::from_millis(250);
/// A longer wait pauses the partitions. That costs what was prefetched, and up to a second.
const BRIEF: Duration = Duration::from_secs(1);
/// How often a paused consumer asks where its partitions end.
const ASK_ENDS: Duration = Duration::from_secs(5);
const CLOSING: Duration = Duration::from_millis(1_900);

/// Begins the note on each committed offset that says which topic it was read from.
pub(super) const TOPIC_ID: &str = "topic-id=";

/// A source as this session found it.
pub(super) struct Feed<'a> {
    pub source: &'a Source,
    pub note: String,
    /// Where each partition starts if the group has no offset for it.
    pub start: Vec<i64>,
    pub lag: Gauge,
}

impl<'a> Feed<'a> {
    pub fn new(source: &'a Source, shape: Shape, start: Vec<i64>) -> Self {
        metrics::describe_gauge!(
            "saga_consumer_lag",
            "Records in this instance's partitions that are not yet handled or stored"
        );
        Self {
            source,
            note: format!("{TOPIC_ID}{:032x}", shape.id),
            start,
            lag: metrics::gauge!("saga_consumer_lag", "topic" => source.topic.clone()),
        }
    }
}

pub(super) struct Session<'a> {
    pub reader: &'a Reader<'a>,
    pub member: Member,
    pub feed: Feed<'a>,
    pub leases: Leases<Receipt>,
    pub paused: bool,
    /// How many members the instance has, including this one.
    members: usize,
    polled: PolledRecords,
    ticks: Interval,
    last_tick: Instant,
}

/// Closes the sessions at the same time, so that many take no longer than one.
pub(super) async fn close_all(sessions: &mut Vec<Session<'_>>) {
    join_all(sessions.drain(..).map(Session::close)).await;
}

impl<'a> Session<'a> {
    pub fn new(reader: &'a Reader<'a>, member: Member, feed: Feed<'a>, members: usize) -> Self {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            reader,
            member,
            feed,
            leases: Leases::new(),
            paused: false,
            members,
            polled: PolledRecords::default(),
            ticks,
            last_tick: Instant::now(),
        }
    }

    /// Joins the group and reads until the consumer fails. If this is dropped, the session must be
    /// closed.
    pub async fn run(&mut self) -> Result<Infallible> {
        let topic = self.feed.source.name.clone();
        self.member
            .call(move |consumer| consumer.subscribe(&[&topic]))
            .await?;
        loop {
            self.poll().await?;
            if self.polled.partitions.is_empty() {
                self.pass_markers();
            } else {
                self.hand_over().await?;
            }
            self.idle().await;
        }
    }

    /// Commits what is settled and leaves the group, as far as it gets in two seconds.
    async fn close(mut self) {
        let deadline = Instant::now() + CLOSING;
        self.release(self.leases.held.keys().copied().collect(), Duration::ZERO)
            .await;
        self.measure_lag();
        let _ = timeout_at(deadline, self.member.leave()).await;
    }

    /// Takes the records that have arrived, answers rebalances, and stores the offsets when due.
    async fn poll(&mut self) -> Result<()> {
        self.drain();
        while let Some(rebalance) = self.member.rebalance() {
            self.rebalance(rebalance).await?;
        }
        if self.last_tick.elapsed() >= TICK / 2 {
            self.last_tick = Instant::now();
            if let Some((_, why)) = self.member.consumer.client().fatal_error() {
                bail!(why);
            }
            self.store_offsets();
            self.measure_lag();
        }
        Ok(())
    }

    fn drain(&mut self) {
        let mut last = None;
        while !self.polled.is_full(self.members) {
            // The context has heard of any error.
            let Some(Ok(message)) = self.member.consumer.poll(Duration::ZERO) else {
                break;
            };
            let partition = message.partition();
            if last.is_none_or(|(known, _)| known != partition) {
                last = self.leases.find(partition).map(|lease| (partition, lease));
            }
            if let Some((_, lease)) = last {
                self.polled.add(lease, self.feed.source, &message);
            }
        }
        if last.is_some() {
            self.reader.cluster.status.clear(KafkaProblem::Consumer);
        }
    }

    /// Waits until there may be something to do.
    async fn idle(&mut self) {
        if native::has_events(self.member.consumer.client()) && !self.polled.is_full(self.members) {
            return tokio::task::yield_now().await;
        }
        tokio::select! {
            biased;
            () = self.member.ready.notified() => {}
            _ = self.ticks.tick() => {}
        }
    }

    /// Gives the polled records to the engine. Each partition gets a receipt of its own, so an
    /// unfinished record holds back no other partition's offset. Nothing yields between two
    /// partitions, so the engine can still put their records into one batch.
    async fn hand_over(&mut self) -> Result<()> {
        let mut partitions = mem::take(&mut self.polled).partitions;
        // A member waits with its records in hand, so it can use its turn even if it has paused.
        self.wait_for(self.reader.room()).await?;
        self.count_starts(&partitions).await?;
        // The records of a partition that was revoked meanwhile are left to its next owner.
        partitions.retain(|id, polled| {
            let lease = self.leases.held.get_mut(id);
            lease
                .map(|lease| polled.mark_suspects(&mut lease.suspects))
                .is_some()
        });
        let engine = &self.reader.engine;
        let delivering = async {
            let mut receipts = Vec::with_capacity(partitions.len());
            for (id, mut polled) in partitions {
                let receipt = engine.deliver(&mut polled.records).await;
                receipts.push((id, receipt, polled.next_offset));
            }
            receipts
        };
        for (id, receipt, next_offset) in self.wait_for(delivering).await? {
            self.leases.delivered(id, receipt, next_offset);
        }
        Ok(())
    }

    /// Counts a start for each partition whose first record is among these, before that record can
    /// kill the process.
    async fn count_starts(
        &mut self,
        partitions: &BTreeMap<LeaseId, PartitionRecords>,
    ) -> Result<()> {
        let (mut ids, mut openings) = (Vec::new(), Vec::new());
        for (id, polled) in partitions {
            if let Some(lease) = self.leases.held.get(id)
                && lease.opening.is_none()
            {
                openings.push(Opening {
                    topic: self.feed.source.name.clone(),
                    partition: lease.partition,
                    offset: polled.first_offset,
                });
                ids.push(*id);
            }
        }
        if ids.is_empty() {
            return Ok(());
        }
        let reader = self.reader;
        let counting = reader.patiently(|| topics::count_starts(&reader.database, &openings));
        let counts = self.wait_for(counting).await?;
        for ((id, opening), starts) in ids.iter().zip(openings).zip(counts) {
            let Some(lease) = self.leases.held.get_mut(id) else {
                continue;
            };
            let Opening {
                topic,
                partition,
                offset,
            } = &opening;
            let (_, end) = native::watermarks(self.member.consumer.client(), topic, *partition);
            lease.open(opening.clone(), starts, end);
            if lease.suspects > 0 {
                let events = lease.suspects;
                tracing::warn!(
                    topic,
                    partition,
                    offset,
                    starts,
                    events,
                    "the process keeps dying here, so events run one at a time"
                );
            }
        }
        Ok(())
    }

    /// Waits for `work`. If that lasts, pauses the partitions and keeps polling, to stay in the
    /// group and take part in its rebalances.
    async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(work);
        if let Ok(value) = timeout(BRIEF, &mut work).await {
            return Ok(value);
        }
        let done = CancellationToken::new();
        let working = async {
            let _done = done.drop_guard_ref();
            Ok(work.await)
        };
        Ok(tokio::try_join!(working, self.pause_until(&done))?.0)
    }

    async fn pause_until(&mut self, done: &CancellationToken) -> Result<()> {
        self.paused = true;
        let held = self.held();
        self.member
            .call(move |consumer| consumer.pause(&held))
            .await?;
        let mut ask_ends = Instant::now();
        while done.run_until_cancelled(self.idle()).await.is_some() {
            self.poll().await?;
            if ask_ends <= Instant::now() {
                done.run_until_cancelled(self.ask_ends()).await;
                ask_ends = Instant::now() + ASK_ENDS;
            }
        }
        self.paused = false;
        let held = self.held();
        self.member
            .call(move |consumer| consumer.resume(&held))
            .await
    }
}
