#![allow(unused)]

#[path = "../events.rs"]
mod events;

use events::*;
use saga_core::prelude::*;

struct Account;

#[step]
fn not_derived(order: Order, #[key(order.id)] account: &mut Account) {}

#[derive(Row)]
#[row(table = "a", key = id)]
struct Unsigned {
    id: String,
    count: u64,
}

fn main() {}
