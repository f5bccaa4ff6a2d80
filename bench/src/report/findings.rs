//! What was measured under a trouble, and whether that meets its goals.

use anyhow::Result;
use serde::Serialize;

use super::number;

#[derive(Serialize)]
pub struct TroubleTable {
    pub title: String,
    pub rows: Vec<Findings>,
}

#[derive(Clone, Copy)]
pub enum Goal {
    Under(f64),
    AtLeast(f64),
}

/// One contender's run. Its figures are kept even if it fails, since they say how badly.
#[derive(Default, Serialize)]
pub struct Findings {
    pub(super) contender: String,
    pub(super) figures: Vec<(String, f64)>,
    failures: Vec<String>,
}

impl Findings {
    pub fn new(contender: &str) -> Self {
        Self {
            contender: contender.into(),
            ..Self::default()
        }
    }

    pub fn note(&mut self, name: &str, value: f64) {
        self.figures.push((name.into(), value));
    }

    /// Notes a figure, and fails the run if it misses its goal.
    pub fn judge(&mut self, name: &str, value: f64, goal: Goal) {
        self.note(name, value);
        let (met, words, limit) = match goal {
            Goal::Under(limit) => (value < limit, "under", limit),
            Goal::AtLeast(limit) => (value >= limit, "at least", limit),
        };
        if !met {
            let value = number(value);
            (self.failures).push(format!("\"{name}\" is {value}, not {words} {limit}"));
        }
    }

    /// Fails the run if this is an error.
    pub fn check(&mut self, result: Result<()>) {
        (self.failures).extend(result.err().map(|error| format!("{error:#}")));
    }

    pub fn passed(&self) -> bool {
        self.failures.is_empty()
    }

    pub fn verdict(&self) -> String {
        if self.passed() {
            format!(
                "PASS {}: the goals are met, and the books match",
                self.contender
            )
        } else {
            format!("FAIL {}: {}", self.contender, self.failures.join("; "))
        }
    }

    pub(super) fn figure(&self, name: &str) -> Option<f64> {
        let found = self.figures.iter().find(|(known, _)| known == name);
        found.map(|(_, value)| *value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missed_goal_fails_the_run_and_keeps_its_figure() {
        let mut findings = Findings::new("saga");
        findings.judge("share", 80.0, Goal::AtLeast(80.0));
        assert!(findings.passed());
        findings.judge("p99", 1_000.0, Goal::Under(1_000.0));
        assert_eq!(
            findings.verdict(),
            r#"FAIL saga: "p99" is 1000, not under 1000"#
        );
        assert_eq!(findings.figure("p99"), Some(1_000.0));
    }
}
