//! The five services of the fixture: the shop's three, the hotel and the worker.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use e2e::{Database, Instance, Role, Servers, Shop};

use crate::roles::url_for;

/// Nothing is purged, however old the fixture has become. Few connections leave room for other tests.
const SETTINGS: [(&str, &str); 2] = [("RETENTION", "99y"), ("DATABASE_CONNECTIONS", "6")];

/// The folder with the programs of the current build.
pub fn current_build() -> Result<PathBuf> {
    let program = e2e::built("hotel")?;
    Ok(program.parent().context("no folder")?.to_owned())
}

/// One instance of each service, with its database. Dropping it removes all that it made.
pub struct System {
    pub shop: Shop,
    pub hotel: LocalService,
    pub worker: LocalService,
    programs: PathBuf,
}

/// One of the five services.
pub struct Service<'a> {
    pub name: String,
    pub instance: &'a Instance,
    pub db: &'a Database,
}

impl System {
    /// Stopped services with empty databases, which will run the programs in this folder.
    pub fn new(programs: &Path) -> Result<Self> {
        let mut shop = Shop::closed()?;
        use_shop_programs(&mut shop, programs);
        let local = |name: &str, program: &str| {
            LocalService::new(format!("{}_{name}", shop.name()), programs.join(program))
        };
        let mut system = Self {
            hotel: local("hotel", "hotel")?,
            worker: local("worker", "saga-worker")?,
            shop,
            programs: programs.to_owned(),
        };
        for instance in system.instances() {
            for (name, value) in SETTINGS {
                instance.set(name, value);
            }
        }
        Ok(system)
    }

    pub fn services(&self) -> Vec<Service<'_>> {
        let shop = Role::ALL.map(|role| Service {
            name: role.to_string(),
            instance: &self.shop[role],
            db: self.shop.db(role),
        });
        let local =
            [("hotel", &self.hotel), ("worker", &self.worker)].map(|(name, local)| Service {
                name: name.into(),
                instance: &local.instance,
                db: &local.db,
            });
        shop.into_iter().chain(local).collect()
    }

    /// In the order of [`Self::services`].
    pub fn instances(&mut self) -> impl Iterator<Item = &mut Instance> {
        let local = [&mut self.hotel.instance, &mut self.worker.instance];
        self.shop.instances().iter_mut().chain(local)
    }

    /// Makes every service use this PostgreSQL role, from its next start.
    pub fn sign_in_as(&mut self, role: &str) -> Result<()> {
        let url = |service: &Service| url_for(service.db, role);
        let urls: Vec<_> = self.services().iter().map(url).collect::<Result<_>>()?;
        for (instance, url) in self.instances().zip(urls) {
            instance.set("DATABASE_URL", url);
        }
        Ok(())
    }

    /// Starts all five side by side, and waits until they are ready.
    pub fn start(&mut self) -> Result<()> {
        self.instances().try_for_each(Instance::spawn)?;
        self.instances()
            .try_for_each(|instance| instance.wait_for("/readyz"))
    }

    /// Runs the `saga` command on all five, requires that it succeeds, and returns its output.
    pub fn saga(&self, arguments: &str) -> Result<String> {
        let url = |service: &Service| format!("http://{}", service.instance.address());
        let urls: Vec<_> = self.services().iter().map(url).collect();
        let mut saga = Command::new(self.programs.join("saga"));
        saga.env_clear()
            .env("SAGA_SERVICES", urls.join(","))
            .env("SAGA_WHO", "operator");
        stack::output(saga.args(arguments.split(' ')))
    }
}

/// Makes a shop run the programs in this folder, from its next start.
pub fn use_shop_programs(shop: &mut Shop, programs: &Path) {
    for role in Role::ALL {
        shop[role].use_program(programs.join(format!("{role}-svc")));
    }
}

/// A service whose events are all local, so that it needs no Kafka.
pub struct LocalService {
    pub instance: Instance,
    pub db: Database,
}

impl LocalService {
    fn new(database: String, program: PathBuf) -> Result<Self> {
        // An instance's role only picks its program, which is replaced here.
        let mut instance = Instance::new(Role::Order)?;
        let db = Database::create(&Servers::shared()?.database_url, database)?;
        instance.use_program(program).set("DATABASE_URL", db.url());
        Ok(Self { instance, db })
    }
}

impl Drop for LocalService {
    fn drop(&mut self) {
        self.instance.print_log();
        self.instance.discard();
        let name = self.db.name();
        let remove = |servers: Servers| Database::remove(&servers.database_url, name);
        if let Err(error) = Servers::shared().and_then(remove) {
            eprintln!("the database {name} is left behind: {error:#}");
        }
    }
}
