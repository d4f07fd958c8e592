//! The models that Flyball knows, from a job's `[model]` table to a [`Model`](crate::Model).
//!
//! Each API is a folder with its request and reply shapes. All that they share is in `wire`.

mod anthropic;
mod chat;
mod connect;
mod gemini;
mod http;
mod key;
mod ollama;
mod pin;
mod price;
mod provider;
mod responses;
mod script;
mod settings;
#[cfg(test)]
mod stub;
#[cfg(test)]
mod tests;
mod wire;

pub(crate) use connect::connect;
#[cfg(feature = "mcp")]
pub(crate) use connect::fetch_header;
pub(crate) use http::{Http, client_builder};
pub use key::KeySource;
pub(crate) use key::{is_secret_header, read_text, serialize_headers};
pub use pin::ModelPin;
pub(crate) use pin::ollama_digest;
pub use price::Price;
pub use provider::Provider;
pub use script::Script;
pub use settings::{Effort, Locality, ModelSettings};
pub(crate) use wire::with_causes;
