#![allow(unused)]

#[path = "../events.rs"]
mod events;

use events::*;
use saga_core::prelude::*;

#[derive(Row)]
#[row(table = "accounts", key = id)]
struct Account {
    id: String,
}

#[derive(Row)]
#[row(table = "cards", key = id)]
struct Card {
    id: i64,
}

#[step]
fn no_key(order: Order, account: &mut Account) {}

#[step]
fn optional_with_no_key(order: Order, account: Option<&mut Account>) {}

#[step]
fn no_keys(order: Order, accounts: &mut Rows<Account>) {}

#[step]
fn empty_key(order: Order, #[key] account: &mut Account) {}

#[step]
fn owned(order: Order, #[key(order.id)] account: Account) {}

#[step]
fn owned_option(order: Order, #[key(order.id)] account: Option<Account>) {}

#[step]
fn key_for_many(order: Order, #[key(order.id)] accounts: &mut Rows<Account>) {}

#[step]
fn keys_for_one(order: Order, #[keys([order.id])] account: &mut Account) {}

#[step]
fn keys_as_a_list(order: Order, #[keys(order.id, order.id)] accounts: &mut Rows<Account>) {}

#[step]
fn in_a_vec(order: Order, #[keys([order.id])] accounts: &mut Vec<Account>) {}

#[step]
fn one_table_twice(order: Order, #[key(order.id)] from: &mut Account, #[key("bank")] to: &mut Account) {}

#[step]
fn key_from_a_row(order: Order, #[key(1)] card: &Card, #[key(card.id)] account: &mut Account) {}

#[step]
async fn in_an_async_function(order: Order, #[key(order.id)] account: &mut Account) {}

#[step]
fn with_a_transaction(order: Order, tx: &mut Tx) {}

#[step]
fn as_a_batch(orders: Vec<Order>) {}

#[step(timeout = "5s")]
fn with_a_timeout(order: Order) {}

#[step]
fn wrong_type_of_key(order: Order, #[key(order.id)] card: &mut Card) {}

#[derive(Row)]
#[row(table = "seats", key = (show, seat))]
struct Seat {
    show: i32,
    seat: String,
}

#[step]
fn parts_swapped(order: Order, #[key(order.id, 1_i32)] seat: &mut Seat) {}

fn main() {}
