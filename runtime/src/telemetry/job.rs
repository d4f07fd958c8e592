//! One run of a job, as a span with metrics and logs, all made from its records.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use flyball_actors::attempt::Attempt;
use flyball_actors::call::Subject;
use flyball_actors::conventions::metric::{self, Raised};
use flyball_actors::conventions::{self, OTHER, field, key, moment, operation};
use flyball_actors::conversation::{ToolCall, Usage};
use flyball_actors::ending::{Ending, Halt, Status};
use flyball_actors::journal::{Fact, JobLog};
use flyball_actors::record::Record;
use flyball_actors::sandbox::Notice;
use flyball_actors::witness::Witness;
use flyball_actors::{open, tell};
use flyball_policies::budget::Limit;
use flyball_policies::placeholder::Held;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Span;
use tracing::field::Empty;

use super::calls::Calls;
use super::context::{self, Place};
use super::{content, signed};

/// A job that has recorded nothing for this long says so, and again whenever the time has doubled.
const QUIET: Duration = Duration::from_secs(60);

/// What is known of a run before it begins.
pub(crate) struct Opening<'a> {
    pub(crate) name: &'a str,
    pub(crate) provider: &'static str,
    pub(crate) model: Option<&'a str>,
    /// Whether the job's records are redacted.
    pub(crate) redacts: bool,
    pub(crate) past: &'a [Fact],
    /// Whether all runs are in one trace: that of `submitted`, or else that of the first.
    pub(crate) one_trace: bool,
    pub(crate) submitted: Option<&'a Place>,
}

struct Observed {
    job: Arc<str>,
    name: String,
    span: Span,
    place: Option<Place>,
    trace: Option<String>,
    began: Instant,
    state: Mutex<State>,
}

struct State {
    calls: Calls,
    shows_content: bool,
    /// The placeholders that have been counted.
    redacted: HashSet<String>,
    used: Usage,
    cost_usd: Option<f64>,
    /// Why the last request failed, if it did.
    failure: Option<String>,
    last_record: Instant,
    /// `None` once the run has ended.
    running: Option<Raised>,
    quiet: Option<Raised>,
    /// The task that notices a quiet run. It ends with the run.
    listener: Option<AbortOnDropHandle<()>>,
}

/// Opens the run's span, and has `log` report to it.
pub(crate) fn observe(log: &JobLog, opening: &Opening<'_>) {
    let Opening { name, provider, model, redacts, past, one_trace, submitted } = *opening;
    let (job, provider) = (Arc::clone(log.job()), conventions::provider(provider));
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
        key::ERROR_TYPE => Empty,
        field::STATUS => Empty,
        field::DESCRIPTION => Empty,
    );
    let mut earlier = past.iter().filter_map(|fact| match &fact.record {
        Record::RunTraced { traceparent } => Place::parse(traceparent, ""),
        _ => None,
    });
    let parent = submitted.cloned().or_else(|| earlier.clone().find(|_| one_trace));
    let place = context::join(&span, parent, earlier.next_back().as_ref());
    let state = State {
        calls: Calls::new(Arc::clone(&job)),
        shows_content: redacts
            && content::is_wanted()
            && !past.iter().any(|fact| content::ends_with(&fact.record)),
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
    let observed = Arc::new(Observed {
        job,
        name: name.into(),
        span,
        trace: place.as_ref().map(Place::trace_id),
        place,
        began: Instant::now(),
        state: Mutex::new(state),
    });
    // The run's own span is exported only at its end, which may be hours away.
    observed.mark(&observed.span, moment::JOB_STARTED).in_scope(|| {
        tell!(INFO, moment::JOB_STARTED, key::JOB => &*observed.job, key::AGENT => name,
            key::RESUMED => !past.is_empty());
    });
    let listener = tokio::spawn(listen(Arc::downgrade(&observed)));
    observed.state().listener = Some(AbortOnDropHandle::new(listener));
    log.report_to(observed);
}

/// Tells of a run that has gone quiet, for as long as the run lasts.
async fn listen(observed: Weak<Observed>) {
    let (mut pause, mut told) = (QUIET, Duration::ZERO);
    loop {
        tokio::time::sleep(pause).await;
        let Some(observed) = observed.upgrade() else { return };
        let mut state = observed.state();
        let silence = state.last_record.elapsed();
        if state.running.is_none() {
            return;
        }
        pause = QUIET.checked_sub(silence).filter(|left| !left.is_zero()).unwrap_or(QUIET);
        if silence < QUIET || (state.quiet.is_some() && silence < told * 2) {
            continue;
        }
        let (waits_for, tool) = state.calls.holding_up().unwrap_or(("model", None));
        let tool = tool.map(str::to_owned);
        state.quiet = Some(metric::JOBS_QUIET.raise(&[(key::REASON, waits_for)]));
        told = silence;
        observed.mark(&observed.span, moment::JOB_QUIET).in_scope(|| {
            tell!(INFO, moment::JOB_QUIET, key::JOB => &*observed.job, key::REASON => waits_for,
                key::TOOL => tool, key::WAIT_MS => signed(silence.as_millis()));
        });
    }
}

impl Observed {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The span of the work in hand. A task that was started without one works for the run.
    fn present(&self) -> Span {
        Some(Span::current()).filter(|span| !span.is_none()).unwrap_or_else(|| self.span.clone())
    }

    /// A span of no length. Unlike an event on a long span, it is exported at once and never crowded out.
    fn mark(&self, parent: &Span, name: &'static str) -> Span {
        open!(parent: parent, name: "mark", field::NAME => name, key::JOB => &*self.job,
            key::AGENT => self.name.as_str())
    }
}

impl State {
    fn spend(&mut self, attempt: &Attempt, usage: &Usage) {
        let model = (key::MODEL, conventions::model(&attempt.model));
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

impl Witness for Observed {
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
        self.present().in_scope(Place::current).map(Place::variables).unwrap_or_default()
    }

    fn shows_content(&self) -> bool {
        self.state().shows_content
    }

    fn passing(&self, subject: &Subject, asked: &ToolCall, is_known: bool) -> Span {
        let tool = if is_known { &subject.tool } else { OTHER };
        self.state().calls.take_up(&subject.call, tool, &asked.id, || self.present())
    }

    fn saw(&self, record: &Record, shown: &Value) {
        let (state, job) = (&mut *self.state(), &*self.job);
        if state.running.is_none() {
            return;
        }
        (state.last_record, state.quiet) = (Instant::now(), None);
        state.shows_content &= !content::ends_with(record);
        state.calls.saw(record, state.shows_content.then_some(shown), &self.span);
        match record {
            Record::ModelReplied { attempt, usage, .. } => state.spend(attempt, usage),
            Record::AttemptFailed { attempt, usage, tries, retry_in_ms, .. } => {
                state.spend(attempt, usage);
                let (model, Some(pause)) = (conventions::model(&attempt.model), *retry_in_ms)
                else {
                    return;
                };
                metric::RETRIES.add(1, &[(key::MODEL, model)]);
                self.mark(&self.present(), moment::RETRY).in_scope(|| {
                    tell!(WARN, moment::RETRY, key::JOB => job, key::MODEL => model,
                        key::ATTEMPT => i64::from(*tries), key::WAIT_MS => signed(pause));
                });
            }
            Record::HistoryCompacted { attempt, usage, replaced, .. } => {
                state.spend(attempt, usage);
                metric::COMPACTIONS.add(1, &[]);
                self.mark(&self.present(), moment::COMPACTED).in_scope(|| {
                    tell!(INFO, moment::COMPACTED, key::JOB => job, key::COUNT => signed(*replaced));
                });
            }
            Record::ValuesHeld { values } => {
                let new = values.iter().filter(|it| state.redacted.insert(it.placeholder.clone()));
                new.for_each(|it| metric::REDACTIONS.add(1, &[(key::KIND, it.kind.as_str())]));
            }
            Record::RequestMade(request) if request.blocked.is_some() => {
                self.mark(&self.present(), moment::REQUEST_BLOCKED)
                    .in_scope(|| tell!(WARN, moment::REQUEST_BLOCKED, key::JOB => job));
            }
            Record::RequestMade(_) => state.failure = None,
            Record::RequestFailed { failure, .. } => state.failure = Some(failure.clone()),
            Record::WorkerReplaced { .. } => {
                metric::WORKER_RESTARTS.add(1, &[]);
                self.mark(&self.present(), moment::WORKER_RESTARTED)
                    .in_scope(|| tell!(WARN, moment::WORKER_RESTARTED, key::JOB => job));
            }
            Record::BoundaryViolated { violation, .. }
            | Record::SandboxNoticed(Notice::Refused(violation) | Notice::Planted(violation)) => {
                let (scope, rule) = (violation.scope.as_str(), violation.rule.as_str());
                metric::VIOLATIONS.add(1, &[(key::SCOPE, scope), (key::RULE, rule)]);
                self.present().in_scope(|| {
                    tell!(WARN, moment::VIOLATION, key::JOB => job, key::SCOPE => scope,
                        key::RULE => rule);
                });
            }
            _ => {}
        }
    }

    fn ended(&self, Ending { halt, .. }: &Ending) {
        let (state, span, job) = (&mut *self.state(), &self.span, &*self.job);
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
        let is_stopped = halt.status == Status::Stopped && halt.reason != Halt::CANCELLED;
        if is_stopped || halt.status == Status::Failed {
            super::fail(span, reason.unwrap_or(OTHER));
            // A failure is told in the words of a provider or a tool, which may quote the job.
            span.record(field::DESCRIPTION, state.shows_content.then_some(halt.reason.as_str()));
        }
        macro_rules! ended {
            ($level:ident) => {
                tell!($level, moment::JOB_ENDED, key::JOB => job, key::AGENT => self.name.as_str(),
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

fn held(record: &Record) -> &[Held] {
    if let Record::ValuesHeld { values } = record { values } else { &[] }
}

/// Why the run ended, in a word that is Flyball's own.
pub(super) fn reason<'a>(halt: &'a Halt, failure: Option<&'a str>) -> Option<&'a str> {
    let is_word = halt.reason.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
    match halt.status {
        Status::Stopped | Status::Parked if is_word => Some(&halt.reason),
        Status::Stopped | Status::Parked => Some(OTHER),
        Status::Failed => Some(failure.unwrap_or(OTHER)),
        _ => None,
    }
}
