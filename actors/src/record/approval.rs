//! The questions that the gate asks about calls, and their answers.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use flyball_policies::manifest::SideEffect;
use flyball_policies::verdict::Decision;
use flyball_policies::{command, duration, named_enum, taint};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::call::CallId;
use super::hash::Hash;
use super::outside::WaitingCall;

/// How long a job waits for an answer, and what it does without one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ApprovalSettings {
    /// How long the job waits for an answer. Zero does not wait at all.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub timeout: Duration,
    /// What the job does when that time passes without an answer.
    pub on_timeout: OnTimeout,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(60), on_timeout: OnTimeout::Defer }
    }
}

named_enum! {
    /// What a job does when nobody answers in time.
    #[non_exhaustive]
    pub enum OnTimeout {
        /// The call is refused for now, and the job goes on. The request stays open, and the job parks
        /// for it rather than complete, unless `until` passes.
        Defer = "defer",
        /// The call is denied, and the job goes on.
        Deny = "deny",
        /// The call is denied, and the job stops.
        Stop = "stop",
        /// The request stays open, and the job waits for it with no process.
        Park = "park",
    }
}

/// A request to approve one call with its arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The id by which the request is answered. A restart does not change it.
    pub id: String,
    /// The job that asks.
    pub job: String,
    /// The call that needs approval.
    pub call: CallId,
    /// The name of the called tool.
    pub tool: String,
    /// All of the call's arguments.
    pub arguments: Value,
    /// The most that the tool can do.
    pub side_effect: SideEffect,
    /// The rule that raised the question.
    pub reason: String,
    /// Who made the call: `model`, `program`, or a tool's name.
    pub caller: String,
    /// What the call would do, such as the diff of a file.
    pub preview: Option<String>,
    /// The job's workspace.
    pub workspace: PathBuf,
    /// The job's user or tenant.
    pub scope: Option<String>,
    /// When the request was first opened.
    pub opened: Timestamp,
    /// The ids under which an answer to the request would be remembered.
    pub(crate) memory: MemoryKeys,
    /// The fingerprint of the file that the preview shows. Requests of the first release have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) digest: Option<Hash>,
}

impl ApprovalRequest {
    /// The leading words of each command in the call, such as `cargo test`. There are none if such words would
    /// cover too much, as with `rm` or `bash`, or if the job has a scope, whose data must not outlast it.
    pub fn leading_words(&self) -> Vec<String> {
        let line = self.arguments["command"]
            .as_str()
            .filter(|_| self.scope.is_none() && self.reason != taint::RULE);
        line.and_then(|line| command::leading_words(line, &self.workspace)).unwrap_or_default()
    }
}

/// The ids that a remembered answer has, for this very call and for its whole tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryKeys {
    pub(crate) call: String,
    pub(crate) tool: String,
}

impl MemoryKeys {
    /// `paths` are the resolved ones, so that an answer does not follow a link that has changed since.
    pub(crate) fn new(
        place: (&std::path::Path, Option<&str>),
        tool: &str,
        arguments: &Value,
        paths: &[PathBuf],
    ) -> Self {
        let tool = short_digest(&json!([place.0.to_string_lossy(), place.1, tool]));
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        Self { call: short_digest(&json!([tool, arguments, paths])), tool }
    }

    /// The id of a grant for the commands of this tool that start with any of `commands`.
    pub(crate) fn of_commands(&self, commands: &[String]) -> String {
        short_digest(&json!([self.tool, commands]))
    }
}

/// Returns a digest of 128 bits. A model chooses the arguments, and must not find two that share an
/// answer.
pub(crate) fn short_digest(value: &Value) -> String {
    hex::encode(&Sha256::digest(value.to_string())[..16])
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalOutcome {
    /// The call may run.
    Granted,
    /// The call may not run.
    Denied {
        /// What the model is told.
        #[serde(rename = "denial")]
        reason: String,
    },
    /// Nobody answered, which denies.
    TimedOut,
    /// The call ended without needing an answer.
    Withdrawn,
}

impl std::fmt::Display for ApprovalOutcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Granted => "granted",
            Self::Denied { .. } => "denied",
            Self::TimedOut => "timed out",
            Self::Withdrawn => "withdrawn",
        })
    }
}

/// An answer to an [`ApprovalRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub(crate) outcome: ApprovalOutcome,
    reach: AnswerScope,
    pub(crate) arguments: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum AnswerScope {
    Once,
    Arguments,
    LeadingWords,
    Tool,
}

impl Answer {
    /// Lets the call run.
    pub fn grant() -> Self {
        Self::once(ApprovalOutcome::Granted)
    }

    /// Lets the call run with `arguments` in the place of its own. They are checked and judged again, and the model is
    /// told of them. Such an answer is never remembered.
    pub fn grant_with(arguments: Value) -> Self {
        Self { arguments: Some(arguments), ..Self::grant() }
    }

    /// Refuses the call. The model sees `reason`.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self::once(ApprovalOutcome::Denied { reason: reason.into() })
    }

    /// Remembers the answer for that tool with those arguments, in that workspace and scope.
    #[must_use]
    pub fn always(self) -> Self {
        Self { reach: AnswerScope::Arguments, ..self }
    }

    /// Remembers the answer for every call of that tool, in that workspace and scope.
    #[must_use]
    pub fn always_for_tool(self) -> Self {
        Self { reach: AnswerScope::Tool, ..self }
    }

    /// Remembers a grant for the request's [leading words](ApprovalRequest::leading_words), in that
    /// workspace. If it has none, or this is a denial, it is as [`always`](Self::always).
    #[must_use]
    pub fn always_for_leading_words(self) -> Self {
        Self { reach: AnswerScope::LeadingWords, ..self }
    }

    pub(crate) fn once(outcome: ApprovalOutcome) -> Self {
        Self { outcome, reach: AnswerScope::Once, arguments: None }
    }

    /// What this answer to `request` leaves to be remembered.
    pub(crate) fn remembered(&self, request: &ApprovalRequest) -> Option<Remembered> {
        let granted = self.outcome == ApprovalOutcome::Granted;
        let has_words = granted && self.reach == AnswerScope::LeadingWords;
        let commands = if has_words { request.leading_words() } else { Vec::new() };
        let (memory, own) = (&request.memory, || Some(request.arguments.clone()));
        let (id, arguments) = match self.reach {
            _ if self.arguments.is_some() => return None,
            _ if !commands.is_empty() => (memory.of_commands(&commands), own()),
            _ if granted && request.reason == "confirmation:first_time" => {
                (memory.tool.clone(), None)
            }
            AnswerScope::Once => return None,
            AnswerScope::Arguments | AnswerScope::LeadingWords => (memory.call.clone(), own()),
            AnswerScope::Tool => (memory.tool.clone(), None),
        };
        Some(Remembered {
            id,
            commands,
            request: request.id.clone(),
            decision: if granted { Decision::Allow } else { Decision::Deny },
            tool: request.tool.clone(),
            arguments,
            workspace: request.workspace.clone(),
            scope: request.scope.clone(),
            since: Timestamp::now(),
        })
    }
}

/// An answer that holds for later calls, until it is revoked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Remembered {
    /// The id by which the answer is revoked.
    pub id: String,
    /// The id of the request that it answered.
    pub request: String,
    /// Whether the answer allows or denies.
    pub decision: Decision,
    /// The name of the tool that the answer covers.
    pub tool: String,
    /// The arguments that it covers; `None` covers all.
    pub arguments: Option<Value>,
    /// If not empty, the answer also covers the commands that start with these words, as grants do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    /// The only workspace in which the answer holds.
    pub workspace: PathBuf,
    /// The only scope in which the answer holds.
    pub scope: Option<String>,
    /// When the answer was given.
    pub since: Timestamp,
}

/// Answers a job's approval requests. Any `async` closure from request to [`Answer`] is one.
#[async_trait]
pub trait Approver: Send + Sync {
    /// Answers one request. The future is dropped if the request ends first, by its timeout or by
    /// an answer from elsewhere.
    async fn decide(&self, request: ApprovalRequest) -> Answer;

    /// Gives the result of a call that is answered from outside, such as a person's answer to `ask_user`. With
    /// `None`, the call waits for a reply from elsewhere. The future is dropped if one comes first.
    async fn reply_to(&self, _call: WaitingCall) -> Option<String> {
        None
    }

    /// Whether a person has the requests before them now. While that holds, a request waits for up to a
    /// day, unless the job sets `approval.timeout`.
    fn is_attended(&self) -> bool {
        false
    }
}

#[async_trait]
impl<F, Fut> Approver for F
where
    F: Fn(ApprovalRequest) -> Fut + Send + Sync,
    Fut: Future<Output = Answer> + Send,
{
    async fn decide(&self, request: ApprovalRequest) -> Answer {
        self(request).await
    }
}

impl ApprovalRequest {
    /// Why the call asks, in words, where no grant and no tier would change that.
    pub fn explanation(&self) -> Option<&'static str> {
        (self.reason == flyball_policies::taint::RULE).then_some(flyball_policies::taint::REASON)
    }
}
