//! `#[derive(Row)]`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{
    Attribute, Data, DataStruct, DeriveInput, Error, Expr, Field, Fields, Index, Meta, Result,
    ext::IdentExt, spanned::Spanned,
};

use crate::{
    refuse,
    values::{self, Known, Setting},
};

const STRUCT_OPTIONS: [Known; 2] = [("table", r#""accounts""#), ("key", "id")];
const FIELD_OPTIONS: [Known; 1] = [("column", r#""on_hand""#)];
const EXAMPLE: &str = r#"`#[row(table = "accounts", key = id)]`"#;

pub fn expand(item: &DeriveInput) -> Result<TokenStream> {
    if !item.generics.params.is_empty() {
        refuse!(
            item.generics,
            "a row has one table and owns its data: remove the generics"
        );
    }
    let Data::Struct(DataStruct {
        fields: Fields::Named(fields),
        ..
    }) = &item.data
    else {
        refuse!(
            item.ident,
            "a row is a struct with a named field for each column"
        );
    };
    let fields: Vec<_> = fields.named.iter().collect();
    let options = settings(&item.attrs, &STRUCT_OPTIONS)?;
    let [Some(table), Some(key)] =
        ["table", "key"].map(|name| options.iter().find(|own| own.name == name))
    else {
        return Err(Error::new(
            item.ident.span(),
            format!("a row names its table and its key: add {EXAMPLE}"),
        ));
    };
    let (table, key, columns) = (table.id()?, key_places(key, &fields)?, columns(&fields)?);

    let (ty, label) = (&item.ident, item.ident.unraw().to_string());
    let (spec, glue) = (quote!(::saga_core::spec), quote!(::saga_core::__private));
    let names: Vec<_> = fields.iter().map(|field| &field.ident).collect();
    let places: Vec<_> = (0..fields.len()).collect();
    let as_column = |field: &&Field| {
        let ty = &field.ty;
        quote_spanned!(ty.span()=> <#ty as ::saga_core::__private::Column>)
    };
    let all: Vec<_> = fields.iter().map(as_column).collect();

    let key_types = key.iter().map(|n| &fields[*n].ty);
    let (key_columns, key_names): (Vec<_>, Vec<_>) =
        key.iter().map(|n| (&all[*n], names[*n])).unzip();
    let parts = (0..key.len())
        .map(Index::from)
        .map(|n| (key.len() > 1).then(|| quote!(.#n)));
    Ok(quote! {
        #[automatically_derived]
        #[allow(unused_parens, clippy::double_parens)]
        impl ::saga_core::Row for #ty {
            type Key = (#(#key_types),*);

            fn row_type() -> &'static #spec::RowType {
                static SAGA_ROW_TYPE: #spec::RowType = #spec::RowType {
                    name: #label,
                    table: #table,
                    fields: &[#(#spec::FieldType { column: #columns, ..#all::TYPE }),*],
                    key: &[#(#key),*],
                    read: |__row| {
                        let __fields = SAGA_ROW_TYPE.fields;
                        #glue::Ok(#glue::Box::new(#ty { #(#names: #all::read(&__fields[#places], __row, #places)?),* }))
                    },
                };
                &SAGA_ROW_TYPE
            }

            fn key(&self) -> Self::Key {
                (#(#key_columns::duplicate(&self.#key_names)),*)
            }

            fn key_fields(__key: &Self::Key) -> #glue::Vec<&dyn #spec::Field> {
                #glue::vec![#(#key_columns::as_field(&(*__key)#parts)),*]
            }

            fn duplicate(&self) -> Self {
                Self { #(#names: #all::duplicate(&self.#names)),* }
            }
        }

        #[automatically_derived]
        impl #spec::Fields for #ty {
            fn field(&self, __place: usize) -> &dyn #spec::Field {
                [#(#all::as_field(&self.#names)),*][__place]
            }
        }
    })
}

fn settings(attributes: &[Attribute], known: &[Known]) -> Result<Vec<Setting>> {
    let mut all = Vec::new();
    for attribute in attributes.iter().filter(|own| own.path().is_ident("row")) {
        let Meta::List(list) = &attribute.meta else {
            refuse!(attribute, "write it as {EXAMPLE}");
        };
        all.extend(values::split(list.tokens.clone(), known)?);
    }
    let misplaced = |option: &str| match option {
        "table" | "key" => {
            Some("that goes on the struct, as in `#[row(table = \"accounts\", key = id)]`")
        }
        "column" => Some("that goes on a field"),
        "rename" => Some("write `#[row(column = \"on_hand\")]` on the field"),
        _ => None,
    };
    values::check("row", all, known, misplaced)
}

/// The places of the fields that `key` names.
fn key_places(key: &Setting, fields: &[&Field]) -> Result<Vec<usize>> {
    let parts = match &key.value {
        Expr::Tuple(tuple) => tuple.elems.iter().collect(),
        Expr::Array(list) => list.elems.iter().collect(),
        Expr::Paren(inner) => vec![&*inner.expr],
        value => vec![value],
    };
    let mut places = Vec::new();
    for part in parts {
        let Some(name) = (if let Expr::Path(path) = part {
            path.path.get_ident()
        } else {
            None
        }) else {
            refuse!(
                part,
                "`key` takes a field's name without quotes, as in `key = id` or `key = (depot, sku)`"
            );
        };
        match fields
            .iter()
            .position(|field| field.ident.as_ref() == Some(name))
        {
            None => refuse!(
                name,
                "the struct has no field `{name}`: add it, since a row holds its key"
            ),
            Some(place) if places.contains(&place) => {
                refuse!(name, "`{name}` is listed twice: remove one")
            }
            Some(place) => places.push(place),
        }
    }
    if places.is_empty() {
        return key.expected("at least one field");
    }
    Ok(places)
}

fn columns(fields: &[&Field]) -> Result<Vec<String>> {
    let mut columns = Vec::new();
    for field in fields {
        let name = field
            .ident
            .clone()
            .unwrap_or_else(|| syn::Ident::new("_", Span::call_site()));
        let column = match settings(&field.attrs, &FIELD_OPTIONS)?.first() {
            Some(column) => column.id()?,
            None => name.unraw().to_string(),
        };
        if columns.contains(&column) {
            refuse!(name, "two fields have the column `{column}`: remove one");
        }
        columns.push(column);
    }
    Ok(columns)
}
