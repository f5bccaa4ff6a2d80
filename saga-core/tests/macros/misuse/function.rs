#![allow(unused)]

#[path = "../events.rs"]
mod events;

use events::*;
use saga_core::prelude::*;

#[step]
struct NotAFunction;

#[step]
async unsafe fn not_safe(order: Order) {}

#[step]
async fn generic<E: Event>(event: E) {}

#[step]
async fn hidden_generic(event: impl Event) {}

struct Shop;

impl Shop {
    #[step]
    async fn method(&self, order: Order) {}
}

fn main() {}
