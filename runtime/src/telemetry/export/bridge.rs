//! A `metrics` recorder that feeds OpenTelemetry's instruments.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use flyball_actors::telemetry::metric;
use flyball_actors::telemetry::metric::MetricKind;
use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{self as otel, Meter};

pub(super) struct Bridge {
    meter: Meter,
    /// The unit and meaning of each of the program's own metrics.
    described: DashMap<String, (&'static str, String)>,
    counters: DashMap<Key, Counter>,
    gauges: DashMap<Key, Gauge>,
    histograms: DashMap<Key, Histogram>,
}

impl Bridge {
    pub(super) fn new(meter: Meter) -> Self {
        let (described, counters, gauges, histograms) = Default::default();
        Self { meter, described, counters, gauges, histograms }
    }

    fn describe(&self, name: &KeyName, unit: Option<Unit>, help: &str) {
        let unit = unit.map_or("", |unit| unit.as_canonical_label());
        self.described.insert(name.as_str().into(), (unit, help.into()));
    }

    fn about(&self, key: &Key) -> (&'static str, String) {
        match known(key) {
            Some(metric) => (metric.unit, metric.help.into()),
            None => self.described.get(key.name()).map(|it| it.clone()).unwrap_or_default(),
        }
    }
}

fn known(key: &Key) -> Option<&'static metric::Metric> {
    metric::ALL.iter().find(|metric| metric.name == key.name())
}

fn series<I, H>(all: &DashMap<Key, H>, key: &Key, instrument: impl FnOnce() -> I) -> H
where
    H: Clone + From<Arc<Series<I>>>,
{
    if let Some(known) = all.get(key) {
        return known.clone();
    }
    let new = || {
        let labels = key.labels().map(|label| {
            let name = Arc::<str>::from(label.key());
            match label.value().parse::<i64>() {
                Ok(port) if label.key() == flyball_actors::telemetry::key::SERVER_PORT => {
                    KeyValue::new(name, port)
                }
                _ => KeyValue::new(name, Arc::<str>::from(label.value())),
            }
        });
        let (labels, value) = (labels.collect(), AtomicU64::new(0));
        Arc::new(Series { instrument: instrument(), labels, value }).into()
    };
    all.entry(key.clone()).or_insert_with(new).clone()
}

impl Recorder for Bridge {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(&name, unit, &help);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(&name, unit, &help);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(&name, unit, &help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        series(&self.counters, key, || {
            let (builder, (unit, help)) = (self.meter.u64_counter(name(key)), self.about(key));
            builder.with_unit(unit).with_description(help).build()
        })
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        series(&self.gauges, key, || {
            let (unit, help) = self.about(key);
            self.meter.f64_up_down_counter(name(key)).with_unit(unit).with_description(help).build()
        })
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        series(&self.histograms, key, || {
            let (mut builder, (unit, help)) =
                (self.meter.f64_histogram(name(key)), self.about(key));
            if let Some(MetricKind::Histogram(bounds)) = known(key).map(|metric| metric.kind) {
                builder = builder.with_boundaries(bounds.to_vec());
            }
            builder.with_unit(unit).with_description(help).build()
        })
    }
}

fn name(key: &Key) -> String {
    key.name().to_owned()
}

struct Series<I> {
    instrument: I,
    labels: Vec<KeyValue>,
    /// The current value. OpenTelemetry's sums accept only increments, so setting one needs the
    /// value that it has.
    value: AtomicU64,
}

impl CounterFn for Series<otel::Counter<u64>> {
    fn increment(&self, value: u64) {
        self.value.fetch_add(value, Ordering::Relaxed);
        self.instrument.add(value, &self.labels);
    }

    fn absolute(&self, value: u64) {
        let before = self.value.fetch_max(value, Ordering::Relaxed);
        self.instrument.add(value.saturating_sub(before), &self.labels);
    }
}

impl GaugeFn for Series<otel::UpDownCounter<f64>> {
    fn increment(&self, value: f64) {
        let more = |bits| Some((f64::from_bits(bits) + value).to_bits());
        _ = self.value.fetch_update(Ordering::Relaxed, Ordering::Relaxed, more);
        self.instrument.add(value, &self.labels);
    }

    fn decrement(&self, value: f64) {
        GaugeFn::increment(self, -value);
    }

    fn set(&self, value: f64) {
        let before = f64::from_bits(self.value.swap(value.to_bits(), Ordering::Relaxed));
        self.instrument.add(value - before, &self.labels);
    }
}

impl HistogramFn for Series<otel::Histogram<f64>> {
    fn record(&self, value: f64) {
        self.instrument.record(value, &self.labels);
    }
}
