//! Reads the standard `OTEL_*` variables that say where to export. The SDK reads the others itself.
//!
//! The endpoint is parsed here and not by `opentelemetry-otlp`, whose errors quote the URL with any
//! password in it, and which does not report a missing scheme. Flyball also needs the URL to choose
//! a proxy and to name the collector in warnings.

use std::time::Duration;

use url::Url;

const DEFAULT_TIMEOUT_MS: u64 = 10_000;
const DEFAULT_QUEUE: u64 = 2048;
/// The size of a queue is limited because its memory is allocated at the start.
const MAX_QUEUE: u64 = 1 << 18;
/// With no pause at all, the SDK's thread would spin.
const MIN_DELAY_MS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    Traces,
    Metrics,
    Logs,
}

impl Signal {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
            Self::Logs => "logs",
        }
    }
}

/// Where and how one signal is sent.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Route {
    pub(super) signal: Signal,
    pub(super) url: Url,
    pub(super) grpc: bool,
    pub(super) timeout: Duration,
    /// The certificates to trust beside the system's, in PEM.
    pub(super) certificates: Option<Vec<u8>>,
    /// How many spans or log records may wait, and for how long.
    pub(super) queue: usize,
    pub(super) delay: Duration,
}

impl Route {
    /// Returns the collector's origin, without any password or token in its URL.
    pub(super) fn collector(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

/// The environment, as a function that looks up one variable.
pub(super) struct Variables<F>(pub(super) F);

impl<F: Fn(&str) -> Option<String>> Variables<F> {
    /// Returns the route of `signal`, or `None` if it is not exported. An error names the variable
    /// at fault.
    pub(super) fn route(&self, signal: Signal) -> Result<Option<Route>, String> {
        let upper = signal.as_str().to_uppercase();
        let option = |name| {
            let own = self.get(&format!("OTEL_EXPORTER_OTLP_{upper}_{name}"));
            own.or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let is_true = |found: Option<(_, String)>| {
            found.is_some_and(|(_, value)| value.eq_ignore_ascii_case("true"))
        };
        let endpoint = option("ENDPOINT");
        let lists =
            |list: &str, name| list.split(',').any(|it| it.trim().eq_ignore_ascii_case(name));
        match self.get(&format!("OTEL_{upper}_EXPORTER")) {
            _ if is_true(self.get("OTEL_SDK_DISABLED")) => return Ok(None),
            None if endpoint.is_none() => return Ok(None),
            Some((_, list)) if lists(&list, "none") => return Ok(None),
            Some((name, list)) if !lists(&list, "otlp") => {
                return Err(format!("{name} must be `otlp` or `none`"));
            }
            _ => {}
        }
        let grpc = match option("PROTOCOL").map(|(name, value)| (name, value.to_lowercase())) {
            None => false,
            Some((_, value)) if value == "http/protobuf" => false,
            Some((_, value)) if value == "grpc" && cfg!(feature = "grpc") => true,
            Some((name, value)) if value == "grpc" => {
                return Err(format!(
                    "{name} is `grpc`, which needs a build with the feature `grpc`; \
                     a collector takes `http/protobuf` on port 4318"
                ));
            }
            Some((name, _)) => return Err(format!("{name} must be `http/protobuf` or `grpc`")),
        };
        let (name, mut text) = endpoint.unwrap_or_else(|| {
            (String::new(), format!("http://localhost:{}", if grpc { 4317 } else { 4318 }))
        });
        if grpc && !text.contains("://") {
            text.insert_str(0, if is_true(option("INSECURE")) { "http://" } else { "https://" });
        }
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| format!("{name} must be an http:// or https:// URL"))?;
        if !grpc && !name.contains(&upper) {
            url.set_path(&format!("{}/v1/{}", url.path().trim_end_matches('/'), signal.as_str()));
        }
        let certificates = option("CERTIFICATE").map(|(name, path)| {
            std::fs::read(path).map_err(|error| format!("{name} cannot be read: {error}"))
        });
        let (batch, delay_ms) = if signal == Signal::Logs { ("BLRP", 1000) } else { ("BSP", 5000) };
        let queue = number(self.get(&format!("OTEL_{batch}_MAX_QUEUE_SIZE")), DEFAULT_QUEUE)?;
        let delay_ms = number(self.get(&format!("OTEL_{batch}_SCHEDULE_DELAY")), delay_ms)?;
        let timeout_ms = number(option("TIMEOUT"), DEFAULT_TIMEOUT_MS)?;
        Ok(Some(Route {
            signal,
            url,
            grpc,
            // The standard defines 0 as no limit.
            timeout: Duration::from_millis(if timeout_ms == 0 { 3_600_000 } else { timeout_ms }),
            certificates: certificates.transpose()?,
            queue: queue.clamp(1, MAX_QUEUE) as usize,
            delay: Duration::from_millis(delay_ms.max(MIN_DELAY_MS)),
        }))
    }

    /// Returns a variable's name and value. An empty variable counts as unset.
    fn get(&self, name: &str) -> Option<(String, String)> {
        let value = (self.0)(name)?.trim().to_owned();
        (!value.is_empty()).then(|| (name.to_owned(), value))
    }
}

fn number(found: Option<(String, String)>, default: u64) -> Result<u64, String> {
    let Some((name, value)) = found else { return Ok(default) };
    value.parse::<u32>().map(u64::from).map_err(|_| format!("{name} must be a whole number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(signal: Signal, set: &[(&str, &str)]) -> Result<Option<Route>, String> {
        let find = |name: &str| set.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        Variables(find).route(signal)
    }

    fn url(signal: Signal, set: &[(&str, &str)]) -> Option<String> {
        route(signal, set).unwrap().map(|route| route.url.into())
    }

    const ALL: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "https://u:p@example.com/otlp/");

    #[test]
    fn nothing_is_sent_unless_a_variable_says_where_or_how() {
        assert_eq!(url(Signal::Traces, &[]), None);
        assert_eq!(url(Signal::Traces, &[(ALL.0, " "), ("OTEL_SERVICE_NAME", "a")]), None);
        let asked = [("OTEL_LOGS_EXPORTER", "otlp")];
        assert_eq!(url(Signal::Logs, &asked).unwrap(), "http://localhost:4318/v1/logs");
        assert_eq!(url(Signal::Traces, &asked), None);
    }

    #[test]
    fn a_signals_own_endpoint_is_taken_as_it_stands() {
        let set = [ALL, ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "http://example.com/in")];
        assert_eq!(url(Signal::Logs, &set).unwrap(), "http://example.com/in");
        let traces = route(Signal::Traces, &set).unwrap().unwrap();
        assert_eq!(traces.url.path(), "/otlp/v1/traces");
        assert_eq!(traces.collector(), "https://example.com");
    }

    #[test]
    fn one_signal_or_all_can_be_turned_off() {
        let set = [ALL, ("OTEL_METRICS_EXPORTER", "None")];
        assert!(url(Signal::Metrics, &set).is_none() && url(Signal::Logs, &set).is_some());
        assert_eq!(url(Signal::Logs, &[ALL, ("OTEL_SDK_DISABLED", "TRUE")]), None);
    }

    #[test]
    fn a_bad_value_is_reported_with_its_variable() {
        for bad in [
            (ALL.0, "example.com:4318"),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
            ("OTEL_TRACES_EXPORTER", "zipkin"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", "no/such.pem"),
        ] {
            let error = route(Signal::Traces, &[bad, ALL]).unwrap_err();
            assert!(error.starts_with(bad.0), "{error}");
        }
    }

    #[test]
    fn a_queue_is_neither_empty_nor_vast() {
        for (asked, size) in [("0", 1), ("4000000000", MAX_QUEUE as usize)] {
            let set = [ALL, ("OTEL_BSP_MAX_QUEUE_SIZE", asked)];
            assert_eq!(route(Signal::Traces, &set).unwrap().unwrap().queue, size);
        }
    }
}
