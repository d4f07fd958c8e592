//! Renders the metrics in Prometheus's text format.

use std::sync::OnceLock;
use std::time::Duration;

use flyball_actors::telemetry::metric;
use flyball_actors::telemetry::metric::MetricKind;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

use super::recorder::{self, TelemetryError};

/// How often samples are sorted into their buckets. They would pile up otherwise if nobody scrapes
/// them.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// This process's metrics as Prometheus text, for a `/metrics` route. Cheap to clone.
///
/// ```
/// let metrics = flyball::Prometheus::install()?;
/// let body: String = metrics.render();
/// # Ok::<(), flyball::TelemetryError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Prometheus(PrometheusHandle);

impl Prometheus {
    /// The `Content-Type` of what [`render`](Self::render) gives.
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// Installs the global `metrics` recorder, which counts from now on. It works beside an export to
    /// a collector, and a second call gives the same handle.
    pub fn install() -> Result<Self, TelemetryError> {
        static INSTALLED: OnceLock<Result<Prometheus, TelemetryError>> = OnceLock::new();
        INSTALLED.get_or_init(Self::start).clone()
    }

    /// Renders every metric that has a value so far.
    pub fn render(&self) -> String {
        self.0.render()
    }

    fn start() -> Result<Self, TelemetryError> {
        let mut builder = PrometheusBuilder::new().with_recommended_naming(true);
        for metric in metric::ALL {
            if let MetricKind::Histogram(bounds) = metric.kind {
                let set = builder.set_buckets_for_metric(Matcher::Full(metric.name.into()), bounds);
                builder = set.map_err(|error| TelemetryError::NotStarted(error.to_string()))?;
            }
        }
        let sink = builder.build_recorder();
        let (handle, kept) = (sink.handle(), sink.handle());
        recorder::add(sink)?;
        metric::start_counters();
        let upkeep = std::thread::Builder::new().name("flyball-metrics".into()).spawn(move || {
            loop {
                std::thread::sleep(UPKEEP_INTERVAL);
                kept.run_upkeep();
            }
        });
        upkeep.map_err(|error| TelemetryError::NotStarted(error.to_string()))?;
        Ok(Self(handle))
    }
}
