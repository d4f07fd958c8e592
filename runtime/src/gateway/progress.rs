//! How far a job of another agent has come, as a fold over its records.

use std::collections::BTreeMap;

use flyball_actors::record::Record;
use flyball_actors::record::call::{CallId, CallResult, CallStatus, Subject};
use flyball_actors::record::ending::Status;

use crate::driver::{CommandProgress, FINISH, SETUP};

/// The tool name under which the journal records the agent's process.
pub(super) const AGENT: &str = "exec";

/// The last numbers that the job has used.
#[derive(Clone, Copy, Default)]
pub(super) struct Numbers {
    pub(super) turn: u64,
    pub(super) step: u64,
    pub(super) attempt: u64,
    pub(super) message: u64,
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) setup: CommandProgress,
    /// How the agent has ended. It is `None` if the agent is to be started.
    pub(super) agent: Option<CallResult>,
    pub(super) finish: CommandProgress,
    pub(super) numbers: Numbers,
    /// The model's last text.
    pub(super) answer: String,
    /// The calls that have no result.
    pub(super) open: BTreeMap<CallId, OpenCall>,
}

pub(super) struct OpenCall {
    subject: Subject,
    is_command: bool,
    has_started: bool,
}

impl OpenCall {
    /// The record that ends a call which a crash has left open.
    pub(super) fn ending(&self) -> Record {
        let (subject, why) = (self.subject.clone(), "the job's process died");
        let result = match self.has_started {
            true => CallResult::unknown(&subject.tool, format!("it had started when {why}")),
            false => CallResult::not_run(&subject.tool, why),
        };
        Record::CallFinished { subject, result }
    }
}

impl Progress {
    pub(super) fn apply(&mut self, record: &Record) {
        let numbers = &mut self.numbers;
        match record {
            Record::TurnStarted { turn, .. } => numbers.turn = *turn,
            Record::MessageAdded { number, .. } => numbers.message = *number,
            Record::CostReserved(attempt) | Record::AttemptFailed { attempt, .. } => {
                numbers.attempt = numbers.attempt.max(attempt.number);
            }
            Record::ModelReplied { step, attempt, message, .. } => {
                (numbers.step, numbers.attempt) = (*step, numbers.attempt.max(attempt.number));
                self.answer = message.text();
            }
            Record::CallRequested { subject, .. } | Record::CommandRequested { subject, .. } => {
                numbers.step = numbers.step.max(subject.call.step());
                let is_command = matches!(record, Record::CommandRequested { .. });
                self.open.insert(
                    subject.call.clone(),
                    OpenCall { subject: subject.clone(), is_command, has_started: false },
                );
            }
            Record::CallStarted { subject, .. } | Record::CallPostponed { subject } => {
                let has_started = matches!(record, Record::CallStarted { .. });
                self.open
                    .get_mut(&subject.call)
                    .into_iter()
                    .for_each(|it| it.has_started = has_started);
            }
            Record::CallFinished { subject, result } => {
                let command = self.open.remove(&subject.call).filter(|it| it.is_command);
                command.into_iter().for_each(|_| self.command_ended(&subject.tool, result.clone()));
            }
            // Whoever resumes a job that has ended in this way wants another try.
            Record::JobEnded(ending)
                if matches!(ending.halt.status, Status::Failed | Status::Stopped) =>
            {
                self.setup.reported();
                self.finish.reported();
                self.agent.take_if(|_| !self.finish.has_begun);
            }
            _ => {}
        }
    }

    pub(super) fn command_ended(&mut self, name: &str, result: CallResult) {
        match name.split('_').next() {
            Some(SETUP) => self.setup.ended(result),
            Some(FINISH) => self.finish.ended(result),
            Some(AGENT) => {
                self.agent = Some(result).filter(|it| it.status != CallStatus::Interrupted)
            }
            _ => {}
        }
    }
}
