//! The metrics. They go to whichever `metrics` recorder the program has installed.

use std::time::Duration;

use flyball_policies::budget::Limit;
use flyball_policies::scan::FindingKind;
use metrics::{Label, Unit};

use super::{OTHER, key};
use crate::record::ending::{ParkReason, Status};

/// The bucket bounds that the semantic conventions give for the duration of a model request.
const REQUEST_SECONDS: &[f64] =
    &[0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92];
/// The bucket bounds that the semantic conventions give for the tokens of a model request.
const TOKEN_COUNTS: &[f64] = &[
    1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 16384.0, 65536.0, 262144.0, 1048576.0, 4194304.0,
    16777216.0, 67108864.0,
];
const SHORT_SECONDS: &[f64] =
    &[1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];
const LONG_SECONDS: &[f64] =
    &[0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 14400.0, 86400.0];
const DOLLARS: &[f64] = &[1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricKind {
    Counter,
    Gauge,
    /// A histogram, with the upper bounds of its buckets.
    Histogram(&'static [f64]),
}

#[derive(Clone, Copy, Debug)]
pub struct Metric {
    pub name: &'static str,
    pub kind: MetricKind,
    /// The unit, in UCUM notation.
    pub unit: &'static str,
    pub help: &'static str,
}

macro_rules! table {
    ($($id:ident = $name:literal, $kind:expr, $unit:literal, $help:literal;)+) => {
        $(
            #[doc = $help]
            pub const $id: Metric = Metric { name: $name, kind: $kind, unit: $unit, help: $help };
        )+
        pub const ALL: &[Metric] = &[$($id),+];
    };
}

table! {
    REQUEST_TIME = "gen_ai.client.operation.duration", MetricKind::Histogram(REQUEST_SECONDS), "s",
        "The time of one request to a model.";
    FIRST_CHUNK_TIME = "gen_ai.client.operation.time_to_first_chunk",
        MetricKind::Histogram(REQUEST_SECONDS), "s", "The time until a streamed reply began.";
    CHUNK_TIME = "gen_ai.client.operation.time_per_output_chunk",
        MetricKind::Histogram(REQUEST_SECONDS), "s", "The time from one chunk of a reply to the next.";
    TOKEN_USAGE = "gen_ai.client.token.usage", MetricKind::Histogram(TOKEN_COUNTS), "{token}",
        "The tokens of one request to a model.";

    JOBS = "flyball.jobs", MetricKind::Counter, "{job}", "Runs of jobs that have ended.";
    JOBS_RUNNING = "flyball.jobs.running", MetricKind::Gauge, "{job}", "Jobs that are being driven.";
    JOBS_QUIET = "flyball.jobs.quiet", MetricKind::Gauge, "{job}",
        "Running jobs that have recorded nothing for a minute or more.";
    JOB_TIME = "flyball.job.duration", MetricKind::Histogram(LONG_SECONDS), "s",
        "The time of one run of a job.";
    BUDGET_STOPS = "flyball.budget.stops", MetricKind::Counter, "{job}", "Jobs that a budget stopped.";
    TOOL_CALLS = "flyball.tool.calls", MetricKind::Counter, "{call}", "Calls that have their result.";
    TOOL_TIME = "flyball.tool.duration", MetricKind::Histogram(LONG_SECONDS), "s",
        "The time for which a tool ran.";
    VIOLATIONS = "flyball.boundary.violations", MetricKind::Counter, "{violation}",
        "Accesses that the boundary or the sandbox refused.";
    GATE_TIME = "flyball.gate.duration", MetricKind::Histogram(SHORT_SECONDS), "s",
        "The time that the gate took to decide a call that did not wait.";
    APPROVALS_OPEN = "flyball.approvals.open", MetricKind::Gauge, "{request}",
        "Approval requests for which a running job waits.";
    APPROVAL_WAIT = "flyball.approval.wait", MetricKind::Histogram(LONG_SECONDS), "s",
        "The time for which a run waited for an answer.";
    RATE_WAIT = "flyball.rate.wait", MetricKind::Histogram(LONG_SECONDS), "s",
        "The time for which a job waited for a slot in a rate window.";
    TOKENS = "flyball.tokens", MetricKind::Counter, "{token}", "Tokens sent to models and received.";
    COST = "flyball.cost.usd", MetricKind::Histogram(DOLLARS), "{USD}",
        "The cost of one request to a model that has a price.";
    RETRIES = "flyball.model.retries", MetricKind::Counter, "{request}",
        "Requests to a model that were made again.";
    COMPACTIONS = "flyball.compactions", MetricKind::Counter, "{compaction}",
        "Histories that were shortened.";
    REDACTIONS = "flyball.redactions", MetricKind::Counter, "{value}",
        "Private values that were kept from a model.";
    WORKER_RESTARTS = "flyball.worker.restarts", MetricKind::Counter, "{restart}",
        "Workers that died or hung, and were replaced.";
    ACTOR_RESTARTS = "flyball.actor.restarts", MetricKind::Counter, "{restart}",
        "Actors that crashed and were started again.";
    COMMIT_TIME = "flyball.commit.duration", MetricKind::Histogram(SHORT_SECONDS), "s",
        "The time that a group of entries took to reach the disk.";
    DROPPED = "flyball.telemetry.dropped", MetricKind::Counter, "{item}",
        "Spans and log records that did not reach the collector.";
}

/// A metric's labels. Each value must come from a fixed set, so that a model cannot create new
/// series.
pub type Labels<'a> = &'a [(&'static str, &'a str)];

fn owned(labels: Labels<'_>) -> Vec<Label> {
    labels.iter().map(|&(key, value)| Label::new(key, value.to_owned())).collect()
}

impl Metric {
    /// Adds to a counter.
    pub fn add(&self, count: u64, labels: Labels<'_>) {
        metrics::counter!(self.name, owned(labels)).increment(count);
    }

    /// Raises a gauge by one, until the result is dropped.
    pub fn raise(&self, labels: Labels<'_>) -> Raised {
        let gauge = metrics::gauge!(self.name, owned(labels));
        gauge.increment(1);
        Raised(gauge)
    }

    /// Adds a value to a histogram.
    pub fn record(&self, value: f64, labels: Labels<'_>) {
        metrics::histogram!(self.name, owned(labels)).record(value);
    }

    /// Adds a time to a histogram.
    pub fn time(&self, time: Duration, labels: Labels<'_>) {
        self.record(time.as_secs_f64(), labels);
    }

    /// A histogram that is to take many values under the same labels.
    pub fn bound(&self, labels: Labels<'_>) -> metrics::Histogram {
        metrics::histogram!(self.name, owned(labels))
    }
}

/// A guard that keeps a gauge raised by one until it is dropped.
#[derive(Debug)]
#[must_use = "the gauge falls when this is dropped"]
pub struct Raised(metrics::Gauge);

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}

/// Tells the present recorder each metric's unit and meaning.
pub fn describe() {
    metrics::with_recorder(|recorder| {
        for metric in ALL {
            let unit = Some(if metric.unit == "s" { Unit::Seconds } else { Unit::Count });
            let (name, help) = (metric.name.into(), metric.help.into());
            match metric.kind {
                MetricKind::Counter => recorder.describe_counter(name, unit, help),
                MetricKind::Gauge => recorder.describe_gauge(name, unit, help),
                MetricKind::Histogram(_) => recorder.describe_histogram(name, unit, help),
            }
        }
    });
}

/// Starts at 0 each counter whose labels are known in advance. Prometheus finds no increase in a series' first value.
pub fn start_counters() {
    let limits = Limit::ALL.iter().map(|it| it.as_str());
    let stops = limits.clone().chain(["stuck", "approval", "cancelled", "blocked", "hook", OTHER]);
    let failures = ["transient", "context_full", "permanent", OTHER];
    let endings = [(Status::Completed, "none"), (Status::Interrupted, "none")]
        .into_iter()
        .chain(stops.map(|it| (Status::Stopped, it)))
        .chain(failures.map(|it| (Status::Failed, it)))
        .chain(ParkReason::ALL.iter().map(|it| (Status::Parked, it.as_str())));
    endings.for_each(|(status, reason)| {
        JOBS.add(0, &[(key::STATUS, status.as_str()), (key::REASON, reason)])
    });
    limits.for_each(|limit| BUDGET_STOPS.add(0, &[(key::REASON, limit)]));
    FindingKind::ALL.iter().for_each(|kind| REDACTIONS.add(0, &[(key::KIND, kind.as_str())]));
    [COMPACTIONS, WORKER_RESTARTS].iter().for_each(|counter| counter.add(0, &[]));
}
