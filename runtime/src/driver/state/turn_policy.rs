//! Decides what follows the model's answer: a check, another turn, a correction, or the end.

use std::sync::Arc;

use flyball_actors::gate::Deferrals;
use flyball_actors::record::attempt::Sender;
use flyball_actors::record::call::{CallId, CallResult};
use flyball_policies::answer::unfenced;
use flyball_policies::reply::has_written_call;

use super::JobState;
use super::next::{Next, Situation};
use super::setup_finish::{CommandProgress, FINISH};
use crate::driver::prompts;
use crate::settings::{AutoChat, Chore};

/// Says what is wrong with an answer, in the form in which it would be delivered.
pub(crate) type ShapeCheck = Box<dyn Fn(&str) -> Result<(), String> + Send + Sync>;

/// The settings that decide whether a job continues after an answer. By default it ends at the
/// first.
#[derive(Default)]
pub(crate) struct TurnPolicy {
    pub(crate) until: Option<String>,
    pub(crate) setup: Vec<Chore>,
    pub(crate) finish: Vec<Chore>,
    pub(crate) auto_chat: Option<AutoChat>,
    /// Whether the embedding program has set an `after_turn` function.
    pub(crate) is_decided: bool,
    pub(crate) shape: Option<ShapeCheck>,
    pub(crate) max_retries: u32,
}

impl TurnPolicy {
    /// The agent whose turn has this number, if agents take turns.
    pub(crate) fn speaker(&self, turn: u64) -> Option<&str> {
        let agents = &self.auto_chat.as_ref()?.agents;
        Some(&agents[turn.checked_sub(1)?.checked_rem(agents.len() as u64)? as usize])
    }

    /// Whether the job may start turns by itself.
    pub(crate) fn goes_on(&self) -> bool {
        self.until.is_some() || self.auto_chat.is_some() || self.is_decided
    }
}

/// The results of the checks on the last answer.
#[derive(Clone, Debug, Default)]
pub(super) struct Review {
    /// How many of the job's own commands have ended since the answer. Their call ids take the
    /// unused positions of the answer's step.
    pub(super) commands: usize,
    pub(super) until: Option<CallResult>,
    /// What the `after_turn` function returned, if it was called.
    pub(super) decision: Option<Option<String>>,
    /// The progress of `[[finish]]`. Once those commands have begun, the answer is final.
    pub(super) finish: CommandProgress,
}

impl JobState {
    /// Returns the step for the next command of `[[finish]]`, if one is left.
    pub(super) fn finishing(&self, review: &Review, policy: &TurnPolicy) -> Option<Next> {
        let call = CallId::new(self.step, review.commands + review.finish.tries);
        review.finish.next(FINISH, &policy.finish, call, Some(self.final_answer(policy)))
    }

    /// Returns the job's answer. With an output schema, that is only the JSON in it.
    fn final_answer(&self, policy: &TurnPolicy) -> &str {
        if policy.shape.is_some() { unfenced(self.output().trim()) } else { self.output() }
    }

    pub(super) fn after_answer(
        &self,
        review: &Review,
        policy: &TurnPolicy,
        now: Situation<'_>,
    ) -> Next {
        if review.finish.has_begun {
            return Next::Complete(self.final_answer(policy).to_owned());
        }
        let shape = policy.shape.as_ref().map(|check| check(self.output()));
        let is_tool = |name: &str| now.offered.iter().any(|tool| tool.name == name);
        if self.answer.is_blank {
            return self.answer.reask(prompts::EMPTY_REPLY, prompts::NEVER_ANSWERED);
        } else if shape != Some(Ok(()))
            && !now.offered.is_empty()
            && has_written_call(self.output(), &is_tool)
        {
            return self.answer.reask(prompts::WRITTEN_CALL, prompts::ONLY_WRITES_CALLS);
        }
        let turn = |prompt: String, by| Next::StartTurn {
            turn: self.turn + 1,
            message: Arc::new(match (policy.speaker(self.turn + 1), policy.speaker(self.turn)) {
                (Some(agent), Some(before)) => prompts::turn_of(agent, before, &prompt).into(),
                _ => prompt.into(),
            }),
            by,
        };
        let auto_chat = policy.auto_chat.as_ref().filter(|_| !policy.is_decided);
        let stop_phrase = auto_chat.and_then(|it| it.stop_phrase.as_deref());
        let is_stopping = stop_phrase.is_some_and(|phrase| self.output().contains(phrase));
        let repeat = Next::RepeatDeferred { call: CallId::new(self.step, review.commands) };
        match (&policy.until, &review.until) {
            (Some(_), _) if now.deferrals == Deferrals::Due => return repeat,
            (Some(command), None) => {
                let call = CallId::new(self.step, review.commands);
                return Next::RunUntil { call, command: command.clone() };
            }
            (Some(_), Some(result)) if !result.is_ok() && is_stopping => {
                return Next::Fail(prompts::GAVE_UP.into());
            }
            (Some(command), Some(result)) if !result.is_ok() => {
                let prompt = auto_chat.map(|it| it.prompt.as_str());
                return turn(prompts::not_done(command, &result.text, prompt), Sender::Until);
            }
            _ => {}
        }
        match (&review.decision, auto_chat) {
            // The work is done and only the answer's format is being corrected, so no turn follows.
            _ if self.corrections.is_some() => {}
            (None, _) if policy.is_decided => return Next::Decide { turn: self.turn },
            (Some(Some(prompt)), _) => return turn(prompt.clone(), Sender::Program),
            (_, Some(auto_chat)) if policy.until.is_none() && !is_stopping => {
                return turn(auto_chat.prompt.clone(), Sender::AutoChat);
            }
            _ => {}
        }
        // A passing `until` proves that the work is done. Without one, any doubt keeps the job open.
        if policy.until.is_none() && self.delegate.is_none() {
            if self.answer.is_wrapping_up && !self.answer.has_nothing_left && !is_stopping {
                return Next::CutShort;
            } else if now.deferrals != Deferrals::None {
                return repeat;
            }
        }
        let corrections = self.corrections.unwrap_or(0);
        match shape.unwrap_or(Ok(())) {
            Ok(()) => self
                .finishing(review, policy)
                .unwrap_or_else(|| Next::Complete(self.final_answer(policy).to_owned())),
            Err(why) if corrections < policy.max_retries => Next::AddMessage {
                message: Arc::new(prompts::schema_mismatch(&why).into()),
                by: Sender::Schema,
            },
            Err(why) => Next::Fail(prompts::schema_never_met(&why, corrections + 1)),
        }
    }
}
