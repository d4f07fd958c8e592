//! The user's patterns and exact values.
//!
//! A text is searched in blocks, and a match may reach to the end of the block after its own. That
//! bounds what a stream holds back, and gives it the same matches as the whole text.

use regex::Regex;
use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::primitives::StateID;

use super::builtin::Claim;
use super::kind::{Finding, FindingKind};
use super::rules::PLACEHOLDER_OPENING;

/// A match of up to this many bytes is always found whole.
pub const LONGEST_MATCH: usize = 8192;

#[derive(Clone)]
pub(super) struct CustomPattern {
    kind: FindingKind,
    regex: Regex,
    /// `regex` cannot say whether a text ends in the beginning of a match; its automaton can.
    automaton: NFA,
}

impl CustomPattern {
    pub(super) fn new(kind: FindingKind, pattern: &str) -> Result<Self, String> {
        let regex = Regex::new(pattern).map_err(|error| error.to_string())?;
        if regex.is_match("") {
            return Err("it matches the empty text; make it require at least one character".into());
        }
        Ok(Self { kind, regex, automaton: NFA::new(pattern).map_err(|error| error.to_string())? })
    }
}

/// How far one pattern has got in one text.
pub(super) struct PatternSearch {
    pub(super) next: usize,
    block_end: usize,
    attempts: Attempts,
}

impl PatternSearch {
    pub(super) fn new() -> Self {
        Self { next: 0, block_end: LONGEST_MATCH, attempts: Attempts::default() }
    }

    /// Adds what can be decided to `claims`, and returns the position before which no more can start.
    pub(super) fn advance(
        &mut self,
        pattern: &CustomPattern,
        text: &str,
        complete: bool,
        claims: &mut Vec<Claim>,
    ) -> usize {
        let open = if complete {
            text.len()
        } else {
            self.attempts.earliest(&pattern.automaton, text.as_bytes())
        };
        loop {
            let reach = self.block_end + LONGEST_MATCH;
            let decided = text.ceil_char_boundary(if reach < text.len() {
                self.block_end
            } else {
                open.min(self.block_end)
            });
            let window = &text[..text.floor_char_boundary(reach)];
            while self.next < decided {
                let Some(found) = pattern
                    .regex
                    .find_at(window, self.next)
                    .filter(|found| found.start() < decided)
                else {
                    self.next = decided;
                    break;
                };
                let length = found.as_str().find(PLACEHOLDER_OPENING).unwrap_or(found.len());
                claims.push(Claim::Found(Finding::new(
                    pattern.kind,
                    found.start(),
                    found.start() + length,
                )));
                self.next = text.ceil_char_boundary(found.end().max(found.start() + 1));
            }
            if self.next < self.block_end {
                return self.next;
            }
            self.block_end += LONGEST_MATCH;
        }
    }

    /// Adjusts the positions after the first `bytes` of the text were dropped.
    pub(super) fn shift(&mut self, bytes: usize) {
        let starts = self.attempts.live.iter_mut().map(|(_, start)| start);
        for position in starts.chain([&mut self.next, &mut self.block_end, &mut self.attempts.read])
        {
            *position = position.saturating_sub(bytes);
        }
    }
}

/// The attempts at a match that more text could still change, oldest first. Assertions such as `\b`
/// are taken to hold, which can only make a stream wait longer.
#[derive(Default)]
struct Attempts {
    live: Vec<(StateID, usize)>,
    read: usize,
    /// For each state, the last round in which an attempt reached it.
    reached: Vec<u64>,
    round: u64,
    /// A bit for each byte that was seen to start no attempt.
    idle: [u64; 4],
}

impl Attempts {
    fn earliest(&mut self, automaton: &NFA, text: &[u8]) -> usize {
        self.reached.resize(automaton.states().len(), 0);
        let (mut stack, mut moved) = (Vec::new(), Vec::new());
        for (at, &byte) in text.iter().enumerate().skip(self.read) {
            let (word, bit) = (usize::from(byte / 64), 1 << (byte % 64));
            if self.live.is_empty() && self.idle[word] & bit != 0 {
                continue;
            }
            self.round += 1;
            for (state, start) in self.live.drain(..).chain([(automaton.start_anchored(), at)]) {
                stack.push(state);
                while let Some(state) = stack.pop() {
                    if std::mem::replace(&mut self.reached[state.as_usize()], self.round)
                        == self.round
                    {
                        continue;
                    }
                    let mut take =
                        |next: Option<StateID>| moved.extend(next.map(|next| (next, start)));
                    match automaton.state(state) {
                        State::ByteRange { trans } => {
                            take(trans.matches_byte(byte).then_some(trans.next))
                        }
                        State::Sparse(transitions) => take(transitions.matches_byte(byte)),
                        State::Dense(transitions) => take(transitions.matches_byte(byte)),
                        State::Look { next, .. } | State::Capture { next, .. } => stack.push(*next),
                        State::Union { alternates } => stack.extend(alternates),
                        State::BinaryUnion { alt1, alt2 } => stack.extend([alt1, alt2]),
                        State::Fail | State::Match { .. } => {}
                    }
                }
            }
            std::mem::swap(&mut self.live, &mut moved);
            if self.live.is_empty() {
                self.idle[word] |= bit;
            }
        }
        self.read = text.len();
        self.live.first().map_or(text.len(), |&(_, start)| start)
    }
}
