//! Puts the model's answer together from its replies, and decides what to do about one that is
//! incomplete.

use std::sync::Arc;

use flyball_actors::record::attempt::Sender;
use flyball_actors::record::conversation::Message;
use flyball_policies::reply::without_nothing_left;

use super::next::Next;
use crate::door::closes_reasoning;
use crate::driver::prompts;

/// How often in a row the model is asked again after a reply that was no answer.
const MAX_REASKS: u32 = 2;
/// How often an answer that was cut off is continued.
const MAX_CONTINUATIONS: u32 = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Answer {
    /// The model's last text, after that of the replies which it continues.
    pub(super) text: String,
    /// The text that the next reply continues.
    continued: String,
    /// Whether the last reply had no text of its own.
    pub(super) is_blank: bool,
    reasks: u32,
    continuations: u32,
    /// Whether a notice to wrap up is the last word on the budget.
    pub(super) is_wrapping_up: bool,
    /// Whether the model has said since then, in this turn, that its work is complete.
    pub(super) has_nothing_left: bool,
}

impl Answer {
    /// Takes the text of a reply.
    pub(super) fn replied(&mut self, reply: &Message) {
        let (text, has_calls) = (reply.text(), reply.calls().next().is_some());
        if closes_reasoning(reply) {
            self.continued.clear();
        }
        self.is_blank = text.trim().is_empty();
        if has_calls {
            self.start_anew();
            self.has_nothing_left = false;
        }
        // A table's rows start alike, so only a repeat of nearly all the text shows a new start.
        let repeated = text.bytes().zip(self.continued.bytes()).take_while(|(a, b)| a == b).count();
        let is_restart = repeated * 10 >= self.continued.len() * 9;
        self.text = if is_restart { text } else { format!("{}{text}", self.continued) };
        if let Some(rest) =
            without_nothing_left(&self.text).filter(|_| self.is_wrapping_up && !has_calls)
        {
            (self.text, self.has_nothing_left) = (rest.to_owned(), true);
        }
    }

    /// Counts a request to complete the last reply, which `was_cut_off` or was no answer.
    pub(super) fn asked_again(&mut self, was_cut_off: bool) {
        if was_cut_off && !self.is_blank {
            (self.continued, self.continuations) = (self.text.clone(), self.continuations + 1);
        } else {
            self.reasks += 1;
            if !was_cut_off {
                self.continued.clear();
            }
        }
    }

    /// Makes the next reply the start of an answer.
    pub(super) fn start_anew(&mut self) {
        self.continued.clear();
        self.allow_more_tries();
    }

    pub(super) fn allow_more_tries(&mut self) {
        (self.reasks, self.continuations) = (0, 0);
    }

    /// The step after a reply that was cut off, and cannot be given more room.
    pub(super) fn after_cut_off(&self) -> Next {
        match self.is_blank {
            true => self.reask(prompts::THINK_LESS, prompts::CUT_OFF),
            false if self.continuations < MAX_CONTINUATIONS => ask(prompts::CONTINUE),
            false => Next::Fail(prompts::CUT_OFF.into()),
        }
    }

    /// Tells the model `why` its reply is no answer, or fails with `failure` if it was told often enough.
    pub(super) fn reask(&self, why: &str, failure: &str) -> Next {
        if self.reasks < MAX_REASKS { ask(why) } else { Next::Fail(failure.into()) }
    }
}

fn ask(text: &str) -> Next {
    Next::AddMessage { message: Arc::new(text.into()), by: Sender::Incomplete }
}

#[cfg(test)]
mod tests {
    use flyball_actors::record::conversation::Part;

    use super::*;

    fn joined(first: &str, second: &Message) -> String {
        let mut answer = Answer::default();
        answer.replied(&first.into());
        answer.asked_again(true);
        answer.replied(second);
        answer.text
    }

    #[test]
    fn a_continuation_replaces_only_text_that_it_repeats_or_shows_to_be_reasoning() {
        let [one, two, three] = [1, 2, 3].map(|n| format!("{}{n}\n", "INSERT INTO t ".repeat(4)));
        let (start, whole) = (one.clone() + &two, one + &two + &three);
        assert_eq!(joined(&start, &three.into()), whole);
        assert_eq!(joined(&start, &whole.clone().into()), whole);
        let mut closing = Message::from("Yes.");
        closing
            .parts
            .push(Part::Opaque { format: "think_tags".into(), data: "so.</think>".into() });
        assert_eq!(joined("Let me see, ", &closing), "Yes.");
    }
}
