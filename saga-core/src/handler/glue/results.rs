//! From a function's result to answers.

use anyhow::{Result, ensure};

use crate::{
    event::{Effects, Emit, Shapes},
    handler::{Answer, Call, Outcome, Stop},
};

/// What a function returns for one event.
#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    label = "cannot be emitted",
    note = "return `Result<T>`, or from a step `Outcome<T, R>`, which says no with `reject(..)`",
    note = "`T` and `R` are each an event (`#[derive(Event)]`), `()`, a `Timer`, a `Cancel`, an \
            enum with `#[derive(OneOf)]`, or an `Option`, a `Vec` or a tuple of those"
)]
pub trait Answers: Sized {
    /// What it holds on success.
    type Done: Emit;

    /// Whether it can be a rejection.
    const REJECTS: bool = false;

    /// What it emits on success.
    fn emits() -> Shapes {
        Self::Done::shapes()
    }

    /// What it emits as a rejection.
    fn rejects() -> Shapes {
        Vec::new()
    }

    /// Serializes it. The outer error is one that the handler knows nothing of.
    fn try_answer(self) -> Result<Answer>;

    /// Serializes it, for a handler whose writes any failure undoes.
    fn answer(self) -> Answer {
        self.try_answer()?
    }
}

#[diagnostic::do_not_recommend]
impl<T: Emit> Answers for T {
    type Done = T;

    fn try_answer(self) -> Result<Answer> {
        self.into_effects().map(Ok)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Emit, E: Into<anyhow::Error>> Answers for Result<T, E> {
    type Done = T;

    fn try_answer(self) -> Result<Answer> {
        self.map_or_else(|error| Ok(Err(error.into().into())), T::try_answer)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Emit, R: Emit> Answers for Outcome<T, R> {
    type Done = T;

    const REJECTS: bool = true;

    fn rejects() -> Shapes {
        R::shapes()
    }

    fn try_answer(self) -> Result<Answer> {
        match self {
            Ok(done) => done.try_answer(),
            Err(Stop::Rejected(rejection)) => Ok(Err(Stop::Rejected(rejection.into_effects()?))),
            Err(Stop::Failed(error)) => Ok(Err(Stop::Failed(error))),
        }
    }
}

/// A result that has a rejection for `exhausted` to make.
#[diagnostic::on_unimplemented(
    message = "`exhausted` makes a rejection, and `{Self}` has none",
    label = "not an `Outcome`",
    note = "return `Outcome<T, R>`, where `R` is what `exhausted` makes"
)]
pub trait Rejects {
    /// The rejection.
    type Rejection;

    /// Serializes it.
    fn effects(rejection: Self::Rejection) -> Result<Effects>;
}

#[diagnostic::do_not_recommend]
impl<T, R: Emit> Rejects for Outcome<T, R> {
    type Rejection = R;

    fn effects(rejection: R) -> Result<Effects> {
        rejection.into_effects()
    }
}

/// What a batch handler returns.
#[diagnostic::on_unimplemented(
    message = "a batch handler cannot return `{Self}`",
    label = "not a result for each item",
    note = "return `Result<Vec<T>>`, `Result<Vec<Result<T>>>`, or from a step \
            `Result<Vec<Outcome<T, R>>>`, where `T` and `R` can be emitted",
    note = "if the events are those of one saga, put the `Vec` after another event: that is a join"
)]
pub trait Batch: Sized {
    /// The result for one item.
    type Item: Answers;

    /// Serializes each item's result.
    fn answers(self) -> Result<Vec<Answer>>;

    /// Takes the list as one result, for the compensation of a step that emits a `Vec`.
    fn together(self) -> Answer {
        let mut all = Effects::default();
        for answer in self.answers()? {
            let Effects { events, cancels } = answer?;
            all.events.extend(events);
            all.cancels.extend(cancels);
        }
        Ok(all)
    }

    /// What the list emits as one result.
    fn emits_together() -> Shapes {
        Vec::<<Self::Item as Answers>::Done>::shapes()
    }
}

#[diagnostic::do_not_recommend]
impl<A: Answers, E: Into<anyhow::Error>> Batch for Result<Vec<A>, E> {
    type Item = A;

    fn answers(self) -> Result<Vec<Answer>> {
        // The handler has written for an item that it answered, so that item cannot fail alone.
        let items = self.map_err(Into::into)?;
        items.into_iter().map(A::try_answer).collect()
    }
}

/// Runs a batch handler on the items that can be read. Each of the others fails alone.
pub async fn each<'a, T, F: Future<Output = Result<Vec<Answer>>>>(
    calls: &'a [Call],
    read: impl Fn(&Call) -> Result<T>,
    run: impl FnOnce(Vec<T>, &'a Call) -> F,
) -> Result<Vec<Answer>> {
    let mut items = Vec::with_capacity(calls.len());
    let errors: Vec<_> = calls
        .iter()
        .map(|call| read(call).map(|item| items.push(item)).err())
        .collect();
    let count = items.len();
    let answers = if count == 0 {
        Vec::new()
    } else {
        run(items, &calls[0]).await?
    };
    ensure!(
        answers.len() == count,
        "a batch handler returns one result for each item, and this one returned {} for {count}",
        answers.len()
    );
    let mut answers = answers.into_iter();
    let answer = |error: Option<_>| {
        error
            .map(|error| Err(Stop::Failed(error)))
            .or_else(|| answers.next())
    };
    Ok(errors.into_iter().filter_map(answer).collect())
}
