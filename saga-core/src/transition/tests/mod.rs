//! Laws of [`transition`], over any order of steps, triggers, duplicates, waits and failures.

mod model;

use std::time::Duration;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use self::model::{Luck, Model};
use super::{
    retry::{AfterFailure, after_failure},
    *,
};
use crate::{
    Service,
    event::{Effects, Envelope, EventType},
    handler::{Body, Spec},
};

const TYPES: [&str; 8] = [
    "Take", "Book", "Call", "Left", "Right", "Note", "Failed", "Cancel",
];
const STEPS: [&str; 4] = ["take", "book", "call", "join"];

fn plain() -> Body {
    Body::plain(|_, _| Box::pin(async { Ok(Effects::default()) }))
}

fn outside() -> Body {
    Body::outside(|_| Box::pin(async { Ok(Effects::default()) }))
}

fn context() -> Context {
    let on = |name: &'static str| [EventType::local(name)];
    let keyed = |spec: Spec| spec.key(|call| Ok(String::from_utf8(call.event.data.to_vec())?));
    let undo = |step: &str| Spec::compensation(step, plain());
    let specs = [
        Spec::step(plain()).name("take").takes(on("Take")),
        keyed(Spec::step(plain()).name("book").takes(on("Book"))),
        keyed(Spec::step(outside()).name("call").takes(on("Call"))),
        (Spec::step(plain()).name("join").takes(on("Left"))).takes(on("Right")),
        Spec::handler(plain()).name("note").takes(on("Note")),
        undo("take").takes([on("Failed"), on("Cancel")].concat()),
        undo("book").takes(on("Cancel")),
        undo("call").takes(on("Cancel")),
        undo("join").takes(on("Cancel")),
    ];
    let registry = Registry::new("test", &specs, Default::default()).unwrap();
    let manifest = Service::new("test").manifest().unwrap();
    Context {
        routes: Arc::new(Routes::new(&registry, &manifest, &[])),
        has_room: vec![false; registry.handlers.len()],
        registry: Arc::new(registry),
    }
}

impl Model<'_> {
    fn marked(&self, handler: &str, key: &str, marks: &[Mark]) -> Vec<&Entry> {
        let all = self.history.of(handler);
        (all.filter(|entry| entry.key == key && marks.contains(&entry.mark))).collect()
    }

    fn check(&self) {
        for (step, key) in STEPS
            .iter()
            .flat_map(|step| ["", "0", "1"].map(|key| (step, key)))
        {
            let undo = format!("undo:{step}");
            let answers = self.marked(step, key, &[Mark::Done, Mark::Rejected]);
            assert!(answers.len() <= 1, "{step} {key} ran twice");
            let calls = self.marked(step, key, &[Mark::Called]);
            assert!(calls.iter().all(|call| call.cause == calls[0].cause));

            let fence = self.history.of(&undo).next().map(|entry| entry.seq);
            // A call that was in flight may answer later.
            let mut starts = if calls.is_empty() { &answers } else { &calls }.iter();
            assert!(starts.all(|run| fence.is_none_or(|fence| run.seq < fence)));

            let stands = (answers.first()).map_or(!calls.is_empty(), |run| run.mark == Mark::Done);
            let undone = self.marked(&undo, key, &[Mark::Done]);
            assert_eq!(
                undone.len(),
                usize::from(stands && fence.is_some()),
                "{undo} {key}"
            );
            if let (Some(undone), Some(call), []) = (undone.first(), calls.last(), &*answers) {
                assert!(undone.at >= call.at + LEASE, "{undo} {key} did not wait");
            }
        }
        let notes = self.marked("note", "", &[Mark::Done]);
        for (n, note) in notes.iter().enumerate() {
            assert!(notes[..n].iter().all(|other| other.cause != note.cause));
        }
        for run in self.marked("join", "", &[Mark::Done]) {
            let mut parts = self.marked("join", "", &[Mark::Noted]).into_iter();
            assert!(parts.any(|part| part.seq < run.seq && part.cause.name != run.cause.name));
        }
    }
}

/// The default.
const LEASE: Micros = 60_000_000;

#[derive(Clone, Debug)]
enum Action {
    Record(Arc<Envelope>, Luck),
    Command(Arc<Envelope>),
    /// Delivers one of the rows that are due, perhaps twice.
    Row(prop::sample::Index, Luck, bool),
    EndCall(prop::sample::Index, Luck),
    Wait,
}

/// Few ids and contents, so that many repeat. Triggers are rarer than steps.
fn event() -> impl Strategy<Value = Arc<Envelope>> {
    let name = prop_oneof![12 => 0..6_usize, 1 => 6..8_usize];
    (name, 0..2_u8, 0..4_u8).prop_map(|(name, source, id)| {
        Arc::new(Envelope {
            name: TYPES[name].into(),
            source: source.to_string(),
            id: format!("{name}-{id}"),
            data: (id % 2).to_string().into(),
            ..Envelope::default()
        })
    })
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    use Luck::*;
    let luck = || {
        let often = [Succeeds; 4].into_iter();
        let all = often.chain([Rejects, Fails, MeetsLock, IsSpilled, IsCutOff]);
        prop::sample::select(all.collect::<Vec<_>>())
    };
    // A command has no place in the line, so it would spoil the order of the notes.
    let command = event().prop_filter("a note", |event| event.name != "Note");
    let action = prop_oneof![
        6 => (event(), luck()).prop_map(|(event, luck)| Action::Record(event, luck)),
        1 => command.prop_map(Action::Command),
        5 => (any::<prop::sample::Index>(), luck(), any::<bool>()).prop_map(|(n, luck, twice)| Action::Row(n, luck, twice)),
        2 => (any::<prop::sample::Index>(), luck()).prop_map(|(n, luck)| Action::EndCall(n, luck)),
        2 => Just(Action::Wait),
    ];
    prop::collection::vec(action, 0..100)
}

/// Carries out the actions, and then lets all that is left succeed.
fn play<'a>(context: &'a Context, actions: &[Action]) -> Model<'a> {
    let mut model = Model::new(context);
    for action in actions {
        let mut due = model.due_rows();
        match action {
            Action::Record(event, luck) => model.record(event, *luck),
            Action::Command(event) => model.command(event),
            Action::Row(n, luck, twice) if !due.is_empty() => {
                let n = n.index(due.len());
                let copy = twice.then(|| model.due_rows().remove(n));
                for delivery in [due.remove(n)].into_iter().chain(copy) {
                    model.deliver(delivery, *luck);
                }
            }
            Action::EndCall(n, luck) if !model.calls.is_empty() => {
                let call = model.calls.remove(n.index(model.calls.len()));
                model.finish(&call, *luck);
            }
            _ => model.history.now += LEASE / 4,
        }
    }
    loop {
        while let Some(call) = model.calls.pop() {
            model.finish(&call, Luck::Succeeds);
        }
        model.history.now += 2 * LEASE;
        model.retry_dead_letters();
        match model.due_rows().pop() {
            Some(row) => model.deliver(row, Luck::Succeeds),
            None => return model,
        }
    }
}

fn events(actions: &[Action]) -> impl Iterator<Item = &Arc<Envelope>> {
    actions.iter().filter_map(|action| match action {
        Action::Record(event, _) | Action::Command(event) => Some(event),
        _ => None,
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_step_runs_once_and_is_undone_once_and_only_if_done(actions in actions()) {
        let context = context();
        let model = play(&context, &actions);
        model.check();
        for event in events(&actions) {
            for (undo, _) in context.registry.triggered_by(event) {
                prop_assert!(model.history.is_triggered(&undo.id));
            }
        }
    }

    #[test]
    fn records_are_handled_in_order_and_none_is_left_behind(actions in actions()) {
        let context = context();
        let model = play(&context, &actions);
        let mut sent = Vec::new();
        for cause in events(&actions).map(|event| Cause::of(event)) {
            if cause.name == "Note" && !sent.contains(&cause) {
                sent.push(cause);
            }
        }
        let handled = model.marked("note", "", &[Mark::Done]).into_iter();
        prop_assert_eq!(handled.map(|entry| entry.cause.clone()).collect::<Vec<_>>(), sent);
        // Only an event that conflicts with an earlier one stays, as a dead letter.
        prop_assert!(model.history.rows.iter().all(|row| row.state == State::Dead));
        prop_assert!(!model.has_lines());
    }

    #[test]
    fn the_wait_grows_and_stays_within_its_cap(first in 1..u64::MAX, cap: u64, failures: u32) {
        let [first, cap] = [first, cap].map(Duration::from_millis);
        let spec = Spec::handler(plain()).backoff(first).max_backoff(cap);
        for failures in [failures % 70, failures] {
            let wait = backoff(&spec, failures);
            prop_assert!((first..=cap.max(first)).contains(&wait));
            prop_assert!(wait <= backoff(&spec, failures.saturating_add(1)));
        }
    }
}

fn record(name: &str, data: &'static str) -> Arc<Envelope> {
    Arc::new(Envelope {
        name: name.into(),
        id: format!("{name}{data}"),
        data: data.into(),
        ..Envelope::default()
    })
}

#[test]
fn an_undo_that_waits_for_a_lock_keeps_its_place_before_the_others() {
    let context = context();
    let mut model = Model::new(&context);
    for (name, data) in [("Book", "0"), ("Book", "1"), ("Cancel", "0")] {
        model.record(&record(name, data), Luck::Succeeds);
    }
    model.deliver(model.due_rows().remove(0), Luck::MeetsLock);
    assert!(model.due_rows().is_empty());
    model.history.now += LEASE;
    while let Some(undo) = model.due_rows().pop() {
        model.deliver(undo, Luck::Succeeds);
    }
    let undone = (model.history.of("undo:book")).filter(|entry| entry.mark == Mark::Done);
    assert_eq!(
        undone.map(|entry| &entry.key).collect::<Vec<_>>(),
        ["1", "0"]
    );
}

#[test]
fn a_stored_duplicate_does_not_take_the_place_of_a_call_that_has_begun() {
    let context = context();
    let mut model = Model::new(&context);
    model.record(&record("Call", "0"), Luck::Succeeds);
    let duplicate = PendingRow {
        id: 1,
        state: State::Queued,
        attempts: 0,
        ..model.history.rows[0].clone()
    };
    model.history.rows.push(duplicate);
    let call = model.calls.remove(0);
    model.finish(&call, Luck::Fails);
    assert_eq!(model.marked("call", "0", &[Mark::Failed]).len(), 1);
}

/// What follows a failure of `spec`'s handler, after so many attempts and crashes.
fn after(spec: Spec, kind: FailureKind, never_gives_up: bool, counts: [u32; 2]) -> AfterFailure {
    let spec = spec.name("own").takes([EventType::local("Note")]);
    let registry = Registry::new("test", &[spec], Default::default()).unwrap();
    let failure = Failure {
        kind,
        error: String::new(),
        excused: false,
    };
    after_failure(
        &registry.handlers[0],
        &failure,
        never_gives_up,
        counts[0],
        counts[1],
    )
}

#[test]
fn compensations_and_timers_give_up_only_when_it_is_unsafe_to_go_on() {
    use {AfterFailure::*, FailureKind::*};
    let spec = || Spec::handler(plain());
    let capped = Retry(Duration::from_secs(60));
    for kind in [Transient(None), BadData, Permanent, Unreadable] {
        assert_eq!(after(spec(), kind, true, [u32::MAX, 0]), capped);
        assert_eq!(after(spec(), kind, false, [4, 0]), DeadLetter);
    }
    assert_eq!(after(spec(), CutOff, true, [1_000, 3]), capped);
    assert_eq!(after(spec(), CutOff, true, [1_000, 4]), DeadLetter);
    assert_eq!(after(spec().retries(0), CutOff, true, [1_000, 1]), capped);
    assert_eq!(after(spec(), EndedTransaction, true, [1, 0]), DeadLetter);
}

#[test]
fn a_call_with_no_retries_that_is_cut_off_neither_runs_again_nor_rejects() {
    let spec = Spec::step(outside()).retries(0);
    let spec = spec.exhausted(|_, _| Ok(Effects::default()));
    let on_a_timer = after(spec.clone(), FailureKind::CutOff, true, [1, 1]);
    assert_eq!(on_a_timer, AfterFailure::DeadLetter);
    let after = |kind| after(spec.clone(), kind, false, [1, 1]);
    assert_eq!(after(FailureKind::CutOff), AfterFailure::DeadLetter);
    assert_eq!(after(FailureKind::Transient(None)), AfterFailure::GiveUp);
}

#[test]
fn by_default_retries_come_after_1_2_and_4_seconds() {
    let kind = FailureKind::Transient(None);
    assert_eq!(
        [1, 2, 3].map(|attempts| after(Spec::handler(plain()), kind, false, [attempts, 0])),
        [1, 2, 4].map(|s| AfterFailure::Retry(Duration::from_secs(s)))
    );
}
