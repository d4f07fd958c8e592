//! Tells a job's owner that it has ended, or waits for an approval.

use std::sync::Arc;
use std::time::Duration;

use flyball_actors::ending::Status;
use flyball_actors::event::{Event, EventKind, Events};
use flyball_actors::journal::JobLog;
use flyball_actors::record::Record;
use flyball_actors::run::{Run, Terms};
use flyball_actors::sandbox::{Exit, Limits, Task, Worker};
use flyball_policies::document::Fault;
use reqwest::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::models::{KeySource, client_builder};
use crate::settings::{Notify, Rights, Settings};

/// For all the tries of one notice to one target.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// The requests of one step open together, and one notice is enough to call a person.
const QUIET: Duration = Duration::from_secs(10);

enum Target {
    Webhook(Client, Url),
    Command(String, Rights),
}

/// The `[[notify]]` entries of one run, ready to be used.
pub(super) struct Notifier {
    targets: Vec<Target>,
    name: String,
}

impl Notifier {
    /// `None` if the job tells nobody. What is secret about the targets is added to its keys.
    pub(super) fn of(settings: &Settings, keys: &mut Vec<String>) -> Result<Option<Self>, Fault> {
        let targets = settings.notify.iter().enumerate().map(|(at, notify)| {
            Target::new(notify, keys).map_err(|fault| fault.within(&format!("notify[{at}]")))
        });
        let targets: Vec<_> = targets.collect::<Result<_, _>>()?;
        Ok((!targets.is_empty()).then(|| Self { targets, name: settings.name.clone() }))
    }

    /// Follows a run's `events`, which hold no raw value, to their end. Tells what was not delivered.
    pub(super) async fn attend(self, mut events: Events, run: Arc<Run>) -> Vec<String> {
        let (mut faults, mut asked) = (Vec::new(), None::<Instant>);
        while let Some(event) = events.next().await {
            let Some(notice) = self.notice(&event) else { continue };
            if run.terms.in_fleet && goes_on_elsewhere(&event, &run).await {
                continue;
            } else if matches!(event.kind, EventKind::ApprovalRequested { .. }) {
                if asked.is_some_and(|last| last.elapsed() < QUIET) {
                    continue;
                }
                asked = Some(Instant::now());
            }
            faults.extend(self.send(&notice, &run.log, &run.terms).await);
            faults.dedup();
        }
        faults
    }

    /// Tells of the ending among `events`, which no run has come to: a parked job was cancelled, say.
    pub(super) async fn tell_ending(&self, mut events: Events, log: &JobLog, terms: &Terms) {
        while let Some(event) = events.next().await {
            let Some(notice) = self.notice(&event) else { continue };
            for fault in self.send(&notice, log, terms).await {
                tracing::warn!(fault, "a notice was not delivered");
            }
        }
    }

    /// Gives `notice` to each target, puts that on record, and tells what went wrong.
    async fn send(&self, notice: &Value, log: &JobLog, terms: &Terms) -> Vec<String> {
        let mut faults = Vec::new();
        for (at, target) in self.targets.iter().enumerate() {
            let sent = timeout(PATIENCE, Self::deliver(target, notice, log.job(), terms)).await;
            let fault = sent.unwrap_or_else(|_| Err(format!("no answer in {PATIENCE:?}"))).err();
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
            EventKind::JobEnded { status, reason, output, spent, .. } => {
                let (tokens, cost) = (spent.tokens(), spent.cost_usd);
                let lines = [
                    &format!("{name} ({job}): {status}, {tokens} tokens, ${cost:.2}"),
                    reason,
                    output,
                ];
                Vec::from_iter(lines.into_iter().filter(|it| !it.is_empty()).map(String::as_str))
                    .join("\n")
            }
            _ => return None,
        };
        // Slack and its kin read angle brackets as a mention or a link.
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let mut notice = json!(event);
        (notice["name"], notice["text"]) = (name.as_str().into(), text.into());
        Some(notice)
    }

    /// A fault holds nothing that the target said, since no scan stands between it and the journal.
    async fn deliver(
        target: &Target,
        notice: &Value,
        job: &str,
        terms: &Terms,
    ) -> Result<(), String> {
        let (command, rights) = match target {
            Target::Webhook(client, url) => return post(client, url, notice).await,
            Target::Command(command, rights) => (command, rights),
        };
        let Terms { program, confinement, .. } = terms;
        let program = program.as_ref().map_err(ToString::to_string)?;
        let worker = Worker::start(program, confinement, Arc::new(drop))
            .await
            .map_err(|it| it.to_string())?;
        let mut env = rights.variables().map_err(|it| it.to_string())?;
        env.push(("FLYBALL_JOB".into(), job.into()));
        let task = Task::Command { line: command.clone(), env };
        let limits = Limits { allowed_domains: rights.domains.clone(), ..Limits::default() };
        let (input, never) = (format!("{notice}\n"), CancellationToken::new());
        let finished = worker.run_with_input(task, input.as_bytes(), limits, &never, &|| {}).await;
        worker.stop().await;
        match finished.map_err(|lost| lost.to_string())?.exit {
            Exit::Code(0) => Ok(()),
            exit => Err(exit.to_string()),
        }
    }
}

/// Whether a worker of a fleet has given the job up, or lost it, which is no ending to tell of.
async fn goes_on_elsewhere(event: &Event, run: &Run) -> bool {
    matches!(event.kind, EventKind::JobEnded { status: Status::Interrupted, .. })
        || run.log.journal().sync().await.is_err()
}

impl Target {
    fn new(notify: &Notify, keys: &mut Vec<String>) -> Result<Self, Fault> {
        let Some(given) = &notify.url else {
            let rights = Rights::new(&notify.env, &notify.allowed_domains)?;
            keys.extend(rights.secrets()?);
            return Ok(Self::Command(notify.command.clone().unwrap_or_default(), rights));
        };
        let (source, fault) = (KeySource::from(given.as_str()), |why| Fault::new("url", why));
        if source.file().is_some() {
            return Err(fault(
                "the job could read that file; use `env:NAME` or `keychain:ENTRY`".into(),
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
    let mut pauses = PAUSES.into_iter();
    loop {
        let request = client.post(url.clone()).header("content-type", "application/json");
        let (fault, may_pass) =
            match request.body(notice.to_string()).send().await.map(|it| it.status()) {
                Ok(status) if status.is_success() => return Ok(()),
                Ok(status) => (
                    format!("the server answered {status}"),
                    status.is_server_error() || status == 429,
                ),
                Err(error) => (error.without_url().to_string(), true),
            };
        sleep(pauses.next().filter(|_| may_pass).ok_or(fault)?).await;
    }
}
