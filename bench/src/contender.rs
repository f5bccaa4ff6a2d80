//! The implementations that the benchmark can start, by name.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Services,
    PlainShop,
    FlowShop,
    JobShop,
    Watermill,
    Spring,
    Dbos,
}

impl Program {
    /// Its folder under `peers/`, unless it is built on this framework.
    pub fn peer(self) -> Option<&'static str> {
        match self {
            Self::Services | Self::PlainShop | Self::FlowShop | Self::JobShop => None,
            Self::Watermill => Some("watermill"),
            Self::Spring => Some("spring"),
            Self::Dbos => Some("dbos"),
        }
    }

    /// Whether it is a single service with a single database.
    pub fn is_one_service(self) -> bool {
        matches!(self, Self::FlowShop | Self::JobShop)
    }

    pub fn uses_kafka(self) -> bool {
        !matches!(self, Self::FlowShop | Self::Dbos)
    }
}

/// Name, program, and the modifiers that the name stands for.
const KNOWN: [(&str, Program, &[&str]); 17] = [
    ("saga", Program::Services, &[]),
    ("saga-1p", Program::Services, &["PARTITIONS=1"]),
    ("saga-plain", Program::PlainShop, &["BATCH=1"]),
    ("saga-batched", Program::PlainShop, &["BATCH=60"]),
    ("saga-flow", Program::FlowShop, &[]),
    ("jobs-function", Program::JobShop, &["KIND=function"]),
    ("jobs-batch", Program::JobShop, &["KIND=batch"]),
    ("jobs-plain", Program::JobShop, &["KIND=plain"]),
    ("jobs-batched", Program::JobShop, &["KIND=batched"]),
    ("jobs-flow", Program::JobShop, &["KIND=flow"]),
    ("jobs-call", Program::JobShop, &["KIND=call"]),
    ("watermill", Program::Watermill, &["MODE=relay"]),
    (
        "watermill-latency",
        Program::Watermill,
        &["MODE=relay", "PACE_MS=0"],
    ),
    ("spring", Program::Spring, &[]),
    ("spring-latency", Program::Spring, &["LINGER_MS=0"]),
    ("spring-batch", Program::Spring, &["MODE=batch"]),
    ("dbos", Program::Dbos, &["STEPS=plain"]),
];

#[derive(Clone, Debug)]
pub struct Contender {
    /// As it was written, but with secrets hidden.
    pub name: String,
    pub program: Program,
    pub instances: usize,
    pub history: bool,
    /// Whether a transaction stays open in each of its databases.
    pub snapshot: bool,
    /// Of two with one name, the later counts.
    pub env: Vec<(String, String)>,
}

impl Contender {
    pub fn help() -> String {
        format!(
            "Contenders: {}\n\n\
             Modifiers follow a name, as in saga+x3+PARTITIONS=12:\n  \
             +x2 to +x9   so many instances of each service (saga contenders only)\n  \
             +history     runs bench/history.sql in each database first (saga contenders only)\n  \
             +snapshot    holds a snapshot in each database throughout (saga contenders only)\n  \
             +NAME=VALUE  an environment variable",
            names()
        )
    }

    fn modify(&mut self, modifier: &str) -> Result<()> {
        if let Some((name, value)) = modifier.split_once('=') {
            ensure!(!name.is_empty(), "+NAME=VALUE needs a name");
            self.env.push((name.into(), value.into()));
            return Ok(());
        }
        match modifier.strip_prefix('x').map(str::parse) {
            Some(Ok(instances @ 1..=9)) => self.instances = instances,
            _ if modifier == "history" => self.history = true,
            _ if modifier == "snapshot" => self.snapshot = true,
            _ => bail!(
                "{modifier:?} is no modifier: use +x2 to +x9, +history, +snapshot or +NAME=VALUE"
            ),
        }
        ensure!(
            self.program.peer().is_none(),
            "+{modifier} is only for the saga contenders"
        );
        Ok(())
    }
}

fn names() -> String {
    KNOWN.map(|(name, ..)| name).join(", ")
}

fn hide_secret(modifier: &str) -> String {
    let secret = |name: &str| {
        ["TOKEN", "PASSWORD", "SECRET", "KEY", "URL"]
            .iter()
            .any(|word| name.contains(word))
    };
    match modifier.split_once('=') {
        Some((name, _)) if secret(&name.to_uppercase()) => format!("{name}=…"),
        _ => modifier.into(),
    }
}

impl FromStr for Contender {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            !text.contains(char::is_control),
            "a contender cannot have control characters"
        );
        let parts: Vec<_> = text.split('+').collect();
        let known = KNOWN.iter().find(|(name, ..)| *name == parts[0]);
        let &(_, program, preset) =
            known.with_context(|| format!("choose from {}, with spaces between", names()))?;
        let name = parts
            .iter()
            .map(|part| hide_secret(part))
            .collect::<Vec<_>>()
            .join("+");
        let mut contender = Self {
            name,
            program,
            instances: 1,
            history: false,
            snapshot: false,
            env: Vec::new(),
        };
        preset
            .iter()
            .chain(&parts[1..])
            .try_for_each(|modifier| contender.modify(modifier))?;
        Ok(contender)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modifiers_follow_the_preset() {
        let contender: Contender = "saga-batched+x3+history+BATCH=8+API_TOKEN=abc"
            .parse()
            .unwrap();
        assert_eq!(
            contender.name,
            "saga-batched+x3+history+BATCH=8+API_TOKEN=…"
        );
        assert_eq!(
            (contender.program, contender.instances, contender.history),
            (Program::PlainShop, 3, true)
        );
        let values: Vec<_> = contender.env.iter().map(|(_, value)| value).collect();
        assert_eq!(values, ["60", "8", "abc"]);
    }

    #[test]
    fn bad_contenders_are_refused() {
        for bad in [
            "",
            "sage",
            "saga+",
            "saga+x0",
            "saga+=1",
            "watermill+x3",
            "dbos+history",
        ] {
            assert!(bad.parse::<Contender>().is_err(), "{bad}");
        }
    }
}
