//! Has the model summarise the older part of a history, in a request that fits.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use flyball_actors::record::Record;
use flyball_actors::record::conversation::{Message, Part, Role};
use flyball_actors::record::ending::Halt;
use flyball_actors::run::Run;
use flyball_policies::context::fair_share;
use flyball_policies::scan::{Cuts, Scanner};

use super::model_caller::{ContextFull, ModelCaller, ModelQuery, Purpose};
use super::prompts;
use super::state::{Cut, JobState, json_size};
use crate::door;

/// How often the transcript is halved when the provider finds it too large.
const MAX_HALVINGS: u32 = 8;
/// The limit on the transcript, however large the context is.
const MAX_RECORD_BYTES: usize = 2 << 20;
/// A summary may always be this long.
const MIN_SUMMARY_BYTES: usize = 400;
const GAP: &str = "\n[... left out ...]\n";

/// Asks for a summary of the messages before `cut`, and returns the compaction's record.
pub(super) async fn write(
    run: &Run,
    caller: &mut ModelCaller,
    state: &mut JobState,
    cut: Cut,
) -> Result<Record, Halt> {
    static SYSTEM: LazyLock<Arc<str>> = LazyLock::new(|| prompts::SUMMARISER.into());
    let messages = state.history.messages();
    let took_unseen = cut.replaced == messages.len();
    let pieces = messages[..cut.replaced].iter().flat_map(|message| {
        let is_own = message.role == Role::Assistant;
        pieces(message).map(move |piece| if is_own { unblocked(run, piece) } else { piece })
    });
    let pieces: Vec<_> = pieces.collect();
    let files: BTreeSet<_> =
        messages[..cut.replaced].iter().flat_map(|it| it.files()).cloned().collect();
    let drawn = |text: String| {
        let mut message = Message::from(text);
        message.drawn_from = files.iter().cloned().collect();
        Arc::new(message)
    };
    let scanner = &run.log.redacting(|redactor| redactor.scanner().clone());
    let room = usize::try_from(caller.likely().room().bytes().min(max_request_bytes(run)) / 4 * 3)
        .unwrap_or(usize::MAX);
    let mut most = room.saturating_sub(2 * SYSTEM.len()).min(MAX_RECORD_BYTES);
    let (summary_bytes, mut halvings) = (cut.summary_bytes.max(MIN_SUMMARY_BYTES), 0);
    let (reply, attempt) = loop {
        let record = transcript(scanner, &pieces, most);
        let message = drawn(prompts::summary_request(&record, summary_bytes));
        let query = ModelQuery {
            purpose: Purpose::Summary,
            system: &SYSTEM,
            tools: &Arc::default(),
            opening_bytes: json_size(&*SYSTEM),
            opening_hash: 0,
            only: Some(&message),
        };
        match caller.ask(state, query).await? {
            Ok(reply) => break reply,
            Err(ContextFull(error)) if halvings == MAX_HALVINGS => {
                return Err(no_room(run, &error));
            }
            Err(_) => (most, halvings) = (record.len() / 2, halvings + 1),
        }
    };
    // A model that gives no summary has its history abridged instead.
    let text = match reply.message.text().trim() {
        "" => transcript(scanner, pieces.get(1..).unwrap_or_default(), summary_bytes),
        text => unblocked(run, abridged(scanner, text, summary_bytes)),
    };
    let summary = drawn(prompts::summary(&text, took_unseen, state.plan.as_deref()));
    Ok(Record::HistoryCompacted { attempt, usage: reply.usage, replaced: cut.replaced, summary })
}

/// The limit on a request's size, which is the largest number if the job has none.
pub(super) fn max_request_bytes(run: &Run) -> u64 {
    Some(run.privacy.clearance.max_request_bytes).filter(|it| *it > 0).unwrap_or(u64::MAX)
}

/// Ends a conversation whose request is too large, although no compaction can make it smaller.
pub(super) fn no_room(run: &Run, error: &str) -> Halt {
    match door::is_too_large(error) {
        true => door::block(run, error),
        false => Halt::failed(prompts::no_room(error)),
    }
}

/// Makes the model's own text safe to quote.
pub(super) fn unblocked(run: &Run, words: String) -> String {
    run.log.redacting(|redactor| prompts::unblocked(redactor, words))
}

/// Renders a message as plain text, since providers refuse tool calls in a request that offers no
/// tools.
fn pieces(message: &Message) -> impl Iterator<Item = String> {
    let speaker = if message.role == Role::Assistant { "agent" } else { "user" };
    message.parts.iter().filter_map(move |part| match part {
        Part::Text(text) => Some(format!("[{speaker}]\n{text}\n")),
        Part::ToolCall(call) => Some(format!("[call of {}]\n{}\n", call.tool, call.arguments)),
        Part::ToolResult(result) => Some(format!("[result of {}]\n{}\n", result.tool, result.text)),
        Part::Image(_) => Some("[a picture]\n".into()),
        _ => None,
    })
}

/// Joins `pieces` into at most `most` bytes. The longest pieces lose their middles first.
fn transcript(scanner: &Scanner, pieces: &[String], most: usize) -> String {
    let share = fair_share(pieces.iter().map(String::len), most);
    match share < 4 * GAP.len() {
        true => abridged(scanner, &pieces.concat(), most),
        false => pieces.iter().map(|piece| abridged(scanner, piece, share)).collect(),
    }
}

/// Shortens `text` to at most `most` bytes by keeping its start and its end. No cut splits a
/// private value, which the door must see whole to recognise.
fn abridged(scanner: &Scanner, text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let Some(room) = most.checked_sub(GAP.len()) else { return String::new() };
    let head = text.floor_char_boundary(room - room / 3);
    let tail = text.ceil_char_boundary(text.len() - room / 3);
    let head = Cuts::new(scanner, text, head..head).before(head, 0).unwrap_or(0);
    let tail = Cuts::new(scanner, text, tail..tail).after(tail, text.len()).unwrap_or(text.len());
    format!("{}{GAP}{}", &text[..head], &text[tail..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn short_pieces_stay_whole_and_a_long_one_keeps_both_ends() {
        let pieces =
            ["task\n".into(), format!("start {} end\n", "word ".repeat(500)), "last\n".into()];
        let record = transcript(&Scanner::default(), &pieces, 300);
        assert!(
            record.starts_with("task\nstart word") && record.ends_with(" end\nlast\n"),
            "{record}"
        );
    }

    #[test]
    fn no_cut_leaves_part_of_a_value() {
        let text = "pay with 4111 1111 1111 1111 and then ".repeat(20);
        for most in 60..200 {
            let rest =
                abridged(&Scanner::default(), &text, most).replace("4111 1111 1111 1111", "");
            assert!(!rest.contains('1'), "{rest}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_transcript_always_fits(pieces in proptest::collection::vec("[a€ ]{0,300}", 0..20), most in 0..2000usize) {
            prop_assert!(transcript(&Scanner::default(), &pieces, most).len() <= most);
        }
    }
}
