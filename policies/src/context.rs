//! How large the next request is, and where a history that outgrows its context is cut.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

/// The bytes in a token of prose or code, rounded down so that estimates err on the high side.
const USUAL_BYTES: u64 = 3;
/// The tokens that a provider adds by itself, such as the preamble for tools and the marks between messages.
const OVERHEAD: u64 = 1024;

/// The tokens that a picture probably makes.
pub const IMAGE_TOKENS: u64 = 2000;
/// The bytes that a picture counts as in the size of a history.
pub const IMAGE_BYTES: u64 = IMAGE_TOKENS * USUAL_BYTES;
/// The most tokens that a provider is known to count for a picture: OpenAI's gpt-4o-mini, for eight tiles.
pub const MAX_IMAGE_TOKENS: u64 = 50_000;

/// The input of a request: what a provider has counted, and what it has not seen yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    /// The tokens of the last request with its reply, as the provider reported them.
    pub counted_tokens: u64,
    /// The bytes that were added since the last report, or all bytes if there was no report.
    pub uncounted_bytes: u64,
    /// How many more tokens the last reply can count as input than it did as output.
    pub leeway: u64,
    /// The pictures that were added since the last report.
    pub uncounted_images: u64,
}

impl Size {
    /// The tokens that the request probably has.
    pub fn likely(self) -> u64 {
        self.counted_tokens.saturating_add(estimate(self.uncounted_bytes))
    }

    /// The most tokens that the request can have, which a cost limit reserves. No token is shorter than a byte.
    pub fn at_most(self) -> u64 {
        let overhead = if self.counted_tokens == 0 { OVERHEAD } else { self.leeway };
        let added = self.uncounted_bytes.saturating_add(self.uncounted_images * MAX_IMAGE_TOKENS);
        self.counted_tokens.saturating_add(added).saturating_add(overhead)
    }
}

/// The tokens that so many bytes probably make.
pub fn estimate(bytes: u64) -> u64 {
    bytes.div_ceil(USUAL_BYTES)
}

/// The size of one message of a history.
#[derive(Clone, Copy, Debug)]
pub struct MessageSize {
    pub bytes: u64,
    /// Whether the message holds tool results, which must stay with the calls before them.
    pub is_results: bool,
}

/// The tokens of a context that are left for input once the reply has its room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputRoom(pub u64);

impl InputRoom {
    /// Whether the history should be compacted before a request of that `size`.
    pub fn is_tight(self, size: Size) -> bool {
        size.likely() > self.0 / 5 * 4
    }

    /// The bytes that probably fill the room.
    pub fn bytes(self) -> u64 {
        self.0.saturating_mul(USUAL_BYTES)
    }
}

/// The limits that a provider's errors have stated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatedLimits {
    pub context: Option<u64>,
    pub output: Option<u64>,
}

const STATED_CONTEXT: &str = concat!(
    r"(?i)(?:maximum (?:context|prompt|model) length (?:is|of)|context (?:size|length|window|limit)(?: is| of|:| \()",
    r"|maximum number of tokens allowed \(|token limit:|\(TPM\): Limit|\(\d+ of|\d tokens >|\+ \d+ >) ?([\d,]{4,})",
);
const STATED_OUTPUT: &str = concat!(
    r"(?i)max_?(?:completion_|output_?|new_)?tokens\b[^\n]{0,80}?",
    r"(?:at most|: \d+ >|\[1,|less than or equal to|<=|between 1 and|maximum (?:value )?(?:is|of)|limit of)\W{0,2}([\d,]{3,})",
);

impl StatedLimits {
    /// Takes the limits that `error` states, which `is_of_context` or not. Returns whether one is lower than was known.
    pub fn learn(&mut self, error: &str, is_of_context: bool) -> bool {
        static PATTERNS: LazyLock<[Option<Regex>; 2]> =
            LazyLock::new(|| [STATED_OUTPUT, STATED_CONTEXT].map(|it| Regex::new(it).ok()));
        let found = PATTERNS[usize::from(is_of_context)].as_ref().and_then(|it| it.captures(error));
        let stated =
            found.and_then(|it| it[1].replace(',', "").parse().ok()).filter(|it| *it >= 256);
        let known = if is_of_context { &mut self.context } else { &mut self.output };
        let is_lower = stated.is_some_and(|new| known.is_none_or(|old| new < old));
        *known = if is_lower { stated } else { *known };
        is_lower
    }
}

/// How many of the oldest `messages` to summarise, so that whole rounds of at most `keep` bytes stay.
///
/// The latest round, whose results the model has yet to see, stays if it is no larger than `fits`.
pub fn cut(messages: &[MessageSize], keep: u64, fits: u64) -> usize {
    let (mut cut, mut tail) = (messages.len(), 0u64);
    for (at, message) in messages.iter().enumerate().rev() {
        tail = tail.saturating_add(message.bytes);
        if tail > if cut == messages.len() { fits.max(keep) } else { keep } {
            break;
        }
        if !message.is_results {
            cut = at;
        }
    }
    cut
}

/// The largest length at which texts of these `sizes` can be capped to fit `total` together.
pub fn fair_share(sizes: impl IntoIterator<Item = usize>, total: usize) -> usize {
    let mut sizes: Vec<_> = sizes.into_iter().collect();
    sizes.sort_unstable();
    let mut left = total;
    for (at, size) in sizes.iter().enumerate() {
        let share = left / (sizes.len() - at);
        if *size > share {
            return share;
        }
        left -= size;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn history(messages: &[(u64, bool)]) -> Vec<MessageSize> {
        messages.iter().map(|&(bytes, is_results)| MessageSize { bytes, is_results }).collect()
    }

    #[test]
    fn the_latest_round_stays_whole_if_it_can_fit_at_all() {
        let rounds = history(&[(10, false), (90, true), (10, false), (90, true)]);
        assert_eq!([200, 199, 95].map(|keep| cut(&rounds, keep, 100)), [0, 2, 2]);
        assert_eq!(cut(&rounds, 95, 99), 4);
    }

    #[test]
    fn a_reservation_takes_each_uncounted_byte_for_a_token() {
        let size =
            Size { counted_tokens: 1000, uncounted_bytes: 300, leeway: 20, uncounted_images: 0 };
        assert_eq!((size.likely(), size.at_most()), (1100, 1320));
        assert_eq!(Size { uncounted_images: 2, ..size }.at_most(), 101_320);
        assert!(InputRoom(1300).is_tight(size) && !InputRoom(1400).is_tight(size));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_cut_never_parts_results_from_their_calls(
            messages in proptest::collection::vec((1..50u64, any::<bool>()), 0..20),
            keep in 0..300u64,
        ) {
            let kept = &messages[cut(&history(&messages), keep, 0)..];
            prop_assert!(kept.first().is_none_or(|(_, is_results)| !is_results));
            prop_assert!(kept.iter().map(|(bytes, _)| bytes).sum::<u64>() <= keep);
        }

        #[test]
        fn a_fair_share_is_the_largest_that_fits(
            sizes in proptest::collection::vec(0..100usize, 0..12),
            total in 0..600usize,
        ) {
            let capped = |cap: usize| sizes.iter().map(|size| cap.min(*size)).sum::<usize>();
            let share = fair_share(sizes.iter().copied(), total);
            prop_assert!(capped(share) <= total);
            prop_assert!(share == usize::MAX || capped(share + 1) > total);
        }
    }

    #[test]
    fn a_limit_is_read_from_each_hosts_words() {
        for (error, is_of_context, limit) in [
            (
                "This model's maximum context length is 8192 tokens. However, you requested 33000 tokens",
                true,
                Some(8192),
            ),
            ("prompt is too long: 210000 tokens > 200000 maximum", true, Some(200_000)),
            (
                "request (3000 tokens) exceeds the available context size (2048 tokens)",
                true,
                Some(2048),
            ),
            (
                "The input token count (9000) exceeds the maximum number of tokens allowed (4096).",
                true,
                Some(4096),
            ),
            (
                "Request too large for m on tokens per min (TPM): Limit 30,000, Requested 45000.",
                true,
                Some(30_000),
            ),
            (
                "max_tokens: 32768 > 8192, which is the maximum allowed number of output tokens",
                false,
                Some(8192),
            ),
            (
                "max_tokens is too large: 32768. This model supports at most 16384 completion tokens",
                false,
                Some(16_384),
            ),
            (
                "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
                false,
                Some(8192),
            ),
            ("the request has 40000 tokens", true, None),
        ] {
            let mut limits = StatedLimits::default();
            assert_eq!(limits.learn(error, is_of_context), limit.is_some(), "{error}");
            assert_eq!(
                (limits.context.or(limits.output), limits.learn(error, is_of_context)),
                (limit, false),
                "{error}"
            );
        }
    }
}
