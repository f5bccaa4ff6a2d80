//! The two handlers of a step that waits: for a reply, an event or a time.

use std::sync::Arc;

use anyhow::Context as _;
use serde::Deserialize;

use super::{
    Step,
    chain::{emit, shape},
    generate::{Link, context, input, pure, sent},
    step::Work,
};
use crate::{
    Stop,
    spec::{Answer, Call, Due, Effects, Emitted, EventType, Output, Spec, TimerId},
};

impl Link {
    /// The timer that ends a sleep, or a wait that takes too long.
    fn timer(&self) -> Option<EventType> {
        let timed = self.step.timeout.is_some() || matches!(self.step.action, Work::Sleep(_));
        timed.then(|| self.event("due"))
    }

    /// Sends the command, sets the timer, and leaves the flow's progress with [`Self::resume`].
    pub(super) fn begin(self: &Arc<Self>) -> Spec {
        let link = self.clone();
        let body = pure(move |call| {
            let progress = call.event().decode()?;
            let mut effects = emit(&[link.event("waiting")], &progress)?;
            let mut due = link.step.timeout.map(Due::After);
            match &link.step.action {
                Work::Send(_, command) => effects.events.push(command(&context(call, &progress))?),
                Work::Sleep(until) => due = Some(until(&context(call, &progress))?),
                _ => {}
            }
            if let Some(timer) = link.timer() {
                let mut timer = Emitted::new(&timer, &())?;
                timer.due = due;
                effects.events.push(timer);
            }
            Ok(effects)
        });
        let mut emits = shape(vec![self.event("waiting")]);
        emits.extend(sent(&self.step.action).map(Output::from));
        emits.extend(self.timer().map(|event| Output { event, timer: true }));
        self.first(body, &[&self.step.name, "begin"])
            .emits(vec![emits])
    }

    /// Goes on at the first answer. One that comes later changes nothing.
    pub(super) fn resume(self: &Arc<Self>) -> Spec {
        let Step {
            name,
            replies,
            refusals,
            action,
            ..
        } = &self.step;
        let link = self.clone();
        let body = pure(move |call| {
            // An earlier build may have set a timer that this one does not.
            let cancels = vec![TimerId {
                event: link.event("due"),
                key: None,
            }];
            match link.answer(call) {
                Ok(effects) => Ok(Effects { cancels, ..effects }),
                Err(Stop::Rejected(effects)) => Err(Stop::Rejected(Effects { cancels, ..effects })),
                failed => failed,
            }
        });
        let can_fail = !matches!(action, Work::Sleep(_));
        let spec = Spec::step(body)
            .name(self.chain.id(&[name]))
            .label(name)
            .only_for(&*self.chain.name)
            .first_wins();
        let spec = match (action, self.step.timeout) {
            (Work::Send(..), Some(timeout)) => spec.reply_deadline(&self.event("due"), timeout),
            _ => spec,
        };
        spec.takes([self.event("waiting")])
            .takes(replies.iter().chain(refusals).cloned().chain(self.timer()))
            .emits(vec![shape(self.chain.to_step(self.n + 1))])
            .rejects(if can_fail {
                self.chain.failures()
            } else {
                Vec::new()
            })
    }

    fn answer(&self, call: &Call) -> Answer {
        #[derive(Deserialize)]
        struct Refusal {
            reason: String,
        }
        let waiting = self.event("waiting").name;
        let progress = input(call, &waiting)?.decode()?;
        let answer = call
            .inputs()
            .find(|event| event.name != waiting)
            .context("no answer has come")?;
        let among = |types: &[EventType]| {
            types
                .iter()
                .any(|own| own.names().any(|name| name == answer.name))
        };
        let result = match (&self.step.action, self.step.timeout) {
            _ if among(&self.step.replies) => Ok(answer.decode()?),
            _ if among(&self.step.refusals) => Err(Stop::Rejected(
                answer
                    .decode()
                    .map_or_else(|_| answer.name.clone(), |own: Refusal| own.reason),
            )),
            (Work::Sleep(_), _) => Ok(Box::default()),
            (action, timeout) => {
                let reason = format!(
                    "no answer came within {}",
                    humantime::format_duration(timeout.unwrap_or_default())
                );
                return Err(Stop::Rejected(self.chain.fail(
                    self.n,
                    progress,
                    reason,
                    sent(action).is_some(),
                )?));
            }
        };
        match self.after(progress, result) {
            // The answer does not fit the context. What it told of has happened all the same.
            Err(Stop::Failed(error)) => {
                let (progress, reason) = (input(call, &waiting)?.decode()?, error.to_string());
                Err(Stop::Rejected(
                    self.chain.fail(self.n, progress, reason, true)?,
                ))
            }
            answer => answer,
        }
    }
}
