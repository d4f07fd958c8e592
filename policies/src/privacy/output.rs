//! Redacts a model's streamed text for display, with the same result however the text is cut into pieces.

use super::{Mode, Redactor, Tally};
use crate::placeholder::open_placeholder;
use crate::scan::{Finding, Settled, Stream};

/// A last word that is longer than this, or holds a digit, may be the start of a secret.
const LONGEST_PLAIN_WORD: usize = 12;

/// One reply's text, as far as it has come.
pub struct ReplyRedactor {
    /// The scan of the text. It is `None` where only the job's keys are redacted.
    stream: Option<Stream>,
    /// Text without findings whose end may be the start of a value that the job knows.
    pending: String,
    written: String,
    shown: String,
}

impl ReplyRedactor {
    pub fn new(redactor: &Redactor) -> Self {
        let hides = redactor.scan_output && redactor.mode != Mode::Warn;
        Self {
            stream: hides.then(|| Stream::new(&redactor.scanner)),
            pending: String::new(),
            written: String::new(),
            shown: String::new(),
        }
    }

    /// All the text that was pushed so far.
    pub fn written(&self) -> &str {
        &self.written
    }

    /// Takes the next piece, and gives what may be shown now, which may be nothing.
    pub fn push(&mut self, redactor: &mut Redactor, piece: &str) -> &str {
        let (start, hides) = (self.shown.len(), self.stream.is_some());
        self.written += piece;
        let settled = match &mut self.stream {
            Some(stream) => stream.push(piece),
            None => Settled { text: piece.to_owned(), findings: Vec::new() },
        };
        self.take(redactor, &settled, hides);
        self.release(redactor, hides, false);
        &self.shown[start..]
    }

    /// Of a text that a limit has cut off, drops the end if it may be part of a secret.
    pub fn drop_loose_end(&mut self) {
        let Some(stream) = &mut self.stream else { return };
        let held = stream.held();
        if held.len() > LONGEST_PLAIN_WORD || held.contains(|c: char| c.is_ascii_digit()) {
            self.written.truncate(self.written.len() - held.len() - self.pending.len());
            self.pending.clear();
            *stream = Stream::new(&crate::scan::Scanner::default());
        }
    }

    /// Ends the text. Gives the rest of it, and the values that `warn` mode has let be shown.
    pub fn finish(mut self, redactor: &mut Redactor) -> (String, Tally) {
        let (start, hides) = (self.shown.len(), self.stream.is_some());
        let settled = self.stream.take().map(Stream::finish).unwrap_or_default();
        self.take(redactor, &settled, hides);
        self.release(redactor, hides, true);
        let mut passed = Tally::default();
        if redactor.scan_output && !hides {
            passed.count(&redactor.scanner.find(&self.shown));
        }
        let rest = self.shown[start..].to_owned();
        redactor.last_output = (self.written, self.shown);
        (rest, passed)
    }

    fn take(&mut self, redactor: &mut Redactor, Settled { text, findings }: &Settled, hides: bool) {
        let mut next = 0;
        for found in findings {
            self.pending += &text[next..found.start];
            self.release(redactor, hides, true);
            let (value, whole) =
                (&text[found.range()], Finding::new(found.kind, 0, found.end - found.start));
            self.shown += &redactor.placeholders.redact(value, &[whole], None);
            next = found.end;
        }
        self.pending += &text[next..];
    }

    fn release(&mut self, redactor: &mut Redactor, hides: bool, all: bool) {
        let text = &self.pending;
        let mut known = Vec::new();
        let mut end = if hides {
            redactor.placeholders.add_known_after(self.shown.chars().next_back(), text, &mut known);
            open_end(text, redactor.placeholders.watched()).min(open_placeholder(text))
        } else {
            known = redactor.keys_in(text);
            open_end(text, redactor.keys.iter().map(String::as_str))
        };
        end = if all { text.len() } else { end };
        if let Some(first_open) = known.iter().position(|found| found.end > end) {
            end = end.min(known[first_open].start);
            known.truncate(first_open);
        }
        self.shown += &redactor.placeholders.redact(&text[..end], &known, None);
        self.pending.drain(..end);
    }
}

/// The first place from which `text` is one of `values` or the start of one, or else its end.
fn open_end<'a>(text: &str, values: impl Iterator<Item = &'a str>) -> usize {
    let opening = |value: &str| {
        let mut places = text.len().saturating_sub(value.len())..text.len();
        places.find(|&at| value.as_bytes().starts_with(&text.as_bytes()[at..]))
    };
    values.filter_map(opening).min().unwrap_or(text.len())
}

impl Redactor {
    /// A model's whole text as it is shown: just as it was streamed, if it was the last one.
    pub fn for_display(&mut self, text: &str) -> String {
        if self.last_output.0 != text {
            let mut output = ReplyRedactor::new(self);
            output.push(self, text);
            output.finish(self);
        }
        self.last_output.1.clone()
    }
}
