//! Detects a job that repeats itself without making progress.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The limits at which a job that repeats itself counts as stuck. Zero turns a check off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct StuckLimits {
    /// The most calls in a cycle that is looked for.
    pub longest_cycle: u8,
    /// The round of a cycle, or of the same answer, at which the model is warned.
    pub warn_at: u32,
    /// The round at which the job is stopped.
    pub stop_at: u32,
    /// The factor by which `warn_at` and `stop_at` grow when each round includes `wait`.
    pub wait_factor: u32,
    /// The refused or invalid calls in a row at which the job is stopped. It is warned halfway.
    pub max_refusals: u32,
}

impl Default for StuckLimits {
    fn default() -> Self {
        Self { longest_cycle: 5, warn_at: 3, stop_at: 6, wait_factor: 10, max_refusals: 10 }
    }
}

/// What became of a call, as far as loops care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallOutcome {
    Ran,
    /// The call was a `wait`.
    Waited,
    /// The call was refused or invalid.
    Refused,
}

/// What a job keeps doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoopKind {
    Cycle { calls: usize, rounds: u32 },
    Answer { turns: u32 },
    Refusals { calls: u32 },
}

/// A detected loop, and the response to it. A stop outranks a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoopFinding {
    Warn(LoopKind),
    Stop(LoopKind),
}

/// What is remembered of a job's latest calls and answers. Its size does not grow with the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentActivity {
    /// The latest calls, newest first, each with whether it was a `wait`.
    calls: VecDeque<(u64, bool)>,
    /// Entry `n` counts how many calls in a row have been the same as the call `n + 1` before them.
    repeats: Vec<u32>,
    refusals: u32,
    answer: u64,
    same_answers: u32,
    waited_this_turn: bool,
}

impl RecentActivity {
    /// Records a finished call. `call` is a fingerprint of its tool, its arguments and its result together.
    pub fn call(
        &mut self,
        limits: &StuckLimits,
        call: impl Hash,
        fate: CallOutcome,
    ) -> Option<LoopFinding> {
        let (mark, longest) = (fingerprint(call), usize::from(limits.longest_cycle));
        self.repeats.resize(longest, 0);
        for (back, repeats) in self.repeats.iter_mut().enumerate() {
            let is_echo = self.calls.get(back).is_some_and(|(earlier, _)| *earlier == mark);
            *repeats = if is_echo { repeats.saturating_add(1) } else { 0 };
        }
        self.calls.push_front((mark, fate == CallOutcome::Waited));
        self.calls.truncate(longest);
        self.waited_this_turn |= fate == CallOutcome::Waited;
        self.refusals =
            if fate == CallOutcome::Refused { self.refusals.saturating_add(1) } else { 0 };

        let kind = LoopKind::Refusals { calls: self.refusals };
        let refusals = judge(kind, self.refusals, limits.max_refusals / 2, limits.max_refusals);
        let cycles = (1..=self.calls.len()).filter_map(|calls| self.cycle(limits, calls));
        cycles.chain(refusals).min_by_key(|finding| matches!(finding, LoopFinding::Warn(_)))
    }

    /// Records the answer that ends a turn.
    pub fn answer(&mut self, limits: &StuckLimits, text: &str) -> Option<LoopFinding> {
        let mark = fingerprint(text.trim());
        let earlier = if mark == self.answer { self.same_answers } else { 0 };
        (self.answer, self.same_answers) = (mark, earlier.saturating_add(1));
        let waited = std::mem::take(&mut self.waited_this_turn);
        limits.judge(LoopKind::Answer { turns: self.same_answers }, self.same_answers, waited)
    }

    /// The finding if the latest call closes a round of a cycle of so many `calls`.
    fn cycle(&self, limits: &StuckLimits, calls: usize) -> Option<LoopFinding> {
        let (repeats, length) = (self.repeats[calls - 1], calls as u32);
        // A cycle that only repeats a shorter one has already been judged as the shorter one.
        let is_multiple = (1..calls).any(|shorter| {
            calls.is_multiple_of(shorter) && self.repeats[shorter - 1] as usize + shorter >= calls
        });
        if is_multiple || repeats == 0 || !repeats.is_multiple_of(length) {
            return None;
        }
        let rounds = (repeats / length).saturating_add(1);
        let waits = self.calls.iter().take(calls).any(|(_, waited)| *waited);
        limits.judge(LoopKind::Cycle { calls, rounds }, rounds, waits)
    }
}

impl StuckLimits {
    /// Judges a loop of so many `rounds`. One round is no repetition, whatever the limits say.
    fn judge(&self, kind: LoopKind, rounds: u32, waits: bool) -> Option<LoopFinding> {
        let scaled = |limit: u32| limit.saturating_mul(if waits { self.wait_factor } else { 1 });
        judge(kind, rounds, scaled(self.warn_at), scaled(self.stop_at)).filter(|_| rounds > 1)
    }
}

fn judge(kind: LoopKind, count: u32, warn_at: u32, stop_at: u32) -> Option<LoopFinding> {
    if stop_at > 0 && count >= stop_at {
        Some(LoopFinding::Stop(kind))
    } else {
        (warn_at > 0 && count == warn_at).then_some(LoopFinding::Warn(kind))
    }
}

/// Hashes a call or an answer. Another build may hash differently, which at worst restarts a count.
pub fn fingerprint(what: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    hasher.finish()
}

impl std::fmt::Display for LoopKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cycle { calls: 1, rounds } => {
                write!(f, "the same call has had the same result {rounds} times in a row")
            }
            Self::Cycle { calls, rounds } => {
                write!(
                    f,
                    "the same {calls} calls have had the same results {rounds} times in a row"
                )
            }
            Self::Answer { turns } => write!(f, "the answer has been the same for {turns} turns"),
            Self::Refusals { calls } => write!(f, "{calls} calls in a row were refused or invalid"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the calls that earn a warning, and of the one that stops the job. The call 0 waits.
    fn watch(
        limits: &StuckLimits,
        calls: impl Iterator<Item = u32>,
    ) -> (Vec<usize>, Option<usize>) {
        let (mut watch, mut warnings) = (RecentActivity::default(), Vec::new());
        for (number, call) in (1..=500).zip(calls) {
            match watch.call(
                limits,
                call,
                if call == 0 { CallOutcome::Waited } else { CallOutcome::Ran },
            ) {
                Some(LoopFinding::Stop(_)) => return (warnings, Some(number)),
                Some(LoopFinding::Warn(_)) => warnings.push(number),
                None => {}
            }
        }
        (warnings, None)
    }

    #[test]
    fn a_cycle_of_up_to_five_calls_is_warned_at_its_third_round_and_stopped_at_its_sixth() {
        let limits = StuckLimits::default();
        for length in 1..=5 {
            let calls = [8, 9].into_iter().chain((1..=length as u32).cycle());
            assert_eq!(watch(&limits, calls), (vec![2 + 3 * length], Some(2 + 6 * length)));
        }
        assert_eq!(watch(&limits, [1, 1, 2].into_iter().cycle()), (vec![9], Some(18)));
        assert_eq!(watch(&limits, (1..=6).cycle()), (vec![], None));
    }

    #[test]
    fn polling_whose_results_change_is_progress() {
        let limits = StuckLimits::default();
        assert_eq!(watch(&limits, (1..).flat_map(|result| [0, result])), (vec![], None));
        assert_eq!(watch(&limits, (1..).flat_map(|result| [result; 2])), (vec![], None));
    }

    #[test]
    fn a_round_that_waits_has_a_longer_leash_that_still_ends() {
        let limits = StuckLimits::default();
        assert_eq!(watch(&limits, [1, 0].into_iter().cycle()), (vec![60], Some(120)));
        assert_eq!(watch(&limits, [0].into_iter().chain([1; 9])), (vec![4], Some(7)));
    }

    #[test]
    fn the_limits_can_be_set_or_turned_off() {
        let wide = StuckLimits { longest_cycle: 7, warn_at: 2, stop_at: 4, ..Default::default() };
        assert_eq!(watch(&wide, (1..=7).cycle()), (vec![14], Some(28)));
        let off = StuckLimits { warn_at: 0, stop_at: 0, ..Default::default() };
        assert_eq!(watch(&off, [1].into_iter().cycle()), (vec![], None));
    }

    #[test]
    fn ten_refusals_in_a_row_stop_the_job_however_they_differ() {
        let (limits, mut watch) = (StuckLimits::default(), RecentActivity::default());
        let fate = |number| if number == 4 { CallOutcome::Ran } else { CallOutcome::Refused };
        let found: Vec<_> =
            (1..=14).filter_map(|n| Some((n, watch.call(&limits, n, fate(n))?))).collect();
        let kind = |calls| LoopKind::Refusals { calls };
        assert_eq!(found, [(9, LoopFinding::Warn(kind(5))), (14, LoopFinding::Stop(kind(10)))]);
    }

    #[test]
    fn the_same_answer_turn_after_turn_is_a_loop() {
        let (limits, mut watch) = (StuckLimits::default(), RecentActivity::default());
        let answers = ["a", "a", "b", "b\n", "b", "b", "b", "b"];
        let found: Vec<_> = answers.iter().filter_map(|it| watch.answer(&limits, it)).collect();
        let kind = |turns| LoopKind::Answer { turns };
        assert_eq!(found, [LoopFinding::Warn(kind(3)), LoopFinding::Stop(kind(6))]);
    }
}
