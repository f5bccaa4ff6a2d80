//! Has the release write the fixture.

use std::path::Path;

use anyhow::Result;
use e2e::Role::Order;

use crate::fixture::Fixture;
use crate::requests::Requests;
use crate::system::System;
use crate::tours::Tours;
use crate::{finishing, ledger, orders, release, stays};

/// The new fixture stays in `target/tmp/format-1`, from where it can replace the committed one.
#[test]
#[ignore = "long: builds the first release"]
fn the_release_writes_a_fixture_that_this_build_finishes() -> Result<()> {
    let fixture = Fixture(Path::new(env!("CARGO_TARGET_TMPDIR")).join("format-1"));
    write(&fixture)?;
    finishing::upgrade_by_starting(&fixture)
}

/// Every timer in the fixture is due either within seconds or in 99 years. So when it is restored, the
/// first kind fires at once and the second never does.
fn write(fixture: &Fixture) -> Result<()> {
    let mut system = System::new(&release::build()?)?;
    let mut requests = Requests::default();
    ledger::create(&system.hotel.db)?;
    ledger::create(&system.worker.db)?;
    system.shop[Order].set("ORDER_DEADLINE", "99y");
    system.start()?;

    stays::stage(&system)?;
    orders::stage(&system, &mut requests)?;
    orders::stage_last(&mut system.shop, &mut requests)?;

    Tours::both(&system).iter().try_for_each(Tours::stage)?;
    stays::stage_last(&system.hotel.db)?;
    Tours::both(&system)
        .iter()
        .try_for_each(Tours::stage_last)?;
    system.hotel.instance.kill()?;
    system.worker.instance.kill()?;
    stays::stage_stopped(&system.hotel.db)?;
    (Tours::both(&system).iter()).try_for_each(Tours::stage_stopped)?;

    // The faults have done their work, and the next build is to find their causes mended.
    ledger::remove_faults(&system.hotel.db)?;
    ledger::remove_faults(&system.worker.db)?;
    requests.save(fixture)?;
    fixture.save(&system)
}
