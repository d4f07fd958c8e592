use proptest::prelude::*;
use proptest::sample::select;

use super::*;

/// The text and findings that come out of a stream that is fed pieces of these sizes in turn.
fn streamed(scanner: &Scanner, text: &str, sizes: &[usize]) -> (String, Vec<Finding>) {
    let (mut stream, mut rest, mut all) = (Stream::new(scanner), text, Vec::new());
    for size in sizes.iter().cycle() {
        if rest.is_empty() {
            break;
        }
        let (piece, after) = rest.split_at(rest.ceil_char_boundary(*size));
        all.push(stream.push(piece));
        rest = after;
    }
    all.push(stream.finish());
    let (mut out, mut findings) = (String::new(), Vec::new());
    for Settled { text, findings: new } in all {
        findings.extend(
            new.iter().map(|it| Finding::new(it.kind, out.len() + it.start, out.len() + it.end)),
        );
        out += &text;
    }
    (out, findings)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_stream_finds_what_the_whole_text_has_wherever_it_is_split(
        parts in prop::collection::vec((select(pieces()), select(&["", " ", "\n", ", "][..])), 0..40),
        sizes in prop::collection::vec(prop_oneof![1..4usize, 1..200usize], 1..8),
        patterns: bool,
    ) {
        let text: String = parts.iter().flat_map(|(piece, gap)| [piece.as_str(), gap]).collect();
        let scanner = if patterns { with_patterns() } else { Scanner::default() };
        prop_assert_eq!(streamed(&scanner, &text, &sizes), (text.clone(), scanner.find(&text)));
    }

    #[test]
    fn so_it_does_in_noise(
        text in "(password|key|://|-----BEGIN |sk-|eyJ|DE89|[0-9]{1,5}|[a-zA-Z]{1,3}|[ -/:-@\\\\\n]|[é€\u{a0}–]){0,80}",
        sizes in prop::collection::vec(1..9usize, 1..4),
    ) {
        let scanner = Scanner::default();
        prop_assert_eq!(streamed(&scanner, &text, &sizes), (text.clone(), scanner.find(&text)));
    }
}

#[test]
fn prose_is_held_back_by_no_more_than_its_last_word() {
    let (mut stream, mut shown, mut sent) = (Stream::new(&with_patterns()), String::new(), 0);
    for word in "The tests are green now, and I have written it all down.".split_inclusive(' ') {
        shown += &stream.push(word).text;
        assert!(shown.len() >= sent, "{shown}");
        sent += word.len();
    }
}

#[test]
fn hostile_text_cannot_make_a_stream_hold_much() {
    for unit in ["a", "1 ", "eyJ", "password=", "BEGIN NOTE", &key_lines()] {
        let (mut stream, mut held) = (Stream::new(&with_patterns()), 0);
        let piece = unit.repeat(1000 / unit.len());
        for _ in 0..100 {
            held = held + piece.len() - stream.push(&piece).text.len();
            assert!(held < 32 * 1024, "{unit}");
        }
    }
}

#[test]
fn fuzzed_text_is_found_alike_in_a_stream_and_no_cut_splits_a_finding() {
    let scanner = with_patterns();
    let samples: Vec<_> = marked().iter().map(|(_, text)| unmarked(text)).collect();
    crate::mutation::fuzz(&samples, |bytes, dice| {
        let text = &*String::from_utf8_lossy(bytes);
        let (found, sizes) = (scanner.find(text), [dice.usize(1..9), dice.usize(1..200)]);
        assert_eq!(streamed(&scanner, text, &sizes), (text.to_owned(), found.clone()));
        assert!(found.iter().all(|it| !text[it.range()].is_empty()));
        assert!(found.is_sorted_by(|first, next| first.end <= next.start));

        let cut = text.floor_char_boundary(dice.usize(..=text.len()));
        let moved = Cuts::new(&scanner, text, cut..cut).before(cut, 0).unwrap_or(0);
        assert!(text.is_char_boundary(moved));
        // A cut looks only as far as the longest value reaches.
        let is_clean = found.iter().all(|it| it.end <= moved || moved <= it.start);
        assert!(is_clean || text.len() > 16 << 10, "cut at {moved}");
        !found.is_empty()
    });
}
