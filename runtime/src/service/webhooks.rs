//! Posts events to webhooks, in the journal's order and at least once each.
//!
//! Posts are signed as Standard Webhooks are. They hold no prompt, argument or output.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flyball_actors::journal::Journal;
use flyball_actors::record::Record;
use flyball_actors::record::entry::AuditEntry;
use flyball_actors::record::service::Fired;
use flyball_actors::store::StoreError;
use flyball_policies::document::Fault;
use flyball_policies::scan::{ScanOptions, Scanner};
use hmac::{Hmac, Mac};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::Sha256;
use url::Url;

use super::WarningHandler;
use super::settings::{Webhook, WebhookEvent};
use super::watch::JournalWatch;
use crate::net::http::client_builder;
use crate::net::post::{PostError, post_json};
use crate::supervisor::Supervisor;

const POST_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const MIN_SECRET_BYTES: usize = 16;

/// Delivers to one webhook.
pub(super) struct WebhookSender {
    hook: Webhook,
    url: Url,
    signer: Hmac<Sha256>,
    client: reqwest::Client,
    scanner: Scanner,
}

impl WebhookSender {
    pub(super) fn all(hooks: &[Webhook]) -> Result<Vec<Self>, Fault> {
        let each = |(at, hook)| Self::new(hook).map_err(|it| it.within(&format!("webhook[{at}]")));
        hooks.iter().enumerate().map(each).collect()
    }

    fn new(hook: &Webhook) -> Result<Self, Fault> {
        let url = Url::parse(&hook.url.fetch().map_err(|why| Fault::new("url", why))?).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Fault::new("url", "must start with http:// or https://"))?;
        let secret = hook.secret.fetch().map_err(|why| Fault::new("secret", why))?;
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => STANDARD.decode(encoded).ok(),
            None => Some(secret.into_bytes()),
        };
        let key = key.filter(|key| key.len() >= MIN_SECRET_BYTES);
        let signer = key.and_then(|key| Hmac::new_from_slice(&key).ok());
        let weak = "must have at least 16 bytes, as text or in base64 after `whsec_`";
        let client = client_builder(&url).timeout(POST_TIMEOUT).build();
        Ok(Self {
            hook: hook.clone(),
            signer: signer.ok_or_else(|| Fault::new("secret", weak))?,
            client: client.map_err(|error| Fault::new("url", error.without_url()))?,
            scanner: Scanner::new(ScanOptions::default()).map_err(|error| Fault::new("", error))?,
            url,
        })
    }

    /// Finds the webhook's place in the journal, and gives the task that goes on from there.
    pub(super) async fn start(
        self,
        supervisor: &Supervisor,
        updates: &JournalWatch,
        warn_operator: &WarningHandler,
    ) -> Result<impl Future<Output = ()> + use<>, StoreError> {
        let (journal, hook) = (supervisor.journal().clone(), &self.hook.name);
        if journal.webhook_place(hook).await?.is_none() {
            journal.record(None, &Record::WebhookAdded { hook: hook.clone() }).await?;
        }
        let mut seen = journal.webhook_place(hook).await?.unwrap_or(0);
        let (mut updates, warn_operator) = (updates.listen(), Arc::clone(warn_operator));
        Ok(async move {
            loop {
                match self.catch_up(&journal, &mut seen, &warn_operator).await {
                    Ok(()) => updates.changed(None).await,
                    Err(error) => {
                        tracing::warn!(%error, hook = self.hook.name, "a webhook waits for the store");
                        tokio::time::sleep(FIRST_PAUSE).await;
                    }
                }
            }
        })
    }

    async fn catch_up(
        &self,
        journal: &Journal,
        seen: &mut u64,
        warn_operator: &WarningHandler,
    ) -> Result<(), StoreError> {
        loop {
            let entries = journal.entries(None, *seen).await?;
            if entries.is_empty() {
                return Ok(());
            }
            for entry in entries {
                if let Some(body) = self.event_of(journal, &entry).await? {
                    let (attempts, failure) =
                        self.deliver(&entry, &body.to_string(), warn_operator).await;
                    let hook = self.hook.name.clone();
                    *seen = entry.id;
                    journal
                        .record(
                            None,
                            &Record::WebhookSettled { hook, entry: entry.id, attempts, failure },
                        )
                        .await?;
                }
                *seen = entry.id;
            }
        }
    }

    async fn event_of(
        &self,
        journal: &Journal,
        entry: &AuditEntry,
    ) -> Result<Option<Value>, StoreError> {
        if !["job_ended", "approval_requested", "schedule_"]
            .iter()
            .any(|it| entry.kind.starts_with(it))
        {
            return Ok(None);
        }
        let schedule = |name, cause: Option<String>| {
            (
                WebhookEvent::ScheduleFailed,
                json!({ "schedule": name, "reason": self.masked(&cause.unwrap_or_default()) }),
            )
        };
        let (event, mut data) = match entry.record()? {
            Some(Record::JobEnded(end)) if end.halt.status.is_finished() => {
                let (status, reason) = (end.halt.status, self.masked(&end.halt.reason));
                (
                    WebhookEvent::JobEnded,
                    json!({ "status": status, "reason": reason, "spent": end.spent }),
                )
            }
            Some(Record::ApprovalRequested(it)) => {
                let data = json!({ "request": it.id, "tool": it.tool, "side_effect": it.side_effect, "rule": it.reason });
                (WebhookEvent::ApprovalRequested, data)
            }
            Some(Record::ScheduleRead(read)) if read.fault.is_some() => {
                schedule(read.name, read.fault)
            }
            Some(Record::ScheduleFired { name, firing }) if firing.outcome == Fired::Failed => {
                schedule(name, firing.reason)
            }
            _ => return Ok(None),
        };
        if !self.hook.events.contains(&event) {
            return Ok(None);
        }
        if let Some(job) = &entry.job {
            let name = journal.job(job).await?.map(|job| self.masked(&job.name));
            (data["job"], data["name"]) = (json!(job), json!(name));
        }
        Ok(Some(json!({ "type": event, "timestamp": entry.time, "data": data })))
    }

    /// `text` without what the scanner finds in it, whatever the job's privacy mode was.
    fn masked(&self, text: &str) -> String {
        let (mut masked, mut from) = (String::new(), 0);
        for found in self.scanner.find(text) {
            masked += text.get(from..found.start).unwrap_or_default();
            masked += &format!("[REDACTED:{}]", found.kind);
            from = from.max(found.end);
        }
        masked + text.get(from..).unwrap_or_default()
    }

    /// Returns the number of attempts, and the last failure if the delivery was given up.
    async fn deliver(
        &self,
        entry: &AuditEntry,
        body: &str,
        warn_operator: &WarningHandler,
    ) -> (u32, Option<String>) {
        let (name, mut pause) = (&self.hook.name, FIRST_PAUSE);
        let next_pause = |attempts, error: &PostError| {
            if Timestamp::now().duration_since(entry.time).unsigned_abs() >= self.hook.give_up_after
            {
                warn_operator(&format!(
                    "the webhook {name} was not told of entry {}: {error}",
                    entry.id
                ));
                return None;
            } else if attempts == 1 {
                warn_operator(&format!("the webhook {name} failed, and is tried again: {error}"));
            }
            let current = pause;
            pause = LONGEST_PAUSE.min(2 * pause);
            Some(current)
        };
        let (attempts, posted) = post_json(|| self.signed(entry, body), body, next_pause).await;
        (attempts, posted.err().map(|error| error.to_string()))
    }

    fn signed(&self, entry: &AuditEntry, body: &str) -> reqwest::RequestBuilder {
        let id = format!("msg_{}", entry.hash.get(..32).unwrap_or(&entry.hash));
        let now = Timestamp::now().as_second();
        let signed = self.signer.clone().chain_update(format!("{id}.{now}.{body}")).finalize();
        self.client
            .post(self.url.clone())
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", format!("v1,{}", STANDARD.encode(signed.into_bytes())))
    }
}
