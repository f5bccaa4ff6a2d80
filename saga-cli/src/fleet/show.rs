//! One saga's timeline, out of every service's journal.

use std::collections::{BTreeMap, HashSet, VecDeque};

use anyhow::{Result, bail};
use jiff::Timestamp;
use saga_core::admin::{Entry, Letter, ListQuery, Served, Story};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Answer, Fleet, Gap, In, Saga, Said};

/// A service's journal is read up to this many pages of at most 500 entries or 4 MB.
const MAX_PAGES: usize = 40;

/// All that the services know of a saga.
#[derive(Clone, Debug, Serialize)]
pub struct Timeline {
    /// The saga, with its status.
    #[serde(flatten)]
    pub saga: Saga,
    /// Every service that answered, in the order of `SAGA_SERVICES`.
    pub lanes: Vec<Lane>,
    /// What happened, by time, and never before its cause.
    pub entries: Vec<In<Entry>>,
    /// What has yet to happen.
    pub pending: Vec<In<Letter>>,
}

/// One service's part of a [`Timeline`].
#[derive(Clone, Debug, Serialize)]
pub struct Lane {
    /// Its name.
    pub service: String,
    /// Whether its journal is too long to be here in full.
    pub cut: bool,
    /// The values that its handlers keep for the saga, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub state: BTreeMap<String, Box<RawValue>>,
    /// For each topic that refuses one of the saga's events, Kafka's reason.
    pub refused: BTreeMap<String, String>,
    /// For each topic on which the service is behind with sending, since when.
    pub unsent: BTreeMap<String, Timestamp>,
}

impl Fleet {
    /// The timeline of the saga with exactly this id, if any service has heard of it.
    pub async fn show(&self, id: &str) -> Result<Answer<Option<Timeline>>> {
        let Answer {
            value: stories,
            mut gaps,
        } = self.ask::<Story>("saga", &[("id", id)]).await?;
        let (mut lanes, mut summaries, mut journals, mut pending) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for Said {
            endpoint,
            service,
            value: mut story,
        } in stories
        {
            for _ in 1..MAX_PAGES {
                let Some(last) = story.entries.last().filter(|_| story.more) else {
                    break;
                };
                let query = [("id", id), ("after", &last.seq.to_string())];
                match endpoint.get::<Served<Story>>("saga", &query).await {
                    Ok(Served { value, .. }) => {
                        story.entries.extend(value.entries);
                        story.more = value.more;
                    }
                    Err(failure) => {
                        gaps.push(Gap::new(&endpoint, &failure));
                        break;
                    }
                }
            }
            summaries.extend(In::each(&service, story.summary.into_iter().collect()));
            journals.push(In::each(&service, story.entries).collect());
            pending.extend(In::each(&service, story.pending));
            lanes.push(Lane {
                service,
                cut: story.more,
                state: story.state,
                refused: story.refused,
                unsent: story.unsent,
            });
        }
        let value = Saga::merge(summaries).map(|saga| Timeline {
            saga,
            lanes,
            entries: weave(journals),
            pending,
        });
        Ok(Answer { value, gaps })
    }

    /// Like [`show`](Self::show), but also takes the start of an id, and a UUID in capitals.
    pub async fn find(&self, text: &str) -> Result<Answer<Option<Timeline>>> {
        let exact = self.show(text).await?;
        // A service that is away may have a saga with exactly this id.
        if exact.value.is_some() || !exact.is_whole() {
            return Ok(exact);
        }
        let mut spellings = vec![text.trim().to_owned(), text.trim().to_lowercase()];
        spellings.dedup();
        for prefix in spellings.into_iter().filter(|prefix| !prefix.is_empty()) {
            let query = ListQuery {
                prefix: Some(prefix),
                limit: Some(2),
                ..ListQuery::default()
            };
            match &self.list(&query).await?.value.sagas[..] {
                [] => {}
                [only] => return self.show(&only.id).await,
                [one, other, ..] => bail!(
                    "more than one id starts like that: {}, {}",
                    one.id,
                    other.id
                ),
            }
        }
        Ok(exact)
    }
}

/// Merges the journals by time. Their clocks may differ, so an entry also waits for its cause.
fn weave(mut journals: Vec<VecDeque<In<Entry>>>) -> Vec<In<Entry>> {
    let emitted = |entry: &In<Entry>| -> Vec<_> {
        let events = entry.emitted.iter();
        events
            .map(|event| (entry.service.clone(), event.id.clone()))
            .collect()
    };
    let mut to_come: HashSet<_> = journals.iter().flatten().flat_map(emitted).collect();
    let mut woven = Vec::new();
    loop {
        let order = |entry: &In<Entry>| {
            let early = to_come.contains(&(entry.source.clone(), entry.event_id.clone()));
            (early, entry.at)
        };
        let unfinished = journals.iter_mut().filter(|journal| !journal.is_empty());
        let next = unfinished.min_by_key(|journal| order(&journal[0]));
        let Some(entry) = next.and_then(VecDeque::pop_front) else {
            return woven;
        };
        for event in emitted(&entry) {
            to_come.remove(&event);
        }
        woven.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_effect_follows_its_cause_although_its_clock_is_behind() {
        let entry = |service: &str, second: i64, cause: (&str, &str), emits: &str| {
            let entry = serde_json::json!({
                "seq": 1, "at": Timestamp::from_second(second).unwrap(), "outcome": "done",
                "handler": "", "label": emits, "key": "", "source": cause.0, "event_id": cause.1,
                "event_type": "", "emitted": [{ "id": emits, "type": "E", "data": {} }],
            });
            In {
                service: service.to_owned(),
                item: serde_json::from_str(&entry.to_string()).unwrap(),
            }
        };
        let woven = weave(vec![
            [entry("b", 5, ("a", "1"), "2")].into(),
            [
                entry("a", 10, ("", ""), "1"),
                entry("a", 11, ("b", "2"), "3"),
            ]
            .into(),
        ]);
        let order: Vec<_> = woven.iter().map(|entry| entry.label.as_str()).collect();
        assert_eq!(order, ["1", "2", "3"]);
    }
}
