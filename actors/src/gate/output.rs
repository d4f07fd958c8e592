//! Prepares a tool's output for a model: cuts it to size, redacts it, and marks untrusted text.

use std::sync::Arc;

use flyball_policies::injection::{ContentCategory, Inspection};
use flyball_policies::manifest::MAX_OUTPUT_BYTES;
use flyball_policies::privacy::{Redactor, Screened};
use flyball_policies::scan::{Cuts, Finding};
use flyball_policies::taint::Sink;
use sha2::{Digest, Sha256};

use super::taint::has_run;
use crate::record::call::CallResult;
use crate::record::file_view::FileUse;
use crate::record::hash::Hash;
use crate::record::provenance::Provenance;
use crate::run::tool::CheckedCall;
use crate::run::{KeptOutput, READ_OUTPUT, Run};
use crate::sandbox::UNCUT_BYTES;

/// The bytes kept free for the note that says how much was cut.
const NOTE_BYTES: usize = 64;
/// The bytes kept free for the delimiters and the reminder around untrusted text.
const WRAPPER_BYTES: usize = 1000;
/// How far a cut may move back so that it does not split a word.
const MAX_WORD_BYTES: usize = 4096;
/// How far past the limit the text is scanned: further than any finding reaches.
const SCAN_MARGIN: usize = 32 * 1024;

/// Keeps the whole output of `call` if its result is too short for it, and returns a note that
/// tells the model how to read it.
pub(super) fn keep_overflow(run: &Run, call: &CheckedCall, result: &CallResult) -> Option<String> {
    let (origin, uncut) = (call.origin(), call.attachments().uncut.take());
    let is_long = result.text.len() > room(origin, MAX_OUTPUT_BYTES);
    let all = uncut.as_deref().or(is_long.then_some(&result.text))?;
    // The scan that finds a safe end must see beyond it.
    let end = all.floor_char_boundary(UNCUT_BYTES - SCAN_MARGIN);
    let scanner = run.log.redacting(|redactor| redactor.scanner().clone());
    let text = match all.len() > end {
        true => {
            let end = Cuts::new(&scanner, all, end..end).before(end, 0).unwrap_or(0);
            format!("{}\n[The rest was too long to keep.]", &all[..end])
        }
        false => all.to_owned(),
    };
    let text = run.log.redacting(|redactor| unmasked(redactor, text));
    // The name is a hash of the content, so that a repeated call has the same result and the loop
    // detector sees the repetition.
    let name =
        hex::encode(&Sha256::new_with_prefix(&run.config.key).chain_update(&text).finalize()[..4]);
    let note = format!("\n[`{READ_OUTPUT}` gives all of it in parts, with output=\"{name}\".]");
    run.overflow.keep(KeptOutput { name, text: text.into(), origin, files: call.sources() });
    Some(note)
}

fn room(origin: ContentCategory, limit: usize) -> usize {
    if origin.is_untrusted() { limit.min(MAX_OUTPUT_BYTES - WRAPPER_BYTES) } else { limit }
}

/// Returns `result` as a model gets it, cut to `limit`. `call` is `None` if the tool never ran.
pub(super) fn presented(
    redactor: &mut Redactor,
    (tool, call): (&str, Option<&CheckedCall>),
    instruction_digests: &[Hash],
    (result, mut screened): (CallResult, Screened),
    limit: usize,
) -> CallResult {
    let call = call.filter(|_| has_run(&result));
    let category = call.map_or(ContentCategory::Tool, CheckedCall::origin);
    let limit = room(category, limit);
    let sources = call
        .filter(|_| result.is_ok())
        .map(|call| call.sources().iter().map(|path| call.name_of(path)).collect::<Vec<_>>());
    let files = sources.unwrap_or_default();
    let file = match &files[..] {
        [only] => only.to_str(),
        _ => None,
    };
    let source = match call.and_then(CheckedCall::sink) {
        Some(Sink::Fetch(url)) => url,
        _ => file.unwrap_or(tool),
    };
    let source = redactor.for_record(source).into_owned();

    let status = result.status;
    // An error of a file tool only repeats the path that was asked for.
    let is_content = call.is_some() && (result.is_ok() || category != ContentCategory::File);
    let is_instructions = call.is_some_and(|call| {
        matches!(&call.attachments().file_use, Some(FileUse::Read { hash, .. }) if instruction_digests.contains(hash))
    });
    let text = unmasked(redactor, result.text);
    let (text, findings) = limited(redactor, text, limit);
    let text = redactor.for_model(&text, &findings, file, &mut screened);
    let inspection = match is_content && !is_instructions {
        false => Inspection::of("", category, source),
        true if redactor.sends_what_it_stores() => Inspection::of(&text, category, source),
        // The stored form is inspected, since an excerpt of the sent form could end inside a
        // private value.
        true => Inspection::of(&redactor.for_record(&text), category, source),
    };
    let mut result = CallResult::new(status, inspection.wrap(&text));
    if let Some(call) = call.filter(|_| result.is_ok()) {
        result.images = std::mem::take(&mut call.attachments().images);
    }
    if call.is_some() || !screened.redacted.is_empty() {
        result.provenance =
            Some(Arc::new(Provenance { inspection, files, redacted: screened.redacted }));
    }
    result
}

/// Removes colour codes and NULs from `text` if they hide a private value from the scan, as `grep
/// --color` and UTF-16 do.
fn unmasked(redactor: &mut Redactor, text: String) -> String {
    if !text.bytes().any(|byte| matches!(byte, 0 | 0x1b)) {
        return text;
    }
    let mut pieces = text.split("\x1b[");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let last = piece.trim_start_matches(|c: char| c.is_ascii_digit() || ";:".contains(c));
        plain += last.strip_prefix(['m', 'K']).unwrap_or(piece);
    }
    plain.retain(|c| c != '\0');
    let covered =
        |text| redactor.scanner().find(text).iter().map(|it| it.range().len()).sum::<usize>();
    if covered(&plain) > covered(&text) { plain } else { text }
}

/// Cuts `text` to `limit`, but never inside a private value, and returns it with the values found.
pub(super) fn limited(
    redactor: &mut Redactor,
    mut text: String,
    limit: usize,
) -> (String, Vec<Finding>) {
    let mut findings = redactor.find(&text[..text.floor_char_boundary(limit + SCAN_MARGIN)]);
    if text.len() <= limit {
        return (text, findings);
    }
    let room = text.floor_char_boundary(limit.saturating_sub(NOTE_BYTES));
    let gap = text[..room].rfind(|c: char| c.is_whitespace() || "\",;".contains(c));
    let mut kept = gap.filter(|gap| room - gap < MAX_WORD_BYTES).unwrap_or(room);
    if let Some(first_cut) = findings.iter().position(|found| found.end > kept) {
        kept = kept.min(findings[first_cut].start);
        findings.truncate(first_cut);
    }
    let note = format!("\n[Cut: {} of {} bytes are left out.]", text.len() - kept, text.len());
    text.truncate(kept);
    (text + &note, findings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::call::CallStatus;

    fn bounded(text: String, limit: usize) -> String {
        presented(
            &mut Redactor::default(),
            ("tool", None),
            &[],
            (CallResult::new(CallStatus::Ok, text), Screened::default()),
            limit,
        )
        .text
    }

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
    fn colours_and_nuls_stay_unless_they_hide_a_value() {
        let wide: String = "card 4111 1111 1111 1111".chars().flat_map(|c| [c, '\0']).collect();
        for text in ["card 4111 \x1b[01;31m\x1b[K1111\x1b[m\x1b[K 1111 1111", &wide] {
            assert_eq!(bounded(text.into(), 256), "card [REDACTED:credit_card]");
        }
        assert_eq!(bounded("\x1b[1ma\0b".into(), 256), "\x1b[1ma\0b");
    }

    #[test]
    fn a_word_is_not_cut_in_two() {
        let cut = bounded(format!("{} {}", "a".repeat(180), "b".repeat(100)), 256);
        assert!(cut.starts_with(&format!("{}\n[Cut", "a".repeat(180))), "{cut}");
    }

    #[test]
    fn no_limit_leaves_part_of_a_value() {
        let text = format!("{}pay with 4111 1111 1111 1111 {}", "a ".repeat(90), "b ".repeat(100));
        for limit in 240..300 {
            assert!(!bounded(text.clone(), limit).contains("4111"), "{limit}");
        }
    }
}
