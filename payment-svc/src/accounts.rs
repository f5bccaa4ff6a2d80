//! The table `accounts`.

use saga_core::{Row, Tx};
use schemas::{Id, Money};
use sqlx::Result;

use crate::balance::Balance;

/// A customer's account.
#[derive(Debug, Row)]
#[row(table = "accounts", key = id)]
pub struct Account {
    pub id: Id,
    pub balance: Balance,
}

impl Account {
    /// One that holds nothing.
    pub fn empty(id: &Id) -> Self {
        Self {
            id: id.clone(),
            balance: Balance::default(),
        }
    }
}

/// Adds to an account, which is created if it does not exist. Gives its new balance.
pub async fn deposit(tx: &mut Tx, id: &Id, amount: Money) -> Result<Balance> {
    let deposit = sqlx::query_scalar(
        "INSERT INTO accounts (id, balance) VALUES ($1, $2 * 0.01)
         ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + excluded.balance
         RETURNING balance::text",
    );
    deposit.bind(id).bind(amount.cents()).fetch_one(tx).await
}

/// An account's balance, if it exists.
pub async fn balance(db: &mut Tx, id: &Id) -> Result<Option<Balance>> {
    let read = sqlx::query_scalar("SELECT balance::text FROM accounts WHERE id = $1");
    read.bind(id).fetch_optional(db).await
}
