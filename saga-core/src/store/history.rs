//! Opening a transaction: the sagas' locks, then what the tables say of them.

use std::{collections::HashMap, fmt::Write, time::Duration};

use sqlx::{AssertSqlSafe, PgConnection, Row};

use super::{
    BEGIN,
    facts::{Fact, Facts},
    literal::{write_array, write_element},
};
use crate::decide::{History, Line, Want};

/// How long a transaction may outlast its timeout before the server ends it.
const GRACE: Duration = Duration::from_secs(5);

/// How many entries of a saga are read whole. The migration has it too.
const WINDOW: i64 = 32;

pub(crate) struct Opening<'a> {
    /// False if the connection is already in a fresh transaction.
    pub begin: bool,
    /// Each saga once, with the entries that are needed. With none at all, only heads are read.
    pub sagas: Vec<(&'a str, Vec<Want<'a>>)>,
    pub timeout: Duration,
    /// Past this many bytes of large entries, the sagas that have more count as busy.
    pub most_bytes: Option<usize>,
    /// Makes a `COMMIT` fail until [`Writes::commit`](super::Writes::commit).
    pub guard: bool,
    /// Statements to run afterwards, in the same round trip.
    pub then: &'static str,
}

/// Gives each saga's history, or `None` if another transaction has its lock.
pub(crate) async fn enter(
    db: &mut PgConnection,
    opening: &Opening<'_>,
) -> sqlx::Result<Vec<Option<History>>> {
    let answer = sqlx::raw_sql(AssertSqlSafe(opening.sql()))
        .fetch_all(&mut *db)
        .await?;
    let answer = answer.first().ok_or(sqlx::Error::RowNotFound)?;
    let mut facts = Facts::new(answer.try_get_unchecked(0)?);
    let empty = History {
        now: facts.parse()?,
        ..History::default()
    };
    let mut histories = vec![Some(empty); opening.sagas.len()];
    let mut places = None;
    while let Some((saga, fact)) = facts.next()? {
        let places: &HashMap<_, _> = places.get_or_insert_with(|| {
            opening
                .sagas
                .iter()
                .map(|(saga, _)| *saga)
                .zip(0..)
                .collect()
        });
        let n: usize = *places.get(saga).ok_or(sqlx::Error::RowNotFound)?;
        match fact {
            Fact::Busy => histories[n] = None,
            // Another saga of the batch wants it.
            Fact::Entry(entry)
                if opening.sagas[n]
                    .1
                    .iter()
                    .all(|want| want.handler() != entry.handler) =>
            {
                learn(&mut histories[n], Fact::Seq(entry.seq));
            }
            fact => learn(&mut histories[n], fact),
        }
    }
    for ((saga, wants), history) in opening.sagas.iter().zip(&mut histories) {
        if history
            .as_ref()
            .is_some_and(|history| history.last_seq > WINDOW)
        {
            let later = later_entries(db, saga, wants).await?;
            let mut facts = Facts::new(&later);
            while let Some((_, fact)) = facts.next()? {
                learn(history, fact);
            }
        }
        if let Some(History { entries, .. }) = history {
            entries.sort_by_key(|entry| entry.seq);
            entries.dedup_by_key(|entry| entry.seq);
        }
    }
    Ok(histories)
}

fn learn(history: &mut Option<History>, fact: Fact) {
    let Some(history) = history else { return };
    match fact {
        Fact::Head(head, place) => (history.head, history.place) = (Some(head), place.to_owned()),
        Fact::Seq(seq) => history.last_seq = history.last_seq.max(seq),
        Fact::Entry(entry) => {
            history.last_seq = history.last_seq.max(entry.seq);
            history.entries.push(entry);
        }
        Fact::Pending(Line::Front, slot) => history.slots.push(slot),
        Fact::Pending(line, _) if !history.lines.contains(&line) => history.lines.push(line),
        Fact::Pending(..) | Fact::Busy => {}
    }
}

impl Opening<'_> {
    fn sql(&self) -> String {
        let mut wanted = Vec::new();
        for handler in self
            .sagas
            .iter()
            .flat_map(|(_, wants)| wants)
            .map(Want::handler)
        {
            if !wanted.contains(&handler) {
                wanted.push(handler);
            }
        }
        let mut sql = String::with_capacity(256 + 40 * self.sagas.len());
        if self.begin {
            sql.extend([BEGIN, ";"]);
        }
        sql.push_str("SELECT saga.enter(");
        write_array(
            &mut sql,
            self.sagas.iter().map(|(saga, _)| *saga),
            write_element,
        );
        sql.push(',');
        if wanted.is_empty() {
            sql.push_str("NULL");
        } else {
            write_array(&mut sql, wanted, write_element);
        }
        let timeout = self.timeout.saturating_add(GRACE).as_millis();
        let most_bytes = self
            .most_bytes
            .map_or("NULL".to_owned(), |most| most.to_string());
        let _ = write!(sql, ",'{}',{most_bytes});", timeout.min(i32::MAX as u128));
        if self.guard {
            sql.push_str(
                "DECLARE saga_guard NO SCROLL CURSOR WITH HOLD FOR SELECT saga.refuse_commit();",
            );
        }
        sql + self.then
    }
}

async fn later_entries(
    db: &mut PgConnection,
    saga: &str,
    wants: &[Want<'_>],
) -> sqlx::Result<String> {
    let columns = wants.iter().map(|want| match *want {
        Want::Event(handler, id) => (handler, Some(id), None, None),
        Want::Key(handler, key) => (handler, None, Some(key), None),
        Want::Any(handler) => (handler, None, None, Some(1_i64)),
        Want::All(handler) => (handler, None, None, None),
    });
    let (handlers, ids, keys, mosts): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = columns.collect();
    let query = sqlx::query_scalar("SELECT saga.later_entries($1, $2, $3, $4, $5)");
    let query = query
        .bind(saga)
        .bind(handlers)
        .bind(ids)
        .bind(keys)
        .bind(mosts);
    query.fetch_one(db).await
}
