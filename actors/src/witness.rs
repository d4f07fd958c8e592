//! The seam through which telemetry follows a run, and the little that no record tells it.

use std::time::Instant;

use serde_json::Value;
use tracing::Span;

use crate::call::Subject;
use crate::conventions::{key, metric, moment};
use crate::conversation::ToolCall;
use crate::ending::Ending;
use crate::record::Record;

/// Follows one run. Its methods are called in the midst of a job's work, and must not block.
pub trait Witness: Send + Sync {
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

    /// The span of a call that the gate takes up. Unless it `is_known`, its tool's name is made up.
    fn passing(&self, subject: &Subject, asked: &ToolCall, is_known: bool) -> Span;

    /// Takes each record, with its data as the audit trail shows it.
    fn saw(&self, record: &Record, shown: &Value);

    /// The run is over.
    fn ended(&self, ending: &Ending);
}

/// Logs one of [`moment`]'s events in the current span, where it is fit to be exported.
#[macro_export]
#[doc(hidden)]
macro_rules! tell {
    ($level:ident, $name:expr $(, $key:expr => $value:expr)* $(,)?) => {
        ::tracing::event!(
            name: $name,
            target: $crate::conventions::TARGET,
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
            target: $crate::conventions::TARGET,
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
        let span = open!(name: moment::RATE_WAIT, key::JOB => job, key::WINDOW => window);
        let wait_ms = i64::try_from(wait_ms).unwrap_or(i64::MAX);
        span.in_scope(|| {
            tell!(INFO, moment::RATE_WAIT, key::JOB => job, key::WINDOW => window, key::WAIT_MS => wait_ms);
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
    open!(parent: None, name: moment::ACTOR_RESTARTED, key::ACTOR => actor)
        .in_scope(|| tell!(WARN, moment::ACTOR_RESTARTED, key::ACTOR => actor));
}

/// The request of the current span was in the hands of an actor that crashed.
pub(crate) fn request_lost(actor: &'static str) {
    tell!(WARN, moment::ACTOR_CRASHED, key::ACTOR => actor);
}

pub(crate) fn runtime_failed() {
    tell!(ERROR, moment::RUNTIME_FAILED);
}
