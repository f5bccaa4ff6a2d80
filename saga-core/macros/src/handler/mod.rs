//! `#[step]`, `#[compensation]` and `#[handler]`, which share one expansion.

mod function;
mod options;
mod rows;
mod signature;
mod spec;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Error, ItemFn, Result};

use self::{options::Options, signature::Signature, spec::Expansion};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Step,
    Compensation,
    Handler,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Compensation => "compensation",
            Self::Handler => "handler",
        }
    }

    fn missing_argument(self) -> &'static str {
        match self {
            Self::Compensation => {
                "a compensation takes what its step emitted: add an argument like `done: Charged`"
            }
            _ => "a handler takes the event that it runs on: add an argument like `paid: Paid`",
        }
    }
}

/// The function as it was written, and a type of the same name that implements `Handler`.
pub fn expand(role: Role, options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(function) = syn::parse2::<ItemFn>(item.clone()) else {
        let message = format!("put `#[{}]` on a function", role.name());
        let error = Error::new(Span::call_site(), message).into_compile_error();
        return quote!(#error #item);
    };
    let mut item = function.clone();
    rows::remove_attributes(&mut item.sig);
    let (visibility, name) = (&function.vis, &function.sig.ident);
    let doc = format!(
        "The function `{name}` as a {}, for `Service::handle`.",
        role.name()
    );
    let ty = quote! {
        #[doc = #doc]
        #[allow(non_camel_case_types)]
        #visibility struct #name {}
    };
    match implement(role, options, &function.sig) {
        Ok(traits) => quote!(#item #ty #traits),
        Err(error) => {
            let error = error.into_compile_error();
            if function.sig.receiver().is_some() {
                return quote!(#error #item);
            }
            // The type stays, so that each use of it does not become an error of its own.
            quote! {
                #item #ty
                impl ::saga_core::Handler for #name {
                    fn spec() -> ::saga_core::spec::Spec { #error }
                }
                #[diagnostic::do_not_recommend]
                impl<T> ::saga_core::__private::Step<T> for #name {}
                #[diagnostic::do_not_recommend]
                impl<T> ::saga_core::__private::Takes<T> for #name {}
            }
        }
    }
}

fn implement(role: Role, options: TokenStream, function: &syn::Signature) -> Result<TokenStream> {
    let options = Options::parse(role, options)?;
    let undo = (role == Role::Compensation)
        .then(|| options.undo())
        .transpose()?;
    let signature = Signature::read(role, function)?;
    options.check(role, &signature)?;
    Expansion {
        role,
        name: &function.ident,
        options,
        undo,
        signature,
    }
    .traits()
}
