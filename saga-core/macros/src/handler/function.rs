//! Writes the `Body` of a plain function.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Ident;

use super::{
    rows::without_mut,
    signature::{Signature, Source},
    spec::{local, read_owned},
};

/// Its first half decodes the arguments and names the rows. The second gets those and calls the function.
pub fn body(name: &Ident, signature: &Signature, answers: &TokenStream) -> TokenStream {
    let [call, set, effects] = ["call", "set", "effects"].map(local);
    let [mut decode, mut borrow, mut get, mut put] = [(); 4].map(|()| TokenStream::new());
    let (mut named, mut names, mut arguments) = (Vec::new(), Vec::new(), Vec::new());
    for (n, (argument, rows)) in signature.arguments.iter().zip(&signature.rows).enumerate() {
        let value = local(&format!("argument{n}"));
        let Some(rows) = rows else {
            let (read, pattern) = (read_owned(argument), without_mut(&signature.written[n].pat));
            decode.extend(quote!(#[allow(unused_mut)] let mut #value = #read;));
            borrow.extend(quote!(let #pattern = &#value;));
            let lend = (argument.source == Source::SagaState).then(|| quote!(&mut));
            arguments.push(quote!(#lend #value));
            continue;
        };
        let (own, row, keys, is_mutable) = (
            local(&format!("named{n}")),
            rows.row,
            rows.keys(),
            rows.is_mutable,
        );
        names.push(quote!(#set.name::<#row>(#keys, #is_mutable)?));
        get.extend(quote!(let mut #value = #set.get(&#own)?;));
        put.extend(is_mutable.then(|| quote!(#set.put(#own, #value)?;)));
        arguments.push(rows.lend(&value));
        named.push(own);
    }
    let naming = (!named.is_empty()).then(|| {
        quote! {
            #[allow(unused_variables, unused_parens)]
            let (#(#named,)*) = {
                let saga_id: &str = &#call.event().saga;
                #borrow
                (#(#names,)*)
            };
        }
    });
    quote! {
        ::saga_core::spec::Body::function(|#call, #set| {
            #decode
            #naming
            ::saga_core::__private::Ok(move |#set: &mut ::saga_core::spec::RowSet| {
                #get
                let #effects = #answers::answer(#name(#(#arguments),*))?;
                #put
                ::saga_core::__private::Ok(#effects)
            })
        })
    }
}
