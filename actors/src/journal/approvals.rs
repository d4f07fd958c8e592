//! The tables of approval requests and remembered answers, which any process reads and answers.

use flyball_policies::privacy::{PrivacySettings, Redactor};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Journal;
use crate::record::approval::{Answer, ApprovalOutcome, ApprovalRequest, Remembered};
use crate::record::conversation::is_arguments;
use crate::record::entry::AuditEntry;
use crate::record::{Record, redact};
use crate::store::rows::ApprovalRow;
use crate::store::{StoreError, keys};

/// Why an answer was not taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AnswerError {
    #[error("there is no approval request `{0}`")]
    NoSuchRequest(String),
    #[error("the request `{0}` is no longer open: it was {1}")]
    Ended(String, ApprovalOutcome),
    #[error("a call's arguments are a JSON object, nested at most 64 deep")]
    NoObject,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// An approval request that has ended.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Decided {
    /// The request, as it was opened.
    #[serde(flatten)]
    pub request: ApprovalRequest,
    /// How the request ended.
    #[serde(flatten)]
    pub outcome: ApprovalOutcome,
    /// When the request ended.
    pub ended: Timestamp,
}

impl Journal {
    /// The open requests, oldest first.
    pub async fn open_requests(&self) -> Result<Vec<ApprovalRequest>, StoreError> {
        let mut open = Vec::new();
        for (key, _) in self.table::<u64>(keys::OPEN).await? {
            let id = key.rsplit('/').next().unwrap_or_default();
            if let Some(row) = self.approval_row(id).await? {
                open.push((row.entry, self.request_of(&row, true).await?));
            }
        }
        open.sort_by_key(|(entry, _)| *entry);
        Ok(open.into_iter().map(|(_, request)| request).collect())
    }

    /// The last `limit` requests that have ended, newest first.
    pub async fn decisions(
        &self,
        tool: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Decided>, StoreError> {
        let mut rows: Vec<_> = self
            .table::<ApprovalRow>(keys::APPROVALS)
            .await?
            .into_iter()
            .map(|(_, row)| row)
            .collect();
        rows.retain(|row| row.ended.is_some() && tool.is_none_or(|tool| row.tool == tool));
        rows.sort_by_key(|row| {
            std::cmp::Reverse((row.ended.as_ref().map(|(time, _)| *time), row.entry))
        });
        let mut decisions = Vec::new();
        for row in rows.into_iter().take(limit) {
            let request = self.request_of(&row, false).await?;
            let Some((ended, mut outcome)) = row.ended else { continue };
            if let ApprovalOutcome::Denied { reason } = &mut outcome {
                *reason = row.denial;
            }
            decisions.push(Decided { request, outcome, ended });
        }
        Ok(decisions)
    }

    /// Answers an open request, durably. The first answer stands.
    pub async fn answer(&self, id: &str, answer: &Answer) -> Result<ApprovalRequest, AnswerError> {
        if !answer.arguments.as_ref().is_none_or(is_arguments) {
            return Err(AnswerError::NoObject);
        }
        let row =
            self.approval_row(id).await?.ok_or_else(|| AnswerError::NoSuchRequest(id.into()))?;
        let request = self.request_of(&row, true).await?;
        match row.ended {
            None => match self.settle(&request, answer).await? {
                outcome
                    if outcome == answer.outcome
                        && self.edited_arguments(id).await?.is_some()
                            == answer.arguments.is_some() =>
                {
                    Ok(request)
                }
                earlier => Err(AnswerError::Ended(id.into(), earlier)),
            },
            Some((_, earlier)) => Err(AnswerError::Ended(id.into(), earlier)),
        }
    }

    /// Ends `request` with `answer` unless it has ended, and tells how it did end.
    pub(crate) async fn settle(
        &self,
        request: &ApprovalRequest,
        answer: &Answer,
    ) -> Result<ApprovalOutcome, StoreError> {
        let (id, tool, outcome) =
            (request.id.clone(), request.tool.clone(), answer.outcome.clone());
        let mut redactor = match &outcome {
            ApprovalOutcome::Denied { reason } if !reason.is_empty() => {
                self.redactor_of(&request.job).await?
            }
            _ if answer.arguments.is_some() => self.redactor_of(&request.job).await?,
            _ => Redactor::default(),
        };
        let edit = answer
            .arguments
            .clone()
            .map(|arguments| Record::ApprovalEdited { id: id.clone(), arguments });
        let edit = edit.map(|it| redact::entry(&mut redactor, Some(&request.job), &it, false));
        let mut ended = redact::entry(
            &mut redactor,
            Some(&request.job),
            &Record::ApprovalEnded { id, tool, outcome },
            false,
        );
        ended.correlation = format!("{}/{}", request.job, request.call);
        ended.trace_id = self.trace_of(&request.id).await?;
        // The remembered answer goes first and in the same commit, since the store remembers only
        // the answer to an open request.
        let mut remembered = answer.remembered(request);
        // A remembered answer is looked up by its id, so its arguments and workspace are only for display.
        if let Some(Remembered { arguments, workspace, .. }) = &mut remembered {
            let shown = match request.scope {
                // The store's own chain is never erased, so a scope's data stays in its job's.
                Some(_) => {
                    workspace.clear();
                    json!({})
                }
                None => self.as_shown(&request.id).await?.map_or(json!({}), |it| it.arguments),
            };
            *arguments = arguments.as_ref().map(|_| shown);
        }
        let remembered = remembered.map(|it| AuditEntry::of(None, &Record::AnswerRemembered(it)));
        self.push_together(remembered.into_iter().chain(edit).chain([ended]), None);
        self.sync().await?;
        Ok(self.outcome(&request.id).await?.unwrap_or(ApprovalOutcome::Withdrawn))
    }

    /// Builds a redactor with the job's patterns and placeholders, for a process that does not run
    /// the job.
    async fn redactor_of(&self, job: &str) -> Result<Redactor, StoreError> {
        let past = self.past(job).await?;
        let settings = past.iter().rev().find_map(|timed| match &timed.record {
            Record::JobStarted { settings, .. }
            | Record::JobResumed { settings: Some(settings), .. } => Some(settings),
            _ => None,
        });
        let privacy = settings.and_then(|settings| settings.get("privacy"));
        let privacy = privacy.map(PrivacySettings::deserialize).transpose()?.unwrap_or_default();
        let redactor =
            Redactor::new(&privacy, &[]).map_err(|it| StoreError::Damaged(it.to_string()))?;
        Ok(redact::recalled(redactor, past.iter().map(|timed| &timed.record)))
    }

    /// How a request ended; `None` while it is open, or before it is.
    pub(crate) async fn outcome(&self, id: &str) -> Result<Option<ApprovalOutcome>, StoreError> {
        Ok(self.approval_row(id).await?.and_then(|row| row.ended).map(|(_, outcome)| outcome))
    }

    /// The answers that hold for later calls, oldest first.
    pub async fn remembered(&self) -> Result<Vec<Remembered>, StoreError> {
        let mut answers: Vec<Remembered> =
            self.table(keys::REMEMBERED).await?.into_iter().map(|(_, it)| it).collect();
        answers.sort_by_key(|answer| answer.since);
        for answer in answers.iter_mut().filter(|it| it.scope.is_some()) {
            if let Some(request) = self.as_shown(&answer.request).await? {
                answer.arguments = answer.arguments.as_ref().map(|_| request.arguments);
                answer.workspace = request.workspace;
            }
        }
        Ok(answers)
    }

    async fn as_shown(&self, request: &str) -> Result<Option<ApprovalRequest>, StoreError> {
        let Some(row) = self.approval_row(request).await? else { return Ok(None) };
        self.request_of(&row, false).await.map(Some)
    }

    /// Forgets a remembered answer, and tells whether there was one.
    pub async fn revoke(&self, id: &str) -> Result<bool, StoreError> {
        if self.row::<Remembered>(keys::named(keys::REMEMBERED, id)).await?.is_none() {
            return Ok(false);
        }
        self.append(Record::AnswerRevoked { id: id.into() });
        self.sync().await.map(|()| true)
    }

    pub(super) async fn approval_row(&self, id: &str) -> Result<Option<ApprovalRow>, StoreError> {
        self.row(keys::named(keys::APPROVALS, id)).await
    }

    /// The trace in which a request was opened. Its answer may come from another process.
    async fn trace_of(&self, id: &str) -> Result<Option<String>, StoreError> {
        let Some(row) = self.approval_row(id).await? else { return Ok(None) };
        let entry = self.row::<AuditEntry>(keys::numbered(keys::ENTRIES, row.entry)).await?;
        Ok(entry.and_then(|entry| entry.trace_id))
    }

    /// Reads the request of `row`. With `raw`, an approver sees the call just as the model wrote
    /// it.
    pub(super) async fn request_of(
        &self,
        row: &ApprovalRow,
        raw: bool,
    ) -> Result<ApprovalRequest, StoreError> {
        match self.record_at(row.entry, raw).await? {
            Record::ApprovalRequested(request) => Ok(*request),
            _ => {
                Err(StoreError::Damaged(format!("entry {} is not an approval request", row.entry)))
            }
        }
    }

    /// The arguments that the approver has given in the place of those of the request `id`.
    pub(crate) async fn edited_arguments(&self, id: &str) -> Result<Option<Value>, StoreError> {
        let Some(entry) = self.approval_row(id).await?.and_then(|it| it.edit) else {
            return Ok(None);
        };
        match self.record_at(entry, true).await? {
            Record::ApprovalEdited { arguments, .. } => Ok(Some(arguments)),
            _ => Err(StoreError::Damaged(format!("entry {entry} holds no arguments"))),
        }
    }

    /// The record of the entry `id`, with its `raw` values or as it is shown.
    pub(super) async fn record_at(&self, id: u64, raw: bool) -> Result<Record, StoreError> {
        let missing = || StoreError::Damaged(format!("entry {id} was removed"));
        let mut entry =
            self.row::<AuditEntry>(keys::numbered(keys::ENTRIES, id)).await?.ok_or_else(missing)?;
        if raw {
            entry.raw = self.row(keys::raw(id)).await?;
        }
        entry.record()?.ok_or_else(missing)
    }
}
