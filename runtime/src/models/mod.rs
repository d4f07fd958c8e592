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
pub(crate) use http::{Http, client_builder};
pub use key::KeySource;
pub(crate) use key::read_text;
pub use price::Price;
pub use provider::Provider;
pub use script::Script;
pub use settings::{Effort, Locality, ModelSettings};
