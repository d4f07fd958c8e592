//! One page of a search's result.

use std::ops::{ControlFlow, Range};

use flyball_policies::scan::Cuts;

use super::cut::{PAGE_BYTES, gap_after, gap_before};

const PAGE_HITS: usize = 500;
/// How much of a long line is shown on either side of where its match starts.
const MARGIN: usize = 200;
const NAMED_FAILURES: usize = 3;

pub(super) struct Hits {
    first: usize,
    seen: usize,
    page: String,
    failures: usize,
    reasons: String,
}

impl Hits {
    /// A page that starts at this hit, counted from 1.
    pub(super) fn starting_at(first: usize) -> Self {
        Self { first, seen: 0, page: String::new(), failures: 0, reasons: String::new() }
    }

    /// Adds a hit, or breaks if the page is full.
    pub(super) fn add(&mut self, line: impl FnOnce() -> String) -> ControlFlow<()> {
        if self.seen + 1 >= self.first {
            let line = line();
            let is_full = !self.page.is_empty() && self.page.len() + line.len() >= PAGE_BYTES;
            if self.seen + 1 - self.first == PAGE_HITS || is_full {
                return ControlFlow::Break(());
            }
            self.page += &line;
            self.page.push('\n');
        }
        self.seen += 1;
        ControlFlow::Continue(())
    }

    /// Records a file or folder that could not be searched.
    pub(super) fn failed(&mut self, reason: &str) {
        self.failures += 1;
        if self.failures <= NAMED_FAILURES {
            self.reasons += &format!(" {}.", &reason[..reason.floor_char_boundary(400)]);
        }
    }

    pub(super) fn finish(self, full: bool) -> String {
        let Self { first, seen, mut page, failures, reasons } = self;
        if full {
            page += &format!(
                "[Matches {first}-{seen}; there are more. Narrow the search, or read on with offset={}.]\n",
                seen + 1
            );
        } else if seen == 0 {
            page += "[No matches. Ignored files and generated folders are searched only when `path` names them.]\n";
        } else if page.is_empty() {
            page += &format!("[`offset` is {first}, but the last match is number {seen}.]\n");
        }
        if failures > 0 {
            page += &format!("[{failures} not searched:{reasons}]\n");
        }
        page
    }
}

/// What is shown of the line at `line` in `text`, whose match starts `at` bytes into it.
pub(super) fn excerpt(text: &str, line: Range<usize>, at: usize, cuts: &Cuts) -> String {
    let whole = &text[line.clone()];
    let (from, to) = if whole.len() <= 2 * MARGIN {
        (0, whole.len())
    } else {
        (gap_before(whole, at.saturating_sub(MARGIN)), gap_after(whole, at + MARGIN))
    };
    let shown = cuts.excerpt(line.start + from..line.start + to);
    let before = if from > 0 { format!("[from column {}] ", from + 1) } else { String::new() };
    format!("{before}{shown}{}", if to < whole.len() { " [line goes on]" } else { "" })
}
