//! A span's position in a trace, in the form of W3C Trace Context, and the span operations that
//! `tracing` lacks.
//!
//! Without the feature `otel`, spans have no position, and the one that the process inherited is
//! passed on unchanged.

use std::sync::LazyLock;

use tracing::Span;

const PARENT_VARIABLE: &str = "TRACEPARENT";
const STATE_VARIABLE: &str = "TRACESTATE";
/// The longest `tracestate` that must be passed on.
const MAX_STATE_BYTES: usize = 512;

/// The trace position that this process inherited from its environment.
static INHERITED: LazyLock<Option<TracePosition>> = LazyLock::new(|| {
    let state = std::env::var(STATE_VARIABLE).unwrap_or_default();
    TracePosition::parse(&std::env::var(PARENT_VARIABLE).ok()?, &state)
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TracePosition {
    trace: u128,
    span: u64,
    flags: u8,
    state: String,
}

impl TracePosition {
    /// Parses a `traceparent` and a `tracestate`. The standard says to ignore an invalid one.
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

    /// Returns the position of the current span.
    pub(crate) fn current() -> Option<Self> {
        otel::current().or_else(|| INHERITED.clone())
    }

    pub(crate) fn trace_id(&self) -> String {
        format!("{:032x}", self.trace)
    }

    pub(crate) fn traceparent(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }

    /// Returns `traceparent`, and `tracestate` if there is one, as HTTP headers.
    pub(crate) fn fields(self) -> impl Iterator<Item = (&'static str, String)> {
        let parent = ("traceparent", self.traceparent());
        [parent, ("tracestate", self.state)].into_iter().filter(|(_, value)| !value.is_empty())
    }

    /// Returns `traceparent` and `tracestate` as environment variables.
    pub(crate) fn variables(self) -> Vec<(String, String)> {
        self.fields().map(|(name, value)| (name.to_uppercase(), value)).collect()
    }
}

/// Sets the parent of a new `span`, links it to an `earlier` one, and returns its position.
///
/// Without a `parent`, the span joins the trace that the process inherited, unless the program has
/// a current span of its own.
pub(super) fn join(
    span: &Span,
    parent: Option<TracePosition>,
    earlier: Option<&TracePosition>,
) -> Option<TracePosition> {
    let inherited = INHERITED.as_ref().filter(|_| otel::current().is_none());
    otel::place(span, parent.as_ref().or(inherited), earlier)
        .or(parent)
        .or_else(TracePosition::current)
}

pub(crate) use otel::{end, set_list};

#[cfg(feature = "otel")]
mod otel {
    use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
    use opentelemetry::{Array, Context, Value};
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::{Span, TracePosition};

    fn place_of(context: &Context) -> Option<TracePosition> {
        let span = context.span();
        let span = span.span_context();
        span.is_valid().then(|| TracePosition {
            trace: u128::from_be_bytes(span.trace_id().to_bytes()),
            span: u64::from_be_bytes(span.span_id().to_bytes()),
            flags: span.trace_flags().to_u8(),
            state: span.trace_state().header(),
        })
    }

    fn remote(TracePosition { trace, span, flags, state }: &TracePosition) -> SpanContext {
        let (flags, state) = (TraceFlags::new(*flags), state.parse().unwrap_or_default());
        SpanContext::new((*trace).into(), (*span).into(), flags, true, state)
    }

    pub(super) fn current() -> Option<TracePosition> {
        Context::map_current(place_of).or_else(|| place_of(&Span::current().context()))
    }

    pub(super) fn place(
        span: &Span,
        parent: Option<&TracePosition>,
        earlier: Option<&TracePosition>,
    ) -> Option<TracePosition> {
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
    use super::{Span, TracePosition};

    pub(super) fn current() -> Option<TracePosition> {
        None
    }

    pub(super) fn place(
        _: &Span,
        _: Option<&TracePosition>,
        _: Option<&TracePosition>,
    ) -> Option<TracePosition> {
        None
    }

    pub(crate) fn set_list(_: &Span, _: &'static str, _: &'static str) {}

    /// An exporting layer takes the time at which a span was last exited as its end.
    pub(crate) fn end(span: &Span) {
        drop(span.enter());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-0af7651916cd43dd8448eb211c80319c-00000000000000b7-01";

    #[test]
    fn a_trace_position_is_written_as_it_was_read() {
        let fields: Vec<_> = TracePosition::parse(GOOD, "a=1").unwrap().fields().collect();
        assert_eq!(fields, [("traceparent", GOOD.into()), ("tracestate", "a=1".into())]);
        let later = format!("cc{}-more", &GOOD[2..]);
        assert_eq!(TracePosition::parse(&later, "").unwrap().traceparent(), GOOD);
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
            assert_eq!(TracePosition::parse(&bad, ""), None, "{bad}");
        }
        assert_eq!(TracePosition::parse(GOOD, "a=1\r\nHost: b").unwrap().fields().count(), 1);
    }
}
