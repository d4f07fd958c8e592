//! A span's place in a trace, as W3C Trace Context writes it, and what `tracing` alone cannot say.
//!
//! Without the feature `otel` spans have no such place, and the process's own is passed on as it came.

use std::sync::LazyLock;

use tracing::Span;

const PARENT_VARIABLE: &str = "TRACEPARENT";
const STATE_VARIABLE: &str = "TRACESTATE";
/// The longest `tracestate` that must be passed on.
const MAX_STATE_BYTES: usize = 512;

/// What this process was started under.
static INHERITED: LazyLock<Option<Place>> = LazyLock::new(|| {
    let state = std::env::var(STATE_VARIABLE).unwrap_or_default();
    Place::parse(&std::env::var(PARENT_VARIABLE).ok()?, &state)
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    trace: u128,
    span: u64,
    flags: u8,
    state: String,
}

impl Place {
    /// Reads a `traceparent` and a `tracestate`. The standard has a bad one ignored.
    pub(crate) fn parse(parent: &str, state: &str) -> Option<Self> {
        let mut fields = parent.trim().split('-');
        let mut hex = |digits| {
            let is_hex =
                |text: &str| text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
            let field = fields.next().filter(|it| it.len() == digits && is_hex(it))?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        if version == 0xff || (version == 0 && fields.next().is_some()) || trace == 0 || span == 0 {
            return None;
        }
        let is_fit =
            state.len() <= MAX_STATE_BYTES && state.bytes().all(|it| matches!(it, 32..127));
        let state = if is_fit { state.trim() } else { "" }.to_owned();
        Some(Self { trace, span: span.try_into().ok()?, flags: flags.try_into().ok()?, state })
    }

    /// The place of the work in hand.
    pub(crate) fn current() -> Option<Self> {
        otel::current().or_else(|| INHERITED.clone())
    }

    pub(crate) fn trace_id(&self) -> String {
        format!("{:032x}", self.trace)
    }

    pub(crate) fn traceparent(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }

    /// `traceparent`, and `tracestate` if there is one, under the names that headers have.
    pub(crate) fn fields(self) -> impl Iterator<Item = (&'static str, String)> {
        let parent = ("traceparent", self.traceparent());
        [parent, ("tracestate", self.state)].into_iter().filter(|(_, value)| !value.is_empty())
    }

    /// The same as a process's variables.
    pub(crate) fn variables(self) -> Vec<(String, String)> {
        self.fields().map(|(name, value)| (name.to_uppercase(), value)).collect()
    }
}

/// Places a new `span` under `parent`, or else in the process's trace unless the program has a
/// current span of its own, and links it to an `earlier` one. Tells where it then is.
pub(super) fn join(span: &Span, parent: Option<Place>, earlier: Option<&Place>) -> Option<Place> {
    let inherited = INHERITED.as_ref().filter(|_| otel::current().is_none());
    otel::place(span, parent.as_ref().or(inherited), earlier).or(parent).or_else(Place::current)
}

pub(crate) use otel::{end, set_list};

#[cfg(feature = "otel")]
mod otel {
    use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
    use opentelemetry::{Array, Context, Value};
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::{Place, Span};

    fn place_of(context: &Context) -> Option<Place> {
        let span = context.span();
        let span = span.span_context();
        span.is_valid().then(|| Place {
            trace: u128::from_be_bytes(span.trace_id().to_bytes()),
            span: u64::from_be_bytes(span.span_id().to_bytes()),
            flags: span.trace_flags().to_u8(),
            state: span.trace_state().header(),
        })
    }

    fn remote(Place { trace, span, flags, state }: &Place) -> SpanContext {
        let (flags, state) = (TraceFlags::new(*flags), state.parse().unwrap_or_default());
        SpanContext::new((*trace).into(), (*span).into(), flags, true, state)
    }

    pub(super) fn current() -> Option<Place> {
        Context::map_current(place_of).or_else(|| place_of(&Span::current().context()))
    }

    pub(super) fn place(
        span: &Span,
        parent: Option<&Place>,
        earlier: Option<&Place>,
    ) -> Option<Place> {
        if let Some(parent) = parent {
            // This fails only if nothing exports the span.
            _ = span.set_parent(Context::new().with_remote_span_context(remote(parent)));
        }
        earlier.into_iter().for_each(|earlier| span.add_link(remote(earlier)));
        place_of(&span.context())
    }

    /// Sets an attribute whose value is a list of one text.
    pub(crate) fn set_list(span: &Span, key: &'static str, item: &'static str) {
        span.set_attribute(key, Value::Array(Array::String(vec![item.into()])));
    }

    /// Ends and exports `span` now, though a message or a task may still hold it.
    pub(crate) fn end(span: &Span) {
        span.context().span().end();
    }
}

#[cfg(not(feature = "otel"))]
mod otel {
    use super::{Place, Span};

    pub(super) fn current() -> Option<Place> {
        None
    }

    pub(super) fn place(_: &Span, _: Option<&Place>, _: Option<&Place>) -> Option<Place> {
        None
    }

    pub(crate) fn set_list(_: &Span, _: &'static str, _: &'static str) {}

    /// To a layer that exports it, a span ends where it was last left.
    pub(crate) fn end(span: &Span) {
        drop(span.enter());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-0af7651916cd43dd8448eb211c80319c-00000000000000b7-01";

    #[test]
    fn a_place_is_written_as_it_was_read() {
        let fields: Vec<_> = Place::parse(GOOD, "a=1").unwrap().fields().collect();
        assert_eq!(fields, [("traceparent", GOOD.into()), ("tracestate", "a=1".into())]);
        let later = format!("cc{}-more", &GOOD[2..]);
        assert_eq!(Place::parse(&later, "").unwrap().traceparent(), GOOD);
    }

    #[test]
    fn what_the_standard_calls_invalid_is_ignored() {
        for bad in [
            GOOD.to_uppercase(),
            GOOD.replace("b7", "00"),
            GOOD.replace("-0a", "-+a"),
            format!("00-{:032}{}", 0, &GOOD[35..]),
            format!("ff{}", &GOOD[2..]),
            format!("{GOOD}-more"),
            GOOD[..52].to_owned(),
        ] {
            assert_eq!(Place::parse(&bad, ""), None, "{bad}");
        }
        assert_eq!(Place::parse(GOOD, "a=1\r\nHost: b").unwrap().fields().count(), 1);
    }
}
