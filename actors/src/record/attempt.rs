//! One request to a model, as the journal tells of it.

use flyball_policies::context::StatedLimits;
use flyball_policies::named_enum;
use serde::{Deserialize, Serialize};

use super::call::CallId;

/// One try at getting a reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    /// The `delegate` call whose conversation made the attempt, or `None` for the job's own
    /// conversation.
    #[serde(rename = "within", skip_serializing_if = "Option::is_none")]
    pub delegate: Option<CallId>,
    /// Which of the requests that another agent has under way at once this is, from 1. It is 0 in Flyball's own loop.
    #[serde(skip_serializing_if = "is_zero")]
    pub lane: u32,
    /// The attempt's number in its conversation, from 1.
    pub number: u64,
    pub model: String,
    /// The size of the system prompt and the tools.
    pub opening_bytes: u64,
    /// A short hash of the system prompt and the tools, which signed reasoning is bound to.
    pub opening_hash: u64,
    /// What the attempt cost. In a reservation, this is the most that it can cost.
    pub cost_usd: f64,
    /// In a reservation under a limit on tokens, the most input and output that the attempt can use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_tokens: Option<(u64, u64)>,
    /// In a failure, the limits that the model's provider has stated so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stated: Option<StatedLimits>,
    /// In a reply that a hook has withheld, the reason that the model is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// In a reply, whether a hook has written the whole answer, so that it continues no earlier part.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_rewritten: bool,
}

/// Names a series of attempts that are made one after the other.
pub(crate) type Series = (Option<CallId>, u32);

impl Attempt {
    pub(crate) fn series(&self) -> Series {
        (self.delegate.clone(), self.lane)
    }
}

fn is_zero(lane: &u32) -> bool {
    *lane == 0
}

named_enum! {
    /// Who or what has put a message to the model.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Sender {
        /// The task, or a message that a run was started with.
        #[default]
        User = "user",
        /// A message that was put into the job from outside its run.
        Posted = "posted",
        /// The conversation that delegated the task.
        Parent = "parent",
        /// The output of a failing `until`.
        Until = "until",
        /// The prompt of `[auto_chat]`.
        AutoChat = "auto_chat",
        /// The program's function that decides after each turn.
        Program = "program",
        /// What is wrong with an answer that does not fit its schema.
        Schema = "schema",
        /// A warning that the model repeats itself.
        Stuck = "stuck",
        /// A notice that a budget is about to end, or that it has been raised since.
        Budget = "budget",
        /// Why a reply was no answer, or that it was cut off and must be continued.
        Incomplete = "incomplete",
        /// The results of calls whose approval requests were answered late.
        Approval = "approval",
        /// The project's instructions for a folder in which the model has begun to work.
        Project = "project",
        /// The reason for which a hook has refused a reply.
        Hook = "hook",
    }
}

impl Sender {
    /// Whether a person wrote the message.
    #[doc(hidden)]
    pub fn is_person(self) -> bool {
        matches!(self, Self::User | Self::Posted)
    }
}
