//! What the test sends in: records as another service would, and commands as a client would.

use anyhow::{Result, bail, ensure};
use tokio::sync::oneshot::{Receiver, error::TryRecvError};

use super::{Hazard, broker::record_of, world::World};
use crate::{
    Record, Reply, SubmitError,
    event::{Emitted, Envelope},
    transition::Micros,
};

/// About how many steps a short saga takes. An input waits up to this many for each saga.
const STEPS_PER_SAGA: usize = 16;

pub(super) struct Input {
    /// Its number among all inputs, from which its id comes.
    pub number: usize,
    pub saga: String,
    pub from: Micros,
    /// How many steps of the services it still lets pass, once its turn has come.
    pub patience: Option<usize>,
    /// Whether the test waits for its answer.
    pub awaited: bool,
    event: Emitted,
    /// The service that takes it, if it is a command.
    taker: Option<usize>,
    answer: Option<Receiver<Result<Reply, SubmitError>>>,
}

impl World {
    /// Queues an event or a command, to go in at `from` or later, and after its saga's last.
    pub fn add_input(&mut self, saga: &str, event: Emitted, from: Micros) -> Result<&mut Input> {
        let taker = match &event.topic {
            Some(topic) => {
                let known = |node: &super::node::Node| {
                    let mut inputs = node.engine.manifest.inputs();
                    inputs.any(|own| own.matches(Some(topic), &event.name))
                };
                let name = &event.name;
                ensure!(
                    self.nodes.iter().any(known) || event.ends.is_some() && self.is_read(topic),
                    "no service takes {name} from `{topic}`: is its handler added with `.handle::<…>()`?"
                );
                None
            }
            None => Some(self.taker(&event)?),
        };
        self.sent += 1;
        self.dice.one_more_input();
        let place = self.inputs.partition_point(|other| other.from <= from);
        let input = Input {
            number: self.sent,
            saga: saga.to_owned(),
            from,
            patience: None,
            awaited: false,
            event,
            taker,
            answer: None,
        };
        self.inputs.insert(place, input);
        Ok(&mut self.inputs[place])
    }

    fn taker(&self, command: &Emitted) -> Result<usize> {
        let name = &command.name;
        let mut takers = self.nodes.iter().enumerate().filter(|(_, node)| {
            let mut inputs = node.engine.manifest.inputs();
            inputs.any(|own| own.matches(None, name))
        });
        match (takers.next(), takers.next()) {
            (Some((n, _)), None) => Ok(n),
            (None, _) => {
                bail!("no handler takes the command {name}: add one with `.handle::<…>()`")
            }
            _ => bail!("several services take the command {name}: submit it with `Kit::app`"),
        }
    }

    pub fn is_read(&self, topic: &str) -> bool {
        (self.nodes.iter()).any(|node| node.engine.manifest.reads().contains(topic))
    }

    /// The inputs whose turn has come, each with how many steps it still waits.
    pub fn ready_inputs(&mut self) -> Vec<(usize, usize)> {
        let mut firsts = std::collections::HashSet::new();
        let due = self.inputs.iter().take_while(|own| own.from <= self.now);
        let ready: Vec<_> = (due.enumerate())
            .filter(|(_, own)| firsts.insert(&own.saga) && own.answer.is_none())
            .map(|(n, _)| n)
            .collect();
        let spread = STEPS_PER_SAGA * firsts.len().min(8);
        let wait = |n: usize| {
            let dice = &mut self.dice;
            let choose = || {
                let most = [spread, spread / 4, 1][dice.below(3)];
                dice.below(most)
            };
            let left = self.inputs[n].patience.get_or_insert_with(choose);
            *left = left.saturating_sub(1);
            (n, *left)
        };
        ready.into_iter().map(wait).collect()
    }

    pub fn send(&mut self, index: usize) {
        let input = &self.inputs[index];
        let id = format!("input-{}", input.number);
        let Some(n) = input.taker else {
            let Input {
                mut event, saga, ..
            } = self.inputs.remove(index);
            event.id = id;
            return self.publish_event(event.envelope(saga, "test".to_owned()));
        };
        let sagas = self.nodes[n].sagas();
        match sagas.command(&input.saga, Some(&id), input.event.clone()) {
            Ok((delivery, answer)) => {
                sagas.engine.submit(vec![delivery]);
                self.inputs[index].answer = Some(answer);
            }
            Err(error) => self.answered(index, Err(error)),
        }
    }

    /// Puts an event on its topic, as if another service had just emitted it.
    pub fn publish_event(&mut self, mut event: Envelope) {
        event.time = event.time.or(Some(self.time()));
        let topic = event.topic.as_deref().unwrap_or_default();
        self.publish(topic, record_of(&event));
    }

    pub fn publish(&mut self, topic: &str, record: Record) {
        self.offset += 1;
        for node in &mut self.nodes {
            if node.engine.manifest.reads().contains(topic) {
                node.inbox.unread.push(super::broker::Letter {
                    topic: topic.to_owned(),
                    record: record.clone(),
                    offset: self.offset,
                });
            }
        }
    }

    /// A service has crashed. Its clients get no answer, and send their commands again.
    pub fn abandon_commands(&mut self, n: usize) {
        for input in self.inputs.iter_mut().filter(|own| own.taker == Some(n)) {
            input.answer = None;
        }
    }

    pub fn collect_answers(&mut self) {
        for index in (0..self.inputs.len()).rev() {
            let input = &mut self.inputs[index];
            match input.answer.as_mut().map(Receiver::try_recv) {
                None | Some(Err(TryRecvError::Empty)) => {}
                Some(Ok(Ok(_))) if self.dice.strikes(Hazard::Duplicates) => {
                    input.answer = None;
                    let text = format!("the client sends {} again", input.event.name);
                    let (n, saga) = (input.taker.unwrap_or_default(), input.saga.clone());
                    self.remark(n, Some(&saga), text);
                }
                Some(Ok(answer)) => self.answered(index, answer),
                Some(Err(TryRecvError::Closed)) => input.answer = None,
            }
        }
    }

    fn answered(&mut self, index: usize, answer: Result<Reply, SubmitError>) {
        let input = self.inputs.remove(index);
        let Err(error) = answer else { return };
        let text = format!("the command {} failed: {error}", input.event.name);
        self.remark(input.taker.unwrap_or_default(), Some(&input.saga), &text);
        if input.awaited {
            self.refusal = Some(error);
        } else {
            self.failed_commands.push((input.saga, text));
        }
    }
}
