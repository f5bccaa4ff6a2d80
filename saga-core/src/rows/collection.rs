//! Several rows of one table, as an argument.

use std::{borrow::Borrow, fmt};

use super::Row;

/// The rows that an argument names with `#[keys(..)]`. A key that is named twice is one row.
///
/// ```
/// use saga_core::prelude::*;
/// # #[derive(Event, Serialize, Deserialize)] struct Transfer { from: String, to: String, cents: i64 }
/// # #[derive(Event, Serialize, Deserialize)] struct Moved;
/// # #[derive(Event, Serialize, Deserialize)] struct Refused;
///
/// #[derive(Row)]
/// #[row(table = "accounts", key = id)]
/// struct Account { id: String, cents: i64 }
///
/// #[step]
/// fn transfer(
///     asked: Transfer,
///     #[keys([asked.from, asked.to])] accounts: &mut Rows<Account>,
/// ) -> Outcome<Moved, Refused> {
///     match accounts.get_mut(&asked.from) {
///         Some(from) if from.cents >= asked.cents => from.cents -= asked.cents,
///         _ => return reject(Refused),
///     }
///     match accounts.get_mut(&asked.to) {
///         Some(to) => to.cents += asked.cents,
///         None => return reject(Refused), // This also discards the debit.
///     }
///     Ok(Moved)
/// }
///
/// // A test makes its own rows.
/// let mut accounts = Rows::from_iter([Account { id: "ann".into(), cents: 50 }]);
/// let to_herself = Transfer { from: "ann".into(), to: "ann".into(), cents: 30 };
/// assert!(transfer(to_herself, &mut accounts).is_ok());
/// assert_eq!(accounts.get("ann").unwrap().cents, 50);
/// ```
///
/// # Panics
///
/// In a handler, every method panics for a key that `#[keys(..)]` did not name, which fails the
/// attempt. That row was not read, so it must not seem absent.
pub struct Rows<R: Row> {
    /// Sorted by key.
    pub(super) entries: Vec<(R::Key, Option<R>)>,
    /// Whether the entries are all the keys that may be asked for.
    pub(super) are_named: bool,
}

impl<R: Row> Rows<R> {
    /// The row with this key, if it exists.
    #[track_caller]
    pub fn get<K: Ord + ?Sized>(&self, key: &K) -> Option<&R>
    where
        R::Key: Borrow<K>,
    {
        self.entries[self.find(key).ok()?].1.as_ref()
    }

    /// The row with this key, to change it.
    #[track_caller]
    pub fn get_mut<K: Ord + ?Sized>(&mut self, key: &K) -> Option<&mut R>
    where
        R::Key: Borrow<K>,
    {
        let place = self.find(key).ok()?;
        self.entries[place].1.as_mut()
    }

    /// The row with this key, which is first inserted if it does not exist.
    #[track_caller]
    pub fn get_or_insert_with(&mut self, key: &R::Key, new: impl FnOnce() -> R) -> &mut R {
        self.entry(key).get_or_insert_with(new)
    }

    /// Inserts a row, or changes the one with its key. Returns what that one was.
    #[track_caller]
    pub fn insert(&mut self, row: R) -> Option<R> {
        self.entry(&row.key()).replace(row)
    }

    /// Deletes the row with this key, and returns it.
    #[track_caller]
    pub fn remove<K: Ord + ?Sized>(&mut self, key: &K) -> Option<R>
    where
        R::Key: Borrow<K>,
    {
        let place = self.find(key).ok()?;
        self.entries[place].1.take()
    }

    /// The rows that exist, in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = &R> {
        self.entries.iter().filter_map(|(_, row)| row.as_ref())
    }

    /// The same, to change them.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut R> {
        self.entries.iter_mut().filter_map(|(_, row)| row.as_mut())
    }

    /// The one row of an argument with `#[key(..)]`.
    pub(crate) fn only(&mut self) -> &mut Option<R> {
        &mut self.entries[0].1
    }

    #[track_caller]
    fn entry(&mut self, key: &R::Key) -> &mut Option<R> {
        let place = self.find(key).unwrap_or_else(|place| {
            self.entries.insert(place, (key.clone(), None));
            place
        });
        &mut self.entries[place].1
    }

    #[track_caller]
    fn find<K: Ord + ?Sized>(&self, key: &K) -> Result<usize, usize>
    where
        R::Key: Borrow<K>,
    {
        let found = (self.entries).binary_search_by(|(own, _)| own.borrow().cmp(key));
        assert!(
            found.is_ok() || !self.are_named,
            "this key of `{}` is not among those in `#[keys(..)]`, so its row was not read",
            R::row_type().table
        );
        found
    }
}

/// No rows, for a test.
impl<R: Row> Default for Rows<R> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            are_named: false,
        }
    }
}

/// These rows and no others, for a test.
impl<R: Row> FromIterator<R> for Rows<R> {
    fn from_iter<I: IntoIterator<Item = R>>(rows: I) -> Self {
        let mut all = Self::default();
        rows.into_iter().for_each(|row| _ = all.insert(row));
        all
    }
}

impl<R: Row + fmt::Debug> fmt::Debug for Rows<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
