//! What a job tells `tracing` and `metrics`, and the optional ways to send that on.

#[cfg(feature = "prometheus")]
mod prometheus;
#[cfg(feature = "prometheus")]
mod recorder;

#[cfg(feature = "prometheus")]
pub use self::{prometheus::Prometheus, recorder::TelemetryError};
