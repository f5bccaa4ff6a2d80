//! One saga: what happened and what is pending, with a lane for each service.

use axum::{
    Extension,
    extract::{Query, State},
    http::StatusCode,
};
use jiff::Timestamp;
use maud::{Markup, html};
use saga_core::admin::{Letter, Outcome, Waiting};
use serde::Deserialize;

use super::{
    dead::letter_actions,
    gate::Visitor,
    page::{Page, SAGAS},
    widgets::{ago, lines, payload, status},
};
use crate::{
    fleet::{Answer, Fleet, In, Lane, Timeline},
    graph::svg::hue,
    story::{Row, Tone},
    terminal::{self, clean, count, span},
};

/// The command prints all of a longer saga.
const MAX_ROWS: usize = 500;

#[derive(Deserialize)]
pub(super) struct Wanted {
    id: String,
}

pub(super) async fn page(
    State(fleet): State<Fleet>,
    Extension(visitor): Extension<Visitor>,
    Query(Wanted { id }): Query<Wanted>,
) -> Result<Page, Page> {
    let Answer { value, gaps } = fleet.show(&id).await?;
    let page = match value {
        Some(timeline) => Page::new(&id, body(&timeline, &visitor)),
        None => Page::problem(
            StatusCode::NOT_FOUND,
            format_args!("No service that answers has the saga {id}."),
        ),
    };
    Ok(page.within(SAGAS, gaps))
}

fn body(timeline: &Timeline, visitor: &Visitor) -> Markup {
    let (saga, lanes, pending) = (&timeline.saga, &timeline.lanes, &timeline.pending);
    let runs: Vec<_> = timeline.rows().collect();
    let row = |when: String, service: &str, card: Markup| {
        html! {
            tr {
                th scope="row" { (when) }
                @for (n, lane) in lanes.iter().enumerate() {
                    td class=(hue(n)) { @if lane.service == service { (card) } }
                }
            }
        }
    };
    html! {
        .heading { h1.mono { (clean(&saga.id)) } (status(saga.status)) }
        p.faint.lead {
            @if !saga.kind.is_empty() { (clean(&saga.kind)) " · " }
            "started " (terminal::time(saga.started)) ", " (ago(saga.started))
            @if let Some(ended) = saga.ended { " · ended after " (span(saga.started, ended)) }
        }
        @if let Some(text) = timeline.erasure() { p.notice.plain { (text) } }
        @for (tone, text) in lanes.iter().flat_map(Lane::warnings) { p class={ "notice " (class(tone)) } { (clean(text)) } }
        @if runs.len().max(pending.len()) > MAX_ROWS {
            p.notice.warn { "Only the first " (MAX_ROWS) " rows are here. " code { "saga show" } " prints them all." }
        }
        .panel.canvas {
            table.lanes {
                thead { tr {
                    th { "Time" }
                    @for (n, lane) in lanes.iter().enumerate() { th { span class={ "service " (hue(n)) } { (clean(&lane.service)) } } }
                } }
                tbody {
                    @for run in runs.iter().take(MAX_ROWS) {
                        (row(format!("+{}", span(saga.started, run.entry.at)), &run.entry.service, happened(run)))
                    }
                    @for lane in lanes {
                        @for (name, value) in &lane.state {
                            (row("state".to_owned(), &lane.service, html! { article.entry { (payload(name, value.get())) } }))
                        }
                    }
                    @for letter in pending.iter().take(MAX_ROWS) {
                        (row("pending".to_owned(), &letter.service, waits(letter, visitor)))
                    }
                }
            }
        }
    }
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Warn => "warn",
        Tone::Bad => "bad",
        Tone::Busy => "busy",
        Tone::Plain => "plain",
    }
}

fn title(label: &str, key: &str, undoes: bool, (word, tone): (String, Tone)) -> Markup {
    html! {
        .line {
            strong.mono {
                (if label.is_empty() { "application".to_owned() } else { clean(label) })
                @if !key.is_empty() { " " span.faint { "[" (clean(key)) "]" } }
            }
            span class={ "tag " (class(tone)) } { (word) }
        }
        @if undoes { p.mark { "↩ compensation" } }
    }
}

fn happened(row: &Row) -> Markup {
    let (entry, word, tone) = (row.entry, row.outcome(), row.tone());
    let taken = format!("on {}", entry.event_type);
    html! {
        article.entry.undo[entry.is_compensation()].minor[tone == Tone::Plain] {
            (title(&entry.label, &entry.key, entry.is_compensation(), (word, tone)))
            @match &entry.data {
                Some(data) => (payload(&taken, data.get())),
                None => @if !entry.event_type.is_empty() { p.event { (clean(&taken)) } },
            }
            @for event in &entry.emitted {
                @let verb = if event.due.is_some() { "sets timer" } else { "emits" };
                (payload(&format!("{verb} {}", event.name), event.data.get()))
            }
            @if entry.outcome == Outcome::Fenced { p.faint { "its step can no longer start" } }
            @if let Some(note) = &entry.note { p class=(if tone == Tone::Bad { "error" } else { "faint" }) { (lines(note)) } }
        }
    }
}

fn waits(letter: &In<Letter>, visitor: &Visitor) -> Markup {
    let state = match letter.trouble {
        Some(trouble) => (trouble.to_string(), Tone::Bad),
        None if matches!(letter.waiting, Waiting::Paused | Waiting::Locked) => {
            (letter.waiting.to_string(), Tone::Warn)
        }
        None => (letter.waiting.to_string(), Tone::Plain),
    };
    let due = letter
        .due
        .filter(|_| matches!(letter.waiting, Waiting::Timer | Waiting::Retry));
    html! {
        article.entry.pending.undo[letter.is_compensation()] {
            (title(&letter.label, letter.key.as_deref().unwrap_or_default(), letter.is_compensation(), state))
            p.event {
                "on " (clean(&letter.event_type))
                @if let Some(due) = due { ", in " (span(Timestamp::now(), due)) }
                @if let Some(pid) = letter.blocked_by { ", behind PostgreSQL process " (pid) }
                @if letter.attempts > 0 { ", after " (count(letter.attempts.into(), "attempt")) }
            }
            @if let Some(error) = &letter.error { p.error { (lines(error)) } }
            (letter_actions(letter, visitor))
        }
    }
}
