//! Joins a PDF's glyphs into words and lines, by the gaps between them.

use icu_normalizer::DecomposingNormalizerBorrowed;

/// A gap parts two words if it is wider than the line's usual one by this part of the font's size. Kerning is less.
const WORD_GAP: f32 = 0.14;
/// A wider gap is no letter-spacing.
const MAX_LETTER_GAP: f32 = 0.5;
/// After a step back by more than this, other text begins.
const MAX_OVERLAP: f32 = 1.5;

struct Glyph {
    text: String,
    /// The gap before it, in font sizes, and how many space glyphs were drawn there.
    gap: f32,
    spaces: usize,
}

#[derive(Default)]
pub(super) struct Lines {
    text: String,
    line: Vec<Glyph>,
    spaces: usize,
    is_parted: bool,
    bytes: usize,
}

impl Lines {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a glyph that starts `gap` after the last one that was no space.
    pub(super) fn add(&mut self, glyph: &str, gap: f32) {
        self.bytes += glyph.len().max(1);
        if glyph == " " {
            self.spaces += 1;
            return;
        }
        let text = match glyph.starts_with(|it| ('\u{fb00}'..='\u{fb06}').contains(&it)) {
            true => DecomposingNormalizerBorrowed::new_nfkd().normalize(glyph).into_owned(),
            false => glyph.into(),
        };
        let gap = if std::mem::take(&mut self.is_parted) { f32::INFINITY } else { gap };
        self.line.push(Glyph { text, gap, spaces: std::mem::take(&mut self.spaces) });
    }

    pub(super) fn end_word(&mut self) {
        self.is_parted = true;
    }

    pub(super) fn end_line(&mut self) {
        let (widest, line) = (self.letter_gap() + WORD_GAP, std::mem::take(&mut self.line));
        self.text.extend((!line.is_empty() && !self.text.is_empty()).then_some('\n'));
        for (at, Glyph { text, gap, spaces }) in line.into_iter().enumerate() {
            let spaces = match at {
                0 => spaces,
                _ if (-MAX_OVERLAP..=widest).contains(&gap) => 0,
                _ => spaces.max(1),
            };
            self.text += &(" ".repeat(spaces) + &text);
        }
        self.spaces = 0;
    }

    /// The gap that the line has between the letters of a word.
    fn letter_gap(&self) -> f32 {
        let is_letter = |it: &Glyph| it.text.starts_with(char::is_alphabetic);
        let pairs = self.line.windows(2).filter(|it| it.iter().all(is_letter) && it[1].spaces == 0);
        let mut gaps = Vec::from_iter(pairs.map(|it| it[1].gap));
        gaps.sort_by(f32::total_cmp);
        let usual = gaps.get(gaps.len() / 3).filter(|_| gaps.len() > 2);
        usual.copied().filter(|it| (0.0..MAX_LETTER_GAP).contains(it)).unwrap_or(0.0)
    }

    pub(super) fn finish(mut self) -> String {
        self.end_line();
        self.text
    }
}
