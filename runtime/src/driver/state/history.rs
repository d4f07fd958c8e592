//! The messages that a model is sent, their size, and where a compaction cuts them.

use std::ops::Range;
use std::sync::Arc;

use flyball_actors::record::attempt::{Attempt, Sender};
use flyball_actors::record::conversation::{Message, Part, Role, Usage};
use flyball_actors::record::image::Image;
use flyball_policies::budget::Amount;
use flyball_policies::context;
use flyball_policies::context::{IMAGE_BYTES, InputRoom, MessageSize, Size};
use serde::Serialize;

use crate::driver::prompts;

/// The provider format whose reasoning blocks are signed together with everything before them.
pub(super) const BOUND_FORMAT: &str = "anthropic";

/// The limit on the images in one request, as Base64. It leaves room for text under the default
/// limit on a request's size.
const MAX_IMAGE_BYTES: usize = 3 << 20;

/// The parts of a request, other than the history, that decide how much of the history fits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestOverhead<'a> {
    /// The model that is likely to be asked.
    pub(crate) model: &'a str,
    pub(crate) room: InputRoom,
    /// The limit on a request's size.
    pub(crate) max_bytes: u64,
    /// The size of the system prompt and the tools.
    pub(crate) opening_bytes: u64,
    pub(crate) opening_hash: u64,
}

/// Which messages a summary replaces, and how long the summary may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    pub(crate) replaced: usize,
    pub(crate) summary_bytes: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    messages: Vec<Arc<Message>>,
    weights: Vec<MessageSize>,
    bytes: u64,
    images: u64,
    /// A version number, which changes whenever a message is altered or removed.
    pub(crate) edition: u64,
    /// The index of the user's last message, unless that is the task. Both it and the task survive
    /// a compaction.
    last_ask: Option<usize>,
    /// The index of the first message after the last summary.
    fresh: usize,
    /// How many of the last messages the hooks have yet to see.
    pub(super) unreviewed: usize,
    last_reply: Option<LastReply>,
    /// Whether a compaction has followed the reasoning of [`BOUND_FORMAT`] in the history. It is
    /// `None` if the history holds no such reasoning.
    bound: Option<bool>,
    /// Whether a call lacks its result, or a result its call. Only a damaged journal leads to that.
    pub(super) is_unpaired: bool,
}

#[derive(Clone, Debug)]
struct LastReply {
    attempt: Attempt,
    usage: Usage,
    leeway: u64,
    /// The size of this reply together with its request. It is `None` after a compaction.
    bytes: Option<u64>,
    images: u64,
}

/// The size of `value` as JSON, which is no less than that of its text.
pub(crate) fn json_size(value: &impl Serialize) -> u64 {
    flyball_actors::record::json_size(value) as u64
}

/// Returns the size of a message. An image counts by its likely tokens, not by the size of its
/// file.
fn message_size(message: &Message) -> u64 {
    let corrected = |bytes: u64, image: &Image| bytes - image.base64().len() as u64 + IMAGE_BYTES;
    message.images().fold(json_size(message), corrected)
}

fn is_of(part: &Part, wanted: &str) -> bool {
    matches!(part, Part::Opaque { format, .. } if format == wanted)
}

impl History {
    pub(crate) fn messages(&self) -> &[Arc<Message>] {
        &self.messages
    }

    /// The tokens and the cost of the last request with its reply.
    pub(crate) fn last_step(&self) -> Amount {
        self.last_reply.as_ref().map_or_else(Amount::default, |it| Amount {
            tokens: it.bytes.map_or(0, |_| it.usage.total()),
            usd: it.attempt.cost_usd,
        })
    }

    /// Estimates the size of the next request. One model's token counts are not used for another
    /// model.
    pub(crate) fn size(&self, model: &str, opening_bytes: u64) -> Size {
        let last = self.last_reply.as_ref();
        let last = last.filter(|it| it.attempt.model == model && !it.usage.estimated);
        let counted = last.and_then(|it| Some((it.usage.total(), it.bytes?, it.images)));
        let (counted_tokens, bytes, images) = counted.filter(|it| it.0 > 0).unwrap_or_default();
        Size {
            counted_tokens,
            uncounted_bytes: (opening_bytes + self.bytes).saturating_sub(bytes),
            uncounted_images: self.images.saturating_sub(images),
            leeway: last.map_or(0, |it| it.leeway),
        }
    }

    /// Whether the history holds reasoning that its provider would now refuse.
    pub(super) fn has_stale_reasoning(&self, opening_hash: u64) -> bool {
        let opened_otherwise = |it: &LastReply| it.attempt.opening_hash != opening_hash;
        self.bound.is_some_and(|cut| cut || self.last_reply.as_ref().is_some_and(opened_otherwise))
    }

    /// The format of the latest reasoning in the history.
    pub(crate) fn reasoning_format(&self) -> Option<&str> {
        let parts = self
            .messages
            .iter()
            .rev()
            .filter(|it| it.role == Role::Assistant)
            .flat_map(|it| &it.parts);
        parts
            .filter_map(|part| {
                if let Part::Opaque { format, .. } = part { Some(&format[..]) } else { None }
            })
            .next()
    }

    /// How often the model has replied since the last summary.
    pub(super) fn rounds(&self) -> usize {
        self.messages.iter().skip(self.fresh).filter(|it| it.role == Role::Assistant).count()
    }

    /// Returns where to compact, if a compaction is due and would gain anything. `overflows` counts
    /// how often in a row a request was found too large.
    pub(super) fn cut(&self, overhead: RequestOverhead<'_>, overflows: u32) -> Option<Cut> {
        let size = self.size(overhead.model, overhead.opening_bytes);
        if overflows == 0 && !overhead.room.is_tight(size) {
            return None;
        }
        // Text with many tokens per byte fills the context sooner than its size suggests.
        let total = overhead.opening_bytes + self.bytes;
        let room =
            overhead.room.bytes().min(total.saturating_mul(overhead.room.0) / size.likely().max(1));
        let room = room.min(overhead.max_bytes);
        let pinned = self.weight(0..1) + self.last_ask.map_or(0, |at| self.weight(at..at + 1));
        let mut free = room.saturating_sub(overhead.opening_bytes + pinned);
        if overflows > 0 {
            free = free.min(self.bytes.saturating_sub(pinned));
        }
        let replaced = 1 + context::cut(self.weights.get(1..)?, free / 4, free / 5 * 3);
        // Results that the model has not seen yet are not summarised as long as the request fits.
        if overflows == 0 && replaced == self.weights.len() && size.likely() <= overhead.room.0 {
            return None;
        }
        let first = if overflows > 0 { 1 } else { self.fresh.max(1) };
        let gone = (first..replaced).filter(|at| Some(*at) != self.last_ask);
        let gain: u64 = gone.map(|at| self.weights[at].bytes).sum();
        // If the prompt and the tools alone seem to fill the context, wait for the provider to say
        // so.
        let is_worth_it = gain > free / 10 && (free > 0 || overflows > 0);
        is_worth_it
            .then(|| Cut { replaced, summary_bytes: (free / 5).try_into().unwrap_or(usize::MAX) })
    }

    fn weight(&self, range: Range<usize>) -> u64 {
        self.weights.get(range).into_iter().flatten().map(|it| it.bytes).sum()
    }

    pub(super) fn push(&mut self, message: Arc<Message>, by: Option<Sender>) {
        if by.is_some_and(Sender::is_person) && !self.messages.is_empty() {
            self.last_ask = Some(self.messages.len());
        }
        // A notice stays with the round that it follows, as results do.
        let is_results = message.role == Role::Tool
            || matches!(by, Some(Sender::Stuck | Sender::Budget | Sender::Project));
        // A notice comes just before its request, when the hooks have been asked.
        let is_seen =
            message.role == Role::Assistant || (is_results && by.is_some() && self.unreviewed == 0);
        self.unreviewed = if is_seen { 0 } else { self.unreviewed + 1 };
        self.check_pairing(&message);
        let (bytes, images) = (message_size(&message), message.images().count() as u64);
        self.weights.push(MessageSize { bytes, is_results });
        self.messages.push(message);
        (self.bytes, self.images) = (self.bytes + bytes, self.images + images);
        if images > 0 {
            self.drop_old_images();
        }
    }

    /// The text of the messages that the hooks have yet to see, without the results.
    pub(crate) fn unreviewed_text(&self) -> String {
        let new = &self.messages[self.messages.len() - self.unreviewed..];
        prompts::paragraphs(new.iter().filter(|it| it.role == Role::User).map(|it| it.text()))
    }

    /// Marks all messages as seen by the hooks. `text` takes the place of [`unreviewed_text`](Self::unreviewed_text).
    pub(super) fn review(&mut self, text: Option<&str>, is_refused: bool) {
        let start = self.messages.len() - std::mem::take(&mut self.unreviewed);
        let Some(text) = text else { return };
        let is_ask = self.last_ask.take_if(|at| *at >= start).is_some();
        let (new, mut joined) = (self.messages.split_off(start), Message::from(text));
        self.weights.truncate(start);
        let has_words = new.iter().any(|it| it.role == Role::User) || !text.is_empty();
        for mut message in new {
            if message.role == Role::User {
                joined
                    .parts
                    .extend(message.images().filter(|_| !is_refused).cloned().map(Part::Image));
                joined.drawn_from.extend(message.drawn_from.iter().cloned());
                continue;
            } else if is_refused {
                Arc::make_mut(&mut message).parts.retain_mut(|part| {
                    let Part::ToolResult(result) = part else { return false };
                    result.text = prompts::WITHHELD_RESULT.into();
                    true
                });
            }
            self.push(message, None);
        }
        if has_words {
            self.push(Arc::new(joined), Some(if is_ask { Sender::User } else { Sender::Project }));
        }
        self.unreviewed = 0;
        self.recount();
    }

    /// Keeps the newest images that fit into one request. The images of the last message always
    /// stay.
    fn drop_old_images(&mut self) {
        let (mut kept, mut any) = (0, false);
        for (age, (message, weight)) in
            self.messages.iter_mut().zip(&mut self.weights).rev().enumerate()
        {
            let bytes: usize = message.images().map(|image| image.base64().len()).sum();
            kept += bytes;
            if age > 0 && bytes > 0 && kept > MAX_IMAGE_BYTES {
                Arc::make_mut(message).replace_images(prompts::OLD_IMAGE);
                (weight.bytes, any) = (message_size(message), true);
            }
        }
        if any {
            self.bound = self.bound.map(|_| true);
            self.changed();
        }
    }

    fn check_pairing(&mut self, next: &Message) {
        let calls = self.messages.last().into_iter().flat_map(|it| it.calls());
        self.is_unpaired |= !calls.map(|it| &it.id).eq(next.results().map(|it| &it.id));
    }

    pub(super) fn push_reply(&mut self, message: &Arc<Message>, attempt: &Attempt, usage: Usage) {
        self.push(Arc::clone(message), None);
        if message.parts.iter().any(|part| is_of(part, BOUND_FORMAT)) {
            self.bound.get_or_insert(false);
        }
        let bytes = Some(attempt.opening_bytes + self.bytes);
        let leeway =
            self.weights.last().map_or(0, |it| it.bytes.saturating_sub(usage.output_tokens));
        self.last_reply =
            Some(LastReply { attempt: attempt.clone(), usage, leeway, bytes, images: self.images });
    }

    /// Appends a message from another job, which may have had a different prompt and different
    /// tools.
    pub(super) fn inherit(&mut self, message: &Arc<Message>) {
        self.push(Arc::clone(message), None);
        self.unreviewed = 0;
        if message.parts.iter().any(|part| is_of(part, BOUND_FORMAT)) {
            self.bound = Some(true);
        }
    }

    pub(super) fn compact(&mut self, replaced: usize, summary: &Arc<Message>) {
        let replaced = replaced.min(self.messages.len());
        let kept = (self.messages.split_off(replaced), self.weights.split_off(replaced));
        let ask = self.last_ask.and_then(|at| self.messages.get(at).cloned());
        let kept_ask = self.last_ask.take().and_then(|at| at.checked_sub(replaced));
        self.messages.truncate(1);
        self.weights.truncate(1);
        ask.into_iter().for_each(|ask| self.push(ask, Some(Sender::User)));
        self.push(Arc::clone(summary), None);
        self.fresh = self.messages.len();
        self.last_ask = kept_ask.map(|at| self.fresh + at).or(self.last_ask);
        kept.0.first().into_iter().for_each(|first| self.check_pairing(first));
        self.messages.extend(kept.0);
        self.weights.extend(kept.1);
        self.unreviewed = 0;
        self.bound = self.bound.map(|_| true);
        self.changed();
    }

    pub(super) fn drop_reasoning(&mut self, format: &str) {
        for (message, weight) in self.messages.iter_mut().zip(&mut self.weights) {
            if message.parts.iter().any(|part| is_of(part, format)) {
                Arc::make_mut(message).parts.retain(|part| !is_of(part, format));
                weight.bytes = message_size(message);
            }
        }
        self.bound = None;
        self.changed();
    }

    fn changed(&mut self) {
        self.recount();
        self.last_reply.iter_mut().for_each(|it| it.bytes = None);
    }

    fn recount(&mut self) {
        self.edition += 1;
        self.images = self.messages.iter().flat_map(|it| it.images()).count() as u64;
        self.bytes = self.weight(0..self.weights.len());
    }
}
