//! `saga settle`, `forget` and `actions`.

use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use saga_core::admin::{self, Letter, Served, Settlement, Story, Trouble, Waiting};
use serde::Serialize;
use serde_json::{json, value::RawValue};

use super::{
    Context,
    options::{Care, text},
};
use crate::{
    fleet::{Said, narrow},
    terminal::{self, clean, say},
};

#[derive(clap::Args)]
pub(super) struct Settle {
    /// The saga's whole id
    #[arg(value_parser = text())]
    saga: String,
    /// The compensation, if the saga has several to settle
    #[arg(long, value_name = "NAME", value_parser = text())]
    handler: Option<String>,
    /// The key of the step's run, if it had several
    #[arg(long, value_parser = text())]
    key: Option<String>,
    /// The compensation's service
    #[arg(long, value_name = "NAME", value_parser = text())]
    service: Option<String>,
    /// An event to emit, if the compensation has a choice. Repeat it for several
    #[arg(long, value_name = "TYPE", value_parser = text())]
    event: Vec<String>,
    /// Emit nothing
    #[arg(long, conflicts_with_all = ["event", "data"])]
    no_event: bool,
    /// The event's data, one for each event
    #[arg(long, value_name = "JSON", value_parser = |json: &str| RawValue::from_string(json.to_owned()))]
    data: Vec<Box<RawValue>>,
    #[command(flatten)]
    care: Care,
}

#[derive(Serialize)]
struct Settled<'a> {
    service: &'a str,
    handler: &'a str,
    events: Vec<Settlement>,
    settled: bool,
}

impl Settle {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let mut answer = context
            .fleet()?
            .ask::<Story>("saga", &[("id", &self.saga)])
            .await?;
        narrow(&mut answer, self.service.as_deref())?;
        let chosen = self.choose(&answer.value);
        let (
            Said {
                endpoint, service, ..
            },
            letter,
        ) = chosen.inspect_err(|_| terminal::gaps(&answer.gaps, "the saga"))?;
        let mut request = admin::Settle {
            saga: self.saga.clone(),
            letter: letter.id.clone(),
            events: (self.no_event || !self.event.is_empty()).then(|| self.event.clone()),
            data: self.data.clone(),
            dry_run: true,
            by: self.care.operator.by(),
        };
        let name = describe(service, letter);
        let plan = endpoint
            .post::<Served<Vec<Settlement>>>("settle", &request)
            .await;
        let events = plan.with_context(|| format!("cannot settle {name}"))?.value;
        for Settlement { name, data } in events.iter().filter(|_| !context.json) {
            say(clean(format_args!("{name} {data}")))?;
        }
        let names: Vec<_> = events.iter().map(|event| event.name.clone()).collect();
        let emit = if names.is_empty() {
            "nothing".to_owned()
        } else {
            names.join(", ")
        };

        let settled = self.care.agreed(format_args!(
            "Settle {name} as done by hand, and emit {emit}?"
        ))?;
        if settled {
            // What is emitted is what was shown.
            request.data = events.iter().map(|event| event.data.clone()).collect();
            (request.events, request.dry_run) = (Some(names), false);
            endpoint
                .post::<Served<Vec<Settlement>>>("settle", &request)
                .await?;
        }
        let report = Settled {
            service,
            handler: &letter.handler,
            events,
            settled,
        };
        context.print(&report, &answer.gaps, "the saga", |_| {
            say(clean(match settled {
                true => format!("Settled {name}, and emitted {emit}."),
                false => format!("Would settle {name}, and emit {emit}."),
            }))
        })
    }

    fn choose<'a>(&self, stories: &'a [Said<Story>]) -> Result<(&'a Said<Story>, &'a Letter)> {
        let meant = |letter: &Letter| {
            (letter.is_compensation()
                || letter.trouble == Some(Trouble::Failing)
                || self.handler.is_some())
                && letter.waiting != Waiting::Behind
                && self
                    .handler
                    .as_ref()
                    .is_none_or(|name| [&letter.handler, &letter.label].contains(&name))
                && self
                    .key
                    .as_ref()
                    .is_none_or(|key| letter.key.as_ref() == Some(key))
        };
        let all = stories
            .iter()
            .flat_map(|said| said.value.pending.iter().map(move |letter| (said, letter)));
        let found: Vec<_> = all.filter(|(_, letter)| meant(letter)).collect();
        // Several triggers of one compensation are one choice.
        let mut names: Vec<_> = found
            .iter()
            .map(|(said, letter)| describe(&said.service, letter))
            .collect();
        names.sort();
        names.dedup();
        match names.len() {
            0 if stories
                .iter()
                .all(|said| said.value.entries.is_empty() && said.value.pending.is_empty()) =>
            {
                bail!(
                    "no saga has the whole id {}: `saga show` finds it by its start",
                    self.saga
                )
            }
            0 => bail!(
                "the saga {} has no such compensation waiting: see `saga show`",
                self.saga
            ),
            1 => Ok(found[0]),
            _ => bail!(
                "choose with --handler, --key or --service: {}",
                names.join(", ")
            ),
        }
    }
}

fn describe(service: &str, letter: &Letter) -> String {
    match letter.key.as_deref() {
        None | Some("") => format!("{} of {service}", letter.label),
        Some(key) => format!("{} [{key}] of {service}", letter.label),
    }
}

#[derive(clap::Args)]
pub(super) struct Forget {
    /// The saga's whole id
    saga: String,
    #[command(flatten)]
    care: Care,
}

impl Forget {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let answer = context.fleet()?.forgettable(&self.saga).await?;
        let services = answer.value.services();
        let what = format!("the saga {} in {}", self.saga, services.join(", "));
        let erased = !services.is_empty() && self.care.agreed(format_args!("Erase {what}?"))?;
        if erased {
            answer.value.forget(&self.care.operator.by()).await?;
        }
        let report = json!({ "saga": self.saga, "services": services, "erased": erased });
        context.print(&report, &answer.gaps, "the saga", |_| {
            say(clean(match erased {
                true => format!("Erased {what}."),
                false if services.is_empty() => {
                    format!("The saga {} is erased already.", self.saga)
                }
                false => format!("Would erase {what}."),
            }))
        })
    }
}

#[derive(clap::Args)]
pub(super) struct Actions {
    /// The most actions to list
    #[arg(long, short = 'n', default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=500))]
    limit: u32,
}

impl Actions {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let answer = context.fleet()?.actions(self.limit as usize).await?;
        context.print(
            &json!({ "actions": answer.value }),
            &answer.gaps,
            "the actions",
            |_| {
                if answer.value.is_empty() {
                    return say("No operator has acted.");
                }
                let rows = answer.value.iter().map(|own| {
                    let (time, reason) = (
                        terminal::time(own.at),
                        own.reason.clone().unwrap_or_default(),
                    );
                    [
                        &time,
                        &own.service,
                        &own.who,
                        &own.action,
                        &own.subject,
                        &reason,
                    ]
                    .map(clean)
                });
                terminal::table(["TIME", "SERVICE", "WHO", "ACTION", "ON", "REASON"], rows)
            },
        )
    }
}
