//! One piece of work, offered as each kind of handler, so that a test can hold all to one promise.
//!
//! The work takes a saga and a word `k`. It [acts](Script::act) as `work k`, calls the test's SQL
//! function `work(k)`, and writes the deed `work k`.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use saga_core::{
    Outcome, Service, Stop, Tx,
    flow::{self, Context, Flow, Step},
    spec::{Answer, Body, Call, Effects, Output, Spec},
};
use serde_json::json;
use sqlx::PgPool;

use crate::{
    script::{Script, event, event_type, k, quick, write},
    world::{Instance, World},
};

/// The handler's identity, which is the same for every kind.
pub const HANDLER: &str = "order.work";

/// No test lasts this long, so a timeout never frees a handler that is stuck.
pub const NEVER: Duration = Duration::from_secs(3_600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// A plain function with `batch = N`.
    Savepoints,
    Batch,
    Call,
    Flow,
    FlowCall,
}

/// Makes a module of tests from an `async fn(Kind)`, with one test for each of these kinds.
macro_rules! for_kinds {
    ($test:ident: $($kind:ident),+) => {
        mod $test {
            $(
                #[tokio::test]
                async fn $kind() {
                    super::$test($crate::kinds::for_kinds!(@$kind)).await;
                }
            )+
        }
    };
    (@plain) => { $crate::kinds::Kind::Plain };
    (@savepoints) => { $crate::kinds::Kind::Savepoints };
    (@batch) => { $crate::kinds::Kind::Batch };
    (@call) => { $crate::kinds::Kind::Call };
    (@flow) => { $crate::kinds::Kind::Flow };
    (@flow_call) => { $crate::kinds::Kind::FlowCall };
}
pub(crate) use for_kinds;

/// The handler under test. By default it is a step that rejects at its first failure.
#[derive(Clone)]
pub struct Subject {
    kind: Kind,
    /// The event that it takes, unless it is in a flow.
    pub takes: &'static str,
    /// Whether it runs once for each saga, and not for each event.
    pub is_step: bool,
    pub retries: u32,
    pub backoff: Duration,
    pub concurrency: Option<usize>,
    /// The most events in a transaction, for the two kinds that share one.
    pub batch: usize,
    /// What it makes of an error from the SQL function.
    pub on_error: fn(sqlx::Error) -> Stop<()>,
    delay: Arc<Mutex<Duration>>,
    script: Script,
    /// Where an outside call does its work.
    outside: PgPool,
}

impl Subject {
    /// `body` is the PL/pgSQL of the function `work(k)`.
    pub async fn new(world: &World, kind: Kind, body: &str) -> Self {
        let function = format!(
            "CREATE FUNCTION work(k text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN {body} END $$"
        );
        world.sql(&function).await;
        Self {
            kind,
            takes: "Work",
            is_step: true,
            retries: 0,
            backoff: Duration::from_millis(10),
            concurrency: None,
            batch: 50,
            on_error: Stop::from,
            delay: Arc::default(),
            script: world.script.clone(),
            outside: world.pool.clone(),
        }
    }

    /// Makes each run from now on take this long, whatever the size of its batch.
    pub fn take(&self, delay: Duration) {
        *self.delay.lock() = delay;
    }

    /// A service with this handler, and with `note`, which takes the local event `Note`.
    pub fn service(&self) -> Service {
        let service = Service::new("test").state(self.clone());
        let service = service.spec(self.script.handler("note", "Note"));
        match self.flow() {
            Some(flow) => service.flow(&flow),
            None => service.spec(self.spec()),
        }
    }

    pub async fn start(&self, world: &World) -> Instance {
        world.start_service(self.service()).await
    }

    /// Gives each saga its word, all in one transaction, so that they come due together.
    pub async fn order(
        &self,
        instance: &Instance,
        orders: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) {
        let Some(flow) = self.flow() else {
            let text = |k: &str| format!("{} {k}", self.takes);
            let events = orders.into_iter().map(|(saga, k)| (saga, text(k.as_ref())));
            return instance.tell_each(events).await;
        };
        let mut tx = instance.pool().begin().await.unwrap();
        for (saga, k) in orders {
            let input = json!({ "k": k.as_ref() });
            (flow.start_in(&mut tx, saga.as_ref(), &input).await).unwrap();
        }
        tx.commit().await.unwrap();
    }

    fn flow(&self) -> Option<Flow> {
        let step = match self.kind {
            Kind::Flow => Step::local("work", local_step),
            Kind::FlowCall => Step::call("work", call_step),
            _ => return None,
        };
        let mut step = (step.timeout(NEVER).retries(self.retries)).backoff(self.backoff);
        if let Some(concurrency) = self.concurrency {
            step = step.concurrency(concurrency);
        }
        Some(Flow::new("order", [step]).unwrap())
    }

    fn spec(&self) -> Spec {
        let body = match self.kind {
            Kind::Batch => Body::batch(|calls, tx| Box::pin(batch(calls, tx))),
            Kind::Call => Body::outside(|call| Box::pin(single(call, None))),
            _ => Body::plain(|call, tx| Box::pin(single(call, Some(tx)))),
        };
        let spec = match self.is_step {
            true => Spec::step(body)
                .rejects(vec![vec![Output::from(event_type("Declined"))]])
                .exhausted(|_, _| Ok(declined())),
            false => Spec::handler(body),
        };
        let mut spec = (quick(spec, &[self.takes]).name(HANDLER))
            .timeout(NEVER)
            .retries(self.retries)
            .backoff(self.backoff)
            .max_backoff(4 * self.backoff);
        if matches!(self.kind, Kind::Savepoints | Kind::Batch) {
            spec = spec.batch(self.batch);
        }
        if let Some(concurrency) = self.concurrency {
            spec = spec.concurrency(concurrency);
        }
        spec
    }

    async fn dawdle(&self) {
        let delay = *self.delay.lock();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    async fn work(&self, saga: &str, k: &str, tx: Option<&mut Tx>) -> Outcome<(), ()> {
        let deed = format!("work {k}");
        self.script.act(&deed).await?;
        let mut connection;
        let tx = match tx {
            Some(tx) => tx,
            None => {
                connection = self.outside.acquire().await?;
                &mut *connection
            }
        };
        let function = sqlx::query("SELECT work($1)").bind(k);
        function.execute(&mut *tx).await.map_err(self.on_error)?;
        write(tx, saga, &deed).await.map_err(self.on_error)
    }
}

fn declined() -> Effects {
    [event("Declined")].into_iter().collect()
}

fn answer(outcome: Outcome<(), ()>) -> Answer {
    match outcome {
        Ok(()) => Ok(Effects::default()),
        Err(Stop::Rejected(())) => Err(Stop::Rejected(declined())),
        Err(Stop::Failed(error)) => Err(Stop::Failed(error)),
    }
}

async fn single(call: &Call, tx: Option<&mut Tx>) -> Answer {
    let subject = call.state::<Subject>().unwrap();
    subject.dawdle().await;
    answer(subject.work(&call.event().saga, &k(call)?, tx).await)
}

async fn batch(calls: &[Call], tx: &mut Tx) -> anyhow::Result<Vec<Answer>> {
    let subject = calls[0].state::<Subject>().unwrap();
    subject.dawdle().await;
    let mut answers = Vec::new();
    for call in calls {
        match subject.work(&call.event().saga, &k(call)?, Some(tx)).await {
            Err(Stop::Failed(error)) => return Err(error),
            outcome => answers.push(answer(outcome)),
        }
    }
    Ok(answers)
}

async fn step(context: Context, tx: Option<&mut Tx>) -> flow::Outcome<()> {
    let (subject, k) = (context.state::<Subject>()?, context.get::<String>("k")?);
    subject.dawdle().await;
    match subject.work(context.saga_id(), &k, tx).await {
        Ok(()) => Ok(()),
        Err(Stop::Rejected(())) => flow::reject("declined"),
        Err(Stop::Failed(error)) => Err(Stop::Failed(error)),
    }
}

async fn local_step(context: Context, tx: &mut Tx) -> flow::Outcome<()> {
    step(context, Some(tx)).await
}

async fn call_step(context: Context) -> flow::Outcome<()> {
    step(context, None).await
}
