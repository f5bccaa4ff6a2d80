#![allow(unused)]

#[path = "../events.rs"]
mod events;

use events::*;
use saga_core::prelude::*;

#[step]
fn owned(order: Order, count: SagaState<u32>) {}

#[step]
fn twice(order: Order, count: &mut SagaState<u32>, again: &SagaState<u32>) {}

#[step]
async fn changed_in_an_outside_call(order: Order, count: &mut SagaState<u32>) {}

#[step]
async fn beside_a_batch(orders: Vec<Order>, count: &mut SagaState<u32>, tx: &mut Tx) {}

#[step]
async fn borrowed_in_a_batch(orders: Vec<(Order, &mut SagaState<u32>)>, tx: &mut Tx) {}

#[derive(Serialize, Deserialize)]
struct NoDefault;

#[step]
fn no_default(order: Order, state: &mut SagaState<NoDefault>) {}

fn main() {}
