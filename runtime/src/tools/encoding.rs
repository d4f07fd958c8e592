//! Guesses the encoding of a file or a download that does not state one.

use chardetng::EncodingDetector;
use encoding_rs::{Encoding, UTF_8};

/// How much text the guess rests on. The detector is slow, and more would hardly change its answer.
const SAMPLE_BYTES: usize = 64 << 10;

/// With this many valid characters beyond ASCII for each stray byte, a text is surely UTF-8.
const VALID_PER_STRAY_BYTE: usize = 4;

/// The likeliest encoding of `bytes`. If `is_cut`, they may end in the middle of a character.
pub(super) fn guess(bytes: &[u8], is_cut: bool) -> &'static Encoding {
    match str::from_utf8(bytes) {
        Ok(_) => return UTF_8,
        Err(error) if is_cut && error.error_len().is_none() => return UTF_8,
        Err(_) => {}
    }
    // The detector rules out UTF-8 at the first stray byte, though a log or a merge can leave one.
    let (mut valid, mut stray) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        valid += chunk.valid().chars().filter(|letter| !letter.is_ascii()).count();
        stray += chunk.invalid().len();
    }
    if valid >= VALID_PER_STRAY_BYTE * stray {
        return UTF_8;
    }
    // Only text in an encoding of several bytes a character is often valid UTF-8 by chance.
    let detected = detect(bytes, is_cut);
    if detected.is_single_byte() && valid >= stray { UTF_8 } else { detected }
}

fn detect(bytes: &[u8], is_cut: bool) -> &'static Encoding {
    let (mut detector, mut room) = (EncodingDetector::new(), SAMPLE_BYTES);
    for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.is_ascii()) {
        let line = &line[Encoding::ascii_valid_up_to(line).saturating_sub(64)..];
        detector.feed(&line[..line.len().min(room)], false);
        room = room.saturating_sub(line.len());
        if room == 0 {
            break;
        }
    }
    if room > 0 && !is_cut {
        // Without this, the detector would take the last byte for the start of a longer character.
        detector.feed(b"\n", true);
    }
    detector.guess(None, false)
}
