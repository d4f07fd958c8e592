//! The examples of `docs/recipes.md`, each from its own files, with a mock in the model's place.

mod chat;
mod outside;
mod research;
mod review;
mod support;
mod upkeep;

use crate::mock::Server;

/// Returns the settings that replace an example's model at `key` with the mock, under `name`.
fn mocked(key: &str, name: &str, server: &Server) -> [String; 4] {
    [
        ("provider", "openai"),
        ("name", name),
        ("base_url", &server.url),
        ("price", "{ input = 1.0, output = 5.0 }"),
    ]
    .map(|(field, value)| format!("{key}.{field}={value}"))
}

fn as_flags(changes: &[String]) -> impl Iterator<Item = &str> {
    changes.iter().flat_map(|change| ["--set", change])
}
