//! For a service that may create nothing: what others must set up for it, and whether they have.

use anyhow::{Result, ensure};
use sqlx::{PgPool, migrate::MigrateError};

use super::{Service, setup};
use crate::{
    kafka::Needs,
    store::{self, Database, Db, functions, grants, in_time, migrate, script, tables::Layout},
};

impl Service {
    /// The SQL that the database's owner runs so that the service can start as `role`, which may
    /// create nothing: the library's migrations, the application's, and the grants.
    ///
    /// It applies only what is missing, so it also serves for an upgrade. This connects to nothing.
    pub fn setup_sql(&self, role: &str) -> Result<String> {
        self.manifest()?;
        // To GRANT, even a quoted `public` is everyone.
        ensure!(
            (1..=63).contains(&role.len()) && role != "public" && !role.contains(char::is_control),
            "give the name of the service's role in PostgreSQL, of at most 63 bytes"
        );
        Ok(script::write(
            &self.name,
            &self.schema,
            self.migrations.as_deref(),
            role,
        ))
    }

    /// A shell script that creates the service's topics, and the ACLs for `principal`, such as
    /// `User:payment`, with Kafka's own tools. This connects to nothing.
    pub fn setup_kafka(&self, principal: &str) -> Result<String> {
        match self.kafka_needs()? {
            Some(needs) => needs.script(principal),
            None => Ok(format!(
                "#!/bin/sh\n# The service {:?} does not use Kafka.\n",
                self.name
            )),
        }
    }

    /// Names each migration, grant, topic, topic setting and ACL that is missing, and changes
    /// nothing. A server that cannot be reached is named too. It fails only on a bad setting.
    pub async fn verify(&self, pool: &PgPool) -> Result<Vec<String>> {
        let needs = self.kafka_needs()?;
        let kafka = tokio::task::spawn_blocking(|| needs.map(Needs::verify).transpose());
        let mut missing = Vec::new();
        let database = async {
            let mut connection = Database::new(pool.clone(), self.schema.clone())
                .connection()
                .await?;
            connection.db().run(store::BEGIN).await?;
            self.verify_database(&mut connection.db(), &mut missing)
                .await
        };
        match in_time(database).await {
            Ok(()) => {}
            // The privilege has been named.
            Err(error) if setup::is_forbidden(&error) && !missing.is_empty() => {}
            Err(error) => missing.push(format!("cannot use the database: {error}")),
        }
        missing.extend(kafka.await??.into_iter().flatten());
        Ok(missing)
    }

    fn kafka_needs(&self) -> Result<Option<Needs>> {
        let topics = self.topics()?;
        let needs = topics.map(|(kafka, topics)| Needs::new(kafka, &topics));
        needs.transpose()
    }

    async fn verify_database(
        &self,
        db: &mut Db<'_>,
        missing: &mut Vec<String>,
    ) -> sqlx::Result<()> {
        let theirs = self.migrations.as_deref();
        let fault = |check: Result<()>| check.err().map(|error| error.to_string());
        missing.extend(fault(setup::check_encoding(&migrate::encoding(db).await?)));
        let lacking = grants::lacking(db, theirs).await?;
        missing.extend(lacking.iter().map(|one| format!("the role lacks {one}")));

        let ours = migrate::migrator(db.schema);
        let mut has_tables = false;
        for (index, migrator) in [&ours].into_iter().chain(theirs).enumerate() {
            let ledger = &migrator.table_name;
            match migrate::outstanding(db, migrator).await {
                Ok(outstanding) => {
                    has_tables |= index == 0 && outstanding.is_empty();
                    missing.extend(outstanding.iter().map(|one| {
                        let (version, name) = (one.version, &one.description);
                        format!("migration {version} of {ledger} is not applied: {name:?}")
                    }));
                }
                Err(MigrateError::Execute(error)) => return Err(error),
                Err(error) => missing.push(format!("in {ledger}, {error}")),
            }
        }
        if has_tables && functions::are_outdated(db).await? {
            missing.push(
                "the library's functions are not installed, or are those of an older build"
                    .to_owned(),
            );
        }
        // Until all else is there, a table that is missing or out of date is no news.
        if missing.is_empty() {
            for row_type in self.row_types() {
                missing.extend(
                    Layout::of(db, row_type)
                        .await?
                        .err()
                        .map(|error| format!("{error:#}")),
                );
            }
        }
        if has_tables && let Some(owner) = migrate::owner(db).await? {
            missing.extend(fault(setup::check_owner(&self.name, &owner)));
        }
        Ok(())
    }
}
