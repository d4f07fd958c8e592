//! Cards as exports and other keyboards write them: with `.0`, with unusual separators, or in full-width digits.

use super::bank::{is_common_card, passes_luhn};
use super::line::line_before;
use super::shape::mentions;
use crate::scan::kind::{Finding, FindingKind};
use crate::scan::text::{ScanText, is_digit, is_word};

const SEPARATORS: &[&str] =
    &["  ", " ", "-", ".", "_", "/", ",", "，", "\u{3000}", "－", "ー", "−", "．", "・", "·"];

/// The digit at `at` in its plain form, and its end.
fn digit(text: &ScanText, at: usize) -> Option<(u8, usize)> {
    match text.at(at) {
        byte @ b'0'..=b'9' => Some((byte, at + 1)),
        0xEF if text.at(at + 1) == 0xBC && matches!(text.at(at + 2), 0x90..=0x99) => {
            Some((text.at(at + 2) - 0x90 + b'0', at + 3))
        }
        _ => None,
    }
}

/// Whether the word for a card stands just before `start`.
fn is_announced(text: &ScanText, start: usize) -> bool {
    mentions(line_before(text, start, 24), "card visa amex")
}

/// Whether a comma joins the digits from `start` to `end` to another number, perhaps on another line.
fn has_number_beside(text: &ScanText, start: usize, end: usize) -> bool {
    let is_gap = |byte: u8| byte == b',' || byte.is_ascii_whitespace();
    let before = text.run_back(start, 16, is_gap);
    (text.at(before) == b',' && is_digit(text.back(before, 1)))
        || (text.at(end) == b',' && is_digit(text.at(text.run(end, 16, is_gap))))
}

/// The card at `start` that a spreadsheet has taken for an amount: `4,111,111,111,111,111`.
pub(in crate::scan) fn card_in_thousands(text: &ScanText, start: usize) -> Option<Finding> {
    let mut end = text.run(start, 3, is_digit);
    let is_tail = text.back(start, 1) == b'.' && is_digit(text.back(start, 2));
    if text.at(end) != b',' || is_tail || !text.starts_word(start) {
        return None;
    }
    while end - start < 24 && text.at(end) == b',' && text.run(end + 1, 4, is_digit) == end + 4 {
        end += 4;
    }
    let written = text.slice(start, end);
    if !(18..=21).contains(&written.len()) {
        return None;
    }
    let digits: Vec<_> = written.iter().copied().filter(u8::is_ascii_digit).collect();
    let goes_on = is_word(text.at(end)) || has_number_beside(text, start, end);
    // A list of small numbers in a program has brackets around it.
    let is_list = b"[{(".contains(&text.back(start, 1)) || text.at(end) == b']';
    (is_common_card(&digits) && passes_luhn(&digits) && !goes_on && !is_list)
        .then_some(Finding::new(FindingKind::CreditCard, start, end))
}

/// The card at `start`, if it is written in a way that the rule for numbers does not read.
pub(super) fn unusual_card(text: &ScanText, start: usize) -> Option<Finding> {
    digit(text, start).filter(|(first, _)| matches!(first, b'2'..=b'6'))?;
    if is_digit(text.at(start)) && text.run(start, 4, is_digit) < start + 4 {
        return None;
    }
    let (mut digits, mut length, mut breaks) = ([0; 17], 0, 0_u32);
    let (mut end, mut separator) = (start, None);
    loop {
        while let Some((value, next)) = digit(text, end) {
            *digits.get_mut(length)? = value;
            (length, end) = (length + 1, next);
        }
        if length >= 14 {
            break;
        } else if !matches!(length, 4 | 8 | 10 | 12) || breaks >> length & 1 == 1 {
            return None;
        }
        let next = SEPARATORS.iter().find(|it| text.after(end, it).is_some())?;
        if separator.replace(next).is_some_and(|earlier| earlier != next) {
            return None;
        }
        (breaks, end) = (breaks | 1 << length, end + next.len());
    }
    let digits = &digits[..length];
    let is_grouped = [0, 1 << 4 | 1 << 8 | 1 << 12, 1 << 4 | 1 << 10].contains(&breaks);
    if !is_grouped || !is_common_card(digits) || !passes_luhn(digits) {
        return None;
    }
    let after = text.after(end, ".0").map_or(end, |zeros| text.run(zeros, 6, |it| it == b'0'));
    let is_unusual = text.at(start) == 0xEF
        || after > end
        || separator.is_some_and(|it| ![" ", "-"].contains(it));
    // A longer row of numbers is a table, and a number after an operator is part of a sum.
    let in_row = separator.is_some_and(|it| {
        let next = text.after(end, it).map(|next| text.run(next, 5, is_digit) - next);
        let earlier = text.before(start, it.len() + 4).strip_suffix(it.as_bytes());
        next == Some(4)
            || (*it == "," && has_number_beside(text, start, end))
            || earlier.is_some_and(|it| it.len() == 4 && it.iter().all(u8::is_ascii_digit))
    });
    let is_attached = !text.starts_word(start)
        || b"._*".contains(&text.back(start, 1))
        || (separator == Some(&",") && b"[{(".contains(&text.back(start, 1)))
        || matches!(text.before(start, 3), [0xEF, 0xBC, 0x90..=0x99])
        || is_word(text.at(after));
    (is_unusual && (!in_row || is_announced(text, start)) && !is_attached).then_some(Finding::new(
        FindingKind::CreditCard,
        start,
        end,
    ))
}
