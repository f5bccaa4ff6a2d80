//! This instance's copy of what every build has declared.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    manifest::{Manifest, Registry},
    store::{Db, handlers},
    transition::Routes,
};

/// How long routes are used without asking the database. A build with a new handler waits this
/// long before it is ready, so that by then every instance stores that handler's events.
pub(crate) const ROUTES_LAST: Duration = Duration::from_secs(1);

struct Known {
    routes: Arc<Routes>,
    version: i64,
    until: Instant,
}

pub(crate) struct RouteCache {
    registry: Arc<Registry>,
    manifest: Arc<Manifest>,
    known: Mutex<Known>,
}

impl RouteCache {
    pub fn new(registry: Arc<Registry>, manifest: Arc<Manifest>) -> Self {
        let routes = Arc::new(Routes::new(&registry, &manifest, &[]));
        Self {
            registry,
            manifest,
            known: Mutex::new(Known {
                routes,
                version: -1,
                until: Instant::now(),
            }),
        }
    }

    pub fn if_fresh(&self) -> Option<Arc<Routes>> {
        let known = self.known.lock();
        (Instant::now() < known.until).then(|| known.routes.clone())
    }

    pub async fn fresh(&self, db: &mut Db<'_>) -> sqlx::Result<Arc<Routes>> {
        if let Some(routes) = self.if_fresh() {
            return Ok(routes);
        }
        let asked = Instant::now();
        let version = handlers::version(db).await?;
        self.confirm(db, version, asked).await
    }

    /// Takes in the `version` that the database gave to a question `asked` at that time.
    pub async fn confirm(
        &self,
        db: &mut Db<'_>,
        version: i64,
        asked: Instant,
    ) -> sqlx::Result<Arc<Routes>> {
        let changed = self.known.lock().version != version;
        let declared = if changed {
            Some(handlers::declared(db).await?)
        } else {
            None
        };
        let mut known = self.known.lock();
        if asked + ROUTES_LAST >= known.until {
            known.until = asked + ROUTES_LAST;
            if let Some(declared) = declared {
                known.routes = Arc::new(Routes::new(&self.registry, &self.manifest, &declared));
                known.version = version;
            }
        }
        Ok(known.routes.clone())
    }
}
