//! Text that is built from a page's pieces, with its blanks collapsed as a browser would.

/// The whitespace to write before the next word. The widest gap wins.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Gap {
    #[default]
    None,
    Space,
    Line,
    Paragraph,
}

#[derive(Default)]
pub(super) struct Writer {
    text: String,
    gap: Gap,
    /// Marks such as a heading's, which are written only if a word follows.
    marks: String,
}

impl Writer {
    pub(super) fn gap(&mut self, gap: Gap) {
        if gap > self.gap {
            self.gap = gap;
        }
    }

    pub(super) fn mark(&mut self, mark: &str) {
        self.marks += mark;
    }

    /// Drops the marks that no word has followed.
    pub(super) fn unmark(&mut self) {
        self.marks.clear();
    }

    /// Drops `mark` if no word has followed it, and tells whether it did.
    pub(super) fn retract(&mut self, mark: char) -> bool {
        self.marks.ends_with(mark) && self.marks.pop().is_some()
    }

    /// Appends text to the last word, with no gap.
    pub(super) fn attach(&mut self, text: &str) {
        self.text += text;
    }

    pub(super) fn words(&mut self, text: &str) {
        for (index, word) in text.split(char::is_whitespace).enumerate() {
            self.gap(if index > 0 { Gap::Space } else { Gap::None });
            self.verbatim(word);
        }
    }

    pub(super) fn verbatim(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        self.text += match std::mem::take(&mut self.gap) {
            _ if self.text.is_empty() => "",
            Gap::Line if self.text.ends_with('\n') => "",
            Gap::None => "",
            Gap::Space => " ",
            Gap::Line => "\n",
            Gap::Paragraph => "\n\n",
        };
        self.text.extend(self.marks.drain(..));
        self.text += text;
    }

    pub(super) fn len(&self) -> usize {
        self.text.len()
    }

    pub(super) fn into_text(self) -> String {
        self.text
    }
}
