//! Reports one request to a model as a `chat` span and in the histograms of the semantic
//! conventions.

use std::cell::LazyCell;
use std::time::Instant;

use flyball_actors::record::conversation::Usage;
use flyball_actors::run::Run;
use flyball_actors::telemetry::{CUSTOM, field, key, metric, operation};
use flyball_actors::{open, telemetry};
use flyball_policies::privacy::Redactor;
use serde_json::Value;
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::model::{Model, ModelError, Profile, Reply, Request, TextStream};
use crate::telemetry::{content, context, fail, signed};

/// Calls [`Model::reply`] inside the request's span.
pub(super) async fn reply(
    run: &Run,
    model: &dyn Model,
    request: &Request,
    stream: &mut dyn TextStream,
) -> Result<Reply, ModelError> {
    let custom = LazyCell::new(|| Profile::named(CUSTOM));
    let profile = model.profile().unwrap_or_else(|| &custom);
    let (provider, server) = (telemetry::provider(profile.provider), profile.server.as_ref());
    let port = server.map(|(_, port)| port.to_string()).unwrap_or_default();
    let mut labels = vec![
        (key::OPERATION, operation::CHAT),
        (key::PROVIDER, provider),
        (key::MODEL, &profile.name),
    ];
    if let Some((host, _)) = server {
        labels.extend([(key::SERVER_ADDRESS, host.as_str()), (key::SERVER_PORT, &port)]);
    }
    let span = open!(
        name: operation::CHAT,
        field::NAME => format!("{} {}", operation::CHAT, profile.name),
        field::KIND => "client",
        key::OPERATION => operation::CHAT,
        key::PROVIDER => provider,
        key::MODEL => profile.name.as_str(),
        key::JOB => &**run.log.job(),
        key::SERVER_ADDRESS => server.map(|(host, _)| host.as_str()),
        key::SERVER_PORT => server.map(|(_, port)| i64::from(*port)),
        key::STREAM => profile.stream.then_some(true),
        key::MAX_TOKENS => request.max_output_tokens().or(profile.max_tokens).map(signed),
        key::TEMPERATURE => profile.temperature,
        key::TOP_P => profile.top_p,
        key::HTTP_STATUS => Empty,
        key::RESPONSE_ID => Empty,
        key::RESPONSE_MODEL => Empty,
        key::FIRST_CHUNK => Empty,
        key::INPUT_TOKENS => Empty,
        key::OUTPUT_TOKENS => Empty,
        key::CACHE_READ_TOKENS => Empty,
        key::CACHE_WRITE_TOKENS => Empty,
        key::COST => Empty,
        key::SYSTEM_INSTRUCTIONS => Empty,
        key::INPUT_MESSAGES => Empty,
        key::OUTPUT_MESSAGES => Empty,
        key::ERROR_TYPE => Empty,
        field::STATUS => Empty,
    );
    let mut chat = RequestSpan {
        span: span.clone(),
        labels,
        began: Instant::now(),
        stream,
        streams: profile.stream,
        last_chunk: None,
        error: Some("cancelled"),
    };
    let replied = model.reply(request, &mut chat).instrument(span).await;
    chat.error = replied.as_ref().err().map(error_type);
    if let Ok(reply) = &replied {
        context::set_list(&chat.span, key::FINISH_REASONS, finish_reason(reply));
        reply.usage.iter().for_each(|usage| chat.used(usage, profile));
    }
    if !chat.span.is_disabled() && run.log.observer().is_some_and(|it| it.shows_content()) {
        show(run, &chat.span, request, replied.as_ref().ok());
    }
    replied
}

fn show(run: &Run, span: &Span, request: &Request, reply: Option<&Reply>) {
    let redact = |value: &mut Value| {
        run.log.redacting(|redactor| redactor.redact_json(value, &mut Redactor::for_record));
    };
    let messages = request.messages().iter().map(|message| &**message);
    span.record(key::SYSTEM_INSTRUCTIONS, content::instructions(request.system(), &redact));
    span.record(key::INPUT_MESSAGES, content::input(messages, &redact));
    let output = reply.map(|it| content::output(&it.message, finish_reason(it), &redact));
    span.record(key::OUTPUT_MESSAGES, output);
}

pub(super) fn error_type(error: &ModelError) -> &'static str {
    match error {
        ModelError::Transient { .. } | ModelError::Unreachable(_) => "transient",
        ModelError::ContextFull(_) => "context_full",
        ModelError::Permanent(_) | ModelError::Rejected(_) => "permanent",
    }
}

fn finish_reason(reply: &Reply) -> &'static str {
    match reply.message.calls().next() {
        _ if reply.cut_off => "length",
        Some(_) => "tool_call",
        None => "stop",
    }
}

/// The span of a request in flight. It is reported on drop, which also covers a cancelled request.
struct RequestSpan<'a> {
    span: Span,
    labels: Vec<(&'static str, &'a str)>,
    began: Instant,
    stream: &'a mut dyn TextStream,
    streams: bool,
    last_chunk: Option<(Instant, metrics::Histogram)>,
    error: Option<&'static str>,
}

impl RequestSpan<'_> {
    fn used(&mut self, usage: &Usage, profile: &Profile) {
        let if_any = |tokens: u64| (tokens > 0).then(|| signed(tokens));
        self.span
            .record(key::INPUT_TOKENS, signed(usage.input_tokens))
            .record(key::OUTPUT_TOKENS, signed(usage.output_tokens))
            .record(key::CACHE_READ_TOKENS, if_any(usage.cache_read_tokens))
            .record(key::CACHE_WRITE_TOKENS, if_any(usage.cache_write_tokens))
            .record(key::COST, profile.price.as_ref().map(|price| price(usage)));
        for (kind, tokens) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
            self.labels.push((key::TOKEN_TYPE, kind));
            metric::TOKEN_USAGE.record(tokens as f64, &self.labels);
            self.labels.pop();
        }
    }
}

impl TextStream for RequestSpan<'_> {
    fn push(&mut self, text: &str) {
        let now = Instant::now();
        match &mut self.last_chunk {
            Some((last, gaps)) => gaps.record(now - std::mem::replace(last, now)),
            None if self.streams => {
                metric::FIRST_CHUNK_TIME.time(now - self.began, &self.labels);
                self.span.record(key::FIRST_CHUNK, (now - self.began).as_secs_f64());
                self.last_chunk = Some((now, metric::CHUNK_TIME.bound(&self.labels)));
            }
            None => {}
        }
        self.stream.push(text);
    }

    fn reasoning(&mut self, text: &str) {
        self.stream.reasoning(text);
    }

    fn arguments(&mut self, call: usize, tool: &str, json: &str) {
        self.stream.arguments(call, tool, json);
    }

    fn counted(&mut self, usage: Usage) {
        self.stream.counted(usage);
    }

    fn uses_secret(&mut self, secret: &str) {
        self.stream.uses_secret(secret);
    }

    fn alive(&mut self) {
        self.stream.alive();
    }
}

impl Drop for RequestSpan<'_> {
    fn drop(&mut self) {
        if let Some(kind) = self.error {
            fail(&self.span, kind);
            self.labels.push((key::ERROR_TYPE, kind));
        }
        metric::REQUEST_TIME.time(self.began.elapsed(), &self.labels);
        context::end(&self.span);
    }
}
