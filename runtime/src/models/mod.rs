//! The built-in model providers. They turn a job's `[model]` table into a [`Model`](crate::Model).
//!
//! Each API is a folder with its request and reply formats. What the APIs share is in `wire`.
//!
//! This folder must not know jobs, budgets or retries. It makes one attempt at a request that the
//! door has already checked.

mod anthropic;
mod chat;
mod connect;
mod error;
mod gemini;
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
pub(crate) use pin::ollama_digest;
pub use price::Price;
pub use provider::Provider;
pub use script::Script;
pub use settings::{Effort, Locality, ModelPin, ModelSettings};
