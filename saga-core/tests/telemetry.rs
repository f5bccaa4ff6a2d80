//! What metrics, traces and logs say. A process has one recorder and one subscriber.

use std::sync::{Arc, LazyLock};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use parking_lot::Mutex;
use saga_core::{
    TraceContext,
    flow::{self, Context, Flow, Step},
    prelude::*,
    testing::Kit,
};
use serde_json::{Value, json};
use tracing::Instrument;
use tracing_subscriber::prelude::*;

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

static INSTALLED: LazyLock<(PrometheusHandle, Log)> = LazyLock::new(|| {
    let (log, tracer) = (Log::default(), SdkTracerProvider::default().tracer("test"));
    let writer = log.clone();
    let lines = tracing_subscriber::fmt::layer().json();
    tracing_subscriber::registry()
        .with(tracing::level_filters::LevelFilter::INFO)
        .with(tracing_opentelemetry::layer().with_tracer(tracer))
        .with(lines.with_writer(move || writer.clone()))
        .init();
    (PrometheusBuilder::new().install_recorder().unwrap(), log)
});

async fn kit(service: Service) -> Kit {
    LazyLock::force(&INSTALLED);
    Kit::new([service]).await
}

fn trace_id() -> Option<String> {
    let parent = TraceContext::current().traceparent?;
    parent.split('-').nth(1).map(str::to_owned)
}

async fn note_trace(_: Context, _: &mut Tx) -> flow::Outcome<Option<String>> {
    Ok(trace_id())
}

#[tokio::test]
async fn a_flow_continues_the_trace_of_the_transaction_that_started_it() -> Result<()> {
    let flow = Flow::new("traced", [Step::local("trace", note_trace)])?;
    let mut kit = kit(Service::new("shop").flow(&flow)).await;
    let start = kit.app("shop", async |sagas| {
        let request = async {
            let mut tx = sagas.pool().begin().await?;
            flow.start_in(&mut tx, "1", &json!({})).await?;
            tx.commit().await?;
            anyhow::Ok(trace_id())
        };
        request.instrument(tracing::info_span!("request")).await
    });
    let trace = start.await?.expect("the request has a trace");
    let context = kit.run().await.finished().context;
    assert_eq!(context.get::<String>("trace")?, trace);
    Ok(())
}

#[tokio::test]
async fn flows_whose_steps_share_a_name_have_metrics_of_their_own() -> Result<()> {
    let flow = |name| Flow::new(name, [Step::sql("pay", "SELECT").undo_sql("SELECT")]);
    let (buy, rent) = (flow("buy")?, flow("rent")?);
    let mut kit = kit(Service::new("shop").flow(&buy).flow(&rent)).await;
    for (flow, id) in [(&buy, "1"), (&buy, "2"), (&rent, "3")] {
        kit.start_flow(flow, id, &json!({})).await;
    }
    let metrics = INSTALLED.0.render();
    for (handler, count) in [("buy.start", 2), ("buy.pay", 2), ("rent.pay", 1)] {
        let line =
            format!("saga_deliveries_total{{handler=\"{handler}\",outcome=\"done\"}} {count}");
        assert!(metrics.contains(&line), "no {line} in {metrics}");
    }
    let gauges = "SELECT string_agg(name || ' ' || label, ', ' ORDER BY name) FROM saga.gauges(0) WHERE label = 'undo:rent.pay'";
    assert_eq!(
        kit.db("shop").value::<String>(gauges).await,
        "saga_dead_letters undo:rent.pay, saga_failing_compensation_oldest_seconds undo:rent.pay, \
         saga_locked_oldest_seconds undo:rent.pay"
    );
    Ok(())
}

#[derive(Event, Serialize, Deserialize)]
struct Counted;

#[handler]
async fn count(all: Vec<Counted>, _: &mut Tx) -> Result<Vec<()>> {
    tracing::info!("counting");
    Ok(vec![(); all.len()])
}

#[tokio::test]
async fn the_lines_of_a_batch_handler_name_its_sagas() {
    let mut kit = kit(Service::new("shop").handle::<count>()).await;
    kit.deliver("alone", Counted).await;
    kit.app("shop", async |sagas| {
        let both = tokio::try_join!(sagas.submit("a", Counted), sagas.submit("b", Counted));
        both.unwrap()
    })
    .await;
    let log = INSTALLED.1.0.lock().clone();
    let lines = serde_json::Deserializer::from_slice(&log).into_iter::<Value>();
    let spans: Vec<_> = (lines.map(Result::unwrap))
        .filter(|line| line["fields"]["message"] == "counting")
        .map(|line| json!([line["span"]["saga"], line["span"]["among"]]))
        .collect();
    assert_eq!(spans, [json!(["alone", null]), json!([null, "a b"])]);
}
