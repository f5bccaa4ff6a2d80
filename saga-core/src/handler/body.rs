//! A handler's code.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::{Answer, Call, Tx};
use crate::rows::RowSet;

pub(crate) type PlainFn =
    dyn for<'a> Fn(&'a Call, &'a mut Tx) -> BoxFuture<'a, Answer> + Send + Sync;
pub(crate) type BatchFn =
    dyn for<'a> Fn(&'a [Call], &'a mut Tx) -> BoxFuture<'a, Result<Vec<Answer>>> + Send + Sync;
type OutsideFn = dyn for<'a> Fn(&'a Call) -> BoxFuture<'a, Answer> + Send + Sync;
type FunctionFn = dyn Fn(&Call, &mut RowSet) -> Result<Decision> + Send + Sync;

/// The rest of a plain function, once its rows are read. As in a batch, the outer error fails the transaction.
pub(crate) type Decision = Box<dyn FnOnce(&mut RowSet) -> Result<Answer> + Send>;

#[derive(Clone)]
pub(crate) enum Code {
    Function(Arc<FunctionFn>),
    Plain(Arc<PlainFn>),
    Batch(Arc<BatchFn>),
    Outside(Arc<OutsideFn>),
}

/// A handler's code, in one of its four forms.
#[derive(Clone)]
pub struct Body(pub(crate) Code);

impl Body {
    /// A plain function, which runs no SQL. `prepare` [names](RowSet::name) the rows that it needs,
    /// and returns what is to run once the library has locked and read them.
    ///
    /// ```
    /// use saga_core::{prelude::*, spec::{Body, Effects, EventType, Spec}};
    ///
    /// #[derive(Row)]
    /// #[row(table = "visits", key = saga)]
    /// struct Visits { saga: String, count: i64 }
    ///
    /// let count = Body::function(|call, set| {
    ///     let named = set.name::<Visits>(vec![call.event().saga.clone()], true)?;
    ///     Ok(move |set: &mut saga_core::spec::RowSet| {
    ///         let mut visits = set.get(&named)?;
    ///         visits.iter_mut().for_each(|row| row.count += 1);
    ///         set.put(named, visits)?;
    ///         Ok(Effects::default())
    ///     })
    /// });
    /// let spec = Spec::handler(count).takes([EventType::local("Visited")]).rows::<Visits>();
    /// # assert!(Service::new("site").spec(spec).manifest().is_ok());
    /// ```
    pub fn function<D: FnOnce(&mut RowSet) -> Answer + Send + 'static>(
        prepare: impl Fn(&Call, &mut RowSet) -> Result<D> + Send + Sync + 'static,
    ) -> Self {
        Self(Code::Function(Arc::new(move |call, set| {
            let decide = prepare(call, set)?;
            Ok(Box::new(|set| Ok(decide(set))))
        })))
    }

    /// Runs in a transaction, for one event.
    pub fn plain(
        run: impl for<'a> Fn(&'a Call, &'a mut Tx) -> BoxFuture<'a, Answer> + Send + Sync + 'static,
    ) -> Self {
        Self(Code::Plain(Arc::new(run)))
    }

    /// Runs in a transaction, for one event each of many sagas, and answers for each in order.
    pub fn batch(
        run: impl for<'a> Fn(&'a [Call], &'a mut Tx) -> BoxFuture<'a, Result<Vec<Answer>>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self(Code::Batch(Arc::new(run)))
    }

    /// Runs under a lease, with no transaction open.
    pub fn outside(
        run: impl for<'a> Fn(&'a Call) -> BoxFuture<'a, Answer> + Send + Sync + 'static,
    ) -> Self {
        Self(Code::Outside(Arc::new(run)))
    }
}
