//! The current build opens the fixture, by either way of upgrading, and finishes every saga in it.

use anyhow::{Context, Result, ensure};
use e2e::{Database, Instance};
use stack::Scratch;

use crate::fixture::Fixture;
use crate::requests::Requests;
use crate::roles::Roles;
use crate::stored::texts;
use crate::system::System;
use crate::tours::Tours;
use crate::{orders, stays};

#[test]
fn a_start_upgrades_the_fixture_and_every_saga_finishes() -> Result<()> {
    upgrade_by_starting(&Fixture::committed())
}

#[test]
fn the_printed_sql_upgrades_the_fixture_for_an_unprivileged_role() -> Result<()> {
    upgrade(&Fixture::committed(), |system, roles| {
        let files = Scratch::new("sql")?;
        for service in system.services() {
            let file = files.path().join(&service.name);
            let mut psql = roles.psql(service.instance, service.db, &file)?;
            // The script is meant to be run before every deploy, so a second run must do no harm.
            for _ in 0..2 {
                stack::output(&mut psql)?;
            }
        }
        // No migration created the ledger, so its rights are the owner's to grant.
        let grant = format!(
            "GRANT SELECT, INSERT ON ledger, faults TO {}",
            roles.service
        );
        roles.as_owner(&system.hotel.db, &grant)?;
        roles.as_owner(&system.worker.db, &grant)?;
        system.sign_in_as(&roles.service)
    })
}

pub fn upgrade_by_starting(fixture: &Fixture) -> Result<()> {
    upgrade(fixture, |_, _| Ok(()))
}

fn upgrade(
    fixture: &Fixture,
    before_start: impl FnOnce(&mut System, &Roles) -> Result<()>,
) -> Result<()> {
    let roles = Roles::create()?;
    let mut system = fixture.restore(&roles)?;
    for service in system.services() {
        add_view_and_grants(service.db, &roles)?;
    }
    before_start(&mut system, &roles)?;
    start_and_finish(&mut system, fixture)?;

    system.saga("audit --strict")?;
    for service in system.services() {
        let left = texts(
            service.db,
            "SELECT saga || ' ' || handler FROM saga.pending",
        )?;
        ensure!(left.is_empty(), "{} still stores {left:?}", service.name);
        check_view_and_grants(service.db, &roles).context(service.name)?;
    }
    system.instances().try_for_each(Instance::ensure_sound)
}

/// Starts the services of a restored fixture, finishes its sagas and checks the books.
pub fn start_and_finish(system: &mut System, fixture: &Fixture) -> Result<()> {
    let requests = Requests::load(fixture)?;
    system.start()?;

    orders::finish(system, &requests)?;
    stays::finish(system)?;
    Tours::both(system).iter().try_for_each(Tours::finish)?;

    orders::check(&system.shop, &requests)?;
    stays::check(&system.hotel.db)?;
    Tours::both(system).iter().try_for_each(Tours::check)
}

/// Builds on the documented views and functions, as a user may have. An upgrade that dropped and
/// created them again would fail, or lose these.
fn add_view_and_grants(db: &Database, roles: &Roles) -> Result<()> {
    let clerk = &roles.clerk;
    let sql = format!(
        "CREATE VIEW report AS SELECT * FROM saga.sagas;
         GRANT SELECT ON saga.sagas TO {clerk};
         REVOKE EXECUTE ON FUNCTION saga.emit FROM PUBLIC;
         GRANT EXECUTE ON FUNCTION saga.emit TO {clerk}"
    );
    roles.as_owner(db, &sql)
}

fn check_view_and_grants(db: &Database, roles: &Roles) -> Result<()> {
    let statuses = |view| {
        texts(
            db,
            &format!("SELECT saga_id || status FROM {view} ORDER BY 1"),
        )
    };
    let report = statuses("report")?;
    ensure!(!report.is_empty() && report == statuses("saga.sagas")?);

    let clerk = &roles.clerk;
    let rights = db.rows::<(bool, bool, bool)>(&format!(
        "SELECT has_table_privilege('{clerk}', 'saga.sagas', 'SELECT'),
            has_function_privilege('{clerk}', 'saga.emit'::regproc, 'EXECUTE'),
            has_function_privilege('public', 'saga.emit'::regproc, 'EXECUTE')"
    ))?;
    ensure!(rights == [(true, true, false)], "the rights are {rights:?}");
    Ok(())
}
