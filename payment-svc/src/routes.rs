use saga_web::{Db, IdempotencyKey, Json, Path, Problem, Routes};
use schemas::{Id, Money};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::accounts;

/// The service's HTTP routes.
pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(post_deposit))
        .routes(routes!(get_account))
}

/// Money that a customer pays in.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Deposit {
    amount: Money,
}

/// What a customer can spend.
#[derive(Serialize, Deserialize, ToSchema)]
struct Account {
    id: Id,
    #[schema(pattern = r"^[0-9]+\.[0-9]{2}$", examples("1000.00"))]
    balance: String,
}

/// Adds money, and creates the account if it is new.
#[utoipa::path(post, path = "/accounts/{id}/deposits", request_body = Deposit,
    params(("id" = Id, Path), IdempotencyKey),
    responses((status = 200, description = "The account after this deposit.", body = Account)),
)]
async fn post_deposit(
    db: Db,
    Path(id): Path<Id>,
    key: IdempotencyKey,
    Json(deposit): Json<Deposit>,
) -> Result<Json<Account>, Problem> {
    let amount = deposit.amount;
    let account = key.transact(&db, &deposit, async move |tx| {
        let balance = accounts::deposit(tx, &id, amount).await?;
        Ok(Account {
            id,
            balance: balance.to_string(),
        })
    });
    account.await.map(Json)
}

/// Reads an account's balance.
#[utoipa::path(get, path = "/accounts/{id}", params(("id" = Id, Path)), responses(
    (status = 200, description = "The account now.", body = Account),
    (status = 404, description = "This account has never had a deposit."),
))]
async fn get_account(db: Db, Path(id): Path<Id>) -> Result<Json<Account>, Problem> {
    let balance = db.run(async |db| accounts::balance(db, &id).await).await?;
    let unknown = || Problem::not_found("this account has never had a deposit").field("id");
    Ok(Json(Account {
        id,
        balance: balance.ok_or_else(unknown)?.to_string(),
    }))
}
