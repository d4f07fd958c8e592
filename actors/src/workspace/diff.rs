//! Writes the hunks of a unified diff, for undo's patches and for approvers' previews.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

/// The number of unchanged lines shown on either side of a change.
pub const CONTEXT_LINES: usize = 3;

/// The limits and format of a diff.
#[derive(Clone, Copy, Debug)]
pub struct HunkWriter {
    /// After this long, the rest of the diff is still correct but no longer the shortest.
    pub timeout: Duration,
    /// Writing stops before a line that would take the output past this size.
    pub max_bytes: usize,
    /// The number of lines that the caller has cut from the start of both texts.
    pub skipped_lines: usize,
    /// Whether a range of one line is written as git does, `7` instead of `7,1`.
    pub short_ranges: bool,
}

impl HunkWriter {
    /// Appends the hunks that turn `old` into `new`, and says whether all of them fitted.
    pub fn write(&self, out: &mut String, old: &str, new: &str) -> bool {
        // `similar` would end a line at a lone CR, which git does not.
        let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let deadline = Instant::now().checked_add(self.timeout);
        let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
        // `similar` can misplace a step on the side that it leaves alone, so positions are counted here.
        let (mut old_end, mut new_end) = (0, 0);
        for hunk in group_diff_ops(steps, CONTEXT_LINES) {
            let gap = match hunk.first() {
                Some(first) if first.tag() == DiffTag::Equal => first.old_range().start - old_end,
                _ => 0,
            };
            let (old_start, new_start) = (old_end + gap, new_end + gap);
            (old_end, new_end) = (old_start, new_start);
            let mut lines = Vec::new();
            for step in hunk {
                let before = &old[old_end..][..step.old_range().len()];
                let after = &new[new_end..][..step.new_range().len()];
                (old_end, new_end) = (old_end + before.len(), new_end + after.len());
                if step.tag() == DiffTag::Equal {
                    lines.extend(before.iter().map(|line| (' ', *line)));
                } else {
                    lines.extend(before.iter().map(|line| ('-', *line)));
                    lines.extend(after.iter().map(|line| ('+', *line)));
                }
            }
            let (from, to) = (self.range(old_start..old_end), self.range(new_start..new_end));
            out.push_str(&format!("@@ -{from} +{to} @@\n"));
            for (sign, line) in lines {
                if out.len() + line.len() > self.max_bytes {
                    return false;
                }
                out.push(sign);
                out.push_str(line);
                if !line.ends_with('\n') {
                    out.push_str("\n\\ No newline at end of file\n");
                }
            }
        }
        true
    }

    fn range(&self, lines: Range<usize>) -> String {
        let before = self.skipped_lines + lines.start;
        match lines.len() {
            0 => format!("{before},0"),
            1 if self.short_ranges => (before + 1).to_string(),
            count => format!("{},{count}", before + 1),
        }
    }
}
