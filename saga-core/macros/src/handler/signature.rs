//! What a function's signature says about it as a handler.

use syn::{FnArg, PatType, Result, ReturnType, Type, parse_quote_spanned};

use super::{Role, rows::RowArgument};
use crate::{
    refuse,
    types::{bare, inside, is, nested, parts, reference, show},
};

/// Where an argument's value comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// One of the events that the handler took, or that a compensation's step took.
    Event,
    /// What a compensation's step emitted.
    Done,
    /// `Meta` or `Trigger`.
    Delivery,
    State,
    SagaState,
    /// One or more rows, which [`Signature::rows`] describes.
    Rows,
    Tx,
    /// The `Vec` of a batch handler.
    Items,
}

#[derive(Clone, Copy)]
pub struct Argument<'a> {
    pub source: Source,
    pub ty: &'a Type,
}

pub enum Form<'a> {
    /// A function that is not async.
    Function,
    Plain,
    Outside,
    Batch(Item<'a>),
    /// A compensation from a `Vec` to a `Vec`. It is a plain one if its step emits a `Vec`, and
    /// otherwise a batch. Only the types can tell.
    PlainOrBatch(Item<'a>),
}

/// What a batch handler is given for each saga.
pub struct Item<'a> {
    pub parts: Vec<Argument<'a>>,
    pub is_tuple: bool,
}

pub struct Signature<'a> {
    pub arguments: Vec<Argument<'a>>,
    /// For each argument, how it is written, and the rows that it names if any.
    pub written: Vec<&'a PatType>,
    pub rows: Vec<Option<RowArgument<'a>>>,
    pub form: Form<'a>,
    pub returns: Type,
}

impl<'a> Signature<'a> {
    pub fn read(role: Role, function: &'a syn::Signature) -> Result<Self> {
        check_function(function)?;
        let returns = match &function.output {
            ReturnType::Type(_, ty) => (**ty).clone(),
            ReturnType::Default => parse_quote_spanned!(function.ident.span()=> ()),
        };
        check_concrete(&returns)?;
        let written = function
            .inputs
            .iter()
            .filter_map(|argument| match argument {
                FnArg::Typed(argument) => Some(argument),
                FnArg::Receiver(_) => None,
            });
        let written: Vec<_> = written.collect();
        let rows = written.iter().map(|own| RowArgument::read(own));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let types = (written.iter().zip(&rows)).map(|(own, rows)| (&*own.ty, rows.is_some()));
        let mut arguments = classify(role, types)?;
        let Some(first) = arguments.iter().position(Argument::is_data) else {
            refuse!(function.ident, "{}", role.missing_argument());
        };
        if let Some(second) = arguments.iter().filter(|a| a.source == Source::Tx).nth(1) {
            refuse!(
                second.ty,
                "a handler has one transaction: remove this argument"
            );
        }
        let form = match &function.asyncness {
            None => function_form(role, function, &arguments, first)?,
            Some(keyword) if rows.iter().any(Option::is_some) => refuse!(
                keyword,
                "only a plain function takes rows by key: remove `async`, or read them with `tx: &mut Tx`"
            ),
            Some(_) => async_form(role, &arguments, first, &returns)?,
        };
        RowArgument::check_all(&Vec::from_iter(rows.iter().flatten()))?;
        if let Form::Batch(_) | Form::PlainOrBatch(_) = form {
            arguments[first].source = Source::Items;
        }
        let signature = Self {
            arguments,
            written,
            rows,
            form,
            returns,
        };
        signature.check_events()?;
        signature.check_states()?;
        Ok(signature)
    }

    /// The arguments, and the parts of a batch's item, that come from `source`.
    pub fn of(&self, source: Source) -> impl Iterator<Item = &'a Type> {
        let item = match &self.form {
            Form::Batch(item) | Form::PlainOrBatch(item) => &item.parts[..],
            Form::Function | Form::Plain | Form::Outside => &[],
        };
        item.iter()
            .chain(&self.arguments)
            .filter(move |a| a.source == source)
            .map(|a| a.ty)
    }

    pub fn events(&self) -> impl Iterator<Item = &'a Type> {
        self.of(Source::Event)
    }

    fn check_states(&self) -> Result<()> {
        let (is_batch, mut seen) = (
            matches!(self.form, Form::Batch(_) | Form::PlainOrBatch(_)),
            Vec::new(),
        );
        for ty in self.of(Source::SagaState) {
            let state = show(owned(ty));
            match (reference(ty), &self.form) {
                (Some(_), _) if is_batch => {
                    refuse!(ty, "a batch owns its items: write `{state}`, without `&`")
                }
                (None | Some((_, true)), Form::Outside) => refuse!(
                    ty,
                    "an outside call has no transaction, so it can only read the state: write `&{state}`. To \
                     change it, remove `async`, or take `tx: &mut Tx`"
                ),
                (None, _) if !is_batch => {
                    refuse!(ty, "write `&mut {state}`, or `&{state}` to only read it")
                }
                _ if seen.contains(&state) => refuse!(ty, "`{state}` is taken twice: remove one"),
                _ => seen.push(state),
            }
        }
        Ok(())
    }

    fn check_events(&self) -> Result<()> {
        let mut seen = Vec::new();
        for ty in self.events() {
            let event = show(inside(ty, &["Vec"]).unwrap_or(ty));
            if seen.contains(&event) {
                refuse!(
                    ty,
                    "`{event}` is taken twice: for several, put one `Vec<{event}>` after another \
                     event"
                );
            }
            seen.push(event);
        }
        Ok(())
    }
}

impl Argument<'_> {
    fn is_data(&self) -> bool {
        matches!(self.source, Source::Event | Source::Done)
    }
}

/// The type itself, or what it refers to.
pub fn owned(ty: &Type) -> &Type {
    reference(ty).map_or(ty, |(target, _)| target)
}

fn check_function(function: &syn::Signature) -> Result<()> {
    if let Some(receiver) = function.receiver() {
        refuse!(
            receiver,
            "a handler is a free function: move it out of the `impl`, and take `State<T>` in \
             place of `self`"
        );
    }
    if let Some(keyword) = &function.unsafety {
        refuse!(keyword, "a handler must be safe to call: remove `unsafe`");
    }
    if !function.generics.params.is_empty() {
        refuse!(
            function.generics,
            "a handler cannot be generic: name its types, and call a generic function from it"
        );
    }
    Ok(())
}

fn check_concrete(ty: &Type) -> Result<()> {
    match nested(ty)
        .into_iter()
        .find(|ty| matches!(ty, Type::ImplTrait(_)))
    {
        Some(hidden) => {
            refuse!(
                hidden,
                "a handler's signature says what it takes and emits: name the type"
            )
        }
        None => Ok(()),
    }
}

/// Each type comes with whether its argument names rows.
fn classify<'a>(
    role: Role,
    types: impl IntoIterator<Item = (&'a Type, bool)>,
) -> Result<Vec<Argument<'a>>> {
    let mut arguments = Vec::<Argument>::new();
    for (ty, has_key) in types {
        let mut source = if has_key { Source::Rows } else { source(ty)? };
        if role == Role::Compensation {
            if source == Source::Event && !arguments.iter().any(Argument::is_data) {
                source = Source::Done;
            }
        } else if is(ty, &["Trigger"]) {
            refuse!(
                ty,
                "only a compensation has a `Trigger`: take `Meta` for the event's envelope"
            );
        }
        arguments.push(Argument { source, ty });
    }
    Ok(arguments)
}

fn source(ty: &Type) -> Result<Source> {
    check_concrete(ty)?;
    let (target, mutable) = reference(ty).unwrap_or((ty, false));
    if is(target, &["SagaState"]) {
        return Ok(Source::SagaState);
    }
    let connection = is(target, &["Tx", "PgConnection"]);
    if connection && mutable {
        return Ok(Source::Tx);
    }
    // Without `&mut` or angle brackets, `Transaction` and `Pool` may well be events.
    let sqlx = is(target, &["Transaction", "Pool"]) && (mutable || !parts(target).is_empty());
    if connection || sqlx || is(target, &["PgTransaction", "PgPool", "PoolConnection"]) {
        refuse!(
            ty,
            "write `&mut Tx`: it is the transaction that the handler's writes and events commit in"
        );
    }
    if let Type::Slice(slice) = bare(target) {
        refuse!(
            ty,
            "a handler owns its arguments: write `Vec<{}>`",
            show(&slice.elem)
        );
    }
    if inside(target, &["Rows"]).is_some() {
        refuse!(
            ty,
            "say which rows these are: put `#[keys(..)]` before the argument, as in `#[keys(order.skus())]`"
        );
    }
    if mutable || inside(ty, &["Option"]).and_then(reference).is_some() {
        refuse!(
            ty,
            "say which row this is: put `#[key(..)]` before the argument, as in `#[key(order.customer_id)]`. \
             A saga's state is `&mut SagaState<T>`, and an event is taken without `&`"
        );
    }
    if reference(ty).is_some() {
        refuse!(
            ty,
            "a handler owns its arguments: write `{}`, without `&`. A row needs `#[key(..)]` before the argument",
            show(target)
        );
    }
    Ok(match ty {
        _ if is(ty, &["Meta", "Trigger"]) => Source::Delivery,
        _ if inside(ty, &["State"]).is_some() => Source::State,
        _ => Source::Event,
    })
}

fn function_form<'a>(
    role: Role,
    function: &syn::Signature,
    arguments: &[Argument],
    first: usize,
) -> Result<Form<'a>> {
    if arguments
        .iter()
        .any(|argument| argument.source == Source::Tx)
    {
        refuse!(
            function.fn_token,
            "a handler with `&mut Tx` is async: write `async fn`. A plain function takes rows with `#[key(..)]` instead"
        );
    }
    // What a step emits can itself be a `Vec`.
    if let Some(item) = inside(arguments[first].ty, &["Vec"]).filter(|_| role != Role::Compensation)
    {
        refuse!(
            arguments[first].ty,
            "the library batches a plain function by itself: take one `{}`",
            show(item)
        );
    }
    Ok(Form::Function)
}

/// Tells the form from the arguments, of which `first` is the first that holds events.
fn async_form<'a>(
    role: Role,
    arguments: &[Argument<'a>],
    first: usize,
    returns: &Type,
) -> Result<Form<'a>> {
    let has_tx = arguments
        .iter()
        .any(|argument| argument.source == Source::Tx);
    let single = if has_tx { Form::Plain } else { Form::Outside };
    let list = arguments[first].ty;
    let Some(item) = inside(list, &["Vec"]) else {
        return Ok(single);
    };
    let per_saga = arguments.iter().enumerate().find(|&(place, argument)| {
        place != first && !matches!(argument.source, Source::State | Source::Tx)
    });

    let mut is_tuple = matches!(bare(item), Type::Tuple(_));
    let mut form: fn(Item<'a>) -> Form<'a> = Form::Batch;
    if role == Role::Compensation {
        // What a step emits can itself be a tuple, or a `Vec`.
        is_tuple &= parts(item)
            .iter()
            .any(|part| is(owned(part), &["Meta", "Trigger", "SagaState"]));
        if !is_tuple && !is(item, &["Called"]) {
            let returns_list = nested(returns).iter().any(|ty| is(ty, &["Vec"]));
            if !has_tx || per_saga.is_some() || !returns_list {
                return Ok(single);
            }
            form = Form::PlainOrBatch;
        }
    }

    if let Some((_, argument)) = per_saga {
        refuse!(
            argument.ty,
            "a `Vec` as the first event makes a batch of many sagas, and this belongs to one: \
             write `Vec<({}, {})>`{}",
            show(if is_tuple {
                parts(item).first().copied().unwrap_or(item)
            } else {
                item
            }),
            show(owned(argument.ty)),
            if argument.is_data() {
                ". For a join, put the `Vec` after this argument"
            } else {
                ""
            }
        );
    }
    if !has_tx {
        refuse!(
            list,
            "a batch runs in one transaction: add `tx: &mut Tx`, or take one event for an \
             outside call"
        );
    }
    let parts = if is_tuple { parts(item) } else { vec![item] };
    let parts = classify(role, parts.into_iter().map(|ty| (ty, false)))?;
    if let Some(shared) = parts
        .iter()
        .find(|part| matches!(part.source, Source::State | Source::Tx))
    {
        refuse!(
            shared.ty,
            "the whole batch shares this: make it an argument of its own"
        );
    }
    if !parts.iter().any(Argument::is_data) {
        refuse!(item, "{}", role.missing_argument());
    }
    Ok(form(Item { parts, is_tuple }))
}
