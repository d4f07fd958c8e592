//! The limit on a result's size.

/// Room for the note on what was cut.
const NOTE_BYTES: usize = 64;
/// How far a cut moves back to the end of a word. Half a secret could no longer be recognised.
const REACH: usize = 4096;

/// `text`, cut to at most `limit` bytes with a note that says so.
pub(super) fn bounded(mut text: String, limit: usize) -> String {
    if text.len() <= limit {
        return text;
    }
    let room = text.floor_char_boundary(limit.saturating_sub(NOTE_BYTES));
    let gap = text[..room].rfind(|c: char| c.is_whitespace() || "\",;".contains(c));
    let kept = gap.filter(|gap| room - gap < REACH).unwrap_or(room);
    let note = format!("\n[Cut: {} of {} bytes are left out.]", text.len() - kept, text.len());
    text.truncate(kept);
    text + &note
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_cut_between_characters_and_says_how_much_is_missing() {
        for limit in 256..262 {
            let cut = bounded("€".repeat(200), limit);
            let kept = cut.find('\n').unwrap();
            assert!(
                cut.len() <= limit && cut.contains(&format!("{} of 600 bytes", 600 - kept)),
                "{cut}"
            );
        }
    }

    #[test]
    fn a_word_is_not_cut_in_two() {
        let cut = bounded(format!("{} {}", "a".repeat(180), "b".repeat(100)), 256);
        assert!(cut.starts_with(&format!("{}\n[Cut", "a".repeat(180))), "{cut}");
    }
}
