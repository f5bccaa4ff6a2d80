#![allow(unused)]

use saga_core::prelude::*;

#[derive(Row)]
struct NoTable {
    id: String,
}

#[derive(Row)]
#[row(table = "a", key = "id")]
struct QuotedKey {
    id: String,
}

#[derive(Row)]
#[row(table = "a", key = (id, line))]
struct MissingField {
    id: String,
}

#[derive(Row)]
#[row(table = "a", key = id)]
struct KeyOnField {
    #[row(key)]
    id: String,
}

#[derive(Row)]
#[row(table = "a", key = id)]
struct ColumnTwice {
    id: String,
    #[row(column = "id")]
    other: String,
}

#[derive(Row)]
#[row(table = "a", key = id)]
struct Tuple(String);

#[derive(Row)]
#[row(table = "a", key = id)]
struct Generic<T> {
    id: T,
}

fn main() {}
