//! The trait through which telemetry follows a run, and the few events that no record carries.

use std::time::Instant;

use serde_json::Value;
use tracing::Span;

use super::{event, key, metric};
use crate::record::Record;
use crate::record::call::Subject;
use crate::record::conversation::ToolCall;
use crate::record::ending::Ending;

/// Follows one run. Its methods are called in the midst of a job's work, and must not block.
pub trait RunObserver: Send + Sync {
    /// The run's span.
    fn span(&self) -> &Span;

    /// The id of the run's trace, in hex.
    fn trace(&self) -> Option<&str>;

    /// The record that a later run links to, if the run is in a trace.
    fn traced(&self) -> Option<Record>;

    /// The variables that make a child process join the current span.
    fn variables(&self) -> Vec<(String, String)>;

    /// Whether prompts, arguments and results may be shown, once they are redacted.
    fn shows_content(&self) -> bool;

    /// Returns the span of a call at the gate. If `is_known` is false, no tool has the name that
    /// was asked for.
    fn call_span(&self, subject: &Subject, asked: &ToolCall, is_known: bool) -> Span;

    /// Receives each record, with its data as the audit trail shows it.
    fn saw(&self, record: &Record, shown: &Value);

    /// Reports that the run is over.
    fn ended(&self, ending: &Ending);
}

/// Logs an event with a name from `telemetry::event` in the current span, marked as safe to export.
#[macro_export]
#[doc(hidden)]
macro_rules! tell {
    ($level:ident, $name:expr $(, $key:expr => $value:expr)* $(,)?) => {
        ::tracing::event!(
            name: $name,
            target: $crate::telemetry::TARGET,
            ::tracing::Level::$level,
            { $({ $key } = $value,)* message = $name }
        )
    };
}

/// Opens a span that is fit to be exported, below `parent` or else the current one.
#[macro_export]
#[doc(hidden)]
macro_rules! open {
    ($(parent: $parent:expr,)? name: $name:expr $(, $key:expr => $value:expr)* $(,)?) => {
        ::tracing::span!(
            target: $crate::telemetry::TARGET,
            $(parent: $parent,)?
            ::tracing::Level::INFO,
            $name,
            $({ $key } = $value),*
        )
    };
}

/// A wait for a slot in a rate window. It ends when this is dropped.
pub(crate) struct RateWait {
    window: String,
    began: Instant,
    span: Span,
}

impl RateWait {
    pub(crate) fn begin(job: &str, window: &str, wait_ms: u64) -> Self {
        let span = open!(name: event::RATE_WAIT, key::JOB => job, key::WINDOW => window);
        let wait_ms = i64::try_from(wait_ms).unwrap_or(i64::MAX);
        span.in_scope(|| {
            tell!(INFO, event::RATE_WAIT, key::JOB => job, key::WINDOW => window, key::WAIT_MS => wait_ms);
        });
        Self { window: window.into(), began: Instant::now(), span }
    }
}

impl Drop for RateWait {
    fn drop(&mut self) {
        // An exported span ends where it was last left.
        let _last = self.span.enter();
        metric::RATE_WAIT.time(self.began.elapsed(), &[(key::WINDOW, &self.window)]);
    }
}

/// An actor serves every job, so its restart is a trace of its own.
pub(crate) fn actor_restarted(actor: &'static str) {
    metric::ACTOR_RESTARTS.add(1, &[(key::ACTOR, actor)]);
    open!(parent: None, name: event::ACTOR_RESTARTED, key::ACTOR => actor)
        .in_scope(|| tell!(WARN, event::ACTOR_RESTARTED, key::ACTOR => actor));
}

/// Logs that an actor crashed while it handled the request of the current span.
pub(crate) fn request_lost(actor: &'static str) {
    tell!(WARN, event::ACTOR_CRASHED, key::ACTOR => actor);
}

pub(crate) fn runtime_failed() {
    tell!(ERROR, event::RUNTIME_FAILED);
}
