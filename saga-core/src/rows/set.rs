//! All the rows that the events of one transaction name, with the changes that have yet to be written.

use std::{any::Any, collections::BTreeMap};

use anyhow::{Context, Result, bail, ensure};

use super::{BadRow, Fields, Row, RowType, Rows, row::encoded};

/// The parts of a key, in PostgreSQL's binary format. Rows are locked in this type's order.
pub(crate) type EncodedKey = Vec<Vec<u8>>;

/// Where a row is stored. It stays there while it is locked and unchanged.
pub(crate) type Ctid = [u8; 6];

/// The place of a table in a [`RowSet`], and of a slot in that table.
pub(crate) type Place = (usize, usize);

/// The rows of one transaction. Each event first [names](Self::name) those that it needs. Once they
/// are locked and read, the events in turn [get](Self::get) copies and [put](Self::put) them back.
#[derive(Default)]
pub struct RowSet {
    pub(crate) tables: Vec<Table>,
    /// What the event that is being prepared has named.
    named: Vec<Place>,
    /// What the event that is running has put back.
    staged: Vec<(Place, Option<Box<dyn Fields>>)>,
}

/// The rows that are read as one type of struct.
pub(crate) struct Table {
    pub row_type: &'static RowType,
    /// Whether any event may change them.
    pub is_mutable: bool,
    pub by_key: BTreeMap<EncodedKey, usize>,
    pub slots: Vec<Slot>,
}

/// The row of one key.
#[derive(Default)]
pub(crate) struct Slot {
    pub stored: Stored,
    /// What events have made of it since, if any has put it back.
    latest: Option<Option<Box<dyn Fields>>>,
}

#[derive(Default)]
pub(crate) enum Stored {
    #[default]
    Unread,
    Absent,
    Present(Ctid, Box<dyn Fields>),
    /// It does not fit its struct, for this reason.
    Unreadable(String),
}

/// What has to be written for a slot.
pub(crate) enum Change<'a> {
    Delete(&'a Ctid),
    /// With the places of the fields that differ.
    Update(&'a Ctid, &'a dyn Fields, Vec<usize>),
    /// With the places of the fields that are null.
    Insert(&'a dyn Fields, Vec<usize>),
}

/// Some keys that an event has named.
pub struct Named<R: Row> {
    table: usize,
    /// Sorted, and each with its slot.
    keys: Vec<(R::Key, usize)>,
}

impl RowSet {
    /// Has the rows with these keys locked and read. Unless they are `mutable`, they cannot be put back.
    pub fn name<R: Row>(&mut self, mut keys: Vec<R::Key>, mutable: bool) -> Result<Named<R>> {
        let row_type = R::row_type();
        let known = (self.tables.iter()).position(|own| std::ptr::eq(own.row_type, row_type));
        let n = known.unwrap_or_else(|| {
            self.tables.push(Table {
                row_type,
                is_mutable: false,
                by_key: BTreeMap::new(),
                slots: Vec::new(),
            });
            self.tables.len() - 1
        });
        // Two copies of one row would lose the changes to one of them.
        ensure!(
            self.named.iter().all(|(table, _)| *table != n),
            "name all of an event's rows of `{}` at once",
            row_type.table
        );
        let table = &mut self.tables[n];
        table.is_mutable |= mutable;
        keys.sort_unstable();
        keys.dedup();
        let name = |key: R::Key| {
            let part = |field| {
                let bytes = encoded(field).map_err(anyhow::Error::from_boxed)?;
                bytes.with_context(|| format!("a key of `{}` is null", row_type.table))
            };
            let parts = R::key_fields(&key).into_iter().map(part);
            let slot = *(table.by_key.entry(parts.collect::<Result<_>>()?)).or_insert_with(|| {
                table.slots.push(Slot::default());
                table.slots.len() - 1
            });
            self.named.push((n, slot));
            Ok((key, slot))
        };
        let keys = keys.into_iter().map(name).collect::<Result<_>>()?;
        Ok(Named { table: n, keys })
    }

    /// Copies of the rows, as the events before this one have left them.
    pub fn get<R: Row>(&self, named: &Named<R>) -> Result<Rows<R>> {
        let entry = |(key, slot): &(R::Key, usize)| {
            let row = self.row::<R>((named.table, *slot))?;
            Ok((key.clone(), row.map(R::duplicate)))
        };
        Ok(Rows {
            entries: named.keys.iter().map(entry).collect::<Result<_>>()?,
            are_named: true,
        })
    }

    /// Takes back what [`get`](Self::get) gave. The changes count only if the event succeeds.
    pub fn put<R: Row>(&mut self, named: Named<R>, rows: Rows<R>) -> Result<()> {
        let table = R::row_type().table;
        let are_same =
            (rows.entries.iter().map(|(key, _)| key)).eq(named.keys.iter().map(|own| &own.0));
        ensure!(
            self.tables[named.table].is_mutable && are_same,
            "the handler put back other rows of `{table}` than it named for changing"
        );
        for ((key, slot), (_, row)) in named.keys.into_iter().zip(rows.entries) {
            let place = (named.table, slot);
            if let Some(own) = row.as_ref().map(R::key).filter(|own| *own != key) {
                // The table may spell a key otherwise than the event did, as with `citext`.
                ensure!(
                    self.row::<R>(place)?
                        .is_some_and(|before| before.key() == own),
                    "a row of `{table}` has another key than the one that it was named by"
                );
            }
            self.staged.push((place, row.map(|row| Box::new(row) as _)));
        }
        Ok(())
    }

    fn row<R: Row>(&self, place: Place) -> Result<Option<&R>> {
        let row = match self.slot(place) {
            Slot {
                latest: Some(row), ..
            } => row.as_deref(),
            Slot { stored, .. } => match stored {
                Stored::Present(_, row) => Some(&**row),
                Stored::Absent => None,
                Stored::Unreadable(why) => {
                    let RowType { name, table, .. } = R::row_type();
                    bail!(BadRow(format!(
                        "a row of `{table}` cannot be read as `{name}`: {why}"
                    )))
                }
                Stored::Unread => unreachable!("a row is read before its event runs"),
            },
        };
        Ok(row.map(|row| {
            (row as &dyn Any)
                .downcast_ref()
                .expect("a table has one type of row")
        }))
    }

    pub(crate) fn slot(&self, (table, slot): Place) -> &Slot {
        &self.tables[table].slots[slot]
    }

    /// The rows that have been named since the last call.
    pub(crate) fn take_named(&mut self) -> Vec<Place> {
        std::mem::take(&mut self.named)
    }

    /// Ends an event, and keeps what it has put back if it `succeeded`.
    pub(crate) fn end_event(&mut self, succeeded: bool) {
        for ((table, slot), row) in self.staged.drain(..).filter(|_| succeeded) {
            self.tables[table].slots[slot].latest = Some(row);
        }
    }

    /// Forgets the rows that have just been written, or `all`, so that they are read again.
    pub(crate) fn forget_written(&mut self, all: bool) {
        let slots = self.tables.iter_mut().flat_map(|table| &mut table.slots);
        for slot in slots.filter(|slot| all || slot.latest.is_some()) {
            *slot = Slot::default();
        }
    }
}

impl Slot {
    pub fn is_unread(&self) -> bool {
        matches!(self.stored, Stored::Unread)
    }

    /// Whether an event has had it to change since it was read.
    pub fn is_touched(&self) -> bool {
        self.latest.is_some()
    }

    pub fn is_deleted(&self) -> bool {
        matches!(
            (&self.stored, &self.latest),
            (Stored::Present(..), Some(None))
        )
    }

    pub fn is_inserted(&self) -> bool {
        matches!(
            (&self.stored, &self.latest),
            (Stored::Absent, Some(Some(_)))
        )
    }

    pub fn change(&self, row_type: &RowType) -> sqlx::Result<Option<Change<'_>>> {
        let bytes = |row: &dyn Fields, n| encoded(row.field(n)).map_err(sqlx::Error::Encode);
        let fields_where = |holds: &dyn Fn(usize) -> sqlx::Result<bool>| {
            let others = (0..row_type.fields.len()).filter(|n| !row_type.key.contains(n));
            let picked =
                others.filter_map(|n| holds(n).map(|holds| holds.then_some(n)).transpose());
            picked.collect::<sqlx::Result<Vec<_>>>()
        };
        Ok(match (&self.stored, &self.latest) {
            (Stored::Present(ctid, _), Some(None)) => Some(Change::Delete(ctid)),
            (Stored::Present(ctid, old), Some(Some(new))) => {
                let differ = fields_where(&|n| Ok(bytes(&**old, n)? != bytes(&**new, n)?))?;
                (!differ.is_empty()).then_some(Change::Update(ctid, &**new, differ))
            }
            (Stored::Absent, Some(Some(new))) => {
                let nulls = fields_where(&|n| Ok(bytes(&**new, n)?.is_none()))?;
                Some(Change::Insert(&**new, nulls))
            }
            _ => None,
        })
    }
}
