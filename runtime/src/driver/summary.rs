//! Has the model summarise the older part of a history, in a request that fits.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use flyball_actors::conversation::{Message, Part, Role};
use flyball_actors::ending::Halt;
use flyball_actors::record::Record;
use flyball_actors::run::Run;
use flyball_policies::context::fair_share;
use flyball_policies::scan::{Cuts, Scanner};

use super::asking::{Asker, ContextFull, Purpose, Question};
use super::state::{Cut, JobState, weigh};
use super::words;

/// How often the record is halved when the provider finds it too large.
const MAX_HALVINGS: u32 = 8;
/// Below the cap on the size of a request, whatever the context holds.
const LARGEST_RECORD: usize = 2 << 20;
/// A summary may always be this long.
const LEAST_SUMMARY: usize = 400;
const GAP: &str = "\n[... left out ...]\n";

/// The record of a compaction at `cut`.
pub(super) async fn write(
    run: &Run,
    asker: &mut Asker,
    state: &mut JobState,
    cut: Cut,
) -> Result<Record, Halt> {
    static SYSTEM: LazyLock<Arc<str>> = LazyLock::new(|| words::SUMMARISER.into());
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
    let room = usize::try_from(asker.likely().room.bytes() / 4 * 3).unwrap_or(usize::MAX);
    let mut most = room.saturating_sub(2 * SYSTEM.len()).min(LARGEST_RECORD);
    let (summary_bytes, mut halvings) = (cut.summary_bytes.max(LEAST_SUMMARY), 0);
    let (heard, attempt) = loop {
        let record = transcript(scanner, &pieces, most);
        let message = drawn(words::summary_request(&record, summary_bytes));
        let question = Question {
            purpose: Purpose::Summary,
            system: &SYSTEM,
            tools: &Arc::default(),
            opening_bytes: weigh(&*SYSTEM),
            only: Some(&message),
        };
        match asker.ask(state, question).await? {
            Ok(reply) => break reply,
            Err(ContextFull(error)) if halvings == MAX_HALVINGS => {
                return Err(Halt::failed(words::no_room(&error)));
            }
            Err(_) => (most, halvings) = (record.len() / 2, halvings + 1),
        }
    };
    // A model that gives no summary has its history abridged instead.
    let text = match heard.message.text().trim() {
        "" => transcript(scanner, pieces.get(1..).unwrap_or_default(), summary_bytes),
        text => unblocked(run, abridged(scanner, text, summary_bytes)),
    };
    let summary = drawn(words::summary(&text, took_unseen));
    Ok(Record::HistoryCompacted { attempt, usage: heard.usage, replaced: cut.replaced, summary })
}

/// A model's own words never block a job, but the door cannot tell them once they are quoted.
fn unblocked(run: &Run, words: String) -> String {
    run.log.redacting(|it| if it.blocks() { it.for_record(&words).into_owned() } else { words })
}

/// A message as plain text, since providers refuse calls in a request that offers no tools.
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

/// The pieces in at most `most` bytes. The longest lose their middles first.
fn transcript(scanner: &Scanner, pieces: &[String], most: usize) -> String {
    let share = fair_share(pieces.iter().map(String::len), most);
    match share < 4 * GAP.len() {
        true => abridged(scanner, &pieces.concat(), most),
        false => pieces.iter().map(|piece| abridged(scanner, piece, share)).collect(),
    }
}

/// `text` in at most `most` bytes: its start and its end. No cut parts a value that the door must see whole.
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
