//! What a job tells `tracing` and `metrics`, and the optional ways to send that on.
//!
//! `job` and `calls` follow a run's records. The door makes the span of each request to a model.

mod calls;
pub(crate) mod content;
pub(crate) mod context;
mod delegated;
#[cfg(feature = "otel")]
mod export;
mod job;
#[cfg(feature = "prometheus")]
mod prometheus;
#[cfg(feature = "prometheus")]
mod recorder;

use flyball_actors::conventions::{field, key};
use tracing::Span;

pub(crate) use self::delegated::Delegated;
#[cfg(feature = "otel")]
pub use self::export::Telemetry;
pub(crate) use self::job::{Opening, observe};
#[cfg(feature = "prometheus")]
pub use self::{prometheus::Prometheus, recorder::TelemetryError};

/// OpenTelemetry has no unsigned number, and would be given one as text.
pub(crate) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Marks `span` as failed, with an error of this `kind`.
pub(crate) fn fail(span: &Span, kind: &str) {
    span.record(key::ERROR_TYPE, kind).record(field::STATUS, "error");
}

/// `id`, if it is short and can hold no prose. A server, or a model through it, has chosen it.
pub(crate) fn plain(id: &str) -> Option<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/@".contains(&byte);
    ((1..=128).contains(&id.len()) && id.bytes().all(is_plain)).then_some(id)
}
