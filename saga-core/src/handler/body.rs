//! A handler's code.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::{Answer, Call, Tx};

pub(crate) type PlainFn =
    dyn for<'a> Fn(&'a Call, &'a mut Tx) -> BoxFuture<'a, Answer> + Send + Sync;
pub(crate) type BatchFn =
    dyn for<'a> Fn(&'a [Call], &'a mut Tx) -> BoxFuture<'a, Result<Vec<Answer>>> + Send + Sync;
type OutsideFn = dyn for<'a> Fn(&'a Call) -> BoxFuture<'a, Answer> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Code {
    Plain(Arc<PlainFn>),
    Batch(Arc<BatchFn>),
    Outside(Arc<OutsideFn>),
}

/// A handler's code, in one of its three forms.
#[derive(Clone)]
pub struct Body(pub(crate) Code);

impl Body {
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
