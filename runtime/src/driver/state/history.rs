//! The messages that a model is sent, how large they are, and where they are cut.

use std::ops::Range;
use std::sync::Arc;

use flyball_actors::attempt::{Attempt, Sender};
use flyball_actors::conversation::{Message, Part, Role, Usage};
use flyball_actors::image::Image;
use flyball_policies::context::{self, IMAGE_BYTES, Room, Size, Weighed};
use serde::Serialize;

use crate::driver::words;

/// The format whose reasoning is signed together with all that came before it.
pub(super) const BOUND_FORMAT: &str = "anthropic";

/// The pictures in one request, as base 64. It leaves room for text under the default cap on its size.
const MAX_IMAGE_BYTES: usize = 3 << 20;

/// What a history has to fit beside.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame<'a> {
    /// The model that is likely to be asked.
    pub(crate) model: &'a str,
    pub(crate) room: Room,
    /// The system prompt and the tools.
    pub(crate) opening_bytes: u64,
}

/// Which messages a summary is to stand for, and how long it may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    pub(crate) replaced: usize,
    pub(crate) summary_bytes: usize,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    messages: Vec<Arc<Message>>,
    weights: Vec<Weighed>,
    bytes: u64,
    images: u64,
    /// Changes whenever a message is altered or removed.
    pub(crate) edition: u64,
    /// Where a person's last message is, if it is not the task. Both outlast a compaction.
    last_ask: Option<usize>,
    /// Where the messages begin that came after the last summary.
    fresh: usize,
    last_reply: Option<LastReply>,
    /// Set while the history holds reasoning of [`BOUND_FORMAT`]: whether a compaction came since.
    bound: Option<bool>,
    /// Whether a call lacks its result, or a result its call. Only a damaged journal leads to that.
    pub(super) is_unpaired: bool,
}

#[derive(Debug)]
struct LastReply {
    attempt: Attempt,
    usage: Usage,
    leeway: u64,
    /// The size of its request with it, unless that has been compacted since.
    bytes: Option<u64>,
    images: u64,
}

/// The size of `value` as JSON, which is no less than that of its text.
pub(crate) fn weigh(value: &impl Serialize) -> u64 {
    serde_json::to_vec(value).map_or(0, |json| json.len() as u64)
}

/// A picture weighs what it probably makes in tokens, however large its file is.
fn weigh_message(message: &Message) -> u64 {
    let corrected = |bytes: u64, image: &Image| bytes - image.base64().len() as u64 + IMAGE_BYTES;
    message.images().fold(weigh(message), corrected)
}

fn is_of(part: &Part, wanted: &str) -> bool {
    matches!(part, Part::Opaque { format, .. } if format == wanted)
}

impl History {
    pub(crate) fn messages(&self) -> &[Arc<Message>] {
        &self.messages
    }

    /// The tokens and the cost of the last request with its reply.
    pub(crate) fn last_step(&self) -> (u64, f64) {
        let last = self.last_reply.as_ref();
        last.map_or((0, 0.0), |it| (it.bytes.map_or(0, |_| it.usage.total()), it.attempt.cost_usd))
    }

    /// The size of the next request. What one model has counted says nothing of another.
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

    /// Whether it holds reasoning that its provider would now refuse.
    pub(super) fn has_stale_reasoning(&self, opening_bytes: u64) -> bool {
        let opened_otherwise = |it: &LastReply| it.attempt.opening_bytes != opening_bytes;
        self.bound.is_some_and(|cut| cut || self.last_reply.as_ref().is_some_and(opened_otherwise))
    }

    /// Where to cut now, if that is due and gains anything. `overflows` are a provider's complaints.
    pub(super) fn cut(&self, frame: Frame<'_>, overflows: u32) -> Option<Cut> {
        let size = self.size(frame.model, frame.opening_bytes);
        if overflows == 0 && !frame.room.is_tight(size) {
            return None;
        }
        // Text that is dense in tokens fills the room sooner than its bytes suggest.
        let total = frame.opening_bytes + self.bytes;
        let room =
            frame.room.bytes().min(total.saturating_mul(frame.room.0) / size.likely().max(1));
        let pinned = self.weight(0..1) + self.last_ask.map_or(0, |at| self.weight(at..at + 1));
        let mut free = room.saturating_sub(frame.opening_bytes + pinned);
        if overflows > 0 {
            free = free.min(self.bytes.saturating_sub(pinned));
        }
        let replaced = 1 + context::cut(self.weights.get(1..)?, free / 4, free / 5 * 3);
        // Results that the model has yet to see are sent while the request fits at all.
        if overflows == 0 && replaced == self.weights.len() && size.likely() <= frame.room.0 {
            return None;
        }
        let first = if overflows > 0 { 1 } else { self.fresh.max(1) };
        let gone = (first..replaced).filter(|at| Some(*at) != self.last_ask);
        let gain: u64 = gone.map(|at| self.weights[at].bytes).sum();
        // If the prompt and the tools alone seem to fill the room, only the provider can tell.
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
        let is_results =
            message.role == Role::Tool || matches!(by, Some(Sender::Stuck | Sender::Budget));
        self.check_pairing(&message);
        let (bytes, images) = (weigh_message(&message), message.images().count() as u64);
        self.weights.push(Weighed { bytes, is_results });
        self.messages.push(message);
        (self.bytes, self.images) = (self.bytes + bytes, self.images + images);
        if images > 0 {
            self.drop_old_images();
        }
    }

    /// Keeps the newest pictures that fit into one request. Those of the last message always stay.
    fn drop_old_images(&mut self) {
        let (mut kept, mut any) = (0, false);
        for (age, (message, weight)) in
            self.messages.iter_mut().zip(&mut self.weights).rev().enumerate()
        {
            let bytes: usize = message.images().map(|image| image.base64().len()).sum();
            kept += bytes;
            if age > 0 && bytes > 0 && kept > MAX_IMAGE_BYTES {
                Arc::make_mut(message).replace_images(words::OLD_IMAGE);
                (weight.bytes, any) = (weigh_message(message), true);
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

    /// Takes a message of another job, whose prompt and tools may have been other ones.
    pub(super) fn inherit(&mut self, message: &Arc<Message>) {
        self.push(Arc::clone(message), None);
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
        self.bound = self.bound.map(|_| true);
        self.changed();
    }

    pub(super) fn drop_reasoning(&mut self, format: &str) {
        for (message, weight) in self.messages.iter_mut().zip(&mut self.weights) {
            if message.parts.iter().any(|part| is_of(part, format)) {
                Arc::make_mut(message).parts.retain(|part| !is_of(part, format));
                weight.bytes = weigh_message(message);
            }
        }
        self.bound = None;
        self.changed();
    }

    fn changed(&mut self) {
        self.edition += 1;
        self.images = self.messages.iter().flat_map(|it| it.images()).count() as u64;
        self.bytes = self.weight(0..self.weights.len());
        self.last_reply.iter_mut().for_each(|it| it.bytes = None);
    }
}
