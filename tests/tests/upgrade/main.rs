//! What the first release has stored, the current build must finish.
//!
//! The folder `format-1` holds databases and topics that the release wrote. `orders`, `stays` and
//! `tours` each put their sagas into it in mid-way, finish them after the upgrade and check the result.

mod fencing;
mod finishing;
mod fixture;
mod generate;
mod large;
mod ledger;
mod orders;
mod release;
mod requests;
mod roles;
mod stays;
mod stored;
mod system;
mod tours;
