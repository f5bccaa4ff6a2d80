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
        {
            let mut known = self.0.lock();
            known.retain(|(.., until)| now < *until);
            if let Some((_, layout, _)) =
                known.iter().find(|(own, ..)| std::ptr::eq(*own, row_type))
            {
                return Ok(Ok(layout.clone()));
            }
        }
        let layout = Layout::of(db, row_type).await?.map(Arc::new);
        if let Ok(layout) = &layout {
            (self.0.lock()).push((row_type, layout.clone(), now + LAYOUTS_LAST));
        }
        Ok(layout.map_err(|error| format!("{error:#}")))
    }

    /// For after a failure, which a change to a table may have caused.
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
