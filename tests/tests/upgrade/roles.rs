//! The PostgreSQL roles of a test. None of them is a superuser.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, anyhow};
use e2e::{Database, Instance, Servers, Session};
use reqwest::Url;

/// Create this before the databases, so that it is dropped after them: a role that still owns
/// something cannot be removed.
pub struct Roles {
    /// Owns the databases and all that is in them.
    pub owner: String,
    /// May create nothing, and has only what `--print-sql` grants.
    pub service: String,
    /// Another program, to which the owner grants single rights.
    pub clerk: String,
}

impl Roles {
    pub fn create() -> Result<Self> {
        let name = |label| e2e::unique(label).replace('-', "_");
        let [owner, service, clerk] = ["owner", "service", "clerk"].map(name);
        let create = |role| format!("CREATE ROLE {role} LOGIN PASSWORD '{role}';");
        on_server(&[&owner, &service, &clerk].map(create).concat())?;
        Ok(Self {
            owner,
            service,
            clerk,
        })
    }

    /// Runs statements as the owner.
    pub fn as_owner(&self, db: &Database, sql: &str) -> Result<()> {
        Session::open(&url_for(db, &self.owner)?)?.execute(sql)
    }

    /// The psql command with which the owner applies what a service prints for `--print-sql`. It
    /// reads the script from a file, which is written here.
    pub fn psql(&self, instance: &Instance, db: &Database, file: &Path) -> Result<Command> {
        let script = stack::output(instance.command()?.args(["--print-sql", &self.service]))?;
        fs::write(file, script)?;
        let mut psql = Command::new(stack::postgres_bin_dir()?.join("psql"));
        psql.args(["-X", "-vON_ERROR_STOP=1", "-f"]).arg(file);
        psql.arg(url_for(db, &self.owner)?);
        Ok(psql)
    }
}

/// A database's URL for one of these roles.
pub fn url_for(db: &Database, role: &str) -> Result<String> {
    let mut url = Url::parse(db.url())?;
    (url.set_username(role).and(url.set_password(Some(role))))
        .map_err(|()| anyhow!("{url} cannot hold a login"))?;
    Ok(url.into())
}

fn on_server(sql: &str) -> Result<()> {
    Session::open(&Servers::shared()?.database_url)?.execute(sql)
}

impl Drop for Roles {
    fn drop(&mut self) {
        let names = [self.owner.as_str(), &self.service, &self.clerk].join(", ");
        if let Err(error) = on_server(&format!("DROP ROLE {names}")) {
            eprintln!("the roles {names} are left behind: {error:#}");
        }
    }
}
