//! Outside calls, from their intent until they land.

use anyhow::Result;

use super::{Fault, Hazard, node::Attempt, tap::INJECTED, world::World};
use crate::{
    delivery::Target,
    engine::worker::OutsideCall,
    handler::Call,
    transition::{Micros, micros},
};

const LOST: &str = "the call was made, and its answer was lost";
const TIMED_OUT: &str = "the call timed out, and may still land";

/// A call that is on its way. Time does not pass `by` before it arrives.
pub(super) struct Flight {
    pub node: usize,
    pub from: Micros,
    pub by: Micros,
    handler: usize,
    call: Call,
    lease_ends: Micros,
    /// None if its service has stopped waiting for it.
    awaited: Option<OutsideCall>,
    fault: Option<Fault>,
    /// Whether its fault is to cost no attempt.
    free: bool,
}

impl Flight {
    /// The same call, landing when nobody waits for it.
    fn stray(&self, at: Micros) -> Self {
        Self {
            from: at,
            by: self.lease_ends - 1,
            call: self.call.clone(),
            awaited: None,
            fault: None,
            ..*self
        }
    }
}

impl World {
    /// Decides what becomes of a call whose intent has just committed.
    pub fn launch(&mut self, n: usize, outside: OutsideCall) {
        let node = &mut self.nodes[n];
        let (Target::Own(handler), Some(claim)) =
            (outside.delivery.target.clone(), outside.delivery.claim())
        else {
            unreachable!("a call has a handler and a row")
        };
        let own = &node.engine.registry.handlers[handler];
        let (gives_up, only) = (own.spec.exhausted.is_some(), own.spec.retries == 0);
        let work = outside.call.idempotency_key();

        let asked = node.taps.lock().next_fault(handler);
        // Some providers stay in trouble, until the step gives up.
        let lasting = self.troubled.contains(&work);
        let chosen = asked.is_none()
            && (gives_up || !only)
            && (lasting || self.dice.strikes(Hazard::OutsideCalls));
        if chosen && gives_up && self.dice.one_in(4) {
            self.troubled.insert(work);
        }
        let faults = [Fault::LostAnswer, Fault::LandsLate, Fault::Slow];
        let fault = asked.or_else(|| chosen.then(|| faults[self.dice.below(faults.len())]));

        let by = self.now + micros(own.spec.timeout);
        let waits = matches!(fault, Some(Fault::LandsLate | Fault::Slow));
        let flight = Flight {
            node: n,
            from: if waits { by } else { self.now },
            by,
            handler,
            call: outside.call.clone(),
            lease_ends: self.now + micros(own.lease()),
            awaited: Some(outside),
            fault,
            // A step that can give up has a way out, which is worth testing.
            free: chosen && !gives_up,
        };
        node.open.push(Attempt {
            saga: flight.call.event().saga.clone(),
            claim,
            only,
        });
        self.flights.push(flight);
    }

    pub async fn arrive(&mut self, index: usize) -> Result<()> {
        let mut flight = self.flights.remove(index);
        let (n, engine) = (flight.node, self.nodes[flight.node].engine.clone());
        let Some(outside) = flight.awaited.take() else {
            drop(engine.call_outside(flight.handler, &flight.call).await);
            let label = engine.registry.handlers[flight.handler].label();
            let (saga, attempt) = (&flight.call.event().saga, flight.call.attempt());
            let text = format!("attempt {attempt} of {label} lands, and nobody waits for it");
            self.remark(n, Some(saga), text);
            return Ok(());
        };
        let refusal = match flight.fault {
            None | Some(Fault::Slow) => None,
            Some(Fault::Error) => Some(INJECTED),
            Some(Fault::LostAnswer) => {
                drop(engine.call_outside(flight.handler, &flight.call).await);
                Some(LOST)
            }
            Some(Fault::LandsLate) => {
                self.strand(&flight);
                Some(TIMED_OUT)
            }
        };
        let node = &mut self.nodes[n];
        let own = |attempt: &Attempt| {
            Some(attempt.claim) == outside.delivery.claim()
                && attempt.saga == flight.call.event().saga
        };
        if let Some(place) = node.open.iter().position(own)
            && flight.free
            && refusal.is_some()
        {
            let attempt = node.open.remove(place);
            node.spare(attempt, 1).await?;
        }
        node.taps.lock().refusal = refusal;
        engine.make_call(outside).await;
        Ok(())
    }

    /// A service has crashed. Each of its calls was either never sent, or lands all the same.
    pub fn abandon_calls(&mut self, n: usize) {
        let awaited = |flight: &mut Flight| flight.node == n && flight.awaited.is_some();
        let lost: Vec<_> = self.flights.extract_if(.., awaited).collect();
        for flight in lost {
            if flight.fault != Some(Fault::Error) && !self.dice.one_in(3) {
                self.strand(&flight);
            }
        }
    }

    fn strand(&mut self, flight: &Flight) {
        let last = (flight.lease_ends - 1).max(self.now);
        let at = self.dice.between(self.now, last);
        self.flights.push(flight.stray(at));
    }
}
