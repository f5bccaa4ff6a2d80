//! Finds what the services' journals disagree on, and sends lost events again.
//!
//! A sweep over all sagas picks out suspects. A suspicion becomes a finding only if it still holds
//! on a second look, after all that was on its way has arrived.

mod check;
mod finding;
mod forget;
mod repair;
mod sweep;
mod transit;

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::Result;
use check::{Rules, Views};
pub use finding::{Event, Fault, Finding};
pub use forget::Forgettable;
use jiff::Timestamp;
use saga_core::admin::{By, Duties};
use serde::Serialize;
use sweep::Sweep;
use transit::{Route, Transit};

use crate::fleet::{Answer, Endpoint, Fleet, NO_QUERY};

/// The most suspects in memory.
const SUSPECTS: usize = 10_000;

/// What to audit, and what to do about it.
pub struct Plan {
    /// These sagas, or else all.
    pub sagas: Vec<String>,
    /// Passes over what happened earlier.
    pub since: Option<Timestamp>,
    /// How long to wait for a service that is behind.
    pub wait: Duration,
    /// The most findings to keep. All are counted.
    pub limit: usize,
    /// Sends lost events again, in this operator's name.
    pub repair: Option<By>,
    /// Also those that a handler which began later would take as new work.
    pub force: bool,
}

/// What an audit found.
#[derive(Default, Serialize)]
pub struct Report {
    /// The services whose journals were compared.
    pub services: Vec<String>,
    /// How many sagas it covered.
    pub sagas: u64,
    /// How many faults it found.
    pub faults: u64,
    /// How many of those a repair mended.
    pub repaired: u64,
    /// How many events it sent again.
    pub sent: u64,
    /// The first of the faults.
    pub findings: Vec<Finding>,
    /// Events that it could not judge, since they may be on their way.
    pub undecided: Vec<Undecided>,
}

/// Events on one route that have not arrived, and may yet.
#[derive(Serialize)]
pub struct Undecided {
    /// Who emitted them.
    pub from: String,
    /// Their topic.
    pub topic: String,
    /// Who lacks them.
    pub to: String,
    /// How many they are, counted once for each handler.
    pub events: u64,
    /// What holds them up.
    pub why: String,
}

/// A saga with which something seems wrong.
struct Suspect {
    saga: String,
    views: Views,
    /// What the views suggest.
    signs: Vec<Finding>,
    /// Those of the signs that a second look has borne out.
    faults: Vec<Finding>,
    /// Those of the signs that are events which may be on their way, with the reasons.
    undecided: Vec<(Route, String)>,
    /// Whether the last look found it changed.
    moving: bool,
    /// Every fault that it has had.
    found: Vec<Finding>,
    /// The ids of its events that were sent again.
    resent: Vec<String>,
}

struct Audit {
    endpoints: Vec<Endpoint>,
    rules: Rules,
    transit: Transit,
    report: Report,
    undecided: BTreeMap<Route, (u64, String)>,
}

impl Fleet {
    /// Compares the journals of the services that answer. `progress` hears of the sagas covered.
    pub async fn audit(&self, plan: &Plan, progress: impl Fn(u64)) -> Result<Answer<Report>> {
        let Answer {
            value: (endpoints, rules),
            gaps,
        } = self.rules(plan.since).await?;
        anyhow::ensure!(
            rules.whole || plan.repair.is_none() || plan.force,
            "a service does not answer, and might take a repeated event as new work: wait for it, or add --force"
        );
        let ids = plan.sagas.iter().map(String::as_str).collect();
        let mut sweep = Sweep::new(&endpoints, (!plan.sagas.is_empty()).then_some(ids));
        let mut audit = Audit {
            endpoints,
            rules,
            transit: Transit::new(plan.wait),
            report: Report::default(),
            undecided: BTreeMap::new(),
        };
        let mut suspects = Vec::new();
        while let Some((saga, views)) = sweep.next().await? {
            audit.report.sagas += 1;
            if audit.report.sagas.is_multiple_of(1_000) {
                progress(audit.report.sagas);
            }
            let signs = audit.rules.check(&views);
            if !signs.is_empty() {
                suspects.push(Suspect::new(saga, views, signs));
            }
            if suspects.len() == SUSPECTS {
                audit.examine(std::mem::take(&mut suspects), plan).await?;
            }
        }
        progress(audit.report.sagas);
        audit.examine(suspects, plan).await?;
        Ok(Answer {
            value: audit.finish(),
            gaps,
        })
    }

    async fn rules(&self, since: Option<Timestamp>) -> Result<Answer<(Vec<Endpoint>, Rules)>> {
        let answer = self.ask::<Duties>("audit/duties", &NO_QUERY).await?;
        let whole = answer.is_whole();
        Ok(answer.map(|all| {
            let (endpoints, duties) = all
                .into_iter()
                .map(|said| (said.endpoint, said.value))
                .unzip();
            (endpoints, Rules::new(duties, whole, since))
        }))
    }
}

impl Suspect {
    fn new(saga: String, views: Views, signs: Vec<Finding>) -> Self {
        Self {
            saga,
            views,
            signs,
            faults: Vec::new(),
            undecided: Vec::new(),
            moving: false,
            found: Vec::new(),
            resent: Vec::new(),
        }
    }
}

impl Audit {
    async fn examine(&mut self, mut suspects: Vec<Suspect>, plan: &Plan) -> Result<()> {
        // A sweep does not list purged sagas, so a service may only have seemed to lack one.
        let mut fresh = self.read(suspects.iter()).await?;
        suspects.retain_mut(|suspect| {
            suspect.views = fresh.remove(&suspect.saga).unwrap_or_default();
            suspect.signs = self.rules.check(&suspect.views);
            !suspect.signs.is_empty()
        });
        self.look_again(suspects.iter_mut().collect()).await?;
        if let Some(by) = &plan.repair {
            self.repair(&mut suspects, by, plan.force).await?;
        }
        for Suspect {
            signs,
            found,
            undecided,
            ..
        } in suspects
        {
            for mut finding in found {
                finding.repaired = plan.repair.is_some() && !signs.contains(&finding);
                self.report.faults += 1;
                self.report.repaired += u64::from(finding.repaired);
                if self.report.findings.len() < plan.limit {
                    self.report.findings.push(finding);
                }
            }
            for (route, why) in undecided {
                let known = self.undecided.entry(route).or_default();
                *known = (known.0 + 1, why);
            }
        }
        Ok(())
    }

    fn route(&self, finding: &Finding) -> Option<Route> {
        let event = finding.missing()?;
        Some(Route {
            from: self.rules.position(&event.source)?,
            topic: event.topic.clone(),
            to: self.rules.position(&finding.service)?,
        })
    }

    fn name(&self, service: usize) -> &str {
        &self.rules.services[service].manifest.service
    }

    async fn read(
        &self,
        suspects: impl Iterator<Item = &Suspect>,
    ) -> Result<HashMap<String, Views>> {
        let ids = suspects.map(|suspect| suspect.saga.as_str()).collect();
        let (mut sweep, mut fresh) = (Sweep::new(&self.endpoints, Some(ids)), HashMap::new());
        while let Some((saga, views)) = sweep.next().await? {
            fresh.insert(saga, views);
        }
        Ok(fresh)
    }

    /// Waits for what is on its way, reads the suspects again, and judges their signs.
    async fn look_again(&mut self, suspects: Vec<&mut Suspect>) -> Result<()> {
        let signs = suspects.iter().flat_map(|suspect| &suspect.signs);
        let routes = signs.filter_map(|sign| self.route(sign)).collect();
        let passages = self.transit.wait(&self.endpoints, routes).await;
        let mut fresh = self.read(suspects.iter().map(|suspect| &**suspect)).await?;

        for suspect in suspects {
            let views = fresh.remove(&suspect.saga).unwrap_or_default();
            let signs = self.rules.check(&views);
            // Two readings that agree show one moment, although each took a while.
            suspect.moving = views != suspect.views;
            (suspect.faults, suspect.undecided) = (Vec::new(), Vec::new());
            for sign in signs.iter().filter(|sign| suspect.signs.contains(sign)) {
                let Some(route) = self.route(sign) else {
                    suspect.faults.push(sign.clone());
                    continue;
                };
                match passages[&route].hindrance(&suspect.saga) {
                    None => suspect.faults.push(sign.clone()),
                    Some((sender, why)) => {
                        let why = format!(
                            "{} {why}",
                            self.name(if sender { route.from } else { route.to })
                        );
                        suspect.undecided.push((route, why));
                    }
                }
            }
            if suspect.moving || !suspect.undecided.is_empty() {
                suspect
                    .faults
                    .retain(|finding| finding.fault != Fault::Standing);
            }
            for fault in &suspect.faults {
                if !suspect.found.contains(fault) {
                    suspect.found.push(fault.clone());
                }
            }
            (suspect.views, suspect.signs) = (views, signs);
        }
        Ok(())
    }

    fn finish(self) -> Report {
        let undecided = self
            .undecided
            .iter()
            .map(|(route, (events, why))| Undecided {
                from: self.name(route.from).to_owned(),
                topic: route.topic.clone(),
                to: self.name(route.to).to_owned(),
                events: *events,
                why: why.clone(),
            });
        Report {
            services: (0..self.endpoints.len())
                .map(|n| self.name(n).to_owned())
                .collect(),
            undecided: undecided.collect(),
            ..self.report
        }
    }
}
