//! `saga handlers`, `pause`, `resume` and `retire`.

use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use console::style;
use saga_core::admin::{
    Batch, HandlerAction, HandlerOverview, HandlerState, Outcome, Overview, RECENT_SAGAS, Served,
};
use serde_json::json;

use super::{
    Context,
    options::{Care, Operator, text},
};
use crate::{
    fleet::{Answer, Fleet, Gap, In, NO_QUERY, Said, narrow},
    terminal::{self, brief, capped, clean, count, say},
};

pub(super) async fn list(context: &Context) -> Result<ExitCode> {
    let answer = context.fleet()?.overviews().await?;
    let services = json!({ "services": answer.value });
    context.print(&services, &answer.gaps, "the handlers", |_| {
        print(&answer.value)
    })
}

fn print(services: &[In<Overview>]) -> Result<()> {
    let rows = services.iter().flat_map(|own| {
        own.handlers
            .iter()
            .map(|handler| row(&own.service, handler))
    });
    let header = [
        "SERVICE",
        "HANDLER",
        "STATE",
        "DONE",
        "REJECTED",
        "WAITING",
        "FAILING",
        "DEAD",
        "HELD UP",
        "LAST ERROR",
    ];
    terminal::table(header, rows)?;
    if services.iter().any(|own| own.recent_sagas == RECENT_SAGAS) {
        terminal::note(format_args!(
            "DONE and REJECTED count each service's newest {RECENT_SAGAS} sagas"
        ));
    }
    for own in services {
        if own.kafka.starts_with("down") {
            terminal::warn(format_args!("for {}, Kafka is {}", own.service, own.kafka));
        }
        if own.unreadable > 0 {
            terminal::warn(format_args!(
                "{} could not read {}",
                own.service,
                count(own.unreadable, "record")
            ));
        }
    }
    Ok(())
}

fn row(service: &str, handler: &HandlerOverview) -> [String; 10] {
    let recent = |outcomes: [Outcome; 2]| {
        outcomes
            .iter()
            .filter_map(|own| handler.recent.get(own))
            .sum::<u64>()
    };
    let alarming = |number| match number {
        0 => "0".to_owned(),
        _ => style(capped(number)).red().to_string(),
    };
    let waits =
        (handler.waits.iter()).map(|(cause, number)| format!("{} {cause}", capped(*number)));
    let state = match handler.state {
        HandlerState::Active if handler.in_build => style("active"),
        HandlerState::Active => style("absent").yellow(),
        HandlerState::Paused => style("paused").yellow(),
        HandlerState::Retired => style("retired").dim(),
    };
    [
        clean(service),
        clean(handler.manifest.full_label()),
        state.to_string(),
        recent([Outcome::Done, Outcome::Settled]).to_string(),
        recent([Outcome::Rejected, Outcome::GaveUp]).to_string(),
        capped(handler.waiting),
        alarming(handler.failing),
        alarming(handler.dead),
        waits.collect::<Vec<_>>().join(", "),
        brief(handler.error.as_deref().unwrap_or_default(), 100),
    ]
}

#[derive(clap::Args)]
struct Named {
    /// The handler, as `saga handlers` names it, or its identity
    #[arg(value_parser = text())]
    handler: String,
    /// Its service, if several have such a handler
    #[arg(long, value_name = "NAME", value_parser = text())]
    service: Option<String>,
}

/// The handlers with this label or identity. It fails if there are none.
pub(super) async fn named(
    fleet: &Fleet,
    name: &str,
    service: Option<&str>,
) -> Result<Answer<Vec<Said<HandlerOverview>>>> {
    let mut answer = fleet.ask::<Overview>("overview", &NO_QUERY).await?;
    narrow(&mut answer, service)?;
    let is_named = |own: &HandlerOverview| own.manifest.id == name || own.manifest.label == name;
    let own = |said: Said<Overview>| {
        let handlers = said.value.handlers.into_iter().filter(is_named);
        handlers.map(move |value| Said {
            endpoint: said.endpoint.clone(),
            service: said.service.clone(),
            value,
        })
    };
    let found = answer.map(|all| all.into_iter().flat_map(own).collect::<Vec<_>>());
    if found.value.is_empty() {
        terminal::gaps(&found.gaps, "the handlers");
        bail!("no service that answers has the handler {name}: see `saga handlers`");
    }
    Ok(found)
}

impl Named {
    async fn find(&self, context: &Context) -> Result<(Said<HandlerOverview>, Vec<Gap>)> {
        let Answer { mut value, gaps } =
            named(&context.fleet()?, &self.handler, self.service.as_deref()).await?;
        if value.len() > 1 {
            let each: Vec<_> = value
                .iter()
                .map(|own| format!("{} in {}", own.value.manifest.id, own.service))
                .collect();
            bail!(
                "that could be {}: give its identity, and --service",
                each.join(" or ")
            );
        }
        Ok((value.remove(0), gaps))
    }
}

#[derive(clap::Args)]
pub(super) struct Switch {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    operator: Operator,
}

impl Switch {
    pub async fn run(self, context: &Context, state: HandlerState) -> Result<ExitCode> {
        let (found, gaps) = self.named.find(context).await?;
        let (endpoint, service, value) = (found.endpoint, found.service, found.value);
        let (handler, label) = (value.manifest.id, value.manifest.label);
        let action = HandlerAction {
            handler,
            after: None,
            by: self.operator.by(),
        };
        let path = if state == HandlerState::Paused {
            "pause"
        } else {
            "resume"
        };
        let Served::<bool> { value: changed, .. } = endpoint.post(path, &action).await?;
        let result = json!({ "service": service, "handler": action.handler, "state": state, "changed": changed });
        context.print(&result, &gaps, "the handlers", |_| {
            let is = if changed { "is now" } else { "was already" };
            say(clean(format_args!("{label} of {service} {is} {state}.")))
        })
    }
}

#[derive(clap::Args)]
pub(super) struct Retire {
    #[command(flatten)]
    named: Named,
    /// Keep the handler, and retire only the events that another build gave it
    #[arg(long)]
    events: bool,
    #[command(flatten)]
    care: Care,
}

impl Retire {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let (found, gaps) = self.named.find(context).await?;
        let (endpoint, service, value) = (found.endpoint, found.service, found.value);
        let name = format!("{} of {service}", value.manifest.label);
        let name = match (value.in_build, self.events) {
            (false, false) => name,
            (true, true) => format!("the events that only another build gave {name}"),
            (true, false) => {
                bail!("the running build has {name}: deploy one without it first, or pause it")
            }
            (false, true) => bail!("the running build lacks {name}: retire it without --events"),
        };
        let known = count(
            value.waiting.max(value.failing) + value.dead,
            "stored event",
        );
        let plan = if self.events {
            name.clone()
        } else {
            format!("{name}, and discard at least {known}")
        };
        let mut result = None;
        if self.care.agreed(format_args!("Retire {plan}?"))? {
            let (by, progress) = (
                self.care.operator.by(),
                terminal::progress("events discarded", None),
            );
            let request = |after| HandlerAction {
                handler: value.manifest.id.clone(),
                after,
                by: by.clone(),
            };
            let total = result.insert(Batch::default());
            let done = endpoint
                .in_batches("retire", request, total, &|more| progress.inc(more))
                .await;
            done.with_context(|| format!("{name} may be retired only in part: run this again"))?;
        }
        let report = json!({ "service": service, "handler": value.manifest.id, "result": result });
        context.print(&report, &gaps, "the handlers", |_| match &result {
            None => say(clean(format_args!("Would retire {plan}."))),
            Some(Batch { done, busy, .. }) => {
                if *busy > 0 {
                    terminal::warn(format_args!(
                        "left {} at work: run this again",
                        count(*busy, "saga")
                    ));
                }
                say(clean(format_args!(
                    "Retired {name}, and discarded {}.",
                    count(*done, "stored event")
                )))
            }
        })?;
        Ok(super::status(result.is_none_or(|total| total.busy == 0)))
    }
}
