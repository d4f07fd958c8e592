//! Tells a job's owner that it has ended, or waits for an approval.

use std::sync::Arc;
use std::time::Duration;

use flyball_actors::bus::event::{Event, EventKind, Events};
use flyball_actors::journal::JobLog;
use flyball_actors::record::Record;
use flyball_actors::record::ending::Status;
use flyball_actors::run::{Run, RunConfig};
use flyball_actors::sandbox::{CallLimits, Exit, Task, Worker};
use flyball_policies::document::Fault;
use reqwest::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::net::http::client_builder;
use crate::net::key::KeySource;
use crate::net::post::{PostError, post_json};
use crate::settings::{Notify, Rights, Settings};

/// Covers all the attempts to deliver one notice to one target.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// The least time between approval notices. One step's requests open together, and one notice
/// covers them.
const APPROVAL_NOTICE_INTERVAL: Duration = Duration::from_secs(10);

enum NotifyTarget {
    Webhook(Client, Url),
    Command(String, Rights),
}

/// The `[[notify]]` entries of one run, ready to be used.
pub(crate) struct Notifier {
    targets: Vec<NotifyTarget>,
    name: String,
}

impl Notifier {
    /// Returns `None` if the job has no `[[notify]]`. Adds the targets' secrets to `keys`.
    pub(crate) fn of(settings: &Settings, keys: &mut Vec<String>) -> Result<Option<Self>, Fault> {
        let targets = settings.notify.iter().enumerate().map(|(at, notify)| {
            NotifyTarget::new(notify, keys).map_err(|fault| fault.within(&format!("notify[{at}]")))
        });
        let targets: Vec<_> = targets.collect::<Result<_, _>>()?;
        Ok((!targets.is_empty()).then(|| Self { targets, name: settings.name.clone() }))
    }

    /// Follows a run's `events`, which hold no raw value, to their end. Returns the failed
    /// deliveries.
    pub(crate) async fn follow(self, mut events: Events, run: Arc<Run>) -> Vec<String> {
        let (mut faults, mut asked) = (Vec::new(), None::<Instant>);
        while let Some(event) = events.next().await {
            let Some(notice) = self.notice(&event) else { continue };
            if run.config.in_cluster && continues_elsewhere(&event, &run).await {
                continue;
            } else if matches!(event.kind, EventKind::ApprovalRequested { .. }) {
                if asked.is_some_and(|last| last.elapsed() < APPROVAL_NOTICE_INTERVAL) {
                    continue;
                }
                asked = Some(Instant::now());
            }
            faults.extend(self.send(&notice, &run.log, &run.config).await);
            faults.dedup();
        }
        faults
    }

    /// Sends the ending among `events` for a job that has no run, such as a parked job that was
    /// cancelled.
    pub(crate) async fn send_ending(&self, mut events: Events, log: &JobLog, config: &RunConfig) {
        while let Some(event) = events.next().await {
            let Some(notice) = self.notice(&event) else { continue };
            for fault in self.send(&notice, log, config).await {
                tracing::warn!(fault, "a notice was not delivered");
            }
        }
    }

    /// Sends the notice of `event` for a job that has no journal. Returns the failed deliveries.
    pub(super) async fn send_unrecorded(&self, event: &Event, config: &RunConfig) -> Vec<String> {
        let (mut faults, job) = (Vec::new(), event.job.as_deref().unwrap_or_default());
        let Some(notice) = self.notice(event) else { return faults };
        for target in &self.targets {
            faults.extend(Self::deliver_in_time(target, &notice, job, config).await.err());
        }
        faults
    }

    async fn deliver_in_time(
        target: &NotifyTarget,
        notice: &Value,
        job: &str,
        config: &RunConfig,
    ) -> Result<(), String> {
        let sent = timeout(DELIVERY_TIMEOUT, Self::deliver(target, notice, job, config)).await;
        sent.unwrap_or_else(|_| Err(format!("no answer in {DELIVERY_TIMEOUT:?}")))
    }

    /// Sends `notice` to each target, records each delivery, and returns the failures.
    async fn send(&self, notice: &Value, log: &JobLog, config: &RunConfig) -> Vec<String> {
        let mut faults = Vec::new();
        for (at, target) in self.targets.iter().enumerate() {
            let fault = Self::deliver_in_time(target, notice, log.job(), config).await.err();
            let record = Record::NoticeSent { notify: at, fault: fault.clone() };
            let kept = log.journal().record(Some(log.job()), &record).await;
            let fault = fault.or(kept.err().map(|error| error.to_string()));
            faults.extend(fault.map(|why| format!("notify[{at}] failed: {why}")));
        }
        faults
    }

    /// The event, with the job's name and a `text` that chat services show.
    fn notice(&self, event: &Event) -> Option<Value> {
        let (name, job) = (&self.name, event.job.as_deref()?);
        let text = match &event.kind {
            EventKind::ApprovalRequested { request, .. } => {
                format!(
                    "{name} ({job}) wants to call {}: flyball approve {}",
                    request.tool, request.id
                )
            }
            EventKind::JobEnded { status, reason, explanation, output, spent, .. } => {
                let (tokens, cost) = (spent.tokens(), spent.cost_usd);
                let lines = [
                    &format!("{name} ({job}): {status}, {tokens} tokens, ${cost:.2}"),
                    reason,
                    explanation,
                    output,
                ];
                Vec::from_iter(lines.into_iter().filter(|it| !it.is_empty()).map(String::as_str))
                    .join("\n")
            }
            _ => return None,
        };
        // Slack and similar services read angle brackets as a mention or a link.
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let mut notice = json!(event);
        (notice["name"], notice["text"]) = (name.as_str().into(), text.into());
        Some(notice)
    }

    /// A fault holds nothing that the target said, since no scan stands between it and the journal.
    async fn deliver(
        target: &NotifyTarget,
        notice: &Value,
        job: &str,
        config: &RunConfig,
    ) -> Result<(), String> {
        let (command, rights) = match target {
            NotifyTarget::Webhook(client, url) => return post(client, url, notice).await,
            NotifyTarget::Command(command, rights) => (command, rights),
        };
        let RunConfig { program, confinement, .. } = config;
        let program = program.as_ref().map_err(ToString::to_string)?;
        let worker = Worker::start(program, confinement, Arc::new(drop))
            .await
            .map_err(|it| it.to_string())?;
        let mut env = rights.variables().map_err(|it| it.to_string())?;
        env.push(("FLYBALL_JOB".into(), job.into()));
        let task = Task::Command { line: command.clone(), env };
        let limits =
            CallLimits { allowed_domains: rights.domains.clone(), ..CallLimits::default() };
        let (input, never) = (format!("{notice}\n"), CancellationToken::new());
        let finished = worker.run_with_input(task, input.as_bytes(), limits, &never, &|| {}).await;
        worker.stop().await;
        match finished.map_err(|lost| lost.to_string())?.exit {
            Exit::Code(0) => Ok(()),
            exit => Err(exit.to_string()),
        }
    }
}

/// Whether a cluster's worker has handed the job over or lost it. The job has not ended then.
async fn continues_elsewhere(event: &Event, run: &Run) -> bool {
    matches!(event.kind, EventKind::JobEnded { status: Status::Interrupted, .. })
        || run.log.journal().sync().await.is_err()
}

impl NotifyTarget {
    fn new(notify: &Notify, keys: &mut Vec<String>) -> Result<Self, Fault> {
        let Some(given) = &notify.url else {
            let rights = Rights::new(&notify.env, &notify.allowed_domains)?;
            keys.extend(rights.secrets()?);
            return Ok(Self::Command(notify.command.clone().unwrap_or_default(), rights));
        };
        let (source, fault) = (KeySource::from(given.as_str()), |why| Fault::new("url", why));
        if source.file().is_some() || source.to_string().starts_with("command:") {
            return Err(fault(
                "the job could read that file, or run that command; use `env:NAME` or `keychain:ENTRY`".into(),
            ));
        }
        let text = source.fetch().map_err(fault)?;
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| fault("must be a URL that starts with https:// or http://".into()))?;
        keys.extend((text != *given).then_some(text));
        Ok(Self::Webhook(client_builder(&url).build().map_err(|it| fault(it.to_string()))?, url))
    }
}

async fn post(client: &Client, url: &Url, notice: &Value) -> Result<(), String> {
    let (body, mut pauses) = (notice.to_string(), RETRY_PAUSES.into_iter());
    let next_pause = |_, error: &PostError| pauses.next().filter(|_| error.is_transient);
    let (_, posted) = post_json(|| client.post(url.clone()), &body, next_pause).await;
    posted.map_err(|error| error.to_string())
}
