//! Compiles and runs the Rust code in the manual's pages.

macro_rules! pages {
    ($($page:ident: $file:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!($file)]
        mod $page {}
    )*};
}

pages! {
    graph: "graph.md",
    flows: "flows.md",
    guarantees: "guarantees.md",
    handlers: "handlers.md",
    readme: "../README.md",
    rows: "rows.md",
    security: "security.md",
    testing: "testing.md",
    tutorial: "tutorial.md",
}
