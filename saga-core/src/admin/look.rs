//! What an operator can read.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::value::RawValue;

use super::{
    Action, Admin, Causes, Filter, Letter, ListQuery, Overview, RECENT_SAGAS, Result, Status,
    Story, Summary, check_saga, invalid, rows, session::bounded,
};
use crate::{
    KafkaState,
    store::admin::{actions, handlers, letters, letters::Matching, sagas},
};

impl Admin {
    /// The sagas by status, and each handler's counts and failures.
    pub async fn overview(&self) -> Result<Overview> {
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let db = &mut reading.connection.db();
            let own: Vec<_> = self
                .engine
                .registry
                .handlers
                .iter()
                .map(|own| &*own.id)
                .collect();
            let counts = sagas::counts(db, &reading.absent).await?;
            let all = counts
                .iter()
                .filter(|(status, _)| **status != Status::Stuck);
            let kafka = self
                .link
                .as_ref()
                .map_or(KafkaState::Unused, |link| link.state());
            let overview = Overview {
                kafka: kafka.to_string(),
                kinds: sagas::kinds(db).await?,
                recent_sagas: all.map(|(_, count)| count).sum::<u64>().min(RECENT_SAGAS),
                sagas: counts,
                unreadable: handlers::unreadable(db).await?,
                handlers: handlers::overviews(db, &own).await?,
            };
            reading.end(overview).await
        })
        .await
    }

    /// A page of the sagas that may match, in the order of [`ListQuery::cursor`], falling.
    pub async fn list(&self, query: &ListQuery) -> Result<Vec<Summary>> {
        let most = rows(query.limit)?;
        if query.status == Some(Status::Forgotten) {
            return Err(invalid("forgotten sagas cannot be listed"));
        }
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let ids = sagas::candidates(&mut reading.connection.db(), &reading.absent, query, most)
                .await?;
            let mut found =
                sagas::summaries(&mut reading.connection.db(), &reading.absent, &ids).await?;
            found.sort_by_cached_key(|saga| Reverse(query.cursor(saga)));
            found.truncate(most);
            reading.end(found).await
        })
        .await
    }

    /// Those of these sagas that the service has heard of, in no order.
    pub async fn summaries(&self, ids: &[String]) -> Result<Vec<Summary>> {
        rows(Some(ids.len().max(1)))?;
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let found =
                sagas::summaries(&mut reading.connection.db(), &reading.absent, ids).await?;
            reading.end(found).await
        })
        .await
    }

    /// All that the service knows of a saga, with its journal from after the entry `after`.
    pub async fn story(&self, saga: &str, after: i64) -> Result<Story> {
        check_saga(saga)?;
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let db = &mut reading.connection.db();
            let (entries, more) = sagas::entries(db, saga, after).await?;
            let mut state = BTreeMap::new();
            for (_, name, value) in crate::store::states::read(db, &[saga]).await? {
                state.insert(name, RawValue::from_string(value)?);
            }
            let story = Story {
                state,
                summary: sagas::summaries(db, &reading.absent, &[saga.to_owned()])
                    .await?
                    .pop(),
                entries,
                more,
                pending: letters::of_saga(db, &reading.absent, saga).await?,
                refused: sagas::refused(db, saga).await?,
                unsent: sagas::unsent(db).await?,
            };
            reading.end(story).await
        })
        .await
    }

    /// The dead letters that match, grouped by cause.
    pub async fn causes(&self, filter: &Filter) -> Result<Causes> {
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let (filter, absent) = (&self.own_filter(filter), &reading.absent);
            let causes = Matching { absent, filter }
                .causes(&mut reading.connection.db())
                .await?;
            reading.end(causes).await
        })
        .await
    }

    /// A page of the dead letters that match, newest first.
    pub async fn letters(&self, filter: &Filter) -> Result<Vec<Letter>> {
        let most = rows(filter.limit)?;
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let (filter, absent) = (&self.own_filter(filter), &reading.absent);
            let page = Matching { absent, filter }
                .page(&mut reading.connection.db(), most)
                .await?;
            reading.end(page).await
        })
        .await
    }

    /// The operators' latest actions, newest first. The default is 50 of them.
    pub async fn actions(&self, limit: Option<usize>) -> Result<Vec<Action>> {
        let most = rows(limit)?;
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let latest = actions::latest(&mut reading.connection.db(), most).await?;
            reading.end(latest).await
        })
        .await
    }

    /// A filter for another service matches nothing here: no letter has an empty id.
    pub(super) fn own_filter(&self, filter: &Filter) -> Filter {
        let own = &*self.engine.registry.service;
        let foreign = filter
            .service
            .as_ref()
            .is_some_and(|service| service != own);
        Filter {
            id: foreign.then(String::new).or_else(|| filter.id.clone()),
            ..filter.clone()
        }
    }
}
