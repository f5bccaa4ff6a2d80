//! `saga show`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use console::style;
use jiff::Timestamp;
use saga_core::{
    admin::{Letter, Trouble, Waiting},
    spec::{Due, Emitted},
};

use super::{Context, options::text};
use crate::{
    fleet::{In, Lane, Timeline},
    story::{Row, Tone},
    terminal::{self, clean, say, span},
};

#[derive(clap::Args)]
pub(super) struct Show {
    /// The saga's id, or the start of it
    #[arg(value_parser = text())]
    saga: String,
    /// Print the events' data too
    #[arg(long)]
    data: bool,
}

impl Show {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let answer = context.fleet()?.find(&self.saga).await?;
        let Some(timeline) = &answer.value else {
            terminal::gaps(&answer.gaps, "the sagas");
            bail!("no service that answers has the saga {}", self.saga);
        };
        let lacks = "the entries and the status";
        context.print(timeline, &answer.gaps, lacks, |timeline| {
            self.print(timeline)
        })
    }

    fn print(&self, timeline: &Timeline) -> Result<()> {
        let (saga, pending) = (&timeline.saga, &timeline.pending);
        let kind = if saga.kind.is_empty() {
            "saga"
        } else {
            &saga.kind
        };
        say(format_args!(
            "{} {}: {}",
            clean(kind),
            style(clean(&saga.id)).bold(),
            terminal::status(saga.status)
        ))?;
        let ended = saga
            .ended
            .map(|ended| format!(", ended after {}", span(saga.started, ended)));
        let (time, ago) = (terminal::time(saga.started), terminal::ago(saga.started));
        say(format_args!(
            "Started {time} ({ago}){}.",
            ended.unwrap_or_default()
        ))?;
        timeline.erasure().map(say).transpose()?;
        if !timeline.entries.is_empty() {
            say("")?;
            let header = ["TIME", "SERVICE", "HANDLER", "OUTCOME", "EVENTS"];
            terminal::table(
                header,
                timeline.rows().map(|row| self.cells(&row, saga.started)),
            )?;
        }
        if !pending.is_empty() {
            say("")?;
            terminal::table(
                ["PENDING", "SERVICE", "HANDLER", "EVENT", "WAITS FOR"],
                pending.iter().map(pending_row),
            )?;
        }
        let states = timeline.lanes.iter().flat_map(|lane| {
            (lane.state.iter()).map(|(name, value)| [name, &lane.service, value.get()].map(clean))
        });
        let mut states = states.peekable();
        if states.peek().is_some() {
            say("")?;
            terminal::table(["STATE", "SERVICE", "VALUE"], states)?;
        }
        let warnings = timeline.lanes.iter().flat_map(Lane::warnings);
        warnings.for_each(|(_, text)| terminal::warn(text));
        Ok(())
    }

    fn cells(&self, row: &Row, started: Timestamp) -> [String; 5] {
        let entry = row.entry;
        let emitted: Vec<_> = entry.emitted.iter().map(emitted).collect();
        let mut lines = vec![match (&*entry.event_type, emitted.join(", ")) {
            (taken, emitted) if emitted.is_empty() => taken.to_owned(),
            ("", emitted) => format!("→ {emitted}"),
            (taken, emitted) => format!("{taken} → {emitted}"),
        }];
        lines.extend(entry.note.clone());
        if self.data {
            lines.extend(
                entry
                    .data
                    .iter()
                    .map(|data| format!("{} {data}", entry.event_type)),
            );
            lines.extend(
                entry
                    .emitted
                    .iter()
                    .map(|event| format!("{} {}", event.name, event.data)),
            );
        }
        let outcome = style(row.outcome());
        let outcome = match row.tone() {
            Tone::Good => outcome.green(),
            Tone::Warn => outcome.yellow(),
            Tone::Bad => outcome.red(),
            Tone::Busy => outcome.cyan(),
            Tone::Plain => outcome.dim(),
        };
        [
            format!("+{}", span(started, entry.at)),
            clean(&entry.service),
            handler(&entry.label, &entry.key, entry.is_compensation()),
            outcome.to_string(),
            lines.iter().map(clean).collect::<Vec<_>>().join("\n  "),
        ]
    }
}

/// A compensation is marked with an arrow.
fn handler(label: &str, key: &str, undoes: bool) -> String {
    let label = if label.is_empty() { "-" } else { label };
    let name = clean(if key.is_empty() {
        label.to_owned()
    } else {
        format!("{label} [{key}]")
    });
    if undoes {
        style(format!("↩ {name}")).magenta().to_string()
    } else {
        name
    }
}

fn emitted(event: &Emitted) -> String {
    match event.due {
        None => event.name.to_string(),
        Some(Due::After(delay)) => {
            format!("{} in {}", event.name, humantime::format_duration(delay))
        }
        Some(Due::At(time)) => format!("{} at {}", event.name, terminal::time(time)),
    }
}

fn pending_row(letter: &In<Letter>) -> [String; 5] {
    let (label, due) = (
        &letter.label,
        letter
            .due
            .map(|due| span(Timestamp::now(), due))
            .unwrap_or_default(),
    );
    let waits = match (letter.trouble, letter.waiting) {
        (Some(Trouble::Orphaned), _) => format!("a build that has {label}, or `saga retire`"),
        (_, Waiting::Dead) if letter.is_compensation() => {
            "`saga dead retry` or `saga settle`".to_owned()
        }
        (_, Waiting::Dead) => "`saga dead retry` or `saga dead discard`".to_owned(),
        (_, Waiting::Paused) => "`saga resume`".to_owned(),
        (_, Waiting::Locked) => match letter.blocked_by {
            Some(pid) => format!("a lock that PostgreSQL process {pid} holds"),
            None => "a lock that another transaction holds".to_owned(),
        },
        (Some(Trouble::Failing), _) => "an attempt that succeeds, or `saga settle`".to_owned(),
        (_, Waiting::Retry) => format!("its next attempt, in {due}"),
        (_, Waiting::Timer) => format!("its time, in {due}"),
        (_, Waiting::Behind) => "an earlier event of this saga".to_owned(),
        (_, Waiting::Backlog) => format!("its turn in the backlog of {label}"),
        (_, Waiting::Suspect) => {
            "its turn to run alone, since it may have caused a crash".to_owned()
        }
        (_, Waiting::Calling) => "the attempt that is under way".to_owned(),
        (_, Waiting::Due | Waiting::Held) => "its handler".to_owned(),
    };
    [
        letter
            .trouble
            .map_or(letter.waiting.to_string(), |trouble| {
                style(trouble).red().to_string()
            }),
        clean(&letter.service),
        handler(
            label,
            letter.key.as_deref().unwrap_or_default(),
            letter.is_compensation(),
        ),
        clean(&letter.event_type),
        clean(waits),
    ]
}
