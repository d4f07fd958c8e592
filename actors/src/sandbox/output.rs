//! Keeps the head and tail of output of any length.

use std::collections::VecDeque;

use flyball_policies::scan::{Cuts, Scanner};

/// Bytes set aside for the note that says how much was cut.
const NOTE_BYTES: usize = 48;

/// How much of the output's start is kept for `read_output`.
pub(crate) const UNCUT_BYTES: usize = 4 << 20;

pub(super) struct CallOutput {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl CallOutput {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, head: Vec::new(), tail: VecDeque::new(), total: 0 }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.head.extend(&bytes[..bytes.len().min(self.limit.max(UNCUT_BYTES) - self.head.len())]);
        self.tail.extend(&bytes[bytes.len().saturating_sub(self.limit)..]);
        self.tail.drain(..self.tail.len().saturating_sub(self.limit));
    }

    pub(super) fn uncut(&self) -> Option<String> {
        (self.total > self.limit as u64).then(|| String::from_utf8_lossy(&self.head).into_owned())
    }

    /// At most `limit` bytes of text, or the note alone if the limit is too small even for that.
    pub(super) fn into_text(mut self, scanner: &Scanner) -> String {
        self.head.truncate(self.limit);
        let whole = String::from_utf8_lossy(&self.head);
        if self.total <= self.limit as u64 && whole.len() <= self.limit {
            return whole.into_owned();
        }
        let share = self.limit.saturating_sub(NOTE_BYTES) / 2;
        let head = &self.head[..fitting(widths(&self.head), share)];
        let head = &head[..break_in(head.iter().rev()).map_or(head.len(), |at| head.len() - at)];
        let tail = &*self.tail.make_contiguous();
        let last = String::from_utf8_lossy(tail);
        let backwards = widths(tail).collect::<Vec<_>>().into_iter().rev();
        let tail = &tail[tail.len() - fitting(backwards, share)..];
        let tail = &tail[break_in(tail.iter()).map_or(0, |at| at + 1)..];

        let cut = self.total - (head.len() + tail.len()) as u64;
        let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
        // Some text beyond each cut was kept too, so the scanner can see a value that the cut would split.
        let cuts = |text, at| Cuts::new(scanner, text, at..at);
        let (end, start) = (head.len(), last.len().saturating_sub(tail.len()));
        let head = &whole[..cuts(&whole, end).before(end, 0).unwrap_or(0)];
        let tail = &last[cuts(&last, start).after(start, last.len()).unwrap_or(last.len())..];
        let cut = cut + (end - head.len() + last.len() - start - tail.len()) as u64;
        let gap = if head.is_empty() || head.ends_with('\n') { "" } else { "\n" };
        format!("{head}{gap}[... {cut} bytes cut ...]\n{tail}")
    }
}

/// For each character, its length as it came and its length once decoded.
fn widths(bytes: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    bytes.utf8_chunks().flat_map(|chunk| {
        let invalid = chunk.invalid().len();
        let replaced = (invalid > 0).then_some((invalid, char::REPLACEMENT_CHARACTER.len_utf8()));
        chunk.valid().chars().map(|c| (c.len_utf8(), c.len_utf8())).chain(replaced)
    })
}

/// How many raw bytes make whole characters of at most `room` decoded bytes.
fn fitting(widths: impl Iterator<Item = (usize, usize)>, mut room: usize) -> usize {
    widths
        .map_while(|(raw, decoded)| room.checked_sub(decoded).map(|left| room = left).map(|()| raw))
        .sum()
}

/// How far from the cut the nearest line end is, or failing that the nearest end of a word.
///
/// A scanner cannot know half of a secret, so the cut must not fall inside one. A break in the far
/// half is passed over, since it would throw away most of a very long line.
fn break_in<'a>(from_cut: impl ExactSizeIterator<Item = &'a u8> + Clone) -> Option<usize> {
    let mut near = from_cut.clone().take(from_cut.len() / 2);
    let line_end = near.clone().position(|byte| *byte == b'\n');
    line_end.or_else(|| near.position(|byte| b" \t\r\"',;".contains(byte)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn kept(bytes: &[u8], limit: usize, chunk: usize) -> String {
        let mut output = CallOutput::new(limit);
        bytes.chunks(chunk).for_each(|part| output.push(part));
        output.into_text(&Scanner::default())
    }

    #[test]
    fn bytes_that_are_not_text_are_replaced() {
        assert_eq!(kept(b"x\xfey", 100, 1), "x\u{fffd}y");
    }

    #[test]
    fn the_cut_falls_between_lines_and_is_counted() {
        let lines: String = (100..200).map(|n| format!("key-{n}\n")).collect();
        let wanted =
            "key-100\nkey-101\nkey-102\n[... 752 bytes cut ...]\nkey-197\nkey-198\nkey-199\n";
        assert_eq!(kept(lines.as_bytes(), 104, 7), wanted);
    }

    #[test]
    fn a_value_with_spaces_is_not_cut_in_two() {
        for limit in 150..200 {
            let text = kept("card 4111 1111 1111 1111 ".repeat(50).as_bytes(), limit, 64);
            assert!(!text.replace("4111 1111 1111 1111", "").contains("111 "), "{text}");
        }
    }

    #[test]
    fn one_long_line_is_cut_between_words() {
        let text = kept("secret-word ".repeat(100).as_bytes(), 150, 64);
        assert_eq!(text.matches("sec").count(), text.matches("secret-word").count(), "{text}");
        assert_eq!(text.matches("ord").count(), text.matches("secret-word").count(), "{text}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_stay_within_the_limit_however_they_arrive(
            bytes in prop::collection::vec(any::<u8>(), 0..600),
            limit in 0..400usize,
            chunk in 1..700usize,
        ) {
            let text = kept(&bytes, limit, chunk);
            prop_assert!(text.len() <= limit.max(NOTE_BYTES));
            prop_assert_eq!(text, kept(&bytes, limit, 1));
        }

        #[test]
        fn text_is_never_cut_inside_a_character(text in "[a€𝄞\n]{0,200}", limit in 0..400usize) {
            prop_assert!(!kept(text.as_bytes(), limit, 5).contains(char::REPLACEMENT_CHARACTER));
        }
    }
}
