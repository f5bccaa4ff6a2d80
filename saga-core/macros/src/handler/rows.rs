//! The arguments that name rows, with `#[key(..)]` or `#[keys(..)]`.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Attribute, Expr, FnArg, Ident, Meta, Pat, PatType, Result, Token, Type, parse::Parser,
    punctuated::Punctuated, spanned::Spanned,
};

use crate::{
    refuse,
    types::{bare, inside, is, reference, show},
};

#[derive(Clone, Copy)]
enum Shape {
    /// `&mut R`
    Required,
    /// `Option<&mut R>`
    Optional,
    /// `&mut Option<R>`
    Slot,
    /// `&mut Rows<R>`
    Many,
}

pub struct RowArgument<'a> {
    pub row: &'a Type,
    pub is_mutable: bool,
    shape: Shape,
    /// What is between the attribute's parentheses.
    keys: Vec<Expr>,
    written: &'a PatType,
}

pub fn is_key(attribute: &Attribute) -> bool {
    attribute.path().is_ident("key") || attribute.path().is_ident("keys")
}

/// The compiler does not know these attributes, so they must not be passed on. It would then take an
/// argument that only they use for unused.
pub fn remove_attributes(function: &mut syn::Signature) {
    let mut arguments: Vec<_> = (function.inputs.iter_mut())
        .filter_map(|argument| match argument {
            FnArg::Typed(argument) => Some(argument),
            FnArg::Receiver(_) => None,
        })
        .collect();
    let keys = (arguments.iter_mut()).flat_map(|own| own.attrs.extract_if(.., |own| is_key(own)));
    let used: Vec<_> = keys.flat_map(words).collect();
    for argument in arguments {
        if words(&argument.pat).iter().any(|word| used.contains(word)) {
            argument
                .attrs
                .push(syn::parse_quote!(#[allow(unused_variables)]));
        }
    }
}

fn words(syntax: impl ToTokens) -> Vec<Ident> {
    let inside = |tree| match tree {
        TokenTree::Ident(word) => vec![word],
        TokenTree::Group(group) => words(group.stream()),
        _ => Vec::new(),
    };
    syntax
        .into_token_stream()
        .into_iter()
        .flat_map(inside)
        .collect()
}

impl<'a> RowArgument<'a> {
    /// None if the argument has neither attribute.
    pub fn read(written: &'a PatType) -> Result<Option<Self>> {
        let mut attributes = written.attrs.iter().filter(|own| is_key(own));
        let Some(attribute) = attributes.next() else {
            return Ok(None);
        };
        if let Some(second) = attributes.next() {
            refuse!(
                second,
                "an argument has one key: for one of several columns, write `#[key(line.depot, line.sku)]`"
            );
        }
        let keys = match &attribute.meta {
            Meta::List(list) => Vec::from_iter(
                Punctuated::<Expr, Token![,]>::parse_terminated.parse2(list.tokens.clone())?,
            ),
            _ => Vec::new(),
        };
        let (shape, row, is_mutable) = shape(&written.ty)?;
        let name = show(row);
        match (attribute.path().is_ident("keys"), shape, keys.len()) {
            (false, Shape::Many, _) => refuse!(
                attribute,
                "`Rows` holds several rows: write `#[keys(..)]`, with an iterator of keys"
            ),
            (false, _, 0) => refuse!(
                attribute,
                "say which row it is, as in `#[key(order.customer_id)]` or `#[key(saga_id)]`"
            ),
            (true, Shape::Many, 1) | (false, ..) => {}
            (true, Shape::Many, _) => refuse!(
                attribute,
                "give one iterator of keys, as in `#[keys(order.skus())]` or `#[keys([asked.from, asked.to])]`"
            ),
            (true, ..) => refuse!(
                written.ty,
                "`#[keys(..)]` names several rows: write `&mut Rows<{name}>`, or `#[key(..)]` for one"
            ),
        }
        Ok(Some(Self {
            row,
            is_mutable,
            shape,
            keys,
            written,
        }))
    }

    /// Checks the arguments of one function against each other.
    pub fn check_all(all: &[&Self]) -> Result<()> {
        for (n, own) in all.iter().enumerate() {
            let name = show(own.row);
            if all[..n].iter().any(|earlier| show(earlier.row) == name) {
                refuse!(
                    own.written.ty,
                    "two arguments could be the same row, as in a transfer to oneself: take them as one, \
                     `#[keys([first, second])] rows: &mut Rows<{name}>`"
                );
            }
            let is_row = |name: &Ident| {
                all.iter().any(
                    |other| matches!(&*other.written.pat, Pat::Ident(own) if own.ident == *name),
                )
            };
            if let Some(name) = own
                .keys
                .iter()
                .filter_map(receiver)
                .find(|name| is_row(name))
            {
                refuse!(
                    name,
                    "all rows are locked at once, so a key cannot come from a row: put it in the event or the \
                     saga's state, or write an `async fn` with `tx: &mut Tx`"
                );
            }
        }
        Ok(())
    }

    /// An expression for the `Vec` of its keys.
    pub fn keys(&self) -> TokenStream {
        let (row, glue) = (self.row, quote!(::saga_core::__private));
        let key_type = quote_spanned!(row.span()=> <#row as ::saga_core::Row>::Key);
        let whole_key = |key: &Expr| one_key(key, &key_type);
        let list = match (self.shape, &self.keys[..]) {
            (Shape::Many, [Expr::Array(list)]) => list.elems.iter().map(whole_key).collect(),
            (Shape::Many, [keys]) => {
                // A field is borrowed, since the function is yet to get its event.
                let borrow = matches!(keys, Expr::Field(_)).then(|| quote!(&));
                let convert = quote_spanned!(keys.span()=> ::saga_core::__private::ToKey::<#key_type>::to_key(&__key)?);
                return quote!({
                    let mut __keys = #glue::Vec::new();
                    for __key in #borrow #keys {
                        __keys.push(#convert);
                    }
                    __keys
                });
            }
            (_, [key]) => vec![whole_key(key)],
            (_, parts) => vec![whole_key(&syn::parse_quote!((#(#parts),*)))],
        };
        quote!({
            let __keys: #glue::Vec<#key_type> = #glue::vec![#(#list),*];
            __keys
        })
    }

    /// The argument, out of a variable that holds its `Rows`.
    pub fn lend(&self, rows: &Ident) -> TokenStream {
        let glue = quote!(::saga_core::__private);
        // A mutable reference serves for a shared one, except inside an `Option`.
        match (self.shape, self.is_mutable) {
            (Shape::Required, _) => quote!(#glue::required_row(&mut #rows)?),
            (Shape::Optional, true) => quote!(#glue::optional_row(&mut #rows).as_mut()),
            (Shape::Optional, false) => quote!(#glue::optional_row(&mut #rows).as_ref()),
            (Shape::Slot, _) => quote!(#glue::optional_row(&mut #rows)),
            (Shape::Many, _) => quote!(&mut #rows),
        }
    }
}

fn one_key(key: &Expr, ty: &TokenStream) -> TokenStream {
    match key {
        Expr::Tuple(tuple) => {
            let parts = tuple.elems.iter().enumerate().map(|(n, part)| {
                let mut column = syn::Index::from(n);
                column.span = part.span();
                let (pick, borrowed) = (quote!(|__key: &#ty| &__key.#column), quote!(&(#part)));
                quote_spanned!(part.span()=> ::saga_core::__private::KeyPart::picked_by(#pick).of(#borrowed)?)
            });
            quote_spanned!(key.span()=> (#(#parts,)*))
        }
        _ => {
            let borrowed = quote!(&(#key));
            quote_spanned!(key.span()=> ::saga_core::__private::ToKey::<#ty>::to_key(#borrowed)?)
        }
    }
}

/// The variable that a chain of fields and method calls starts from.
fn receiver(key: &Expr) -> Option<&Ident> {
    match key {
        Expr::Path(path) => path.path.get_ident(),
        Expr::Field(field) => receiver(&field.base),
        Expr::MethodCall(call) => receiver(&call.receiver),
        Expr::Reference(reference) => receiver(&reference.expr),
        _ => None,
    }
}

/// An argument's shape, its type of row, and whether it can change that.
fn shape(ty: &Type) -> Result<(Shape, &Type, bool)> {
    if let Some((row, is_mutable)) = inside(ty, &["Option"]).and_then(reference) {
        return Ok((Shape::Optional, row, is_mutable));
    }
    let Some((target, is_mutable)) = reference(ty) else {
        let name = show(ty);
        match inside(ty, &["Option"]).map(show) {
            Some(row) => refuse!(
                ty,
                "a row is borrowed: write `Option<&mut {row}>`, or `&mut {name}` to insert or delete it"
            ),
            None => refuse!(
                ty,
                "a row is borrowed: write `&mut {name}`, or `&{name}` to only read it"
            ),
        }
    };
    if is(target, &["Vec", "HashMap", "BTreeMap"]) || matches!(bare(target), Type::Slice(_)) {
        refuse!(
            ty,
            "several rows come as `Rows`: write `#[keys(..)] rows: &mut Rows<Account>`, with your type of row"
        );
    }
    Ok(
        match (inside(target, &["Option"]), inside(target, &["Rows"])) {
            (Some(row), _) => (Shape::Slot, row, is_mutable),
            (_, Some(row)) => (Shape::Many, row, is_mutable),
            _ => (Shape::Required, target, is_mutable),
        },
    )
}

/// A pattern that binds the same names when it is matched against a reference.
pub fn without_mut(pattern: impl ToTokens) -> TokenStream {
    let strip = |tree| match tree {
        TokenTree::Ident(word) if word == "mut" || word == "ref" => None,
        TokenTree::Group(group) => {
            Some(Group::new(group.delimiter(), without_mut(group.stream())).into())
        }
        other => Some(other),
    };
    pattern
        .into_token_stream()
        .into_iter()
        .filter_map(strip)
        .collect()
}
