//! What can be told of a type from how it is written.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{GenericArgument, PathArguments, PathSegment, Type, spanned::Spanned};

/// The type without parentheses, visible or not.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        ty => ty,
    }
}

/// What the type refers to if it is a reference, and whether it does so mutably.
pub fn reference(ty: &Type) -> Option<(&Type, bool)> {
    match bare(ty) {
        Type::Reference(reference) => Some((&reference.elem, reference.mutability.is_some())),
        _ => None,
    }
}

fn last_segment(ty: &Type) -> Option<&PathSegment> {
    match bare(ty) {
        Type::Path(ty) => ty.path.segments.last(),
        _ => None,
    }
}

/// Whether the last part of its path is one of `names`.
pub fn is(ty: &Type, names: &[&str]) -> bool {
    last_segment(ty).is_some_and(|last| names.iter().any(|name| last.ident == name))
}

/// The types in its angle brackets, or in the tuple that it is.
pub fn parts(ty: &Type) -> Vec<&Type> {
    match (bare(ty), last_segment(ty).map(|last| &last.arguments)) {
        (Type::Tuple(tuple), _) => tuple.elems.iter().collect(),
        (_, Some(PathArguments::AngleBracketed(list))) => (list.args.iter())
            .filter_map(|argument| match argument {
                GenericArgument::Type(ty) => Some(ty),
                _ => None,
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// The `T` of `Wrapper<T>`, if the wrapper has one of these names.
pub fn inside<'a>(ty: &'a Type, wrappers: &[&str]) -> Option<&'a Type> {
    parts(ty).first().copied().filter(|_| is(ty, wrappers))
}

/// The type and all that are nested in it.
pub fn nested(ty: &Type) -> Vec<&Type> {
    [bare(ty)]
        .into_iter()
        .chain(parts(ty).into_iter().flat_map(nested))
        .collect()
}

/// The type as a message shows it.
pub fn show(ty: &impl ToTokens) -> String {
    let spaced = ty.to_token_stream().to_string();
    spaced.replace(' ', "").replace(',', ", ")
}

/// Fails the build with `message`, at `place`, unless the constant `condition` holds.
pub fn require(place: &impl Spanned, condition: TokenStream, message: &str) -> TokenStream {
    let check =
        quote_spanned!(place.span()=> ::saga_core::__private::assert!(#condition, "{}", #message));
    quote!(const _: () = #check;)
}

/// Requires each timer in `ty` to be local. `Timer` does too, but too late for `cargo check`.
pub fn require_local_timers(ty: &Type) -> TokenStream {
    let events = nested(ty)
        .into_iter()
        .filter_map(|ty| inside(ty, &["Timer", "Cancel"]));
    events
        .map(|event| {
            let message = format!(
                "a timer's event is local: remove `topic` from `{}`",
                show(event)
            );
            require(
                event,
                quote!(<#event as ::saga_core::Event>::TOPIC.is_none()),
                &message,
            )
        })
        .collect()
}
