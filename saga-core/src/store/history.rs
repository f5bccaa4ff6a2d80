//! The start of a transaction: the sagas' locks, then what the tables say of them.

use std::{collections::HashMap, time::Duration};

use futures_util::TryStreamExt;
use sqlx::{Decode, Postgres, Row, postgres::PgRow};

use super::{Db, locks::Pid};
use crate::{
    delivery::Queue,
    transition::{
        Cause, Entry, Head, History, Line, Mark, Micros, PendingRow, State, Status, WaitReason,
        Want,
    },
};

/// How long a transaction may outlast its timeout before the server ends it.
pub(crate) const SERVER_MARGIN: Duration = Duration::from_secs(5);

/// How many entries of a saga are read whole. The tables and `sql/history.sql` have it too.
const WINDOW: i64 = 32;

/// What to read of one saga.
pub(crate) struct SagaRead<'a> {
    pub id: &'a str,
    /// The entries that are needed. If no saga needs any, only heads are read.
    pub wants: Vec<Want<'a>>,
    pub wants_states: bool,
    /// The row of a timer that is being delivered.
    pub timer: Option<i64>,
}

pub(crate) struct Read<'a> {
    /// Each saga once.
    pub sagas: Vec<SagaRead<'a>>,
    /// Whether to read the timers that have not fired, too.
    pub all_timers: bool,
    pub timeout: Duration,
    /// Past this many bytes of large entries, the sagas that have more count as busy.
    pub most_bytes: usize,
}

pub(crate) struct Snapshot {
    /// The server process that runs the transaction.
    pub pid: Pid,
    /// None for a saga whose lock another transaction has.
    pub histories: Vec<Option<History>>,
}

/// An entry that came without its payloads.
struct LargeEntry {
    saga: usize,
    /// Its place in that saga's entries.
    entry: usize,
    bytes: usize,
}

/// The limit that the server is given for a transaction, in milliseconds.
fn server_timeout(timeout: Duration) -> String {
    let millis = timeout.saturating_add(SERVER_MARGIN).as_millis();
    millis.min(i32::MAX as u128).to_string()
}

/// A statement with no parameters that locks the saga which the transaction before has
/// [named](super::TransactionChanges::name_next). It gives the time if that saga is new, and else null.
pub(crate) fn lock_next_if_new(timeout: Duration) -> String {
    format!(
        "SELECT saga.lock_next_if_new('{}')",
        server_timeout(timeout)
    )
}

pub(crate) async fn lock_and_read(db: &mut Db<'_>, read: &Read<'_>) -> sqlx::Result<Snapshot> {
    let ids: Vec<_> = read.sagas.iter().map(|saga| saga.id).collect();
    let mut wanted: Vec<_> = (read.sagas.iter().flat_map(|saga| &saga.wants))
        .map(Want::handler)
        .collect();
    wanted.sort_unstable();
    wanted.dedup();
    let mut timers: Vec<_> = read.sagas.iter().map(|saga| saga.timer).collect();
    if timers.iter().all(Option::is_none) {
        timers.clear();
    }
    let query = sqlx::query(db.sql("SELECT * FROM saga.lock_and_read($1, $2, $3, $4, $5)"))
        .bind(&ids)
        .bind(Some(&wanted).filter(|wanted| !wanted.is_empty()))
        .bind(timers)
        .bind(read.all_timers)
        .bind(server_timeout(read.timeout));

    let places: HashMap<&str, usize> = ids.iter().copied().zip(0..).collect();
    let mut histories = vec![Some(History::default()); ids.len()];
    let (mut pid, mut large) = (0, Vec::new());
    let mut rows = query.fetch(&mut *db.connection);
    while let Some(row) = rows.try_next().await? {
        let row = HistoryRow(&row);
        let part: &str = row.get(Column::Part)?;
        if part == "now" {
            let now: Micros = row.get(Column::At)?;
            (histories.iter_mut().flatten()).for_each(|history| history.now = now);
            pid = row.get::<i64>(Column::Id)? as Pid;
            continue;
        }
        let saga = places.get(row.get::<&str>(Column::Saga)?);
        let n = *saga.ok_or(sqlx::Error::RowNotFound)?;
        let Some(history) = &mut histories[n] else {
            continue;
        };
        match part {
            "busy" => histories[n] = None,
            "head" => {
                history.head = Some(row.head()?);
                history.ctid = row.get(Column::Ctid)?;
            }
            "pending" => {
                let pending = row.pending()?;
                let has_line = row.get::<Option<bool>>(Column::HasLine)?.is_some();
                let line = pending
                    .holds
                    .filter(|line| has_line && !history.lines.contains(line));
                history.lines.extend(line);
                history.rows.push(pending);
            }
            _ => {
                let seq = row.get(Column::Id)?;
                history.last_seq = history.last_seq.max(seq);
                let (handler, event) = (row.get(Column::Handler)?, row.get(Column::EventId)?);
                let key = row.get(Column::Key)?;
                let mut wants = read.sagas[n].wants.iter();
                if part == "seq" || !wants.any(|want| want.covers(handler, seq, key, event)) {
                    continue;
                }
                if part == "large" {
                    large.push(LargeEntry {
                        saga: n,
                        entry: history.entries.len(),
                        bytes: row.get::<i32>(Column::Bytes)? as usize,
                    });
                }
                history.entries.push(row.entry()?);
            }
        }
    }
    drop(rows);

    read_payloads(db, read, &mut histories, large).await?;
    read_states(db, read, &mut histories).await?;
    for (saga, history) in read.sagas.iter().zip(&mut histories) {
        let Some(history) = history else { continue };
        if history.last_seq > WINDOW {
            read_later_entries(db, saga, history).await?;
        }
        history.entries.sort_by_key(|entry| entry.seq);
        history.entries.dedup_by_key(|entry| entry.seq);
    }
    Ok(Snapshot { pid, histories })
}

async fn read_payloads(
    db: &mut Db<'_>,
    read: &Read<'_>,
    histories: &mut [Option<History>],
    mut large: Vec<LargeEntry>,
) -> sqlx::Result<()> {
    large.sort_by_key(|entry| entry.saga);
    let mut bytes = 0;
    for of_saga in large.chunk_by(|a, b| a.saga == b.saga) {
        if bytes >= read.most_bytes {
            histories[of_saga[0].saga] = None;
        }
        bytes += of_saga.iter().map(|entry| entry.bytes).sum::<usize>();
    }
    let address = |large: &LargeEntry| {
        let entry = &histories[large.saga].as_ref()?.entries[large.entry];
        Some((read.sagas[large.saga].id, entry.seq))
    };
    let (sagas, seqs): (Vec<_>, Vec<_>) = large.iter().map_while(address).collect();
    if sagas.is_empty() {
        return Ok(());
    }
    let query = sqlx::query_as(db.sql("SELECT * FROM saga.read_payloads($1, $2)"));
    let payloads = query.bind(sagas).bind(seqs).fetch_all(&mut *db.connection);
    for (large, (data, emitted)) in large.iter().zip(payloads.await?) {
        if let Some(history) = &mut histories[large.saga] {
            let entry = &mut history.entries[large.entry];
            (entry.data, entry.emitted) = (data, emitted);
        }
    }
    Ok(())
}

async fn read_states(
    db: &mut Db<'_>,
    read: &Read<'_>,
    histories: &mut [Option<History>],
) -> sqlx::Result<()> {
    let wanted = (read.sagas.iter().zip(histories)).filter_map(|(saga, history)| {
        let known = history.as_mut().filter(|history| history.head.is_some());
        Some((saga.id, known.filter(|_| saga.wants_states)?))
    });
    let (sagas, mut histories): (Vec<_>, Vec<_>) = wanted.unzip();
    if !sagas.is_empty() {
        for (n, name, value) in super::states::read(db, &sagas).await? {
            histories[n as usize].states.insert(name, value);
        }
    }
    Ok(())
}

async fn read_later_entries(
    db: &mut Db<'_>,
    saga: &SagaRead<'_>,
    history: &mut History,
) -> sqlx::Result<()> {
    let columns = saga.wants.iter().map(|want| match *want {
        Want::Event(handler, id) => (handler, Some(id), None, None, None),
        Want::Key(handler, key) => (handler, None, Some(key), None, None),
        Want::From(handler, seq) => (handler, None, None, Some(seq.max(WINDOW + 1)), None),
        Want::Any(handler) => (handler, None, None, None, Some(1_i64)),
        Want::All(handler) => (handler, None, None, None, None),
    });
    let (handlers, ids, keys, firsts, mosts): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        columns.collect();
    // The nulls put each column where `saga.lock_and_read` has it.
    let sql = "SELECT NULL, NULL, seq::bigint, saga.to_micros(at), outcome::text, NULL, NULL,
            handler, key, source, event_id, event_type, data, emitted
        FROM saga.read_later_entries($1, $2, $3, $4, $5, $6)";
    let query = sqlx::query(db.sql(sql)).bind(saga.id).bind(handlers);
    let query = query.bind(ids).bind(keys).bind(firsts).bind(mosts);
    let mut rows = query.fetch(&mut *db.connection);
    while let Some(row) = rows.try_next().await? {
        let entry = HistoryRow(&row).entry()?;
        history.last_seq = history.last_seq.max(entry.seq);
        history.entries.push(entry);
    }
    Ok(())
}

/// The columns of `saga.lock_and_read`, in order. Looking them up by name would cost more than
/// decoding them.
#[derive(Clone, Copy)]
enum Column {
    Part,
    Saga,
    Id,
    At,
    Status,
    Kind,
    Ctid,
    Handler,
    Key,
    Source,
    EventId,
    EventType,
    Data,
    Emitted,
    Bytes,
    Timer,
    Holds,
    HasLine,
    Queue,
    Reason,
    Attempts,
    Crashes,
    Version,
}

struct HistoryRow<'a>(&'a PgRow);

impl<'a> HistoryRow<'a> {
    fn get<T: Decode<'a, Postgres>>(&self, column: Column) -> sqlx::Result<T> {
        self.0.try_get_unchecked(column as usize)
    }

    fn name<T>(&self, column: Column, parse: fn(&str) -> Option<T>) -> sqlx::Result<T> {
        let name = self.get(column)?;
        let unknown = || format!("a saga's history has {name:?}, which is from a newer saga-core");
        parse(name).ok_or_else(|| sqlx::Error::Decode(unknown().into()))
    }

    fn head(&self) -> sqlx::Result<Head> {
        Ok(Head {
            kind: self.get(Column::Kind)?,
            status: self.name(Column::Status, Status::parse)?,
            started: self.get(Column::At)?,
        })
    }

    fn cause(&self) -> sqlx::Result<Cause> {
        Ok(Cause {
            source: self.get(Column::Source)?,
            id: self.get(Column::EventId)?,
            name: self.get(Column::EventType)?,
        })
    }

    fn entry(&self) -> sqlx::Result<Entry> {
        Ok(Entry {
            seq: self.get(Column::Id)?,
            at: self.get(Column::At)?,
            handler: self.get(Column::Handler)?,
            key: self.get(Column::Key)?,
            mark: self.name(Column::Status, Mark::parse)?,
            cause: self.cause()?,
            data: self.get(Column::Data)?,
            emitted: self.get(Column::Emitted)?,
        })
    }

    fn pending(&self) -> sqlx::Result<PendingRow> {
        Ok(PendingRow {
            id: self.get(Column::Id)?,
            handler: self.get(Column::Handler)?,
            key: self.get(Column::Key)?,
            timer: self.get(Column::Timer)?,
            cause: self.cause()?,
            state: self.name(Column::Status, State::parse)?,
            holds: self.get::<Option<_>>(Column::Holds)?.and_then(Line::parse),
            queue: self.name(Column::Queue, Queue::parse)?,
            reason: (self.get::<Option<_>>(Column::Reason)?).and_then(WaitReason::parse),
            failing_since: self.get(Column::At)?,
            attempts: self.get::<i32>(Column::Attempts)?.unsigned_abs(),
            crashes: self.get::<i32>(Column::Crashes)?.unsigned_abs(),
            version: self.get(Column::Version)?,
        })
    }
}
