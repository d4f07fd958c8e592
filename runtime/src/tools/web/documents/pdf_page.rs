//! The text of one page of a PDF. Many PDFs have no space characters, so spaces and line breaks come from
//! where each glyph is drawn, as section 9.4 of ISO 32000-1 computes that.

use std::collections::BTreeMap;
use std::rc::Rc;

use lopdf::content::{Content, Operation};
use lopdf::{Dictionary, Document, Encoding, Object, ObjectId};

use super::pdf_lines::Lines;
use crate::tools::web::MAX_TEXT_BYTES;

/// The most bytes that one compressed stream may expand to.
pub(super) const MAX_STREAM_BYTES: usize = 16 << 20;
/// How deep forms may lie in one another, and how many one page may draw.
const MAX_FORM_DEPTH: usize = 12;
const MAX_FORMS: usize = 10_000;
const MAX_SAVED_STATES: usize = 256;

type Matrix = [f32; 6];
const IDENTITY: Matrix = [1.0, 0.0, 0.0, 1.0, 0.0, 0.0];

fn times([a, b, c, d, e, f]: Matrix, [g, h, i, j, k, l]: Matrix) -> Matrix {
    [
        a * g + b * i,
        a * h + b * j,
        c * g + d * i,
        c * h + d * j,
        e * g + f * i + k,
        e * h + f * j + l,
    ]
}

fn moved(matrix: Matrix, x: f32, y: f32) -> Matrix {
    times([1.0, 0.0, 0.0, 1.0, x, y], matrix)
}

struct Font<'a> {
    encoding: Encoding<'a>,
    code_bytes: usize,
    /// The widths of glyphs, in thousandths of the size, by the first code of each range with its last.
    widths: BTreeMap<u32, (u32, f32)>,
    /// The width of any other glyph. The standard fonts need state none.
    default_width: Option<f32>,
}

impl<'a> Font<'a> {
    fn read(document: &'a Document, font: &'a Dictionary) -> lopdf::Result<Self> {
        let real = |object: &'a Object| document.dereference(object).map_or(object, |it| it.1);
        let list = |from: &'a Dictionary, key: &[u8]| {
            from.get(key).ok().and_then(|it| real(it).as_array().ok())
        };
        let number = |object: &'a Object| real(object).as_float().unwrap_or(0.0);
        let each = |first: f32, widths: &'a [Object], scale: f32| {
            (first as u32..u32::MAX)
                .zip(widths)
                .map(move |(code, it)| (code, (code, number(it) * scale)))
        };
        let encoding = font.get_font_encoding_with_limit(document, MAX_STREAM_BYTES)?;
        let Some(inner) =
            list(font, b"DescendantFonts").and_then(|it| real(it.first()?).as_dict().ok())
        else {
            let scale = list(font, b"FontMatrix")
                .and_then(|it| it.first())
                .map_or(1.0, |it| number(it) * 1000.0);
            let (first, listed) =
                (font.get(b"FirstChar").map_or(0.0, number), list(font, b"Widths"));
            let widths = listed.into_iter().flat_map(|it| each(first, it, scale)).collect();
            return Ok(Self {
                encoding,
                code_bytes: 1,
                widths,
                default_width: listed.map(|_| 0.0),
            });
        };
        let (mut widths, mut items) = (BTreeMap::new(), list(inner, b"W").into_iter().flatten());
        while let (Some(first), Some(next)) = (items.next().map(number), items.next()) {
            match real(next).as_array() {
                Ok(listed) => widths.extend(each(first, listed, 1.0).take(1 << 16)),
                Err(_) => widths.extend(
                    items.next().map(|it| (first as u32, (number(next) as u32, number(it)))),
                ),
            }
        }
        Ok(Self {
            encoding,
            code_bytes: 2,
            widths,
            default_width: Some(inner.get(b"DW").map_or(1000.0, number)),
        })
    }

    fn width(&self, code: u32) -> Option<f32> {
        let range = self.widths.range(..=code).next_back().filter(|(_, (last, _))| code <= *last);
        range.map(|(_, (_, width))| *width).or(self.default_width)
    }
}

/// The part of the graphics state that places text.
#[derive(Clone)]
struct State<'a> {
    transform: Matrix,
    font: Option<Rc<Font<'a>>>,
    size: f32,
    letter_spacing: f32,
    word_spacing: f32,
    stretch: f32,
    leading: f32,
}

struct PageReader<'a> {
    document: &'a Document,
    /// Where names are looked up, the innermost last.
    resources: Vec<&'a Dictionary>,
    fonts: BTreeMap<*const Dictionary, Option<Rc<Font<'a>>>>,
    /// What the page's forms may still take.
    form_bytes: usize,
    forms: usize,
    depth: usize,
    state: State<'a>,
    saved: Vec<State<'a>>,
    line: Matrix,
    pen: Matrix,
    /// Where the last glyph ended on the page.
    end: Option<(f32, f32)>,
    /// Whether a glyph of unknown width has been drawn since the pen was last set.
    is_guessed: bool,
    lines: Lines,
    is_whole: bool,
}

/// Returns the page's text, and whether all of it could be read.
pub(super) fn text(document: &Document, page: ObjectId) -> lopdf::Result<(String, bool)> {
    let (own, inherited) = document.get_page_resources(page)?;
    let inherited = inherited.into_iter().rev().filter_map(|id| document.get_dictionary(id).ok());
    let content = Content::decode(&document.get_page_content_with_limit(page, MAX_STREAM_BYTES)?)?;
    let state = State {
        transform: IDENTITY,
        font: None,
        size: 1.0,
        letter_spacing: 0.0,
        word_spacing: 0.0,
        stretch: 1.0,
        leading: 0.0,
    };
    let (fonts, depth, saved, end, is_guessed, lines) = Default::default();
    let mut reader = PageReader {
        document,
        resources: inherited.chain(own).collect(),
        fonts,
        form_bytes: MAX_STREAM_BYTES,
        forms: MAX_FORMS,
        depth,
        state,
        saved,
        line: IDENTITY,
        pen: IDENTITY,
        end,
        is_guessed,
        lines,
        is_whole: true,
    };
    content.operations.iter().for_each(|operation| reader.apply(operation));
    Ok((reader.lines.finish(), reader.is_whole))
}

impl<'a> PageReader<'a> {
    /// The resource of this `kind` that the first operand names.
    fn named(&self, kind: &[u8], operands: &[Object]) -> Option<&'a Object> {
        let (name, document) = (operands.first()?.as_name().ok()?, self.document);
        self.resources.iter().rev().find_map(|it| {
            it.get_deref(kind, document).ok()?.as_dict().ok()?.get_deref(name, document).ok()
        })
    }

    fn font(&mut self, operands: &[Object]) -> Option<Rc<Font<'a>>> {
        let font = self.named(b"Font", operands)?.as_dict().ok()?;
        let read = || Font::read(self.document, font).ok().map(Rc::new);
        self.fonts.entry(std::ptr::from_ref(font)).or_insert_with(read).clone()
    }

    /// Reads a form, which is a part of the page in a stream of its own. `None` if that fails.
    fn draw(&mut self, operands: &[Object]) -> Option<()> {
        let form = self.named(b"XObject", operands)?.as_stream().ok()?;
        let field = |key: &[u8]| form.dict.get_deref(key, self.document).ok();
        if field(b"Subtype")?.as_name().ok()? != b"Form" {
            return Some(());
        }
        self.forms = self.forms.checked_sub(1).filter(|_| self.depth < MAX_FORM_DEPTH)?;
        let most = std::mem::take(&mut self.form_bytes);
        let bytes = form.get_plain_content_with_limit(most).ok()?;
        self.form_bytes = most.checked_sub(bytes.len())?;
        let content = Content::decode(&bytes).ok()?;
        let matrix = field(b"Matrix").into_iter().flat_map(Object::as_array).flatten();
        let matrix =
            Vec::from_iter(matrix.flat_map(Object::as_float)).try_into().unwrap_or(IDENTITY);
        let outer = (self.state.clone(), std::mem::take(&mut self.saved), self.resources.clone());
        self.resources.extend(field(b"Resources").and_then(|it| it.as_dict().ok()));
        self.state.transform = times(matrix, self.state.transform);
        self.depth += 1;
        content.operations.iter().for_each(|operation| self.apply(operation));
        self.depth -= 1;
        (self.state, self.saved, self.resources) = outer;
        Some(())
    }

    fn apply(&mut self, Operation { operator, operands }: &Operation) {
        let numbers = Vec::from_iter(operands.iter().filter_map(|it| it.as_float().ok()));
        let state = &mut self.state;
        match (operator.as_str(), &numbers[..]) {
            ("q", _) if self.saved.len() < MAX_SAVED_STATES => self.saved.push(state.clone()),
            ("Q", _) => self.saved.pop().into_iter().for_each(|saved| *state = saved),
            ("Do", _) => self.is_whole &= self.draw(operands).is_some(),
            ("cm", &[a, b, c, d, e, f]) => {
                state.transform = times([a, b, c, d, e, f], state.transform)
            }
            ("Tf", &[size]) => (self.state.font, self.state.size) = (self.font(operands), size),
            ("Tc", &[spacing]) => state.letter_spacing = spacing,
            ("Tw", &[spacing]) => state.word_spacing = spacing,
            ("Tz", &[percent]) => state.stretch = percent / 100.0,
            ("TL", &[leading]) => state.leading = leading,
            ("BT", _) => self.start_line(IDENTITY),
            ("Tm", &[a, b, c, d, e, f]) => self.start_line([a, b, c, d, e, f]),
            ("Td" | "TD", &[x, y]) => {
                state.leading = if operator == "TD" { -y } else { state.leading };
                self.start_line(moved(self.line, x, y));
            }
            ("T*" | "'" | "\"", _) => {
                if let [word, letter] = numbers[..] {
                    (state.word_spacing, state.letter_spacing) = (word, letter);
                }
                let line = moved(self.line, 0.0, -state.leading);
                self.start_line(line);
                self.lines.end_line();
                operands.last().into_iter().for_each(|it| self.show(it));
            }
            ("Tj", _) => operands.iter().for_each(|it| self.show(it)),
            ("TJ", _) => {
                operands.iter().flat_map(Object::as_array).flatten().for_each(|it| self.show(it))
            }
            _ => {}
        }
    }

    fn start_line(&mut self, line: Matrix) {
        (self.line, self.pen) = (line, line);
        if std::mem::take(&mut self.is_guessed) {
            self.lines.end_word();
        }
    }

    /// Draws a string, or moves the pen back by a number of thousandths of the font's size.
    fn show(&mut self, item: &Object) {
        let State { transform, font, size, letter_spacing, word_spacing, stretch, .. } =
            self.state.clone();
        let (Ok(codes), Some(font)) = (item.as_str(), font) else {
            self.is_whole &= item.as_float().is_ok();
            self.pen =
                moved(self.pen, -item.as_float().unwrap_or(0.0) / 1000.0 * size * stretch, 0.0);
            return;
        };
        for code in
            codes.chunks(font.code_bytes).take(MAX_TEXT_BYTES.saturating_sub(self.lines.bytes()))
        {
            let (mut glyph, [a, b, c, d, x, y]) = (String::new(), times(self.pen, transform));
            self.is_whole &= font.encoding.write_to_string(code, &mut glyph).is_ok();
            // The way from the last glyph's end, along the line and across it, in font sizes.
            let (dx, dy) = self.end.map_or((0.0, 0.0), |end| (x - end.0, y - end.1));
            let scale = (a * d - b * c) * size;
            let (along, across) = ((dx * d - dy * c) / scale, (dy * a - dx * b) / scale);
            if across.abs() > 0.6 {
                self.lines.end_line();
                self.end = Some((x, y));
            }
            self.lines.add(&glyph, along);
            let width = font.width(code.iter().fold(0, |sum, byte| sum << 8 | u32::from(*byte)));
            self.is_guessed |= width.is_none();
            self.pen = moved(self.pen, width.unwrap_or(500.0) / 1000.0 * size * stretch, 0.0);
            if glyph != " " {
                let [.., x, y] = times(self.pen, transform);
                self.end = Some((x, y));
            }
            let spacing = letter_spacing + if code == b" " { word_spacing } else { 0.0 };
            self.pen = moved(self.pen, spacing * stretch, 0.0);
        }
    }
}
