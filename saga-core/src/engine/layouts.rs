//! What this instance knows of the tables whose rows its handlers name.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    rows::RowType,
    store::{Db, tables::Layout},
};

/// How long a layout is used without asking the database. A new trigger is noticed after this.
const LAYOUTS_LAST: Duration = Duration::from_secs(1);

/// The same after a failure. Asking costs more than a transaction, and bad data can fail thousands in a row.
const AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Each layout with the time at which it was read.
#[derive(Default)]
pub(super) struct LayoutCache(Mutex<Vec<(&'static RowType, Arc<Layout>, Instant)>>);

impl LayoutCache {
    /// The inner error says how the struct differs from its table.
    pub async fn get(
        &self,
        db: &mut Db<'_>,
        row_type: &'static RowType,
        now: Instant,
    ) -> sqlx::Result<Result<Arc<Layout>, String>> {
        self.forget_older(LAYOUTS_LAST, now);
        if let Some((_, layout, _)) =
            (self.0.lock().iter()).find(|(own, ..)| std::ptr::eq(*own, row_type))
        {
            return Ok(Ok(layout.clone()));
        }
        let layout = Layout::of(db, row_type).await?.map(Arc::new);
        if let Ok(layout) = &layout {
            (self.0.lock()).push((row_type, layout.clone(), now));
        }
        Ok(layout.map_err(|error| format!("{error:#}")))
    }

    /// Forgets all but the newest layouts, because a change to a table may have caused a failure.
    pub fn doubt(&self, now: Instant) {
        self.forget_older(AFTER_FAILURE, now);
    }

    fn forget_older(&self, age: Duration, now: Instant) {
        self.0.lock().retain(|(.., read)| now < *read + age);
    }
}
