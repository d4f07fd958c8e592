//! Makes a tool's output fit for a model: limited, scanned and wrapped.

use std::sync::Arc;

use flyball_policies::guard::{Inspection, Origin};
use flyball_policies::manifest::MAX_OUTPUT_BYTES;
use flyball_policies::privacy::{Redactor, Screened};
use flyball_policies::scan::{Cuts, Finding};
use flyball_policies::taint::Outlet;
use sha2::{Digest, Sha256};

use super::flow::has_run;
use crate::call::CallResult;
use crate::provenance::Provenance;
use crate::run::{Kept, READ_OUTPUT, Run};
use crate::sandbox::UNCUT_BYTES;
use crate::tool::Call;

/// Room for the note on what was cut.
const NOTE_BYTES: usize = 64;
/// Room for the delimiters and the reminder.
const WRAPPER_BYTES: usize = 1000;
/// How far a cut moves back to the end of a word.
const REACH: usize = 4096;
/// How far past the limit the text is scanned: further than any finding reaches.
const OVERHANG: usize = 32 * 1024;

/// Keeps all the output of `call` if its result cannot hold that, and says how to read it.
pub(super) fn keep_overflow(run: &Run, call: &Call, result: &CallResult) -> Option<String> {
    let (origin, uncut) = (call.origin(), call.brought().uncut.take());
    let is_long = result.text.len() > room(origin, MAX_OUTPUT_BYTES);
    let all = uncut.as_deref().or(is_long.then_some(&result.text))?;
    // The scan that finds a safe end must see beyond it.
    let end = all.floor_char_boundary(UNCUT_BYTES - OVERHANG);
    let scanner = run.log.redacting(|redactor| redactor.scanner().clone());
    let text = match all.len() > end {
        true => {
            let end = Cuts::new(&scanner, all, end..end).before(end, 0).unwrap_or(0);
            format!("{}\n[The rest was too long to keep.]", &all[..end])
        }
        false => all.to_owned(),
    };
    let text = run.log.redacting(|redactor| unmasked(redactor, text));
    // Named by its content, so that a call which only repeats itself is seen to.
    let name =
        hex::encode(&Sha256::new_with_prefix(&run.terms.key).chain_update(&text).finalize()[..4]);
    let note = format!("\n[`{READ_OUTPUT}` gives all of it in parts, with output=\"{name}\".]");
    run.overflow.keep(Kept { name, text: text.into(), origin, files: call.sources() });
    Some(note)
}

fn room(origin: Origin, limit: usize) -> usize {
    if origin.is_untrusted() { limit.min(MAX_OUTPUT_BYTES - WRAPPER_BYTES) } else { limit }
}

/// `result` of `tool`, cut to `limit`. `call` is absent if it never ran.
pub(super) fn presented(
    redactor: &mut Redactor,
    (tool, call): (&str, Option<&Call>),
    result: CallResult,
    limit: usize,
) -> CallResult {
    let call = call.filter(|_| has_run(&result));
    let category = call.map_or(Origin::Tool, Call::origin);
    let limit = room(category, limit);
    let sources = call
        .filter(|_| result.is_ok())
        .map(|call| call.sources().iter().map(|path| call.name_of(path)).collect::<Vec<_>>());
    let files = sources.unwrap_or_default();
    let file = match &files[..] {
        [only] => only.to_str(),
        _ => None,
    };
    let source = match call.and_then(Call::outlet) {
        Some(Outlet::Fetch(url)) => url,
        _ => file.unwrap_or(tool),
    };
    let source = redactor.for_record(source).into_owned();

    let (status, mut screened) = (result.status, Screened::default());
    // An error of a file tool only repeats the path that was asked for.
    let is_content = call.is_some() && (result.is_ok() || category != Origin::File);
    let text = unmasked(redactor, result.text);
    let (text, findings) = limited(redactor, text, limit);
    let text = redactor.for_model(&text, &findings, file, &mut screened);
    let inspection = match is_content {
        false => Inspection::of("", category, source),
        true if redactor.sends_what_it_stores() => Inspection::of(&text, category, source),
        // An excerpt could end inside a value.
        true => Inspection::of(&redactor.for_record(&text), category, source),
    };
    let mut result = CallResult::new(status, inspection.wrap(&text));
    if let Some(call) = call.filter(|_| result.is_ok()) {
        result.images = std::mem::take(&mut call.brought().images);
    }
    if call.is_some() || !screened.redacted.is_empty() {
        result.provenance =
            Some(Arc::new(Provenance { inspection, files, redacted: screened.redacted }));
    }
    result
}

/// `text` without its colours and NULs if they hide a value from the scan, as `grep --color` and UTF-16 do.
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

/// `text`, cut to `limit` but not inside a value, and what is found in it.
pub(super) fn limited(
    redactor: &mut Redactor,
    mut text: String,
    limit: usize,
) -> (String, Vec<Finding>) {
    let mut findings = redactor.find(&text[..text.floor_char_boundary(limit + OVERHANG)]);
    if text.len() <= limit {
        return (text, findings);
    }
    let room = text.floor_char_boundary(limit.saturating_sub(NOTE_BYTES));
    let gap = text[..room].rfind(|c: char| c.is_whitespace() || "\",;".contains(c));
    let mut kept = gap.filter(|gap| room - gap < REACH).unwrap_or(room);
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
    use crate::call::CallStatus;

    fn bounded(text: String, limit: usize) -> String {
        presented(
            &mut Redactor::default(),
            ("tool", None),
            CallResult::new(CallStatus::Ok, text),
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
