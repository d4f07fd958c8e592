//! Reports jobs to `tracing` and `metrics`, and optionally exports them over OTLP or to Prometheus.
//!
//! `job` and `calls` follow a run's records. The door creates the span of each request to a model.
//!
//! This folder must not know the door, the models or the driver, and never affects what a job does.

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

use flyball_actors::telemetry::{field, key};
use tracing::Span;

pub(crate) use self::delegated::Delegated;
#[cfg(feature = "otel")]
pub use self::export::Telemetry;
pub(crate) use self::job::{RunStart, observe};
#[cfg(feature = "prometheus")]
pub use self::{prometheus::Prometheus, recorder::TelemetryError};

/// Converts a count for an attribute. OpenTelemetry has no unsigned type, and would export one as
/// text.
pub(crate) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Marks `span` as failed, with an error of this `kind`.
pub(crate) fn fail(span: &Span, kind: &str) {
    span.record(key::ERROR_TYPE, kind).record(field::STATUS, "error");
}

/// Returns `id` if it is too short and plain to hold prose. A server chose it, or a model did, so
/// it could otherwise leak content.
pub(crate) fn plain(id: &str) -> Option<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/@".contains(&byte);
    ((1..=128).contains(&id.len()) && id.bytes().all(is_plain)).then_some(id)
}
