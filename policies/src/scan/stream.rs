//! Scanning a text that arrives in pieces.

use super::kind::Finding;
use super::scanner::{ScanProgress, Scanner};
use super::text::LOOK_BEHIND;

/// Up to this many held bytes are looked at again with every piece. More are looked at only when
/// they have grown by a quarter, which keeps the work linear however small the pieces are.
const EAGER: usize = 256;

/// Text that nothing to come can change, with its findings. No finding is split between two.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settled {
    pub text: String,
    /// Positions count from the start of `text`.
    pub findings: Vec<Finding>,
}

/// Finds in a stream just what [`Scanner::find`] finds in the whole text, wherever it is cut.
///
/// It holds back the word being written and whatever may still turn out to be a finding: under
/// 32 KiB at the worst.
pub struct Stream {
    progress: ScanProgress,
    /// Released text that rules may look back at, then the held text.
    buffer: String,
    released: usize,
    /// How much must be held before it is looked at again.
    retry_at: usize,
}

impl Stream {
    pub fn new(scanner: &Scanner) -> Self {
        Self {
            progress: ScanProgress::new(scanner.clone()),
            buffer: String::new(),
            released: 0,
            retry_at: 0,
        }
    }

    /// Takes the next piece, and returns the text that it settles, which may be empty.
    pub fn push(&mut self, piece: &str) -> Settled {
        self.buffer.push_str(piece);
        if self.buffer.len() - self.released < self.retry_at {
            return Settled::default();
        }
        let settled = self.release(false);
        let held = self.buffer.len() - self.released;
        self.retry_at = if held > EAGER { held + held / 4 } else { 0 };

        let spent =
            self.buffer.floor_char_boundary(self.progress.oldest().saturating_sub(LOOK_BEHIND));
        if spent > self.buffer.len() / 2 {
            self.buffer.drain(..spent);
            self.progress.shift(spent);
            self.released -= spent;
        }
        settled
    }

    /// The text that has yet to be settled.
    pub fn held(&self) -> &str {
        &self.buffer[self.released..]
    }

    /// Ends the text, and returns all that was held.
    pub fn finish(mut self) -> Settled {
        self.release(true)
    }

    fn release(&mut self, complete: bool) -> Settled {
        let (end, findings) = self.progress.advance(&self.buffer, complete);
        let start = std::mem::replace(&mut self.released, end);
        let findings = findings
            .iter()
            .map(|found| Finding::new(found.kind, found.start - start, found.end - start));
        Settled { text: self.buffer[start..end].to_owned(), findings: findings.collect() }
    }
}
