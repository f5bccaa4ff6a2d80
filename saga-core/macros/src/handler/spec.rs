//! Writes the `Spec` of a function whose signature and options have been checked.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Expr, Ident, Result, Type, ext::IdentExt};

use super::{
    Role, function,
    options::{Options, Undo},
    signature::{Argument, Form, Item, Signature, Source, owned},
};
use crate::types;

/// A path in the module of `saga-core` that exists for these expansions.
macro_rules! glue {
    ($($path:tt)*) => { quote!(::saga_core::__private::$($path)*) };
}

/// A variable that the user's code cannot see, and that hides none of its names.
pub fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

pub struct Expansion<'a> {
    pub role: Role,
    pub name: &'a Ident,
    pub options: Options,
    pub undo: Option<Undo>,
    pub signature: Signature<'a>,
}

impl Expansion<'_> {
    pub fn traits(&self) -> Result<TokenStream> {
        let name = self.name;
        let label = name.unraw().to_string();
        let (setters, functions) = (self.options.setters()?, self.functions()?);
        let (spec, checks, step) = (self.spec(), self.checks(), self.step_traits());
        let takes = self.takes();
        let context = glue!(Context);
        let states = [Source::State, Source::SagaState].map(|source| self.signature.of(source));
        let needs =
            (states.into_iter().flatten().map(owned)).map(|ty| quote!(<#ty as #context>::declare));
        let rows = self.signature.rows.iter().flatten().map(|own| own.row);
        let value = local("spec");
        Ok(quote! {
            #[automatically_derived]
            impl ::saga_core::Handler for #name {
                fn spec() -> ::saga_core::spec::Spec {
                    #checks
                    let #value = #spec;
                    #(let #value = #needs(#value);)*
                    #value.label(#label) #(.rows::<#rows>())* #takes #functions #setters
                }
            }
            #step
        })
    }

    /// The trait `Answers`, for the type that answers one event.
    fn answers(&self) -> TokenStream {
        let (answer, answers) = (self.answer(), glue!(Answers));
        quote!(<#answer as #answers>)
    }

    fn answer(&self) -> TokenStream {
        let (returns, batch) = (&self.signature.returns, glue!(Batch));
        match self.signature.form {
            Form::Function | Form::Plain | Form::Outside => quote!(#returns),
            Form::Batch(_) | Form::PlainOrBatch(_) => quote!(<#returns as #batch>::Item),
        }
    }

    /// A `Spec` with the function as its body, and with what it emits.
    fn spec(&self) -> TokenStream {
        let [call, tx] = ["call", "tx"].map(local);
        let (body, boxed) = (quote!(::saga_core::spec::Body), glue!(Box::pin));
        let answers = self.answers();
        let role = Ident::new(self.role.name(), Span::call_site());
        let new = |body: TokenStream, emits: TokenStream| {
            let step = self.undo.iter().map(|undo| &undo.step);
            let identity = quote!(#(<#step as ::saga_core::Handler>::spec().identity(),)*);
            let spec = quote!(::saga_core::spec::Spec::#role(#identity #body));
            quote!(#spec.emits(#emits).rejects(#answers::rejects()))
        };
        let (emits, run) = (quote!(#answers::emits()), self.run());
        match &self.signature.form {
            Form::Function => new(function::body(self.name, &self.signature, &answers), emits),
            Form::Plain => new(
                quote!(#body::plain(|#call, #tx| #boxed(async move { #answers::answer(#run) }))),
                emits,
            ),
            Form::Outside => new(
                quote!(#body::outside(|#call| #boxed(async move { #answers::answer(#run) }))),
                emits,
            ),
            Form::Batch(item) => new(self.batch(item), emits),
            Form::PlainOrBatch(item) => {
                let (list, returns, batch) = (
                    self.first(Source::Items),
                    &self.signature.returns,
                    glue!(Batch),
                );
                let (items, done) = (local("items"), glue!(Done));
                let plain = quote!(#body::plain(|#call, #tx| #boxed(async move {
                    let #items = <#list as #done>::read(#call)?;
                    <#returns as #batch>::together(#run)
                })));
                let plain = new(plain, quote!(<#returns as #batch>::emits_together()));
                let (many, step) = (new(self.batch(item), emits), self.step());
                quote!(if #step.is_batch::<#list>() { #many } else { #plain })
            }
        }
    }

    fn batch(&self, item: &Item) -> TokenStream {
        let [calls, call, items, value, tx] = ["calls", "call", "items", "item", "tx"].map(local);
        let (boxed, ok, batch, each) = (glue!(Box::pin), glue!(Ok), glue!(Batch), glue!(each));
        let parts = item.parts.iter().map(read);
        let item = if item.is_tuple {
            quote!((#(#parts,)*))
        } else {
            quote!(#(#parts)*)
        };
        let (returns, run) = (&self.signature.returns, self.run());
        quote! {
            ::saga_core::spec::Body::batch(|#calls, #tx| #boxed(#each(
                #calls,
                |#call| { let #value = #item; #ok(#value) },
                move |#items, #call| async move { <#returns as #batch>::answers(#run) },
            )))
        }
    }

    /// Calls the function.
    fn run(&self) -> TokenStream {
        let (name, arguments) = (self.name, self.signature.arguments.iter().map(read));
        quote!(#name(#(#arguments),*).await)
    }

    fn first(&self, source: Source) -> Option<&Type> {
        self.signature.of(source).next()
    }

    fn takes(&self) -> TokenStream {
        let (input, part) = (glue!(Input), glue!(Part));
        if let Some(Undo { on, .. }) = &self.undo {
            return quote!(.takes([#(<#on as #input>::types()),*].concat()));
        }
        self.signature
            .events()
            .map(|ty| quote!(.takes(<#ty as #part>::types())))
            .collect()
    }

    /// A compensation's step, as a value whose type says what the step leaves to undo.
    fn step(&self) -> Option<TokenStream> {
        self.undo
            .as_ref()
            .map(|Undo { step, .. }| glue!(step::<#step, _>()))
    }

    /// What only the types can tell.
    fn checks(&self) -> TokenStream {
        let Signature { returns, form, .. } = &self.signature;
        let mut checks = types::require_local_timers(returns);
        if self.role != Role::Step {
            let answers = self.answers();
            let message = "only a `#[step]` can reject: return `Result<T>` for `Outcome<T, R>`";
            checks.extend(types::require(returns, quote!(!#answers::REJECTS), message));
        }
        if let Some(Undo { step: path, .. }) = &self.undo {
            let (step, done) = (self.step(), self.first(Source::Done));
            if !matches!(form, Form::PlainOrBatch(_)) {
                checks.extend(quote!(#step.leaves::<#done>();));
            }
            let inputs = self
                .signature
                .events()
                .map(|ty| glue!(takes::<#path, #ty>();));
            checks.extend(inputs);
        }
        checks
    }

    /// What a compensation of this step is checked against.
    fn step_traits(&self) -> Option<TokenStream> {
        let (name, answers, step, takes) = (self.name, self.answers(), glue!(Step), glue!(Takes));
        let (events, input) = (self.signature.events(), self.first(Source::Event));
        let done = match self.signature.form {
            Form::Outside => quote!(::saga_core::Called<#input, #answers::Done>),
            _ => quote!(#answers::Done),
        };
        (self.role == Role::Step).then(|| {
            quote! {
                #[diagnostic::do_not_recommend]
                impl #step<#done> for #name {}
                #(#[diagnostic::do_not_recommend] impl #takes<#events> for #name {})*
            }
        })
    }

    /// The calls of `Spec`'s methods for the options that are functions.
    fn functions(&self) -> Result<TokenStream> {
        let [call, error, function] = ["call", "error", "function"].map(local);
        let events: Vec<_> = self.signature.events().collect();
        let values: Vec<_> = events
            .iter()
            .map(|&ty| {
                read(&Argument {
                    source: Source::Event,
                    ty,
                })
            })
            .collect();
        let option = |name| {
            self.options
                .get(name)
                .map(|setting| setting.function())
                .transpose()
        };
        let ok = glue!(Ok);
        let mut calls = TokenStream::new();
        if let Some(key) = option("key")? {
            let apply = glue!(key);
            calls.extend(quote!(.key(|#call| #ok(#apply(#(&#values,)* #key)))));
        }
        if let Some(when) = option("when")? {
            let borrowed = events.iter().map(|ty| match types::inside(ty, &["Vec"]) {
                Some(event) => quote!(&[#event]),
                None => quote!(&#ty),
            });
            // A closure needs its types. A function is called as it is, so it may take `&Vec` too.
            let ty = matches!(when, Expr::Closure(_)).then(|| quote!(: fn(#(#borrowed),*) -> bool));
            let part = glue!(Part);
            calls.extend(quote!(.when(|#call| {
                let #function #ty = #when;
                #ok(#function(#(&*<#events as #part>::lend(#call)?),*))
            })));
        }
        if let Some(exhausted) = option("exhausted")? {
            let (answer, rejects) = (self.answer(), glue!(Rejects));
            let rejects = quote!(<#answer as #rejects>);
            calls.extend(quote!(.exhausted(|#call, #error| {
                let #function: fn(#(#events,)* &str) -> #rejects::Rejection = #exhausted;
                #rejects::effects(#function(#(#values,)* #error))
            })));
        }
        Ok(calls)
    }
}

/// An argument, in a function that has `call`.
fn read(argument: &Argument) -> TokenStream {
    let value = read_owned(argument);
    match argument.source == Source::SagaState && types::reference(argument.ty).is_some() {
        true => quote!(&mut #value),
        false => value,
    }
}

/// The same, or what it refers to if it is a saga's state.
pub fn read_owned(&Argument { source, ty }: &Argument) -> TokenStream {
    let from = match source {
        Source::Tx => return local("tx").into_token_stream(),
        Source::Items => return local("items").into_token_stream(),
        // Only a plain function has rows, and it reads them itself.
        Source::Rows => return TokenStream::new(),
        Source::Event => glue!(Part),
        Source::Done => glue!(Done),
        Source::Delivery | Source::State | Source::SagaState => glue!(Context),
    };
    let (ty, call) = (owned(ty), local("call"));
    quote!(<#ty as #from>::read(#call)?)
}
