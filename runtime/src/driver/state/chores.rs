//! How far the commands of `[[setup]]` or `[[finish]]` have come.

use flyball_actors::call::{CallId, CallResult, CallStatus};
use flyball_actors::conversation::ToolCall;
use serde_json::json;

use super::Next;
use crate::settings::Chore;
use crate::tools::chore;

pub(super) const SETUP: &str = "setup";
pub(super) const FINISH: &str = "finish";

#[derive(Debug, Default)]
pub(super) struct Chores {
    /// How many have passed.
    passed: usize,
    /// How many results there have been. Each try is a call of its own.
    pub(super) tries: usize,
    /// Whether any has been asked for.
    pub(super) has_begun: bool,
    /// The result of the next one, if it was tried and did not pass.
    failure: Option<CallResult>,
}

impl Chores {
    /// What is left to do of `table`, as the call `call`. Each of `finish` is given the `answer`.
    pub(super) fn next(
        &self,
        table: &str,
        all: &[Chore],
        call: CallId,
        answer: Option<&str>,
    ) -> Option<Next> {
        let (at, next) = (self.passed, all.get(self.passed)?);
        Some(match &self.failure {
            Some(CallResult { status: CallStatus::Unknown, .. }) if !next.idempotent => {
                Next::Fail(format!(
                    "{table}[{at}] was cut short, so its outcome is unknown. Check what it did: the next resume runs it again"
                ))
            }
            Some(CallResult { status, text, .. }) if *status != CallStatus::Unknown => {
                Next::Fail(format!("{table}[{at}] failed: {text}"))
            }
            _ => {
                let arguments = json!({ "command": next.command, "answer": answer });
                Next::RunChore { call, command: ToolCall::new(chore::name(table, at), arguments) }
            }
        })
    }

    pub(super) fn ended(&mut self, result: CallResult) {
        (self.tries, self.has_begun) = (self.tries + 1, true);
        match result.status {
            CallStatus::Ok => (self.passed, self.failure) = (self.passed + 1, None),
            // It never started.
            CallStatus::Interrupted => self.failure = None,
            _ => self.failure = Some(result),
        }
    }

    /// The job has failed and so told a person of it. If they resume it, they mean another try.
    pub(super) fn reported(&mut self) {
        self.failure = None;
    }
}
