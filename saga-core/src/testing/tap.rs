//! Makes a service's handlers fail on demand.

use std::{collections::HashSet, sync::Arc};

use anyhow::{anyhow, ensure};
use parking_lot::Mutex;

use crate::handler::{Answer, Body, Call, Code, Spec};

/// The error of a failure that a seed chose. It costs no attempt.
pub(super) const STUMBLE: &str = "a passing failure, chosen by the seed";

/// The error of a failure that the test asked for.
pub(super) const INJECTED: &str = "a failure that the test injected";

/// How an attempt goes wrong, for [`Kit::inject`](super::Kit::inject).
/// All but `Error` are for outside calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It fails, and its function does not run.
    Error,
    /// Its function runs, but the attempt fails as if the answer were lost.
    LostAnswer,
    /// It times out, and its function runs afterwards, just before its lease ends.
    LandsLate,
    /// It is in flight until its timeout, and then succeeds. Meanwhile a test can cancel its saga.
    Slow,
}

/// Shared by a service's handlers and the kit. Handlers are named by their place in the service.
#[derive(Default)]
pub(super) struct Taps {
    /// Each with the number of attempts that it is still for.
    pub injected: Vec<(usize, Fault, u32)>,
    /// An attempt that fails in mid-batch is made again on its own, and must fail again.
    doomed: HashSet<(usize, String, String, u32)>,
    /// The saga whose attempt fails in this transaction, if it has a retry left.
    pub stumble: Option<String>,
    /// Set to cut the next transaction short once its handler has written.
    pub crash: bool,
    /// The error that the next outside call gives in place of running.
    pub refusal: Option<&'static str>,
}

impl Taps {
    /// The fault that the test asked for, for this handler's next attempt.
    pub fn next_fault(&mut self, handler: usize) -> Option<Fault> {
        let mut injected = self.injected.iter_mut();
        let (_, fault, left) = injected.find(|(own, _, left)| *own == handler && *left > 0)?;
        *left -= 1;
        Some(*fault)
    }

    fn failure(&mut self, handler: usize, retries: u32, call: &Call) -> Option<Answer> {
        let (event, key) = (call.event(), call.idempotency_key());
        let attempt = (handler, event.id.clone(), key, call.attempt());
        if self.doomed.contains(&attempt) || self.next_fault(handler).is_some() {
            self.doomed.insert(attempt);
            return Some(Err(anyhow!(INJECTED).into()));
        }
        let stumbles = call.attempt() <= retries && self.stumble.as_ref() == Some(&event.saga);
        stumbles.then(|| Err(anyhow!(STUMBLE).into()))
    }

    /// The engine rolls back, as the server would if the process died. The kit then drops the
    /// engine before it can record anything.
    fn survive(&mut self) -> anyhow::Result<()> {
        ensure!(!std::mem::take(&mut self.crash), "the service crashed");
        Ok(())
    }
}

/// The same handler, behind `taps`.
pub(super) fn tapped(n: usize, spec: &Spec, taps: &Arc<Mutex<Taps>>) -> Spec {
    let (taps, retries) = (taps.clone(), spec.retries);
    let Body(code) = match spec.code.clone() {
        Code::Function(code) => Body(Code::Function(Arc::new(move |call, rows| {
            if let Some(failure) = taps.lock().failure(n, retries, call) {
                return Ok(Box::new(|_| Ok(failure)));
            }
            let (decide, taps) = (code(call, rows)?, taps.clone());
            Ok(Box::new(move |rows| {
                taps.lock().survive()?;
                decide(rows)
            }))
        }))),
        Code::Plain(code) => Body::plain(move |call, tx| {
            let (code, taps) = (code.clone(), taps.clone());
            Box::pin(async move {
                if let Some(failure) = taps.lock().failure(n, retries, call) {
                    return failure;
                }
                let answer = code(call, tx).await;
                taps.lock().survive()?;
                answer
            })
        }),
        Code::Batch(code) => Body::batch(move |calls, tx| {
            let (code, taps) = (code.clone(), taps.clone());
            Box::pin(async move {
                let failure = |call| taps.lock().failure(n, retries, call);
                let failures: Vec<_> = calls.iter().map(failure).collect();
                let others = calls.iter().zip(&failures).filter(|(_, own)| own.is_none());
                let others: Vec<_> = others.map(|(call, _)| call.clone()).collect();
                let mut answers = match others.len() {
                    0 => Vec::new().into_iter(),
                    _ => code(&others, tx).await?.into_iter(),
                };
                taps.lock().survive()?;
                let in_place = |failure: Option<_>| failure.or_else(|| answers.next());
                let mut all: Vec<_> = failures.into_iter().filter_map(in_place).collect();
                // The engine notices a handler that gave too many.
                all.extend(answers);
                Ok(all)
            })
        }),
        Code::Outside(code) => Body::outside(move |call| match taps.lock().refusal.take() {
            Some(error) => Box::pin(std::future::ready(Err(anyhow!(error).into()))),
            None => code(call),
        }),
    };
    Spec {
        code,
        ..spec.clone()
    }
}
