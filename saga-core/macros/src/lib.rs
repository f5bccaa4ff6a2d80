//! The macros of `saga-core`. Use them through that crate, which documents them.
//!
//! They only read syntax and check it. What they expand to calls traits in `saga-core`.

mod event;
mod handler;
mod one_of;
mod row;
mod types;
mod values;

use handler::Role;
use proc_macro::TokenStream;
use syn::{Error, parse_macro_input};

#[proc_macro_derive(Event, attributes(event))]
pub fn event(item: TokenStream) -> TokenStream {
    event::expand(&parse_macro_input!(item))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

#[proc_macro_derive(OneOf)]
pub fn one_of(item: TokenStream) -> TokenStream {
    one_of::expand(&parse_macro_input!(item))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

#[proc_macro_derive(Row, attributes(row))]
pub fn row(item: TokenStream) -> TokenStream {
    row::expand(&parse_macro_input!(item))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

#[proc_macro_attribute]
pub fn step(options: TokenStream, item: TokenStream) -> TokenStream {
    handler::expand(Role::Step, options.into(), item.into()).into()
}

#[proc_macro_attribute]
pub fn compensation(options: TokenStream, item: TokenStream) -> TokenStream {
    handler::expand(Role::Compensation, options.into(), item.into()).into()
}

#[proc_macro_attribute]
pub fn handler(options: TokenStream, item: TokenStream) -> TokenStream {
    handler::expand(Role::Handler, options.into(), item.into()).into()
}

/// Returns an error that points at some syntax.
macro_rules! refuse {
    ($at:expr, $($message:tt)+) => {
        return Err(syn::Error::new_spanned(&$at, format!($($message)+)))
    };
}
use refuse;
