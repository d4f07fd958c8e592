//! Tracks the progress of the commands in `[[setup]]` or `[[finish]]`.

use flyball_actors::record::call::{CallId, CallResult, CallStatus};
use flyball_actors::record::conversation::ToolCall;
use serde_json::json;

use super::next::Next;
use crate::settings::Chore;
use crate::tools::setup_finish;

pub(crate) const SETUP: &str = "setup";
pub(crate) const FINISH: &str = "finish";

/// How many times in a row an idempotent command from the job's settings is run again after an
/// interruption.
pub(crate) const MAX_LOST: u32 = 2;

#[derive(Clone, Debug, Default)]
pub(crate) struct CommandProgress {
    /// How many commands have succeeded.
    passed: usize,
    /// How many results there have been. Each try of a command is a separate call.
    pub(crate) tries: usize,
    /// Whether any command has been requested.
    pub(crate) has_begun: bool,
    /// The result of the next command, if it was tried and failed.
    failure: Option<CallResult>,
}

impl CommandProgress {
    /// Returns the next step for `table`, with `call` as its id, or `None` when all its commands
    /// have succeeded. Commands of `finish` are given the job's `answer`.
    pub(super) fn next(
        &self,
        table: &str,
        all: &[Chore],
        call: CallId,
        answer: Option<&str>,
    ) -> Option<Next> {
        let due = self.due(table, all, answer)?;
        Some(due.map_or_else(Next::Fail, |command| Next::RunCommand { call, command }))
    }

    /// The command of `table` to run now, or why the job fails.
    pub(crate) fn due(
        &self,
        table: &str,
        all: &[Chore],
        answer: Option<&str>,
    ) -> Option<Result<ToolCall, String>> {
        let (at, next) = (self.passed, all.get(self.passed)?);
        Some(match &self.failure {
            Some(CallResult { status: CallStatus::Unknown, .. }) if !next.idempotent => {
                Err(format!(
                    "{table}[{at}] was cut short, so its outcome is unknown. Check what it did: the next resume runs it again"
                ))
            }
            Some(CallResult { status, text, .. }) if *status != CallStatus::Unknown => {
                Err(format!("{table}[{at}] failed: {text}"))
            }
            _ => {
                let arguments = json!({ "command": next.command, "answer": answer });
                Ok(ToolCall::new(setup_finish::name(table, at), arguments))
            }
        })
    }

    pub(crate) fn ended(&mut self, result: CallResult) {
        (self.tries, self.has_begun) = (self.tries + 1, true);
        match result.status {
            CallStatus::Ok => (self.passed, self.failure) = (self.passed + 1, None),
            // The command never started, so it has not failed.
            CallStatus::Interrupted => self.failure = None,
            _ => self.failure = Some(result),
        }
    }

    /// Forgets a failure once the job has failed with it. A user who then resumes the job wants
    /// another try.
    pub(crate) fn reported(&mut self) {
        self.failure = None;
    }
}
