//! Puts the replies that the gate has refused, and their results, back into an agent's later histories.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use crate::door::Piece;

const MAX_TURNS: usize = 1024;

/// An item or a field that has passed the door.
pub(super) struct Item {
    pub(super) piece: Arc<Piece>,
    pub(super) is_models: bool,
    /// A hash of its texts, which an agent's marks for a cache do not change.
    pub(super) digest: u64,
    pub(super) offers_tools: bool,
    pub(super) result_ids: Vec<String>,
    pub(super) call_ids: Vec<String>,
    /// The end of its text.
    pub(super) text_end: String,
}

/// A reply that came only after refused ones, which the agent has not seen.
struct Turn {
    /// A hash of the history that it answered.
    before: u64,
    refused: Vec<Arc<Item>>,
    passed: Vec<Arc<Item>>,
}

#[derive(Default)]
pub(super) struct RefusedRounds {
    turns: VecDeque<Turn>,
    /// Whether the provider has given two calls one id, so that an id alone finds no reply.
    pub(super) has_repeated_ids: bool,
}

impl RefusedRounds {
    /// Remembers that the reply of `passed` items to a history of `before` came after the `refused` ones.
    pub(super) fn keep(
        &mut self,
        before: &[Arc<Item>],
        refused: Vec<Arc<Item>>,
        passed: Vec<Arc<Item>>,
    ) {
        let mut hasher = DefaultHasher::new();
        before.iter().for_each(|it| hasher.write_u64(it.digest));
        self.turns.drain(..self.turns.len().saturating_sub(MAX_TURNS));
        self.turns.push_back(Turn { before: hasher.finish(), refused, passed });
    }

    /// The agent's `items`, with what it has not seen.
    pub(super) fn put_back(&self, items: &[Arc<Item>]) -> Vec<Arc<Piece>> {
        let (mut whole, mut before) = (Vec::with_capacity(items.len()), DefaultHasher::new());
        for run in items.chunk_by(|a, b| a.is_models == b.is_models) {
            match self.turn_of(run, before.finish()) {
                None => whole.extend(run),
                Some(Turn { refused, passed, .. }) => {
                    // An agent may put a call's result before the next call of the same reply.
                    let is_here = |it: &&Arc<Item>| {
                        it.call_ids
                            .first()
                            .is_none_or(|id| run.iter().any(|own| own.call_ids.contains(id)))
                    };
                    whole.extend(refused.iter().chain(passed.iter().filter(is_here)));
                }
            }
            run.iter().for_each(|it| before.write_u64(it.digest));
        }
        whole.into_iter().map(|it| Arc::clone(&it.piece)).collect()
    }

    /// The turn of which `run`, after a history with the hash `before`, is the agent's copy.
    fn turn_of(&self, run: &[Arc<Item>], before: u64) -> Option<&Turn> {
        run.first().filter(|it| it.is_models)?;
        self.turns.iter().rfind(|turn| match (first_call(&turn.passed), first_call(run)) {
            // An id still finds a reply once the agent has dropped older messages.
            (Some(own), Some(id)) => own == id && (turn.before == before || !self.has_repeated_ids),
            (None, None) => {
                turn.before == before && text_end(run).ends_with(text_end(&turn.passed))
            }
            _ => false,
        })
    }
}

fn first_call(items: &[Arc<Item>]) -> Option<&String> {
    items.iter().find_map(|it| it.call_ids.first())
}

fn text_end(items: &[Arc<Item>]) -> &str {
    items.last().map_or("", |it| &it.text_end)
}
