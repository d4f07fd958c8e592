//! Reports one run of a job as a span, metrics and logs, all derived from the run's records.

use std::collections::HashSet;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use flyball_actors::journal::{JobLog, TimedRecord};
use flyball_actors::record::Record;
use flyball_actors::record::attempt::Attempt;
use flyball_actors::record::call::Subject;
use flyball_actors::record::conversation::{Message, Part, Role, ToolCall, Usage};
use flyball_actors::record::ending::{Ending, Halt, Status};
use flyball_actors::record::notice::Notice;
use flyball_actors::telemetry::metric::Raised;
use flyball_actors::telemetry::observer::RunObserver;
use flyball_actors::telemetry::{OTHER, event, field, key, metric, operation};
use flyball_actors::{open, telemetry, tell};
use flyball_policies::budget::Limit;
use flyball_policies::placeholder::HeldValue;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Span;
use tracing::field::Empty;

use super::calls::CallSpans;
use super::context::TracePosition;
use super::{content, context, signed};

/// A job that has recorded nothing for this long is reported as quiet, and again each time that the
/// silence has doubled.
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// What is known of a run before it begins.
pub(crate) struct RunStart<'a> {
    pub(crate) name: &'a str,
    pub(crate) scope: Option<&'a str>,
    pub(crate) provider: &'static str,
    pub(crate) model: Option<&'a str>,
    /// Whether the job's records are redacted.
    pub(crate) redacts: bool,
    pub(crate) past: &'a [TimedRecord],
    /// Whether all runs of the job share one trace: that of `submitted`, or else that of the first
    /// run.
    pub(crate) one_trace: bool,
    pub(crate) submitted: Option<&'a TracePosition>,
}

struct RunTelemetry {
    job: Arc<str>,
    name: String,
    span: Span,
    place: Option<TracePosition>,
    trace: Option<String>,
    began: Instant,
    state: Mutex<SpanState>,
}

struct SpanState {
    calls: CallSpans,
    shows_content: bool,
    /// The job's scope, and what a person last asked of it, redacted.
    scope: Option<String>,
    task: Option<String>,
    /// The placeholders that have been counted.
    redacted: HashSet<String>,
    used: Usage,
    cost_usd: Option<f64>,
    /// Why the last request failed, if it did.
    failure: Option<String>,
    last_record: Instant,
    /// Counts this run in the gauge of running jobs. It is `None` once the run has ended.
    running: Option<Raised>,
    quiet: Option<Raised>,
    /// The task that notices a quiet run. It ends with the run.
    listener: Option<AbortOnDropHandle<()>>,
}

/// Opens the run's span, and has `log` report to it.
pub(crate) fn observe(log: &JobLog, start: &RunStart<'_>) {
    let RunStart { name, scope, provider, model, redacts, past, one_trace, submitted } = *start;
    let (job, provider) = (Arc::clone(log.job()), telemetry::provider(provider));
    let span = open!(
        name: operation::INVOKE_AGENT,
        field::NAME => format!("{} {name}", operation::INVOKE_AGENT),
        key::OPERATION => operation::INVOKE_AGENT,
        key::PROVIDER => provider,
        key::AGENT => name,
        key::JOB => &*job,
        key::MODEL => model,
        key::RESUMED => !past.is_empty(),
        key::STATUS => Empty,
        key::REASON => Empty,
        key::INPUT_TOKENS => Empty,
        key::OUTPUT_TOKENS => Empty,
        key::COST => Empty,
        key::INPUT_MESSAGES => Empty,
        key::OUTPUT_MESSAGES => Empty,
        key::INPUT_VALUE => Empty,
        key::OUTPUT_VALUE => Empty,
        key::USER => Empty,
        key::ERROR_TYPE => Empty,
        field::STATUS => Empty,
        field::DESCRIPTION => Empty,
    );
    let mut earlier = past.iter().filter_map(|fact| match &fact.record {
        Record::RunTraced { traceparent } => TracePosition::parse(traceparent, ""),
        _ => None,
    });
    let parent = submitted.cloned().or_else(|| earlier.clone().find(|_| one_trace));
    let place = context::join(&span, parent, earlier.next_back().as_ref());
    let shows_content = redacts
        && content::is_wanted()
        && !past.iter().any(|fact| content::ends_with(&fact.record));
    let task = past.iter().rev().find_map(|fact| match &fact.record {
        Record::TurnStarted { message, by, .. } if by.is_person() => Some(message),
        _ => None,
    });
    // A command that runs no job exports nothing, so without a `/metrics` route the counters start here.
    static COUNTERS: Once = Once::new();
    COUNTERS.call_once(metric::start_counters);
    model.into_iter().for_each(start_model_series);
    let state = SpanState {
        calls: CallSpans::new(Arc::clone(&job)),
        shows_content,
        scope: scope
            .filter(|_| shows_content)
            .map(|it| log.redacting(|redactor| redactor.for_record(it).into_owned())),
        task: task
            .filter(|_| shows_content)
            .map(|it| log.redacting(|redactor| redactor.for_record(&it.text()).into_owned())),
        redacted: past
            .iter()
            .flat_map(|fact| held(&fact.record))
            .map(|it| it.placeholder.clone())
            .collect(),
        used: Usage::default(),
        cost_usd: None,
        failure: None,
        last_record: Instant::now(),
        running: Some(metric::JOBS_RUNNING.raise(&[])),
        quiet: None,
        listener: None,
    };
    let observed = Arc::new(RunTelemetry {
        job,
        name: name.into(),
        span,
        trace: place.as_ref().map(TracePosition::trace_id),
        place,
        began: Instant::now(),
        state: Mutex::new(state),
    });
    // The run's own span is exported only at its end, which may be hours away.
    observed.mark(&observed.span, event::JOB_STARTED).in_scope(|| {
        tell!(INFO, event::JOB_STARTED, key::JOB => &*observed.job, key::AGENT => name,
            key::RESUMED => !past.is_empty());
    });
    let listener = tokio::spawn(listen(Arc::downgrade(&observed)));
    observed.state.lock().listener = Some(AbortOnDropHandle::new(listener));
    log.report_to(observed);
}

/// Starts a model's series at 0, so that a scrape during the first request lets `increase` count it.
fn start_model_series(name: &str) {
    let model = (key::MODEL, telemetry::model(name));
    ["input", "output"]
        .into_iter()
        .for_each(|kind| metric::TOKENS.add(0, &[model, (key::TOKEN_TYPE, kind)]));
    metric::RETRIES.add(0, &[model]);
}

/// Reports whenever the run goes quiet, until the run ends.
async fn listen(observed: Weak<RunTelemetry>) {
    let (mut pause, mut told) = (REPORT_INTERVAL, Duration::ZERO);
    loop {
        tokio::time::sleep(pause).await;
        let Some(observed) = observed.upgrade() else { return };
        let mut state = observed.state.lock();
        let silence = state.last_record.elapsed();
        if state.running.is_none() {
            return;
        }
        pause = REPORT_INTERVAL
            .checked_sub(silence)
            .filter(|left| !left.is_zero())
            .unwrap_or(REPORT_INTERVAL);
        if silence < REPORT_INTERVAL || (state.quiet.is_some() && silence < told * 2) {
            continue;
        }
        let (waits_for, tool) = state.calls.holding_up().unwrap_or(("model", None));
        let tool = tool.map(str::to_owned);
        state.quiet = Some(metric::JOBS_QUIET.raise(&[(key::REASON, waits_for)]));
        told = silence;
        observed.mark(&observed.span, event::JOB_QUIET).in_scope(|| {
            tell!(INFO, event::JOB_QUIET, key::JOB => &*observed.job, key::REASON => waits_for,
                key::TOOL => tool, key::WAIT_MS => signed(silence.as_millis()));
        });
    }
}

impl RunTelemetry {
    /// Returns the current span, or the run's span for a task that was started without one.
    fn current_span(&self) -> Span {
        Some(Span::current()).filter(|span| !span.is_none()).unwrap_or_else(|| self.span.clone())
    }

    /// Creates a span of zero length. Unlike an event on a long span, it is exported at once and
    /// cannot be crowded out by later events.
    fn mark(&self, parent: &Span, name: &'static str) -> Span {
        open!(parent: parent, name: "mark", field::NAME => name, key::JOB => &*self.job,
            key::AGENT => self.name.as_str())
    }
}

impl SpanState {
    fn spend(&mut self, attempt: &Attempt, usage: &Usage) {
        let model = (key::MODEL, telemetry::model(&attempt.model));
        for (kind, tokens, total) in [
            ("input", usage.input_tokens, &mut self.used.input_tokens),
            ("output", usage.output_tokens, &mut self.used.output_tokens),
        ] {
            *total = total.saturating_add(tokens);
            metric::TOKENS.add(tokens, &[model, (key::TOKEN_TYPE, kind)]);
        }
        if attempt.cost_usd > 0.0 {
            *self.cost_usd.get_or_insert_default() += attempt.cost_usd;
            metric::COST.record(attempt.cost_usd, &[model]);
        }
    }
}

impl RunObserver for RunTelemetry {
    fn span(&self) -> &Span {
        &self.span
    }

    fn trace(&self) -> Option<&str> {
        self.trace.as_deref()
    }

    fn traced(&self) -> Option<Record> {
        self.place.as_ref().map(|place| Record::RunTraced { traceparent: place.traceparent() })
    }

    fn variables(&self) -> Vec<(String, String)> {
        self.current_span()
            .in_scope(TracePosition::current)
            .map(TracePosition::variables)
            .unwrap_or_default()
    }

    fn shows_content(&self) -> bool {
        self.state.lock().shows_content
    }

    fn call_span(&self, subject: &Subject, asked: &ToolCall, is_known: bool) -> Span {
        let tool = if is_known { &subject.tool } else { OTHER };
        self.state.lock().calls.span_of(&subject.call, tool, &asked.id, || self.current_span())
    }

    fn saw(&self, record: &Record, shown: &Value) {
        let (state, job) = (&mut *self.state.lock(), &*self.job);
        if state.running.is_none() {
            return;
        }
        (state.last_record, state.quiet) = (Instant::now(), None);
        state.shows_content &= !content::ends_with(record);
        state.calls.on_record(record, state.shows_content.then_some(shown), &self.span);
        match record {
            Record::TurnStarted { by, .. } if state.shows_content && by.is_person() => {
                state.task = Message::deserialize(&shown["message"]).ok().map(|it| it.text());
            }
            Record::ModelReplied { attempt, usage, .. } => state.spend(attempt, usage),
            Record::AttemptFailed { attempt, usage, tries, retry_in_ms, .. } => {
                state.spend(attempt, usage);
                let (model, Some(pause)) = (telemetry::model(&attempt.model), *retry_in_ms) else {
                    return;
                };
                metric::RETRIES.add(1, &[(key::MODEL, model)]);
                self.mark(&self.current_span(), event::RETRY).in_scope(|| {
                    tell!(WARN, event::RETRY, key::JOB => job, key::MODEL => model,
                        key::ATTEMPT => i64::from(*tries), key::WAIT_MS => signed(pause));
                });
            }
            Record::HistoryCompacted { attempt, usage, replaced, .. } => {
                state.spend(attempt, usage);
                metric::COMPACTIONS.add(1, &[]);
                self.mark(&self.current_span(), event::COMPACTED).in_scope(|| {
                    tell!(INFO, event::COMPACTED, key::JOB => job, key::COUNT => signed(*replaced));
                });
            }
            Record::ValuesHeld { values } => {
                let new = values.iter().filter(|it| state.redacted.insert(it.placeholder.clone()));
                new.for_each(|it| metric::REDACTIONS.add(1, &[(key::KIND, it.kind.as_str())]));
            }
            Record::RequestMade(request) if request.blocked.is_some() => {
                self.mark(&self.current_span(), event::REQUEST_BLOCKED)
                    .in_scope(|| tell!(WARN, event::REQUEST_BLOCKED, key::JOB => job));
            }
            Record::RequestMade(_) => state.failure = None,
            Record::RequestFailed { failure, .. } => state.failure = Some(failure.clone()),
            Record::WorkerReplaced { .. } => {
                metric::WORKER_RESTARTS.add(1, &[]);
                self.mark(&self.current_span(), event::WORKER_RESTARTED)
                    .in_scope(|| tell!(WARN, event::WORKER_RESTARTED, key::JOB => job));
            }
            Record::BoundaryViolated { violation, .. }
            | Record::SandboxNoticed(Notice::Refused(violation) | Notice::Planted(violation)) => {
                let (scope, rule) = (violation.scope.as_str(), violation.rule.as_str());
                metric::VIOLATIONS.add(1, &[(key::SCOPE, scope), (key::RULE, rule)]);
                self.current_span().in_scope(|| {
                    tell!(WARN, event::VIOLATION, key::JOB => job, key::SCOPE => scope,
                        key::RULE => rule);
                });
            }
            _ => {}
        }
    }

    fn ended(&self, Ending { halt, output: answer, .. }: &Ending) {
        let (state, span, job) = (&mut *self.state.lock(), &self.span, &*self.job);
        if state.running.take().is_none() {
            return;
        }
        (state.quiet, state.listener) = (None, None);
        state.calls.leave(halt.status);
        let (status, reason) = (halt.status.as_str(), reason(halt, state.failure.as_deref()));
        let labels = [(key::STATUS, status), (key::REASON, reason.unwrap_or("none"))];
        metric::JOBS.add(1, &labels);
        metric::JOB_TIME.time(self.began.elapsed(), &labels[..1]);
        if halt.status == Status::Stopped && halt.reason.parse::<Limit>().is_ok() {
            metric::BUDGET_STOPS.add(1, &labels[1..]);
        }
        let (input, output) = (signed(state.used.input_tokens), signed(state.used.output_tokens));
        span.record(key::STATUS, status).record(key::REASON, reason);
        span.record(key::INPUT_TOKENS, input).record(key::OUTPUT_TOKENS, output);
        span.record(key::COST, state.cost_usd);
        if state.shows_content {
            span.record(key::USER, state.scope.as_deref());
            if let Some(task) = &state.task {
                span.record(key::INPUT_VALUE, &*content::cut(task));
                span.record(
                    key::INPUT_MESSAGES,
                    content::input([&task[..].into()].into_iter(), &|_| {}),
                );
            }
            if !answer.is_empty() {
                span.record(key::OUTPUT_VALUE, &*content::cut(answer));
                let answer = Message::new(Role::Assistant, vec![Part::Text(answer.clone())]);
                span.record(key::OUTPUT_MESSAGES, content::output(&answer, "stop", &|_| {}));
            }
        }
        let is_stopped = halt.status == Status::Stopped && halt.reason != Halt::CANCELLED;
        if is_stopped || halt.status == Status::Failed {
            super::fail(span, reason.unwrap_or(OTHER));
            // A failure's reason comes from a provider or a tool and may quote the job, so it
            // counts as content.
            span.record(field::DESCRIPTION, state.shows_content.then_some(halt.reason.as_str()));
        }
        macro_rules! ended {
            ($level:ident) => {
                tell!($level, event::JOB_ENDED, key::JOB => job, key::AGENT => self.name.as_str(),
                    key::STATUS => status, key::REASON => reason, key::INPUT_TOKENS => input,
                    key::OUTPUT_TOKENS => output, key::COST => state.cost_usd)
            };
        }
        span.in_scope(|| match halt.status {
            Status::Failed | Status::Stopped => ended!(WARN),
            _ => ended!(INFO),
        });
        context::end(span);
    }
}

fn held(record: &Record) -> &[HeldValue] {
    if let Record::ValuesHeld { values } = record { values } else { &[] }
}

/// Returns why the run ended, as a label that Flyball chose and that quotes no outside text.
pub(super) fn reason<'a>(halt: &'a Halt, failure: Option<&'a str>) -> Option<&'a str> {
    let is_word = halt.reason.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
    match halt.status {
        Status::Stopped | Status::Parked if is_word => Some(&halt.reason),
        Status::Stopped | Status::Parked => Some(OTHER),
        Status::Failed => Some(failure.unwrap_or(OTHER)),
        _ => None,
    }
}
