//! The requests that were made to the release with an idempotency key, and its answers.

use anyhow::{Context, Result, ensure};
use e2e::{Answer, Front};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fixture::Fixture;

const FILE: &str = "requests.json";
const ORDERS: &str = "/orders";

#[derive(Default, Serialize, Deserialize)]
pub struct Requests(Vec<Request>);

#[derive(Serialize, Deserialize)]
struct Request {
    path: String,
    key: String,
    body: Value,
    status: u16,
    answer: Value,
}

impl Requests {
    pub fn load(fixture: &Fixture) -> Result<Self> {
        fixture.read_json(FILE)
    }

    pub fn save(&self, fixture: &Fixture) -> Result<()> {
        fixture.write_json(FILE, self)
    }

    /// Makes a request, requires that it succeeds, and notes it.
    pub fn post(&mut self, shop: &Front, path: &str, key: &str, body: Value) -> Result<()> {
        let answer = send(shop, path, key, &body)?;
        self.0.push(Request {
            path: path.into(),
            key: key.into(),
            body,
            status: answer.status,
            answer: answer.success()?,
        });
        Ok(())
    }

    /// The id of the order that was placed with this key.
    pub fn order_id(&self, key: &str) -> Result<String> {
        let placed = |request: &&Request| request.path == ORDERS && request.key == key;
        let id = (self.0.iter().find(placed)).and_then(|request| request.answer["id"].as_str());
        Ok(id.with_context(|| format!("no order {key}"))?.into())
    }

    /// Makes them all again, and requires the first answers. The order with the key `purged` has only
    /// its tombstone, so it must be refused.
    pub fn repeat(&self, shop: &Front, purged: &str) -> Result<()> {
        for first in &self.0 {
            let (path, key) = (&first.path, &first.key);
            let answer = send(shop, path, key, &first.body)?;
            let what = || format!("{path} with the key {key}");
            if path == ORDERS && key == purged {
                answer.expect(409).with_context(what)?;
            } else {
                let again = answer.expect(first.status).with_context(what)?;
                ensure!(again == first.answer, "{} gave {again}", what());
            }
        }
        Ok(())
    }
}

fn send(shop: &Front, path: &str, key: &str, body: &Value) -> Result<Answer> {
    let api = match path {
        ORDERS => &shop.orders,
        _ if path.starts_with("/stock") => &shop.stock,
        _ => &shop.accounts,
    };
    api.post(path, body).key(key).send()
}
