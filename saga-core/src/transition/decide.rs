//! What a saga's history means for one delivery: whether its handler runs, and if not, why.

use super::{Case, Entry, PendingRow, State, compensation};
use crate::{
    delivery::{Deferral, Delivery},
    handler::Role,
    manifest::{Registered, Registry, is_compensation},
};

#[derive(Debug, PartialEq)]
pub(super) enum Decision<'a> {
    /// The saga was purged.
    Forgotten,
    /// The handler is only for sagas of another kind.
    OtherKind,
    /// This event was here before. The entry is its result, if it has one yet.
    Seen(Option<&'a Entry>),
    /// Another event with the same content came before. The entry is the run, if there was one.
    Duplicate(Option<&'a Entry>),
    /// Another event with other content has had this run.
    Conflict,
    /// There is nothing to do, for this reason.
    Skip(&'static str),
    /// An earlier event of the saga is unfinished.
    Wait,
    Defer(Deferral),
    /// A join lacks other parts.
    Note,
    /// Fence the steps of these compensations, and queue these undos in order.
    Fence {
        fences: Vec<&'a Registered>,
        undos: Vec<compensation::Undo<'a>>,
    },
    Run(Run<'a>),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Run<'a> {
    pub key: &'a str,
    /// For a compensation, all that its step took.
    pub undone_inputs: Vec<&'a Entry>,
    /// For a compensation, its step's success, if that is known.
    pub done: Option<&'a Entry>,
}

pub(super) fn decide(case: Case<'_>) -> Decision<'_> {
    let Case {
        history, delivery, ..
    } = case;
    if history.is_purged() {
        return Decision::Forgotten;
    }
    let kind = history.head.as_ref().map(|head| &*head.kind);
    let kind = (kind.filter(|kind| !kind.is_empty())).or(delivery.event.kind.as_deref());
    if case
        .context
        .routes
        .excludes(case.identity(), kind.unwrap_or_default())
    {
        return Decision::OtherKind;
    }
    if let Some(own) = case.own().filter(|own| own.spec.role == Role::Compensation)
        && let Some(key) = &delivery.key
    {
        return compensation::one(own, key, case);
    }
    if let Some(seen) = seen(case) {
        return seen;
    }
    let Some(own) = case.own() else {
        return match must_wait(case) {
            true => Decision::Wait,
            false => Decision::Defer(Deferral::HandlerAway),
        };
    };
    match own.spec.role {
        Role::Compensation => compensation::trigger(own, case),
        Role::Step if history.is_triggered(&own.undo) => {
            Decision::Skip("its compensation was triggered first")
        }
        _ if must_wait(case) => Decision::Wait,
        _ if own.runs_once() => once(own, case),
        _ => Decision::Run(Run::default()),
    }
}

/// Only a record waits here. A row has had its place in the line, and a command has none.
fn must_wait(case: Case) -> bool {
    let (rows, event) = (&case.history.rows, &case.delivery.event);
    let overtakes = || event.ends.is_some() && rows.iter().any(|row| case.context.stalls(row));
    case.delivery.is_record()
        && !is_compensation(case.identity())
        && case.history.holds_up(event)
        && !overtakes()
}

fn seen(case: Case<'_>) -> Option<Decision<'_>> {
    let (handler, event) = (case.identity(), &case.delivery.event);
    let mut own = case
        .history
        .of(handler)
        .filter(|entry| entry.cause.is(event));
    if let Some(entry) = own.rfind(|entry| entry.mark.closes()) {
        return Some(Decision::Seen(Some(entry)));
    }
    // Followers are stored unchecked, so an event can have two rows. One that has begun stays.
    if (case.row()).is_some_and(|row| !matches!(row.state, State::Queued | State::Held)) {
        return None;
    }
    let own_row = case.delivery.claim().map(|claim| claim.id);
    let twin =
        |row: &PendingRow| Some(row.id) != own_row && row.handler == handler && row.cause.is(event);
    (case.history.rows.iter().any(twin)).then_some(Decision::Seen(None))
}

/// A step or a join.
fn once<'a>(own: &Registered, case: Case<'a>) -> Decision<'a> {
    let (key, event, parts) = (
        case.key(),
        &case.delivery.event,
        case.history.parts.as_ref(),
    );
    let runs = || {
        let all = case.history.of(&own.id);
        all.filter(|entry| entry.mark.is_run() && entry.key == key && !entry.cause.is(event))
    };
    let same_type =
        |entry: &&Entry| own.type_named(&entry.cause.name) == own.type_named(&event.name);
    let is_duplicate = runs().filter(same_type).any(|entry| entry.has_data(event))
        || parts.is_some_and(|parts| parts.has_content(own, event));
    let arrived =
        |name: &str| name == event.name || parts.is_some_and(|parts| parts.has_type(name));
    let is_complete =
        || (own.spec.takes.iter()).all(|place| place.iter().any(|own| own.names().any(arrived)));
    match runs().next_back() {
        run if is_duplicate => Decision::Duplicate(run),
        Some(_) if own.spec.first_wins => Decision::Skip("another event came first"),
        Some(_) => Decision::Conflict,
        None if is_complete() => Decision::Run(Run {
            key,
            ..Run::default()
        }),
        None => Decision::Note,
    }
}

/// Entries of one handler that a transition reads. No others are loaded.
#[derive(Debug, PartialEq)]
pub(crate) enum Want<'a> {
    /// Those about an event with this id.
    Event(&'a str, &'a str),
    Key(&'a str, &'a str),
    /// Those from this number on.
    From(&'a str, i64),
    /// At least one, if there is any.
    Any(&'a str),
    All(&'a str),
}

impl<'a> Want<'a> {
    pub fn handler(&self) -> &'a str {
        let (Self::Event(handler, _)
        | Self::Key(handler, _)
        | Self::From(handler, _)
        | Self::Any(handler)
        | Self::All(handler)) = self;
        handler
    }

    pub fn covers(&self, handler: &str, seq: i64, key: &str, event_id: &str) -> bool {
        self.handler() == handler
            && match *self {
                Self::Event(_, wanted) => wanted == event_id,
                Self::Key(_, wanted) => wanted == key,
                Self::From(_, first) => seq >= first,
                Self::Any(_) | Self::All(_) => true,
            }
    }
}

/// `parts_from` is the [first entry to read](super::JoinParts::read_from) if its handler is a join.
pub(crate) fn wants<'a>(
    registry: &'a Registry,
    delivery: &'a Delivery,
    parts_from: i64,
) -> Vec<Want<'a>> {
    let handler = registry.identity(&delivery.target);
    if handler.is_empty() {
        return Vec::new();
    }
    let mut wants = vec![Want::Event(handler, &delivery.event.id)];
    let Some(own) = registry.own(&delivery.target) else {
        return wants;
    };
    match (own.spec.undoes.as_deref(), delivery.key.as_deref()) {
        // Not by its event: the undos of all keys have one trigger.
        (Some(step), Some(key)) => wants = vec![Want::Key(step, key), Want::Key(handler, key)],
        (Some(_), None) => {
            for (undo, step) in registry.triggered_by(&delivery.event) {
                wants.extend([Want::Any(&undo.id), Want::All(&step.id)]);
            }
        }
        (None, _) if own.is_join() => {
            wants.extend([Want::From(handler, parts_from), Want::Any(&own.undo)])
        }
        (None, key) if own.runs_once() => {
            wants.extend([
                Want::Key(handler, key.unwrap_or_default()),
                Want::Any(&own.undo),
            ]);
        }
        (None, _) => {}
    }
    wants
}
