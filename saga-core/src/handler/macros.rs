//! The macros, documented here so that their examples can use this crate.

/// Makes a struct or an enum an [event](trait@crate::Event). It also needs serde's `Serialize`
/// and `Deserialize`, so the crate depends on `serde`.
///
/// ```
/// use saga_core::prelude::*;
///
/// #[derive(Event, Serialize, Deserialize)]
/// #[event(topic = "order.events", starts = "order", formerly = ["OrderPlaced"])]
/// struct OrderCreated {
///     customer: String,
///     #[serde(default)] // Events from before this field are still read.
///     gift: bool,
/// }
/// assert_eq!(OrderCreated::NAME, "OrderCreated");
/// ```
///
/// | Option of `#[event(..)]` | Meaning | Default |
/// |---|---|---|
/// | `topic = "order.events"` | Its Kafka topic | It stays inside its service |
/// | `name = "OrderCreated"` | Its CloudEvents type | The Rust type's name |
/// | `formerly = ["OrderPlaced"]` | Earlier names that are still read, oldest first | None |
/// | `starts = "order"` | It starts a saga of this kind | It starts none |
/// | `ends = completed` or `compensated` | It ends its saga | It ends none |
pub use saga_core_macros::Event;
/// Makes an enum stand for one of several events.
///
/// As a result, a variant holds anything that a handler can [emit](crate::spec::Emit), or nothing.
/// As an argument, or in a compensation's `on`, each variant holds an event or another such enum.
///
/// ```
/// # use saga_core::prelude::*;
/// # #[derive(Event, Serialize, Deserialize)] struct Paid;
/// # #[derive(Event, Serialize, Deserialize)] struct Declined;
/// # #[derive(Event, Serialize, Deserialize)] struct Confirmed;
/// # #[derive(Event, Serialize, Deserialize)] struct Cancelled;
/// # #[derive(Event, Serialize, Deserialize)] struct Deadline;
/// #[derive(OneOf)]
/// enum Payment { Paid(Paid), Declined(Declined) }
///
/// #[derive(OneOf)]
/// enum Verdict { Yes((Confirmed, Cancel<Deadline>)), No(Cancelled) }
///
/// #[handler]
/// async fn decide(payment: Payment, tx: &mut Tx) -> Result<Verdict> {
///     Ok(match payment {
///         Payment::Paid(_) => Verdict::Yes((Confirmed, Cancel::all())),
///         Payment::Declined(_) => Verdict::No(Cancelled),
///     })
/// }
/// ```
///
/// Only the events are stored, so a compensation receives the first variant that accounts for
/// them. Give each variant of a step's result events of its own.
pub use saga_core_macros::OneOf;
/// Makes a struct stand for a row of a table, so that a plain function can take it by its key.
///
/// ```
/// use saga_core::prelude::*;
///
/// #[derive(Row)]
/// #[row(table = "stock", key = (depot, sku))]
/// struct Stock {
///     depot: i32,
///     sku: String,
///     #[row(column = "on_hand")]
///     available: i64,
/// }
/// ```
///
/// | Option of `#[row(..)]` | Meaning |
/// |---|---|
/// | `table = "shop.stock"` | Its table, written as in SQL |
/// | `key = id`, `key = (depot, sku)` | The fields that make its primary key, or another unique index |
/// | `column = "on_hand"`, on a field | The column's name, if it is not the field's |
///
/// A field has any type that is `Clone` and that sqlx maps to its column. One that sqlx maps to text
/// also fits an enum or a numeric column. The struct may leave columns out, and those are left
/// alone. A service does not start if a struct does not match its table.
///
/// An inserted row leaves these to the table: the columns that the struct lacks, those that are
/// `GENERATED ALWAYS`, and a `None` in a column that is `NOT NULL`.
pub use saga_core_macros::Row;
/// Makes a function the undo of a [`step`]. It runs once per step or key, at the first of the
/// events in `on`, and only if the step succeeded or may have. It is retried until it succeeds.
///
/// ```
/// # use saga_core::prelude::*;
/// # #[derive(Event, Serialize, Deserialize)] struct Order { cents: u64 }
/// # #[derive(Event, Serialize, Deserialize)] struct Charged { cents: u64 }
/// # #[derive(Event, Serialize, Deserialize)] struct OutOfStock;
/// # #[derive(Event, Serialize, Deserialize)] struct Cancelled;
/// # struct Gateway;
/// # impl Gateway {
/// #     async fn charge(&self, _: &str, _: u64) -> Result<()> { Ok(()) }
/// #     async fn void(&self, _: &str) -> Result<()> { Ok(()) }
/// # }
/// #[step(timeout = "5s")]
/// async fn charge(order: Order, meta: Meta, gateway: State<Gateway>) -> Result<Charged> {
///     gateway.charge(meta.idempotency_key(), order.cents).await?;
///     Ok(Charged { cents: order.cents })
/// }
///
/// #[compensation(undoes = charge, on = [OutOfStock, Cancelled])]
/// async fn void(call: Called<Order, Charged>, gateway: State<Gateway>) -> Result<()> {
///     gateway.void(&call.key).await
/// }
/// ```
///
/// Its first argument is exactly its step's success type, or a [`Called`](crate::Called) if the
/// step is an outside call. It may also take the [`Trigger`](crate::Trigger), any of its step's
/// event arguments, and a [`handler`]'s other arguments. As a batch it takes `Vec<Done>`, or a
/// `Vec` of tuples that hold a `Trigger` or `Meta`, such as `Vec<(Done, Trigger)>`.
///
/// Besides `undoes` and `on`, its options are a handler's `timeout`, `lease`, `backoff`,
/// `max_backoff`, `concurrency` and `batch`.
///
/// # When a step's result changes
///
/// The first argument is rebuilt from the events that the step emitted, perhaps in an older build.
///
/// | Change | What to write |
/// |---|---|
/// | A `Cancel` or a timer without fields is added, or all timers are dropped | Nothing more |
/// | An event, or a timer with fields, is added | Make it an `Option` |
/// | An event, or one of several timers, is dropped | Keep it as an `Option` |
/// | An event is renamed | List the old name in `formerly` |
///
/// Until the stored events fit, the compensation fails with an error that names them, and is
/// retried. It never runs on a part of them.
pub use saga_core_macros::compensation;
/// Makes a function react to an event, once per event.
///
/// The function stays callable. A type of the same name implements [`Handler`](crate::Handler),
/// for [`Service::handle`](crate::Service::handle).
///
/// ```
/// use saga_core::prelude::*;
///
/// #[derive(Event, Serialize, Deserialize)]
/// #[event(topic = "order.events")]
/// struct OrderConfirmed { order_id: String }
///
/// #[handler]
/// async fn ship(order: OrderConfirmed, tx: &mut Tx) -> Result<()> {
///     sqlx::query("INSERT INTO parcels VALUES ($1)").bind(order.order_id).execute(tx).await?;
///     Ok(())
/// }
///
/// let service = Service::new("shipping").handle::<ship>();
/// # assert!(service.manifest().is_ok());
/// ```
///
/// # Arguments
///
/// They come in any order. All but events are known by these names, so use no alias.
///
/// | Argument | Meaning |
/// |---|---|
/// | An event, or a [`OneOf`] enum | What it runs on |
/// | More events | A join: it runs once per saga when all have arrived, with the latest of each |
/// | `Vec<E>` after another event | In a join, every `E` so far, oldest first, and at least one. Two with the same data count once |
/// | `Vec<E>` or `Vec<(E, Meta)>` as the first event | A batch, with an item for each saga |
/// | `#[key(event.id)] row: &mut R` | In a plain `fn`, a [`Row`](macro@Row) by its key. Also `Option<&mut R>` if it may be absent, and `&mut Option<R>` to insert or delete it |
/// | `#[keys(event.ids)] rows: &mut Rows<R>` | In a plain `fn`, several [`Rows`](crate::Rows). Without `mut`, rows are only read |
/// | `&mut Tx` | In an `async fn`, the transaction that its writes and events commit in |
/// | An `async fn` with no `&mut Tx` | An outside call: it runs under a lease, with no transaction open |
/// | `&mut SagaState<T>`, `&SagaState<T>` | A [value](crate::SagaState) that is kept for the saga. A batch has it in each item, without `&` |
/// | [`State<T>`](crate::State) | A value that the service was given |
/// | [`Meta`](crate::Meta) | The saga's id, the envelope, the attempt and the idempotency key |
///
/// # Result
///
/// It returns `Result<T>`, where `T` is what it [emits](crate::spec::Emit), or a bare `T` if it
/// cannot fail. An error is retried.
///
/// A batch returns `Result<Vec<T>>` or `Result<Vec<Result<T>>>`, with an entry for each item, in
/// order. An entry's error fails only its item. All of a batch's writes are kept, so it must write
/// nothing for an item that fails. An item that cannot be read fails without reaching the function.
///
/// # Options
///
/// | Option | Meaning | Default |
/// |---|---|---|
/// | `name = "ship"` | Its stored [identity](crate::spec::Spec::identity) | Its role and first event |
/// | `when = ready` | Runs only if `ready` says so, given `&E` or `&[E]` for each event argument | Always |
/// | `first_wins` | A step or a join [skips](crate::spec::Spec::first_wins) events that come after its run | One with other content is a dead letter |
/// | `timeout = "5s"` | Limits one attempt | 30 s |
/// | `lease = "2m"` | How long an outside call may still take effect | Twice the timeout |
/// | `retries = 5` | Attempts after the first | 3 |
/// | `backoff = "500ms"` | The first wait, which then doubles | 1 s |
/// | `max_backoff = "5m"` | The longest wait | 60 s |
/// | `concurrency = 4` | Limits its calls at once in one instance | The service's limit |
/// | `batch = 60` | [Events in one transaction](crate::spec::Spec::batch), up to 60 with `&mut Tx`, or 500 for a `Vec` or a plain `fn` | 1 with `&mut Tx`, else 500 |
///
/// For a setting that is known only at run time, change the function's
/// [`Spec`](crate::spec::Spec): `service.spec(ship::spec().retries(n))`.
pub use saga_core_macros::handler;
/// Makes a function a step of a saga. It runs once per saga or key, may [reject](crate::reject),
/// and can be undone by a [`compensation`].
///
/// ```
/// # use saga_core::prelude::*;
/// # #[derive(Event, Serialize, Deserialize)] struct Wanted { seat: String }
/// # #[derive(Event, Serialize, Deserialize)] struct Held { seat: String }
/// # #[derive(Event, Serialize, Deserialize)] struct Refused { why: String }
/// #[step(key = |wanted| &wanted.seat, exhausted = |_, error| Refused { why: error.into() })]
/// async fn hold(wanted: Wanted, tx: &mut Tx) -> Outcome<Held, Refused> {
///     let take = sqlx::query("UPDATE seats SET free = false WHERE id = $1 AND free");
///     if take.bind(&wanted.seat).execute(tx).await?.rows_affected() == 0 {
///         return reject(Refused { why: "taken".into() });
///     }
///     Ok(Held { seat: wanted.seat })
/// }
/// ```
///
/// It has the arguments, results and options of a [`handler`]. It may also return an
/// [`Outcome`](crate::Outcome), or as a batch `Result<Vec<Outcome<T, R>>>`. A batch must write
/// nothing for an item that it rejects.
///
/// Two more options each take a closure or a function's name:
///
/// | Option | Is given | Returns |
/// |---|---|---|
/// | `key` | A reference to the event | Anything `ToString`. The step runs, and is undone, once per key. A join has none |
/// | `exhausted` | Each event argument, then the last error as `&str` | The rejection to emit where the event would become a dead letter |
pub use saga_core_macros::step;
