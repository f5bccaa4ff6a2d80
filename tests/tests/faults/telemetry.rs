//! Metrics, the alert rules and the dashboard that read them, and traces.

use std::{collections::BTreeSet, fs, process::Command, sync::Arc};

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Bytes, routing::post};
use e2e::{Role, Shop, eventually, runtime, until};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};
use stack::{Scratch, output};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Makes every refund fail, and no charge.
const BREAK_REFUNDS: &str = "
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no credits today'; END $$;
    CREATE TRIGGER refuse BEFORE UPDATE ON accounts FOR EACH ROW WHEN (NEW.balance > OLD.balance)
    EXECUTE FUNCTION refuse()";

fn read(file: &str) -> Result<String> {
    Ok(fs::read_to_string(format!("{ROOT}/{file}"))?)
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words
        .filter(|word| word.starts_with("saga_") || word.starts_with("http_request"))
        .collect()
}

#[test]
fn promtool_accepts_the_alerts_and_the_dashboard_and_each_alert_has_its_runbook_entry() -> Result<()>
{
    output(
        Command::new("promtool")
            .args(["test", "rules", "alerts.test.yaml"])
            .current_dir(format!("{ROOT}/deploy")),
    )?;

    let dashboard: Value =
        serde_json::from_str(&read("deploy/dashboard.json")?.replace("$__rate_interval", "1m"))?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    let targets = panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array())
        .flatten();
    let rules: Vec<_> = (targets.enumerate())
        .map(|(n, target)| json!({ "record": format!("query_{n}"), "expr": target["expr"] }))
        .collect();
    assert!(rules.len() >= panels.len());
    let scratch = Scratch::new("dashboard")?;
    let file = scratch.path().join("rules.json");
    fs::write(
        &file,
        json!({ "groups": [{ "name": "panels", "rules": rules }] }).to_string(),
    )?;
    output(Command::new("promtool").args(["check", "rules"]).arg(file))?;

    let (alerts, runbook) = (read("deploy/alerts.yaml")?, read("docs/operations.md")?);
    let headings = runbook.lines().filter_map(|line| line.strip_prefix("## "));
    let entries: BTreeSet<_> = headings
        .map(|heading| heading.to_lowercase().replace(' ', "-"))
        .collect();
    let links: Vec<_> = alerts
        .lines()
        .filter_map(|line| Some(line.split_once("operations.md#")?.1))
        .collect();
    assert_eq!(links.len(), alerts.matches("- alert:").count());
    links.into_iter().try_for_each(|link| {
        entries
            .get(link)
            .map(drop)
            .context(format!("no entry {link}"))
    })
}

#[test]
fn trouble_shows_in_the_metrics_and_in_one_trace_until_it_is_mended() -> Result<()> {
    let (collector, spans) = collector()?;
    let mut shop = Shop::closed()?;
    shop.set("OTEL_EXPORTER_OTLP_ENDPOINT", &collector);
    shop.set("OTEL_BSP_SCHEDULE_DELAY", "100");
    shop.set("OVERDUE_AFTER", "1ms");
    shop.start(&[Role::Order, Role::Inventory, Role::Payment])?;
    let basket = shop.basket()?;
    let [_, inventory, payments] = shop.apis();

    // The order is paid, but cannot be confirmed, so its timer cancels it. Then the refund fails.
    shop.db(Role::Order)
        .execute("ALTER TABLE orders ADD CHECK (status <> 'confirmed')")?;
    shop.db(Role::Payment).execute(BREAK_REFUNDS)?;
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let order = shop.orders.post("/orders", basket.order(1, "1.00"));
    order
        .header("traceparent", &format!("00-{trace}-00f067aa0ba902b7-01"))
        .expect(202)?;
    until("the dead letter to show", 1.0, || {
        shop.orders.metric("saga_dead_letters", "confirm_order")
    })?;
    shop.db(Role::Order)
        .execute("UPDATE saga.pending SET due = now() WHERE timer IS NOT NULL")?;
    // Inventory has a saga that never ends, with an event that is never sent.
    shop.db(Role::Inventory).execute(
        "INSERT INTO saga.heads (id, kind, status, started_at) VALUES ('lost', 'order', 'running', now());
         INSERT INTO saga.set_aside (topic, saga, at, due, events) VALUES ('inventory.events', 'lost', now(), 'infinity', '[]')",
    )?;
    let failing = || payments.metric("saga_failing_compensation_oldest_seconds", "refund");
    until("the failing refund to show", true, || Ok(failing()? > 0.0))?;
    until("the overdue saga to show", 1.0, || {
        inventory.metric("saga_overdue", "")
    })?;

    shop.db(Role::Payment)
        .execute("DROP TRIGGER refuse ON accounts")?;
    until("the refund to be done", 1.0, || {
        payments.metric("saga_inconsistency_seconds_count", "")
    })?;
    until("its gauge to fall", 0.0, failing)?;

    let served = inventory.get("/metrics").send()?.text();
    let (served, manual) = (metrics_in(&served), read("docs/telemetry.md")?);
    for metric in metrics_in(&(read("deploy/alerts.yaml")? + &read("deploy/dashboard.json")?)) {
        assert!(served.contains(metric), "no service has {metric}");
        assert!(
            manual.contains(
                metric
                    .trim_end_matches("_bucket")
                    .trim_end_matches("_count")
            ),
            "{metric} is not in the manual"
        );
    }

    eventually("the whole saga to be in its trace", || {
        let trace = u128::from_str_radix(trace, 16)?.to_be_bytes();
        let spans: Vec<_> = spans
            .lock()
            .iter()
            .filter(|span| span.trace_id == trace)
            .cloned()
            .collect();
        let failed = |span: &Span| {
            span.status
                .as_ref()
                .is_some_and(|status| status.message.contains("no credits"))
        };
        for name in [
            "POST /orders",
            "place_order",
            "deduct_stock",
            "charge",
            "expire_order",
            "restore_stock",
            "refund",
        ] {
            ensure!(
                spans.iter().any(|span| span.name == name && !failed(span)),
                "no span {name}"
            );
        }
        ensure!(spans.iter().any(failed), "no span of a failed attempt");
        let orphans = spans.iter().filter(|span| {
            spans
                .iter()
                .all(|other| other.span_id != span.parent_span_id)
        });
        let orphans: Vec<_> = orphans.map(|span| &span.name).collect();
        ensure!(
            orphans == ["POST /orders"],
            "these spans have no parent: {orphans:?}"
        );
        Ok(())
    })
}

/// An OTLP endpoint on loopback, and the spans that it has been sent.
fn collector() -> Result<(String, Arc<Mutex<Vec<Span>>>)> {
    let spans = Arc::new(Mutex::new(Vec::new()));
    let store = spans.clone();
    let collect = async move |body: Bytes| {
        let request = ExportTraceServiceRequest::decode(body).expect("an OTLP request");
        let scopes = request
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        store.lock().extend(scopes.flat_map(|scope| scope.spans));
    };
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    runtime().spawn(
        axum::serve(listener, Router::new().route("/v1/traces", post(collect))).into_future(),
    );
    Ok((url, spans))
}
