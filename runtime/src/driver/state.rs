//! A job's conversation as a fold over its records, and the step that comes next. No I/O.

use std::collections::VecDeque;
use std::sync::Arc;

use flyball_actors::call::CallResult;
use flyball_actors::conversation::{Message, Part, Role, ToolResult};
use flyball_actors::record::Record;

#[derive(Debug, Default)]
pub(crate) struct JobState {
    /// What the model is sent. Every call in it has its result, but for those of the last message.
    pub(crate) messages: Vec<Arc<Message>>,
    /// The model's last words.
    pub(crate) output: String,
    /// Messages that wait for their turn.
    inbox: VecDeque<Arc<Message>>,
    turn: u64,
    step: u64,
    phase: Phase,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    BetweenTurns,
    AwaitsReply,
    AwaitsResults(Arc<Message>, Vec<Option<CallResult>>),
    /// The answer broke off at the limit on output. It is not kept, and a resume asks again.
    CutOff,
}

/// What a driver does next.
#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    StartTurn { turn: u64, message: Arc<Message> },
    AskModel { step: u64 },
    RunCalls { step: u64, reply: Arc<Message> },
    FailCutOff,
    Complete,
}

impl JobState {
    pub(crate) fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut state = Self::default();
        records.into_iter().for_each(|record| state.apply(record));
        state
    }

    pub(crate) fn next(&self) -> Next {
        match (&self.phase, self.inbox.front()) {
            (Phase::AwaitsResults(reply, _), _) => {
                Next::RunCalls { step: self.step, reply: Arc::clone(reply) }
            }
            (_, Some(message)) => {
                Next::StartTurn { turn: self.turn + 1, message: Arc::clone(message) }
            }
            (Phase::AwaitsReply, None) => Next::AskModel { step: self.step + 1 },
            (Phase::CutOff, None) => Next::FailCutOff,
            (Phase::BetweenTurns, None) => Next::Complete,
        }
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        match record {
            Record::JobStarted { settings, .. } => {
                let task = settings["task"].as_str().filter(|task| !task.trim().is_empty());
                self.inbox.extend(task.map(|task| Arc::new(task.into())));
            }
            Record::JobResumed { .. } if matches!(self.phase, Phase::CutOff) => {
                self.phase = Phase::AwaitsReply;
            }
            Record::MessageInherited { message } => self.messages.push(Arc::clone(message)),
            Record::MessageReceived { message } => self.inbox.push_back(Arc::clone(message)),
            Record::TurnStarted { turn, message } => {
                self.inbox.pop_front();
                self.messages.push(Arc::clone(message));
                (self.turn, self.phase) = (*turn, Phase::AwaitsReply);
                self.output.clear();
            }
            Record::ModelReplied { step, message, cut_off, .. } => {
                (self.step, self.output) = (*step, message.text());
                self.phase = match message.calls().count() {
                    0 if *cut_off => Phase::CutOff,
                    0 => Phase::BetweenTurns,
                    calls => Phase::AwaitsResults(Arc::clone(message), vec![None; calls]),
                };
                if !matches!(self.phase, Phase::CutOff) {
                    self.messages.push(Arc::clone(message));
                }
            }
            Record::CallFinished { subject, result } if subject.call.step() == self.step => {
                subject.call.position().into_iter().for_each(|at| self.answer(at, result.clone()));
            }
            _ => {}
        }
    }

    /// Takes the result of the call at `position` in the present step.
    pub(crate) fn answer(&mut self, position: usize, result: CallResult) {
        let Phase::AwaitsResults(reply, results) = &mut self.phase else { return };
        if let Some(place) = results.get_mut(position) {
            place.get_or_insert(result);
        }
        if results.iter().all(Option::is_some) {
            let parts = reply
                .calls()
                .zip(results.drain(..).flatten())
                .map(|(call, result)| Part::ToolResult(ToolResult::of(call, result)));
            self.messages.push(Arc::new(Message::new(Role::Tool, parts.collect())));
            self.phase = Phase::AwaitsReply;
        }
    }
}

#[cfg(test)]
mod tests {
    use flyball_actors::call::{CallId, CallStatus, Subject};
    use flyball_actors::conversation::{ToolCall, Usage};
    use serde_json::json;

    use super::*;

    fn in_first_turn() -> JobState {
        let message = Arc::new(Message::from("task"));
        let mut state = JobState::of([&Record::MessageReceived { message: Arc::clone(&message) }]);
        assert_eq!(state.next(), Next::StartTurn { turn: 1, message: Arc::clone(&message) });
        state.apply(&Record::TurnStarted { turn: 1, message });
        state
    }

    fn replied(step: u64, parts: Vec<Part>, cut_off: bool) -> Record {
        let message = Arc::new(Message::new(Role::Assistant, parts));
        Record::ModelReplied { step, message, usage: Usage::default(), cut_off }
    }

    fn finished(position: usize, text: &str) -> Record {
        let subject = Subject { call: CallId::new(1, position), tool: "t".into(), labels: vec![] };
        Record::CallFinished { subject, result: CallResult::new(CallStatus::Ok, text) }
    }

    #[test]
    fn results_stand_in_the_order_of_their_calls_and_before_a_new_message() {
        let mut state = in_first_turn();
        let call = Part::ToolCall(ToolCall::new("t", json!({})));
        state.apply(&replied(1, vec![call.clone(), call], false));
        state.apply(&Record::MessageReceived { message: Arc::new("also".into()) });
        state.apply(&finished(1, "second"));
        assert!(matches!(state.next(), Next::RunCalls { step: 1, .. }));
        state.apply(&finished(0, "first"));
        let texts: Vec<_> = state.messages[2].results().map(|it| it.text.as_str()).collect();
        assert_eq!(texts, ["first", "second"]);
        assert!(matches!(state.next(), Next::StartTurn { turn: 2, .. }));
    }

    #[test]
    fn a_reply_without_calls_completes_the_job() {
        let mut state = in_first_turn();
        assert_eq!(state.next(), Next::AskModel { step: 1 });
        state.apply(&replied(1, vec![Part::Text("done".into())], false));
        assert_eq!((state.next(), state.output.as_str()), (Next::Complete, "done"));
    }

    #[test]
    fn an_answer_that_was_cut_off_fails_the_job_and_a_resume_asks_again() {
        let mut state = in_first_turn();
        state.apply(&replied(1, vec![Part::Text("The ans".into())], true));
        assert_eq!(state.next(), Next::FailCutOff);
        state.apply(&Record::JobResumed { changes: Vec::new(), settings: None });
        assert_eq!((state.next(), state.messages.len()), (Next::AskModel { step: 2 }, 1));
    }
}
