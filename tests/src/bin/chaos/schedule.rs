//! Which faults come, and together with which, as a pure function of the seed.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillService,
    RestartService,
    FreezeService,
    RollingRestart,
    KillPostgres,
    RestartPostgres,
    FreezePostgres,
    CutPostgres,
    LockRow,
    AbsentStandby,
    KillKafka,
    FreezeKafka,
    CutKafka,
}

/// Each kind, its weight in a storm, and its name. There are six services to strike, and each
/// server takes one fault at a time.
const KINDS: [(Kind, usize, &str); 13] = [
    (Kind::KillService, 8, "service killed"),
    (Kind::RestartService, 3, "service restarted"),
    (Kind::FreezeService, 5, "service frozen"),
    (Kind::RollingRestart, 1, "rolling restart"),
    (Kind::KillPostgres, 1, "PostgreSQL killed"),
    (Kind::RestartPostgres, 1, "PostgreSQL restarted"),
    (Kind::FreezePostgres, 2, "PostgreSQL frozen"),
    (Kind::CutPostgres, 4, "PostgreSQL cut off"),
    (Kind::LockRow, 4, "row locked"),
    (Kind::AbsentStandby, 2, "standby absent"),
    (Kind::KillKafka, 1, "Kafka killed"),
    (Kind::FreezeKafka, 2, "Kafka frozen"),
    (Kind::CutKafka, 2, "Kafka cut off"),
];

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].2
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    /// Picks the instance, broker, link or row.
    pub victim: usize,
    /// A cut link swallows what is sent, rather than closing.
    pub silent: bool,
    /// From the start of its round.
    pub delay: Duration,
    pub length: Duration,
}

/// Single faults, which take the kinds in turn so that each is timed, between storms.
pub fn rounds(seed: u64, faults: usize, overlap: usize) -> Vec<Vec<Fault>> {
    let mut rng = Rng::with_seed(seed);
    let mut singles = KINDS.map(|(kind, ..)| kind);
    rng.shuffle(&mut singles);
    // The first storms have every kind, so that even a short run does.
    let mut unseen = singles.into_iter();
    let mut singles = singles.into_iter().cycle();
    let weighted: Vec<_> = KINDS
        .iter()
        .flat_map(|&(kind, weight, _)| vec![kind; weight])
        .collect();
    let (mut rounds, mut left) = (Vec::new(), faults);
    while left > 0 {
        let size = if rounds.len() % 2 == 0 {
            1
        } else {
            overlap.min(left)
        };
        let kinds: Vec<_> = match size {
            1 => singles.by_ref().take(1).collect(),
            _ => (0..size)
                .map(|_| {
                    unseen
                        .next()
                        .unwrap_or_else(|| weighted[rng.usize(..weighted.len())])
                })
                .collect(),
        };
        rounds.push(
            kinds
                .into_iter()
                .map(|kind| fault(kind, size, &mut rng))
                .collect(),
        );
        left -= size;
    }
    rounds
}

fn fault(kind: Kind, company: usize, rng: &mut Rng) -> Fault {
    // Some outlast Kafka's session and delivery timeouts, which are 10 s.
    let length = if rng.u8(..12) == 0 {
        11_000..14_000
    } else {
        100..3_000
    };
    Fault {
        kind,
        victim: rng.u16(..).into(),
        silent: rng.bool(),
        delay: Duration::from_millis(rng.u64(..=300 * (company as u64 - 1))),
        length: Duration::from_millis(rng.u64(length)),
    }
}
