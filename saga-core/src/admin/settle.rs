//! Closing what an operator has finished with: a compensation done by hand, or a whole saga.

use std::collections::BTreeMap;

use super::{
    Admin, Forget, Result, Settle, Settlement, check_saga, dead::StoredEvent, invalid, refuse,
    session::bounded,
};
use crate::{
    event::{Effects, Emitted, EventType},
    manifest::HandlerManifest,
    store::admin::{letters, sagas},
    transition::{Entry, History, Mark, State, Status, stands},
};

impl Admin {
    /// Closes a compensation, or a failing timer, whose work was done by hand, and emits its
    /// events with the data that is given.
    pub async fn settle(&self, settle: &Settle) -> Result<Vec<Settlement>> {
        let note = settle.by.note("")?;
        check_saga(&settle.saga)?;
        let gone = || refuse("the saga has no such stored event: it may have run meanwhile");
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let row =
                letters::find(&mut reading.connection.db(), &settle.saga, &settle.letter).await?;
            let Some(row) = row else { return gone() };
            let known = reading
                .handlers
                .iter()
                .find(|known| known.manifest.id == row.handler);
            let Some(handler) = known.map(|known| known.manifest.clone()) else {
                return gone();
            };
            let step = handler.undoes.as_deref();
            let mut stored = reading.end(StoredEvent::new(row)?).await?;

            let wanted: Vec<_> = step.into_iter().chain([&*handler.id]).collect();
            let (writing, locked) = self.lock_saga(&settle.saga, &wanted).await?;
            let run = check(&locked.sagas[0].1, stored.row.id, &handler)?;
            stored.row.key = run.map(|run| run.key.clone());
            let (mut effects, mut settlements) = (Effects::default(), Vec::new());
            for (n, event) in choose(&handler, settle)?.into_iter().enumerate() {
                let name = event.name.to_string();
                let data = match settle.data.get(n) {
                    Some(data) => data.clone(),
                    None if is_receipt(&handler, event) => Emitted::new(event, &())?.data,
                    None => {
                        return refuse(format!(
                            "give the data of {name} (--data), or emit nothing (--no-event)"
                        ));
                    }
                };
                effects
                    .events
                    .push(Emitted::new(event, &data).map_err(invalid)?);
                settlements.push(Settlement { name, data });
            }
            if settle.dry_run {
                writing
                    .commit(Vec::new(), "settle", &[], &settle.by)
                    .await?;
                return Ok(settlements);
            }
            let mut all_changes = locked.changes();
            if let [changes] = &mut all_changes[..] {
                changes.remove_where(|row| row.id == stored.row.id);
                changes.advance(None, step.map(|_| Status::Compensating));
                changes.emit(stored.entry(Mark::Settled, &note), effects);
            }
            let subject = stored.subject(handler.full_label());
            writing
                .commit(all_changes, "settle", &[subject], &settle.by)
                .await?;
            Ok(settlements)
        })
        .await
    }

    /// Erases a saga that has ended here and has nothing pending, and keeps its tombstone. Says
    /// whether there was anything to erase. Only the caller can know that the other services have
    /// finished with it too.
    pub async fn forget(&self, Forget { saga, by }: &Forget) -> Result<bool> {
        by.note("")?;
        bounded(async {
            let (mut writing, locked) = self.lock_saga(saga, &[]).await?;
            let erased = match locked.sagas[0].1.head.as_ref().map(|head| head.status) {
                None | Some(Status::Purged) => false,
                Some(status) if status.is_open() => return refuse("it has not seen the saga end"),
                Some(_) if sagas::erase(&mut writing.db(), saga).await? => true,
                Some(_) => return refuse("it still has events stored for the saga"),
            };
            let subject = erased.then(|| format!("the saga {saga}"));
            writing
                .commit(Vec::new(), "forget", subject.as_slice(), by)
                .await?;
            Ok(erased)
        })
        .await
    }
}

/// Whether the row can be settled. For a compensation, gives the run of its step that it undoes.
fn check<'a>(
    history: &'a History,
    id: i64,
    handler: &HandlerManifest,
) -> Result<Option<&'a Entry>> {
    let Some(row) = history.row(id) else {
        return refuse("it has run meanwhile, or waits its turn behind another compensation");
    };
    let step = handler.undoes.as_deref();
    let in_flight = history.rows.iter().any(|other| {
        other.state == State::Calling
            && (other.id == id || Some(&*other.handler) == step && other.key == row.key)
    });
    if in_flight {
        return refuse(
            "a call is under way, and may yet take effect: pause its handler, and try again",
        );
    }
    let Some(step) = step else {
        return match row.timer {
            Some(_) if row.state != State::Queued => Ok(None),
            _ => refuse("only a compensation or a failing timer can be settled"),
        };
    };
    let runs = history.of(step).filter(|entry| entry.mark.is_run());
    let mut last: BTreeMap<_, _> = runs.map(|entry| (&entry.key, entry)).collect();
    for entry in history.of(&handler.id) {
        if matches!(entry.mark, Mark::Done | Mark::Settled | Mark::Discarded) {
            last.remove(&entry.key);
        }
    }
    // A trigger that was stored before its handler looked at it has no key yet.
    last.retain(|key, run| {
        let called = || {
            history
                .of(step)
                .any(|entry| entry.mark == Mark::Called && entry.key == **key)
        };
        stands(run.mark, called()) && row.key.as_ref().is_none_or(|own| own == *key)
    });
    match last.into_values().collect::<Vec<_>>()[..] {
        [run] => Ok(Some(run)),
        [] => refuse("its step did not take effect, or is undone already"),
        _ => refuse("its step ran for several keys: start a build that has the compensation"),
    }
}

fn is_receipt(handler: &HandlerManifest, event: &EventType) -> bool {
    handler.receipt.as_deref() == Some(&*event.name)
}

/// The types of the events to emit.
fn choose<'a>(handler: &'a HandlerManifest, settle: &Settle) -> Result<Vec<&'a EventType>> {
    let events = |shape: &'a Vec<crate::event::Output>| -> Vec<_> {
        let outputs = shape.iter().filter(|output| !output.timer);
        outputs.map(|output| &output.event).collect()
    };
    let mut shapes: Vec<_> = handler
        .emits
        .iter()
        .map(events)
        .filter(|shape| !shape.is_empty())
        .collect();
    shapes.sort();
    shapes.dedup();
    let results = || {
        let names = |shape: &Vec<&EventType>| {
            shape
                .iter()
                .map(|event| &*event.name)
                .collect::<Vec<_>>()
                .join(" and ")
        };
        let all: Vec<_> = shapes.iter().map(names).collect();
        let all = if all.is_empty() {
            "nothing".to_owned()
        } else {
            all.join(", or ")
        };
        format!("`{}` emits {all}", handler.label)
    };
    let mut chosen = match &settle.events {
        // The undo was done by hand, so a flow sends no command for it unless that is named.
        None if handler.managed && handler.undoes.is_some() => Vec::new(),
        None if shapes.len() > 1 => {
            return refuse(format!("name the events to emit: {}", results()));
        }
        None => shapes.first().cloned().unwrap_or_default(),
        Some(names) => {
            let named = |name: &String| {
                shapes
                    .iter()
                    .flatten()
                    .copied()
                    .find(|event| event.name == **name)
            };
            let chosen: Option<_> = names.iter().map(named).collect();
            chosen.ok_or_else(|| invalid(format_args!("that is not its event: {}", results())))?
        }
    };
    if settle.data.len() > chosen.len() {
        return Err(invalid(format_args!(
            "there is more data than events: {}",
            results()
        )));
    }
    // A flow ends only when it has heard of every undo.
    let receipt = shapes
        .iter()
        .flatten()
        .find(|event| is_receipt(handler, event));
    chosen.extend(receipt.filter(|receipt| !chosen.contains(receipt)));
    Ok(chosen)
}
