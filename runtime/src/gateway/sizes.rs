//! Bounds the tokens of a request by what the provider has counted for earlier ones.

use std::collections::VecDeque;
use std::sync::Arc;

use flyball_policies::context::Size;

use super::recent::Recent;
use crate::door::{Piece, RawBody};

/// An agent can have this many conversations under way before their requests are bounded by their bytes alone.
const REMEMBERED_REQUESTS: usize = 16;
/// The tokens that a provider may add around new items.
const LEEWAY: u64 = 32;

#[derive(Default)]
pub(super) struct Sizes {
    counted: VecDeque<Counted>,
    /// The tokens of each stored response with all before it, and the provider's id for it, by the id that the agent got.
    stored: Recent<String, (String, u64)>,
}

struct Counted {
    fields: Vec<u64>,
    history: Vec<u64>,
    tokens: u64,
}

fn ids(pieces: &[Arc<Piece>]) -> Vec<u64> {
    pieces.iter().map(|it| it.id).collect()
}

fn size_of<'a>(counted_tokens: u64, new: impl Iterator<Item = &'a Arc<Piece>>) -> Size {
    let (uncounted_bytes, uncounted_images) =
        new.map(|it| it.size()).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    Size { counted_tokens, uncounted_bytes, uncounted_images, leeway: LEEWAY }
}

impl Sizes {
    /// The size of `body`, which continues a stored response of `stored` tokens.
    pub(super) fn of(&self, body: &RawBody, stored: u64) -> Size {
        let alone = size_of(stored, body.fields.iter().chain(&body.history));
        let after = |earlier: &Counted| {
            let same =
                earlier.history.iter().zip(&body.history).take_while(|(a, b)| **a == b.id).count();
            let fields = body.fields.iter().filter(|it| !earlier.fields.contains(&it.id));
            size_of(earlier.tokens, fields.chain(&body.history[same..]))
        };
        let bounds = self.counted.iter().filter(|_| stored == 0).map(after);
        bounds
            .min_by_key(|it| it.at_most())
            .filter(|it| it.at_most() < alone.at_most())
            .unwrap_or(alone)
    }

    /// Notes that the provider has counted `tokens` for `body`.
    pub(super) fn count(&mut self, body: &RawBody, tokens: u64) {
        self.counted.truncate(REMEMBERED_REQUESTS);
        self.counted.push_front(Counted {
            fields: ids(&body.fields),
            history: ids(&body.history),
            tokens,
        });
    }

    pub(super) fn store(&mut self, [given, own]: [&str; 2], tokens: u64) {
        self.stored.insert(given.into(), (own.into(), tokens), given.len() + own.len());
    }

    pub(super) fn stored(&mut self, id: &str) -> Option<(String, u64)> {
        self.stored.get(id)
    }
}
