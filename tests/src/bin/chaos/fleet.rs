//! The processes and links that faults strike. Each takes one fault at a time.

use std::thread::sleep;
use std::time::Instant;

use anyhow::Result;
use e2e::{Front, Instance, Link, ProxiedKafka, Proxies, Proxy, Role, Servers, Shop};
use parking_lot::Mutex;
use stack::{Kafka, Postgres};

use crate::schedule::{Fault, Kind};

/// Long enough not to hide a slow recovery, and short enough to pass in the worst storms.
const DEADLINE: &str = "20s";
/// Every trade has at least this many SKUs, and as many accounts.
pub const FEWEST_NAMES: u64 = 8;

pub struct Fleet {
    /// The direct instances, and those that reach both servers through proxies.
    pub fronts: Vec<Front>,
    instances: Vec<Mutex<Instance>>,
    /// Has the databases and topics. Its own instances are not started.
    pub shop: Shop,
    database_links: Vec<Mutex<Proxy>>,
    kafka_link: Mutex<Proxies>,
    postgres: Mutex<Postgres>,
    kafka: Mutex<Kafka>,
}

impl Fleet {
    pub fn start(postgres: Postgres, kafka: ProxiedKafka) -> Result<Self> {
        let servers = Servers::of(&postgres, &kafka.cluster);
        let shop = Shop::with_settings(&servers, &[("ORDER_DEADLINE", DEADLINE)])?;
        let (mut fronts, mut instances, mut database_links) = (Vec::new(), Vec::new(), Vec::new());
        for proxied in [false, true] {
            let mut front = shop.clone();
            for role in Role::ALL {
                let mut instance = shop.another(role)?;
                if proxied {
                    instance.set("KAFKA_BROKERS", kafka.proxies.brokers());
                    database_links.push(Mutex::new(shop.db(role).proxy_for(&mut instance)?));
                }
                instance.start()?;
                front = front.through(&instance);
                instances.push(Mutex::new(instance));
            }
            fronts.push(front);
        }
        for role in Role::ALL {
            shop.topics.wait_for_members(role, fronts.len())?;
        }
        let (kafka_link, kafka) = (Mutex::new(kafka.proxies), Mutex::new(kafka.cluster));
        Ok(Self {
            fronts,
            instances,
            shop,
            database_links,
            kafka_link,
            postgres: postgres.into(),
            kafka,
        })
    }

    /// Does the harm, and undoes it. `may_resume` is called once work could go on: for a service
    /// that has ended, that is before it is started again, since its twin should take over.
    pub fn strike(&self, fault: Fault, may_resume: impl FnOnce() -> Result<()>) -> Result<()> {
        let lasts = || sleep(fault.length);
        let broken = if fault.silent {
            Link::BlackHole
        } else {
            Link::Cut
        };
        let instance = || self.instances[fault.victim % self.instances.len()].lock();
        match fault.kind {
            Kind::KillService | Kind::RestartService => {
                let (mut instance, struck) = (instance(), Instant::now());
                match fault.kind {
                    Kind::KillService => instance.kill().map(drop)?,
                    _ => instance.stop()?,
                }
                may_resume()?;
                sleep(fault.length.saturating_sub(struck.elapsed()));
                return instance.start();
            }
            Kind::FreezeService => {
                let mut instance = instance();
                instance.process()?.freeze()?;
                lasts();
                instance.process()?.thaw()?;
            }
            Kind::RollingRestart => {
                for instance in &self.instances {
                    let mut instance = instance.lock();
                    instance.stop()?;
                    instance.start()?;
                }
            }
            Kind::LockRow => self.lock_row(fault)?,
            Kind::AbsentStandby => self.await_absent_standby(fault)?,
            Kind::KillPostgres | Kind::RestartPostgres | Kind::FreezePostgres => {
                let mut postgres = self.postgres.lock();
                match fault.kind {
                    Kind::KillPostgres => postgres.kill()?,
                    Kind::RestartPostgres => postgres.stop()?,
                    _ => postgres.freeze()?,
                }
                lasts();
                postgres.thaw()?;
                postgres.start_again()?;
            }
            Kind::KillKafka | Kind::FreezeKafka => {
                let mut kafka = self.kafka.lock();
                let index = fault.victim % kafka.nodes().len();
                let broker = kafka.broker(index);
                match fault.kind {
                    Kind::KillKafka => broker.kill()?,
                    _ => broker.freeze()?,
                }
                lasts();
                broker.thaw()?;
                broker.start_again()?;
            }
            Kind::CutPostgres => {
                let link = self.database_links[fault.victim % self.database_links.len()].lock();
                link.set(broken);
                lasts();
                link.set(Link::Up);
            }
            Kind::CutKafka => {
                let link = self.kafka_link.lock();
                link.set(broken);
                lasts();
                link.set(Link::Up);
            }
        }
        may_resume()
    }

    /// Leaves a transaction open on a stock or account row that the trade wants.
    fn lock_row(&self, fault: Fault) -> Result<()> {
        let name = fault.victim as u64 / 2 % FEWEST_NAMES;
        let (role, row) = match fault.victim % 2 {
            0 => (Role::Inventory, format!("stock where sku = 'P{name}'")),
            _ => (Role::Payment, format!("accounts where id = 'U{name}'")),
        };
        let lock = format!("begin; select from {row} for update");
        // The server must be up to take the lock. After that, other faults may strike it.
        let server_is_up = self.postgres.lock();
        let _transaction = self.shop.db(role).hold(&lock)?;
        drop(server_is_up);
        sleep(fault.length);
        Ok(())
    }

    /// Makes every commit wait for a synchronous standby that does not exist.
    fn await_absent_standby(&self, fault: Fault) -> Result<()> {
        let _server_is_up = self.postgres.lock();
        // The connection is kept, because hanging commits may use up all the others.
        let mut operator = (self.shop.db(Role::Order))
            .hold("alter system set synchronous_standby_names = 'absent'")?;
        operator.execute("select pg_reload_conf()")?;
        sleep(fault.length);
        operator.execute("alter system reset synchronous_standby_names")?;
        operator.execute("select pg_reload_conf()")
    }

    /// Requires that no service has ended by itself or panicked.
    pub fn ensure_sound(&self) -> Result<()> {
        self.instances
            .iter()
            .try_for_each(|instance| instance.lock().ensure_sound())
    }

    /// Ends the services, and prints no log.
    pub fn discard(&self) {
        self.instances
            .iter()
            .for_each(|instance| instance.lock().discard());
    }
}
