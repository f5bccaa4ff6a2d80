//! What happened, across services, in order.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use crate::{
    event::{Due, Emitted, Ending, Event},
    transition::Mark,
};

/// The most of an event's data in one line.
const DATA_CHARS: usize = 120;

/// The most lines that are printed. The middle of a longer timeline is left out.
const PRINTED: usize = 400;

/// What the services did, in order: their journals' entries, and the faults between them.
///
/// It prints as a table, and so does each of its assertions that fails.
#[derive(Clone, Default)]
pub struct Timeline(pub(super) Vec<Arc<Line>>);

pub(super) struct Line {
    /// Since the kit began.
    pub at: Duration,
    pub service: Arc<str>,
    /// None if it concerns every saga.
    pub saga: Option<String>,
    pub what: What,
}

pub(super) enum What {
    Entry(Entry),
    Remark(String),
}

pub(super) struct Entry {
    pub handler: String,
    pub label: String,
    pub key: String,
    pub mark: Mark,
    pub event: String,
    pub emitted: Vec<Emitted>,
    pub note: Option<String>,
}

impl Timeline {
    /// The one `E` that was emitted, or set as a timer. Panics if there are more, or none.
    #[track_caller]
    pub fn one<E: Event>(&self) -> E {
        let mut all = self.all();
        let (name, count) = (E::NAME, all.len());
        assert!(
            count == 1,
            "expected one {name}, and found {count}:\n{self}"
        );
        all.remove(0)
    }

    /// Panics if an `E` was emitted.
    #[track_caller]
    pub fn none<E: Event>(&self) {
        let (name, count) = (E::NAME, self.all::<E>().len());
        assert!(count == 0, "expected no {name}, and found {count}:\n{self}");
    }

    /// Every `E` that was emitted, or set as a timer.
    pub fn all<E: Event>(&self) -> Vec<E> {
        let decode = |event: &Emitted| event.decode().unwrap_or_else(|error| panic!("{error}"));
        let own = self.emitted().filter(|event| event.is::<E>());
        own.map(decode).collect()
    }

    /// The names of all events that were emitted, or set as timers.
    pub fn names(&self) -> Vec<&str> {
        self.emitted().map(|event| &*event.name).collect()
    }

    /// Those events themselves, for types that are known only at run time.
    pub fn emitted(&self) -> impl Iterator<Item = &Emitted> {
        self.entries().flat_map(|(_, entry)| &entry.emitted)
    }

    /// The first ending that was emitted.
    pub fn ending(&self) -> Option<Ending> {
        let mut events = self.emitted().filter(|event| event.due.is_none());
        events.find_map(|event| event.ends)
    }

    /// The part that concerns one saga.
    pub fn of(&self, saga_id: &str) -> Self {
        self.of_those(|saga| saga == saga_id)
    }

    pub(super) fn of_those(&self, wanted: impl Fn(&str) -> bool) -> Self {
        let keeps = |line: &&Arc<Line>| line.saga.as_deref().is_none_or(&wanted);
        Self(self.0.iter().filter(keeps).cloned().collect())
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&Line, &Entry)> {
        self.0.iter().filter_map(|line| match &line.what {
            What::Entry(entry) => Some((&**line, entry)),
            What::Remark(_) => None,
        })
    }

    pub(super) fn sagas(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|line| line.saga.as_deref())
    }

    /// The lines to print. A fence says nothing if its compensation runs at that same moment.
    fn printed(&self) -> Vec<&Line> {
        fn place<'a>((line, entry): (&'a Line, &'a Entry)) -> impl Eq + std::hash::Hash + use<'a> {
            (line.at, &line.service, &line.saga, &entry.handler)
        }
        let runs = self.entries().filter(|(_, entry)| entry.mark.is_run());
        let runs: HashSet<_> = runs.map(place).collect();
        let lines = self.0.iter().map(|line| &**line);
        lines
            .filter(|line| match &line.what {
                What::Entry(entry) if entry.mark == Mark::Fenced => {
                    !runs.contains(&place((line, entry)))
                }
                _ => true,
            })
            .collect()
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return writeln!(f, "  (nothing happened)");
        }
        let lines = self.printed();
        let cells = |line: &&Line| {
            let at = Duration::from_millis(line.at.as_millis() as u64);
            [
                format!("+{}", humantime::format_duration(at)),
                line.saga.clone().unwrap_or_default(),
                line.service.to_string(),
            ]
        };
        let rows: Vec<_> = lines.iter().map(cells).collect();
        let width = |n: usize| rows.iter().map(|row| row[n].len()).max().unwrap_or(0);
        let [times, sagas, services] = [0, 1, 2].map(width);
        let left_out = PRINTED / 2..lines.len().saturating_sub(PRINTED / 2);
        for (n, ([at, saga, service], line)) in rows.iter().zip(lines).enumerate() {
            if !left_out.contains(&n) {
                let what = &line.what;
                writeln!(
                    f,
                    "  {at:times$}  {saga:sagas$}  {service:services$}  {what}"
                )?;
            } else if n == left_out.start {
                writeln!(f, "  … {} more lines", left_out.len())?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl fmt::Display for What {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = match self {
            Self::Remark(text) => return write!(f, "* {text}"),
            Self::Entry(entry) => entry,
        };
        match (&*entry.label, &*entry.key) {
            ("", _) => f.write_str("the application")?,
            (label, "") => write!(f, "{label}({})", entry.event)?,
            (label, key) => write!(f, "{label}[{}]({})", key.escape_debug(), entry.event)?,
        }
        write!(f, " {}", entry.mark.as_str())?;
        for (n, event) in entry.emitted.iter().enumerate() {
            let data = event.data.get();
            let (lead, name) = (if n == 0 { " ->" } else { "," }, &event.name);
            let cut = data.chars().nth(DATA_CHARS).map_or("", |_| "…");
            write!(f, "{lead} {name} {data:.DATA_CHARS$}{cut}")?;
            match event.due {
                Some(Due::After(delay)) => write!(f, " in {}", humantime::format_duration(delay))?,
                Some(Due::At(time)) => write!(f, " at {time}")?,
                None => {}
            }
        }
        entry.note.iter().try_for_each(|note| write!(f, ": {note}"))
    }
}
