//! Seeded mutation of sample inputs, for the tests of each parser that is Flyball's own.
//!
//! A test makes the same few cases in each run. With `FLYBALL_FUZZ=SECONDS` it goes on for that
//! long, from the seed `FLYBALL_SEED` or a new one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

const QUICK_CASES: u64 = 1500;
const LARGEST_CASE: usize = 64 << 10;

#[rustfmt::skip]
const MARKS: &[&str] = &[
    "\n", "\r", "\r\n", "\n\n", "\0", "\t", " ", "\"", "'", "\\", "\\\n", "{", "}", "[", "]", "(", ")",
    ":", ",", ";", "&", "|", "$", "`", "#", "@", "=", "/", "-", ".", "%0a", "é", "€", "𝄞", "\u{feff}",
    "\u{a0}", "\u{1b}[1m",
];

/// The values that replace a word, a number or a quoted text.
#[rustfmt::skip]
const VALUES: &[&str] = &[
    "", "0", "1", "-1", "65536", "4294967295", "9223372036854775807", "18446744073709551615",
    "18446744073709551616", "1e308", "0.5", "null", "true", "false", "[]", "{}", "[null]", "[{}]",
    "\"\"", "\"{\"", "\"{}\"", "\"é\"", "\"\\u0000\"", "\"\\ud800\"", "\"../..\"", "\"100y\"",
    "\"9999-12-30T00:00:00Z\"", "\"-009999-01-03T00:00:00Z\"",
];

/// Gives `check` the samples and then changed copies of them, and names the input if it panics.
///
/// `check` tells whether the parser took the input. It must take each sample, and refuse some copy.
pub(crate) fn fuzz(samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8], &mut Rng) -> bool) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let lasting = number("FLYBALL_FUZZ").map(Duration::from_secs);
    let seed = number("FLYBALL_SEED").or(lasting.map(|_| fastrand::u64(..))).unwrap_or(1);
    let samples: Vec<_> = samples.iter().map(AsRef::as_ref).collect();
    let (mut dice, start) = (Rng::with_seed(seed), Instant::now());
    let mut takes = |input: &[u8], dice: &mut Rng| {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(input, dice)));
        outcome.unwrap_or_else(|_| panic!("with the seed {seed}, on {}", input.escape_ascii()))
    };
    for sample in &samples {
        assert!(takes(sample, &mut dice), "a sample is refused: {}", sample.escape_ascii());
    }
    let (mut cases, mut taken) = (0, 0);
    while cases < QUICK_CASES || lasting.is_some_and(|lasting| start.elapsed() < lasting) {
        let mut input = pick(&mut dice, &samples).to_vec();
        for _ in 0..*pick(&mut dice, &[1, 1, 1, 2, 2, 3, 6]) {
            let other = *pick(&mut dice, &samples);
            mutate(&mut input, other, &mut dice);
        }
        (cases, taken) = (cases + 1, taken + u64::from(takes(&input, &mut dice)));
    }
    println!("seed {seed}: {cases} cases, of which {taken} were taken");
    assert!(0 < taken && taken < cases, "the cases try only one side of the parser");
}

fn pick<'a, T>(dice: &mut Rng, among: &'a [T]) -> &'a T {
    &among[dice.usize(..among.len())]
}

fn mutate(input: &mut Vec<u8>, other: &[u8], dice: &mut Rng) {
    let start = dice.usize(..=input.len());
    let most = *pick(dice, &[1, 8, 200]);
    let stretch = start..input.len().min(start + dice.usize(1..=most));
    let (token, line) = (token_at(input, start), line_at(input, start));
    let there = dice.usize(..=other.len());
    let (range, new) = match dice.u8(..12) {
        0 => (start..input.len().min(start + 1), vec![dice.u8(..)]),
        1 => (stretch, Vec::new()),
        2 => (start..input.len(), Vec::new()),
        3 | 4 => (start..start, pick(dice, MARKS).as_bytes().to_vec()),
        5 => (start..start, input[stretch].repeat(*pick(dice, &[1, 3, 200]))),
        6 => (line, Vec::new()),
        7 => (line.start..line.start, other[line_at(other, there)].to_vec()),
        8 => (token, other[token_at(other, there)].to_vec()),
        _ => (token, pick(dice, VALUES).as_bytes().to_vec()),
    };
    input.splice(range, new);
    input.truncate(LARGEST_CASE);
}

fn around(input: &[u8], at: usize, ends: impl Fn(&u8) -> bool) -> std::ops::Range<usize> {
    let start = input[..at].iter().rposition(&ends).map_or(0, |before| before + 1);
    start..input[at..].iter().position(ends).map_or(input.len(), |length| at + length)
}

fn token_at(input: &[u8], at: usize) -> std::ops::Range<usize> {
    around(input, at, |byte| b" \r\n{}[]:,".contains(byte))
}

fn line_at(input: &[u8], at: usize) -> std::ops::Range<usize> {
    let line = around(input, at, |byte| *byte == b'\n');
    line.start..input.len().min(line.end + 1)
}
