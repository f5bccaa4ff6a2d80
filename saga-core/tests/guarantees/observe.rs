//! What an operator can see of the handler under test: its outcomes, and why its events wait.

use serde_json::{Value, json};

use crate::{
    database::until,
    kinds::HANDLER,
    world::{Instance, World},
};

impl World {
    /// Waits until the work has been done this many times for the word `k`.
    pub async fn worked(&self, k: &str, times: usize) {
        (self.count(&format!("deeds WHERE deed = 'work {k}'"), times)).await;
    }

    /// Waits until the handler has run out of attempts for this many sagas.
    pub async fn gave_up(&self, sagas: usize) {
        let entries = format!("saga.journal WHERE handler = '{HANDLER}' AND outcome = 'gave_up'");
        self.count(&entries, sagas).await;
    }

    /// Requires that no handler has spent an attempt or rejected.
    pub async fn assert_nothing_failed(&self) {
        let failures = "SELECT saga, outcome, note FROM saga.journal
            WHERE outcome IN ('failed', 'dead', 'gave_up', 'rejected') LIMIT 5";
        assert_eq!(self.sql(failures).await, [""; 0]);
    }
}

impl Instance {
    /// How many of the handler's events the overview counts as waiting for this reason.
    pub async fn waits(&self, reason: &str) -> u64 {
        let overview = json!(self.admin().overview().await.unwrap());
        let mut handlers = overview["handlers"].as_array().unwrap().iter();
        let handler = handlers.find(|handler| handler["manifest"]["id"] == HANDLER);
        let waits = handler.unwrap()["waits"].as_object();
        let count = waits.expect("the overview has no `waits`").get(reason);
        count.and_then(Value::as_u64).unwrap_or(0)
    }

    /// Waits until the story of one of these sagas has an event that waits for this reason.
    pub async fn says_waiting(&self, sagas: &[&str], reason: &str) {
        let what = format!("one of {sagas:?} to wait as `{reason}`");
        until(&what, [reason], async || {
            let mut reasons = Vec::new();
            for saga in sagas {
                let letters = self.admin().story(saga, 0).await.unwrap().pending;
                reasons.extend(letters.iter().map(|letter| json!(letter.waiting)));
            }
            reasons.dedup();
            match reasons.iter().any(|found| found == reason) {
                true => vec![json!(reason)],
                false => reasons,
            }
        })
        .await;
    }
}
