//! The global `metrics` recorder, which Flyball installs on request. A process can install only
//! one, so it forwards each metric to the sinks that were added: Prometheus, the collector, or
//! both.

use std::sync::{Arc, OnceLock};

use flyball_actors::telemetry::metric;
use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};

type MetricSink = Box<dyn Recorder + Send + Sync>;

static SINKS: [OnceLock<MetricSink>; 2] = [OnceLock::new(), OnceLock::new()];

/// Why telemetry was not set up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TelemetryError {
    /// The process has a global `tracing` subscriber already.
    #[error("this process already has a `tracing` subscriber; add `Telemetry::layer` to that one")]
    HasSubscriber,
    /// The process has a global `metrics` recorder already.
    #[error("this process already has a `metrics` recorder, and Flyball's metrics go to that one")]
    HasRecorder,
    /// An exporter could not be started, for this reason.
    #[error("telemetry could not be started: {0}")]
    NotStarted(String),
}

/// Sends every metric from now on to `sink` as well.
pub(super) fn add(sink: impl Recorder + Send + Sync + 'static) -> Result<(), TelemetryError> {
    static IS_GLOBAL: OnceLock<bool> = OnceLock::new();
    if !IS_GLOBAL.get_or_init(|| metrics::set_global_recorder(Fanout).is_ok()) {
        return Err(TelemetryError::HasRecorder);
    }
    let [first, second] = &SINKS;
    let added = first.set(Box::new(sink)).or_else(|sink| second.set(sink));
    added.map_err(|_| TelemetryError::HasRecorder)?;
    metric::describe();
    Ok(())
}

fn sinks() -> impl Iterator<Item = &'static MetricSink> {
    SINKS.iter().filter_map(OnceLock::get)
}

fn joined<H: From<Arc<Both<H>>>>(register: impl Fn(&MetricSink) -> H) -> Option<H> {
    sinks().map(register).reduce(|first, second| Arc::new(Both([first, second])).into())
}

struct Fanout;

impl Recorder for Fanout {
    fn describe_counter(&self, key: KeyName, unit: Option<Unit>, help: SharedString) {
        sinks().for_each(|sink| sink.describe_counter(key.clone(), unit, help.clone()));
    }

    fn describe_gauge(&self, key: KeyName, unit: Option<Unit>, help: SharedString) {
        sinks().for_each(|sink| sink.describe_gauge(key.clone(), unit, help.clone()));
    }

    fn describe_histogram(&self, key: KeyName, unit: Option<Unit>, help: SharedString) {
        sinks().for_each(|sink| sink.describe_histogram(key.clone(), unit, help.clone()));
    }

    fn register_counter(&self, key: &Key, about: &Metadata<'_>) -> Counter {
        joined(|sink| sink.register_counter(key, about)).unwrap_or(Counter::noop())
    }

    fn register_gauge(&self, key: &Key, about: &Metadata<'_>) -> Gauge {
        joined(|sink| sink.register_gauge(key, about)).unwrap_or(Gauge::noop())
    }

    fn register_histogram(&self, key: &Key, about: &Metadata<'_>) -> Histogram {
        joined(|sink| sink.register_histogram(key, about)).unwrap_or(Histogram::noop())
    }
}

struct Both<H>([H; 2]);

impl CounterFn for Both<Counter> {
    fn increment(&self, value: u64) {
        self.0.iter().for_each(|it| it.increment(value));
    }

    fn absolute(&self, value: u64) {
        self.0.iter().for_each(|it| it.absolute(value));
    }
}

impl GaugeFn for Both<Gauge> {
    fn increment(&self, value: f64) {
        self.0.iter().for_each(|it| it.increment(value));
    }

    fn decrement(&self, value: f64) {
        self.0.iter().for_each(|it| it.decrement(value));
    }

    fn set(&self, value: f64) {
        self.0.iter().for_each(|it| it.set(value));
    }
}

impl HistogramFn for Both<Histogram> {
    fn record(&self, value: f64) {
        self.0.iter().for_each(|it| it.record(value));
    }
}
