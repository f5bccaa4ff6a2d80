//! The options of `#[step]`, `#[compensation]` and `#[handler]`.

use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Error, Path, Result};

use super::{
    Role,
    signature::{Form, Signature},
};
use crate::{
    refuse, types,
    values::{self, Known, Setting},
};

/// The limits that a service applies to `Spec::batch` when it starts.
const MAX_SAVEPOINTS: u32 = 60;
const MAX_BATCH: u32 = 500;

const OPTIONS: [Known; 14] = [
    ("undoes", "deduct_stock"),
    ("on", "[PaymentFailed, OrderCancelled]"),
    ("name", r#""deduct-stock""#),
    ("key", "|room| &room.id"),
    ("when", "|order, rooms| rooms.len() == order.rooms"),
    ("exhausted", "|room, error| RoomRefused::new(room, error)"),
    ("first_wins", ""),
    ("timeout", r#""5s""#),
    ("lease", r#""2m""#),
    ("retries", "3"),
    ("backoff", r#""500ms""#),
    ("max_backoff", r#""1m""#),
    ("concurrency", "4"),
    ("batch", "60"),
];

/// Why `role` does not have this option, if another role does.
fn misplaced(role: Role, option: &str) -> Option<&'static str> {
    Some(match (role, option) {
        (Role::Step | Role::Handler, "undoes") => "use `#[compensation]` to undo a step",
        (Role::Step | Role::Handler, "on") => "it runs on the event that is its first argument",
        (Role::Handler, "key") => "it runs once per event. Use `#[step]` to run once per key",
        (Role::Handler, "exhausted") => "it cannot reject. Use `#[step]` for that",
        (Role::Compensation, "name") => "it is stored under its step's name, so remove this",
        (Role::Compensation, "key") => "it runs once for each key of its step, so remove this",
        (Role::Compensation, "when") => "it runs at its first trigger. Choose those with `on`",
        (Role::Compensation, "first_wins") => "it skips later triggers anyway, so remove this",
        (Role::Compensation, "retries" | "exhausted") => "it never gives up, so remove this",
        _ => return None,
    })
}

pub struct Options(Vec<Setting>);

/// What a compensation undoes, and on which events.
pub struct Undo {
    pub step: Path,
    pub on: Vec<Path>,
}

impl Options {
    pub fn parse(role: Role, tokens: TokenStream) -> Result<Self> {
        let known: Vec<_> = OPTIONS
            .into_iter()
            .filter(|(name, _)| misplaced(role, name).is_none())
            .collect();
        let options = values::split(tokens, &known)?;
        values::check(role.name(), options, &known, |name| misplaced(role, name)).map(Self)
    }

    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.0.iter().find(|setting| setting.name == name)
    }

    pub fn undo(&self) -> Result<Undo> {
        let (Some(step), Some(triggers)) = (self.get("undoes"), self.get("on")) else {
            let message = "a compensation names its step and its triggers: \
                           `#[compensation(undoes = deduct_stock, on = [PaymentFailed])]`";
            return Err(Error::new(Span::call_site(), message));
        };
        let mut on = Vec::new();
        for trigger in triggers.items() {
            let trigger = trigger.item_path()?;
            if on
                .iter()
                .any(|earlier| types::show(earlier) == types::show(&trigger))
            {
                refuse!(
                    trigger,
                    "`{}` is listed twice: remove one",
                    types::show(&trigger)
                );
            }
            on.push(trigger);
        }
        if on.is_empty() {
            return triggers.expected("at least one event");
        }
        Ok(Undo {
            step: step.item_path()?,
            on,
        })
    }

    /// Checks the options against each other and against the function.
    pub fn check(&self, role: Role, signature: &Signature) -> Result<()> {
        if let Some(limit) = self.get("timeout").or(self.get("lease"))
            && matches!(signature.form, Form::Function)
        {
            refuse!(
                limit.path,
                "a plain function waits for nothing, so it has no `{}`: remove that, or write an `async fn` for an outside call",
                limit.name
            );
        }
        let outside = matches!(signature.form, Form::Outside);
        if let Some(lease) = self.get("lease").filter(|_| !outside) {
            refuse!(
                lease.path,
                "only an outside call has a lease: remove `lease`, or `&mut Tx`"
            );
        }
        if let Some(key) = self.get("key").filter(|_| signature.events().count() > 1) {
            refuse!(
                key.path,
                "a join runs once per saga: remove `key`, or take only one event"
            );
        }
        if let Some(flag) = self.get("first_wins")
            && role == Role::Handler
            && signature.events().count() < 2
        {
            refuse!(
                flag.path,
                "this handler runs for every event: remove `first_wins`, or use `#[step]`"
            );
        }
        if let Some(batch) = self.get("batch") {
            match (&signature.form, batch.number(1)?) {
                (Form::Outside, _) => refuse!(
                    batch.path,
                    "an outside call has no transaction to share: use `concurrency`, or take \
                     `tx: &mut Tx`"
                ),
                (Form::Plain, size) if size > MAX_SAVEPOINTS => refuse!(
                    batch.value,
                    "`batch` is at most {MAX_SAVEPOINTS} here. For up to {MAX_BATCH}, take a \
                     `Vec` of events"
                ),
                (_, size) if size > MAX_BATCH => {
                    refuse!(batch.value, "`batch` is at most {MAX_BATCH}")
                }
                _ => {}
            }
        }
        self.check_durations()
    }

    fn check_durations(&self) -> Result<()> {
        if let (Some(timeout), Some(lease)) = (self.get("timeout"), self.get("lease"))
            && lease.duration()? <= timeout.duration()?
        {
            refuse!(
                lease.value,
                "a lease outlasts its call: make it longer than `timeout`"
            );
        }
        if let (Some(first), Some(most)) = (self.get("backoff"), self.get("max_backoff"))
            && most.duration()? < first.duration()?
        {
            refuse!(
                most.value,
                "make `max_backoff` at least as long as `backoff`"
            );
        }
        Ok(())
    }

    /// The calls of `Spec`'s methods for the options that are plain values.
    pub fn setters(&self) -> Result<TokenStream> {
        let setter = |setting: &Setting| {
            let value = match setting.name {
                "name" => setting.id().map(|name| quote!(#name))?,
                "first_wins" => TokenStream::new(),
                "retries" => setting.number(0).map(|count| quote!(#count))?,
                "concurrency" | "batch" => {
                    setting.number(1).map(|n| n as usize).map(|n| quote!(#n))?
                }
                "timeout" | "lease" | "backoff" | "max_backoff" => duration(setting.duration()?),
                _ => return Ok(TokenStream::new()),
            };
            let method = &setting.path;
            Ok(quote!(.#method(#value)))
        };
        self.0.iter().map(setter).collect()
    }
}

fn duration(duration: Duration) -> TokenStream {
    let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
    quote!(::saga_core::__private::Duration::new(#seconds, #nanos))
}
