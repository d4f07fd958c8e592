//! Reads a job's conversation back, a page at a time.

use flyball_actors::record::Record;
use flyball_actors::record::attempt::Sender;
use flyball_actors::record::call::CallId;
use flyball_actors::record::conversation::{Role, ToolCall};
use flyball_actors::store::StoreError;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::owner::OwnerView;
use crate::driver::UNTIL;
use crate::error::Error;
use crate::supervisor::Supervisor;

/// One message of a job's own conversation. A compaction does not change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TranscriptEntry {
    /// The message's id within its job. Later messages have higher ones.
    pub id: u64,
    /// When the message was stored.
    pub time: Timestamp,
    /// Who the message is from. `Tool` is one call's result.
    pub role: Role,
    /// For a message to the model, who or what has sent it. A person is `User` or `Posted`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Sender>,
    /// The text, with secrets masked. Only a result keeps the placeholders of personal data.
    pub text: String,
    /// The calls that a reply makes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// The call that a result belongs to: its step, and its position among the calls of the reply before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
}

/// Whether `tool` is the name of a command of the job's author, which is no part of the conversation.
fn is_authors(tool: &str) -> bool {
    let is_numbered =
        |table| tool.strip_prefix(table).is_some_and(|it: &str| it.parse::<usize>().is_ok());
    tool == UNTIL || is_numbered("setup_") || is_numbered("finish_")
}

impl TranscriptEntry {
    fn of(id: u64, time: Timestamp, record: Record) -> Option<Self> {
        let (message, by) = match record {
            Record::TurnStarted { message, by, .. }
            | Record::MessageAdded { delegate: None, message, by, .. } => (message, Some(by)),
            Record::MessageInherited { message } if message.role == Role::User => {
                (message, Some(Sender::User))
            }
            Record::MessageInherited { message } if message.role == Role::Assistant => {
                (message, None)
            }
            Record::ModelReplied { message, attempt, .. } if attempt.delegate.is_none() => {
                (message, None)
            }
            Record::CallFinished { subject, result }
                if subject.call.position().is_some() && !is_authors(&subject.tool) =>
            {
                let (text, call) = (result.plain().into(), Some(subject.call));
                return Some(Self {
                    id,
                    time,
                    role: Role::Tool,
                    by: None,
                    text,
                    calls: Vec::new(),
                    call,
                });
            }
            _ => return None,
        };
        let (text, calls) = (message.text(), message.calls().cloned().collect());
        Some(Self { id, time, role: message.role, by, text, calls, call: None })
    }
}

impl Supervisor {
    /// Up to `limit` messages of the job `id`, oldest first, from the first whose id is above `after`. Start with 0.
    pub async fn transcript(
        &self,
        id: &str,
        mut after: u64,
        limit: usize,
    ) -> Result<Vec<TranscriptEntry>, Error> {
        self.journal().sync().await?;
        self.journal().job(id).await?.ok_or_else(|| Error::NoSuchJob(id.into()))?;
        let (mut page, mut owner) = (Vec::new(), OwnerView::new(self.journal(), id));
        while page.len() < limit {
            let entries = self.journal().entries(Some(id), after).await?;
            let Some(last) = entries.last() else { break };
            after = last.seq;
            for entry in entries {
                let record = entry.record().map_err(StoreError::from)?;
                page.extend(record.and_then(|it| TranscriptEntry::of(entry.seq, entry.time, it)));
            }
        }
        page.truncate(limit);
        for entry in page.iter_mut().filter(|it| it.role != Role::Tool) {
            owner.restore(&mut entry.text).await?;
        }
        Ok(page)
    }
}
