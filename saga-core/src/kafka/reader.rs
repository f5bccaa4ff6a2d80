//! Keeps one group member running for each topic, and makes new members when a topic changes or
//! one of them fails.
//!
//! The `cooperative-sticky` assignor evens out each member's total number of partitions. A member
//! that subscribed to several topics could therefore get all of one topic and none of another, and
//! its instance would do all of a step's work. When every member reads a single topic, its total
//! is its share of that topic.

use std::{collections::BTreeMap, convert::Infallible, future::pending, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::{select_all, try_join_all};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use uuid::Uuid;

use super::{
    admin::Shape,
    context::Cluster,
    layout::Layout,
    member::Member,
    properties::Membership,
    session::{self, Feed, Session},
    start::StartNeeded,
    status::KafkaProblem,
};
use crate::{engine::Engine, store::Database, wire::Decoder};

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

/// A topic that the service reads.
pub(super) struct Source {
    /// Its name in Kafka.
    pub name: String,
    /// Its name in the service's code.
    pub topic: String,
    pub decoder: Option<Decoder>,
}

/// The topics that can be read, by their names in Kafka.
pub(super) type Shapes = BTreeMap<String, Shape>;

pub(super) struct Reader<'a> {
    pub cluster: &'a Arc<Cluster>,
    pub sources: &'a [Source],
    pub engine: Arc<Engine>,
    pub database: Database,
    /// Members line up on this lock to wait for room in the engine.
    waiting_for_room: Mutex<()>,
}

impl<'a> Reader<'a> {
    pub fn new(
        cluster: &'a Arc<Cluster>,
        sources: &'a [Source],
        engine: Arc<Engine>,
        database: Database,
    ) -> Self {
        Self {
            cluster,
            sources,
            engine,
            database,
            waiting_for_room: Mutex::new(()),
        }
    }

    /// Reads until it is dropped. The open sessions are left in `sessions` for the caller to close.
    pub async fn read(
        &'a self,
        mut layout: watch::Receiver<Layout>,
        sessions: &mut Vec<Session<'a>>,
    ) -> Result<Infallible> {
        self.declare().await;
        let (mut shapes, mut instance) = (Shapes::new(), Uuid::new_v4());
        loop {
            while shapes.is_empty() {
                shapes = self.changed(&mut layout, &shapes).await;
            }
            let opened = Instant::now();
            let reading = async {
                *sessions = self.open(&shapes, instance).await?;
                let running = sessions.iter_mut().map(|session| Box::pin(session.run()));
                select_all(running).await.0
            };
            let end = tokio::select! {
                Err(error) = reading => Err(error),
                shapes = self.changed(&mut layout, &shapes) => Ok(shapes),
            };
            session::close_all(sessions).await;
            match end {
                Ok(new) => {
                    tracing::info!("joining the group again, since a topic has changed");
                    // Only a new member is sure to make the group assign the new partitions.
                    (shapes, instance) = (new, Uuid::new_v4());
                }
                Err(error) if error.is::<StartNeeded>() => return Err(error),
                Err(error) => {
                    // An outage can end this way: a commit that waited it out has no member id any more,
                    // and the broker fences the consumer for it.
                    let reason = format!("replacing the Kafka consumer: {error:#}");
                    self.cluster.status.report(KafkaProblem::Consumer, reason);
                    sleep_until(opened + RETRY).await;
                }
            }
        }
    }

    /// Makes a session for each topic. The starts of all topics are decided before any session
    /// runs, so a service that must be told where to start on one topic reads none.
    async fn open(&'a self, shapes: &Shapes, instance: Uuid) -> Result<Vec<Session<'a>>> {
        let exists = |source: &&Source| shapes.contains_key(&source.name);
        let sources: Vec<_> = self.sources.iter().filter(exists).collect();
        let members = try_join_all(sources.iter().map(|source| {
            let membership = Membership {
                instance,
                topic: source.name.clone(),
                members: shapes.len(),
            };
            Member::new(self.cluster, membership)
        }));
        let members = members.await?;
        let starts = self.starts(&members[0], shapes).await?;
        let session = |(source, member): (&'a Source, Member)| {
            let feed = Feed::new(source, shapes[&source.name], starts[&source.name].clone());
            Session::new(self, member, feed, shapes.len())
        };
        Ok(sources.into_iter().zip(members).map(session).collect())
    }

    /// Waits until the engine has room. Members get it in the order in which they asked, so a
    /// backlog on one topic cannot keep the other topics out.
    pub async fn room(&self) {
        let _first_in_line = self.waiting_for_room.lock().await;
        if !self.engine.has_room() {
            self.engine.room().await;
        }
    }

    /// Waits until Kafka has answered about every source, with other shapes than `known`.
    async fn changed(&self, layout: &mut watch::Receiver<Layout>, known: &Shapes) -> Shapes {
        let mut shapes = Shapes::new();
        let differs = |layout: &Layout| {
            let shape =
                |Source { name, .. }: &Source| Some((name.clone(), layout.get(name)?.shape?));
            shapes = self.sources.iter().filter_map(shape).collect();
            self.sources
                .iter()
                .all(|source| layout.contains_key(&source.name))
                && shapes != *known
        };
        if layout.wait_for(differs).await.is_err() {
            pending::<()>().await;
        }
        shapes
    }

    /// Runs `query` until it succeeds.
    pub async fn patiently<T, Query: Future<Output = sqlx::Result<T>>>(
        &self,
        query: impl Fn() -> Query,
    ) -> T {
        loop {
            match timeout(QUERY_TIMEOUT, query()).await {
                Ok(Ok(value)) => return value,
                Ok(Err(error)) if !crate::is_outage(&error) => {
                    let reason = format!("cannot record the consumer's start: {error}");
                    self.cluster.status.report(KafkaProblem::Consumer, reason);
                }
                _ => {}
            }
            sleep(RETRY).await;
        }
    }
}
