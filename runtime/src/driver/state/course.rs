//! What follows when the model has answered.

use std::sync::Arc;

use flyball_actors::attempt::Sender;
use flyball_actors::call::{CallId, CallResult};
use flyball_policies::answer::Shape;

use super::chores::{Chores, FINISH};
use super::{JobState, Next};
use crate::driver::words;
use crate::settings::{AutoChat, Chore};

/// What a job's settings say about going on. The default ends at the first answer.
#[derive(Debug, Default)]
pub(crate) struct Course {
    pub(crate) until: Option<String>,
    pub(crate) setup: Vec<Chore>,
    pub(crate) finish: Vec<Chore>,
    pub(crate) auto_chat: Option<AutoChat>,
    /// Whether the program has a function that decides.
    pub(crate) is_decided: bool,
    pub(crate) shape: Option<Shape>,
    pub(crate) max_retries: u32,
}

impl Course {
    /// Whether the job may start turns by itself.
    pub(crate) fn goes_on(&self) -> bool {
        self.until.is_some() || self.auto_chat.is_some() || self.is_decided
    }
}

/// What has been found out about the last answer.
#[derive(Debug, Default)]
pub(super) struct Review {
    /// The author's commands that have ended since. They take the free positions of its step.
    pub(super) commands: usize,
    pub(super) until: Option<CallResult>,
    /// What the program has said, if it was asked.
    pub(super) decision: Option<Option<String>>,
    /// Once these have begun, the answer stands.
    pub(super) finish: Chores,
}

impl JobState {
    /// The next of `[[finish]]`, if one is left.
    pub(super) fn finishing(&self, review: &Review, course: &Course) -> Option<Next> {
        let call = CallId::new(self.step, review.commands + review.finish.tries);
        review.finish.next(FINISH, &course.finish, call, Some(self.final_answer(course)))
    }

    /// Of an answer that has a shape, only the JSON.
    fn final_answer(&self, course: &Course) -> &str {
        course.shape.as_ref().and_then(|it| it.check(&self.output).ok()).unwrap_or(&self.output)
    }

    pub(super) fn after_answer(&self, review: &Review, course: &Course) -> Next {
        if review.finish.has_begun {
            return Next::Complete(self.final_answer(course).to_owned());
        }
        let turn = |prompt: String, by| Next::StartTurn {
            turn: self.turn + 1,
            message: Arc::new(prompt.into()),
            by,
        };
        let auto_chat = course.auto_chat.as_ref().filter(|_| !course.is_decided);
        let stop_phrase = auto_chat.and_then(|it| it.stop_phrase.as_deref());
        let is_stopping = stop_phrase.is_some_and(|phrase| self.output.contains(phrase));
        match (&course.until, &review.until) {
            (Some(command), None) => {
                let call = CallId::new(self.step, review.commands);
                return Next::RunUntil { call, command: command.clone() };
            }
            (Some(_), Some(result)) if !result.is_ok() && is_stopping => {
                return Next::Fail(words::GAVE_UP.into());
            }
            (Some(command), Some(result)) if !result.is_ok() => {
                let prompt = auto_chat.map(|it| it.prompt.as_str());
                return turn(words::not_done(command, &result.text, prompt), Sender::Until);
            }
            _ => {}
        }
        match (&review.decision, auto_chat) {
            // The job was over, and only the form of its answer is being mended.
            _ if self.corrections.is_some() => {}
            (None, _) if course.is_decided => return Next::Decide { turn: self.turn },
            (Some(Some(prompt)), _) => return turn(prompt.clone(), Sender::Program),
            (_, Some(auto_chat)) if course.until.is_none() && !is_stopping => {
                return turn(auto_chat.prompt.clone(), Sender::AutoChat);
            }
            _ => {}
        }
        let corrections = self.corrections.unwrap_or(0);
        match course.shape.as_ref().map_or(Ok(&*self.output), |shape| shape.check(&self.output)) {
            Ok(output) => {
                self.finishing(review, course).unwrap_or_else(|| Next::Complete(output.to_owned()))
            }
            Err(why) if corrections < course.max_retries => Next::AddMessage {
                message: Arc::new(words::misfit(&why).into()),
                by: Sender::Schema,
            },
            Err(why) => Next::Fail(words::never_fitted(&why, corrections + 1)),
        }
    }
}
