//! The steps of a conversation, and what they depend on beside the journal.

use std::sync::Arc;

use flyball_actors::gate::Deferrals;
use flyball_actors::record::attempt::Sender;
use flyball_actors::record::call::CallId;
use flyball_actors::record::conversation::{Message, ToolCall};
use flyball_actors::record::ending::Halt;

use super::history::{Cut, RequestOverhead};
use crate::door::ToolSchema;

/// What the driver knows of the present run.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub(crate) overhead: RequestOverhead<'a>,
    pub(crate) offered: &'a [ToolSchema],
    /// Whether the next reply may be longer than the last, which was cut off.
    pub(crate) has_more_room: bool,
    /// The calls whose approval requests got no answer in time. It is known only after an answer.
    pub(crate) deferrals: Deferrals,
    pub(crate) has_hooks: bool,
}

/// What a driver does next.
#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    StartTurn {
        turn: u64,
        message: Arc<Message>,
        by: Sender,
    },
    AddMessage {
        message: Arc<Message>,
        by: Sender,
    },
    /// Asks the hooks about the messages that no request has held yet.
    ReviewRequest,
    Compact(Cut),
    DropReasoning {
        format: &'static str,
    },
    AskModel {
        step: u64,
    },
    RunCalls {
        step: u64,
        reply: Arc<Message>,
    },
    RunUntil {
        call: CallId,
        command: String,
    },
    /// Runs a command of `[[setup]]` or `[[finish]]`.
    RunCommand {
        call: CallId,
        command: ToolCall,
    },
    /// Asks the `after_turn` function whether another turn follows.
    Decide {
        turn: u64,
    },
    /// Makes a call again whose approval request got no answer in time, under the id `call`.
    RepeatDeferred {
        call: CallId,
    },
    /// Stops the job, whose answer came after a notice to wrap up, unless there is room again.
    CutShort,
    /// Ends a conversation whose request is too large, with this error.
    NoRoom(String),
    Fail(String),
    Stop(Halt),
    Complete(String),
}
