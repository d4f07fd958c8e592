//! The built-in model providers. They turn a job's `[model]` table into a [`Model`](crate::Model).
//!
//! Each API is a folder with its request and reply formats. What the APIs share is in `wire`. The
//! `catalogue` and the `rules` say how models differ, and `effective` applies them to a job's settings.
//!
//! This folder must not know jobs, budgets or retries. It makes one attempt at a request that the
//! door has already checked.

mod anthropic;
mod catalogue;
mod chat;
mod connect;
mod effective;
mod error;
mod gemini;
mod ollama;
mod pin;
mod price;
mod provider;
mod responses;
mod rules;
mod script;
mod settings;
#[cfg(test)]
mod stub;
#[cfg(test)]
mod tests;
mod wire;

pub use catalogue::{Catalogue, KnownModel};
pub(crate) use connect::connect;
pub(crate) use effective::Unset;
pub(crate) use pin::ollama_digest;
pub(crate) use price::Tariff;
pub use price::{Price, PriceTier};
pub use provider::Provider;
pub use script::Script;
pub use settings::{Effort, Locality, ModelPin, ModelSettings};
pub(crate) use wire::call_from_text;
#[cfg(feature = "mcp")]
pub(crate) use wire::fetch_header;
