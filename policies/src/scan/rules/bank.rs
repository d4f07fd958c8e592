//! Cards, IBANs and US social security numbers.

use super::number::Number;
use crate::scan::kind::{Finding, FindingKind};
use crate::scan::text::{ScanText, is_alnum, is_word};

const CARD_WORDS: &str = "card cards creditcard cardnumber credit debit cc ccn pan visa mastercard amex maestro discover \
                          diners jcb karte kreditkarte kartennummer carte tarjeta carta charged payment";
const SSN_WORDS: &str = "ssn ssns ss social socialnum taxpayer itin tin";
/// Straight before a number, these say that it counts something else.
pub(super) const OTHER_NUMBERS: &str = "order invoice id isbn issn serial tracking ticket version build sku part ref \
                                        reference account acct imei seed timestamp patent doi case policy routing";

pub(super) fn is_card(text: &ScanText, number: &Number) -> bool {
    let digits = number.digits();
    let grouped = matches!(
        number.sizes(),
        [4, 4, 4, 1..=4] | [4, 4, 4, 4, 1..=3] | [4, 6, 4 | 5] | [4, 4, 4] | [4, 4, 5]
    );
    if !(12..=19).contains(&digits.len())
        || !number.is_joined_by(b" -.")
        || !(grouped || number.sizes().len() == 1)
    {
        return false;
    }
    if !passes_luhn(digits) || digits.iter().all(|&digit| digit == digits[0]) {
        return false;
    }
    let common = is_common_card(digits);
    let rare = matches!(
        (issuer(digits), digits.len()),
        (3000..=6999 | 604, _) | (1800 | 2131, 15) | (8100..=8299 | 9792, 16)
    );
    if number.sizes().len() == 3 && number.joints()[0] == b'.' {
        return false;
    }
    if number.follows(text, 8, CARD_WORDS) {
        return common || rare;
    }
    // Tables and sums are full of long numbers, and one in ten passes the checksum.
    let mark = text.back(text.run_back(number.start, 4, |byte| byte == b' '), 1);
    let is_factor = text.at(number.end) == b'*' && is_alnum(text.at(number.end + 1));
    let in_sum =
        !grouped && (is_factor || (b"*/-<".contains(&mark) && text.back(number.start, 3) != b'\n'));
    let in_table = number.is_in_table(text) || number.joints().contains(&b'.');
    (common || (rare && grouped && digits.len() > 13 && !number.in_row))
        && !in_sum
        && !in_table
        && !number.follows(text, 1, OTHER_NUMBERS)
}

fn issuer(digits: &[u8]) -> u32 {
    digits.iter().take(4).fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'))
}

/// Whether one of the large networks issues numbers that start so and have this length.
pub(super) fn is_common_card(digits: &[u8]) -> bool {
    matches!(
        (issuer(digits), digits.len()),
        (4000..=5599 | 2200..=2720 | 3500..=3599 | 6011 | 6200..=6299 | 6440..=6599, 16)
            | (3400..=3499 | 3700..=3799, 15)
            | (3000..=3059 | 3600..=3699 | 3800..=3999, 14)
    )
}

pub(super) fn passes_luhn(digits: &[u8]) -> bool {
    const DOUBLED: [usize; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let values = digits.iter().rev().map(|digit| usize::from(digit - b'0'));
    values
        .enumerate()
        .map(|(n, value)| if n % 2 == 1 { DOUBLED[value] } else { value })
        .sum::<usize>()
        % 10
        == 0
}

pub(super) fn is_ssn(text: &ScanText, number: &Number) -> bool {
    let digits = number.digits();
    if !matches!(number.sizes(), [3, 2, 4] | [9] | [3, 3, 3]) || !number.is_joined_by(b" -.") {
        return false;
    }
    let (area, group, serial) = (&digits[..3], &digits[3..5], &digits[5..]);
    if area == b"000" || area == b"666" || group == b"00" || serial == b"0000" {
        return false;
    }
    let usual = number.sizes() == [3, 2, 4] && number.is_joined_by(b"-") && area[0] != b'9';
    number.follows(text, if number.is_literal(text) { 1 } else { 7 }, SSN_WORDS)
        || (usual && !number.follows(text, 1, "order invoice isbn sku part phone tel"))
}

/// Each country's code, under the length of its IBANs.
const IBAN_LENGTHS: &[(usize, &str)] = &[
    (15, "NO"),
    (16, "BE"),
    (18, "DK FI FK FO GL NL SD"),
    (19, "MK SI"),
    (20, "AT BA EE KZ LT LU MN XK"),
    (21, "CH HR LI LV"),
    (22, "BG BH CR DE GB GE IE ME RS VA"),
    (23, "AE GI IL IQ OM SO TL"),
    (24, "AD CZ ES MD PK RO SA SE SK TN VG"),
    (25, "AO CV LY MZ PT ST"),
    (26, "DZ IR IS TR"),
    (27, "BI CM DJ FR GR IT MC MR SM"),
    (28, "AL AZ BY CI CY DO GT HN HU LB MA NI PL SN SV"),
    (29, "BR EG PS QA UA"),
    (30, "JO KW MU YE"),
    (31, "MT SC"),
    (32, "LC"),
    (33, "RU"),
];

pub(in crate::scan) fn iban(text: &ScanText, start: usize) -> Option<Finding> {
    let head = text.slice(start, text.run(start, 4, is_alnum));
    if head.len() < 4
        || !text.starts_word(start)
        || !(is_alnum(text.at(start + 4)) || b" -\xC2".contains(&text.at(start + 4)))
    {
        return None;
    }
    let (length, _) = IBAN_LENGTHS.iter().find(|(_, countries)| {
        countries.as_bytes().chunks(3).any(|code| code[..2].eq_ignore_ascii_case(&head[..2]))
    })?;
    let fold = |rest: u32, byte: u8| {
        char::from(byte)
            .to_digit(36)
            .map(|value| (rest * if value < 10 { 10 } else { 100 } + value) % 97)
    };
    let (mut end, mut rest, mut hex_letters) = (start + 4, 0, false);
    for _ in 4..*length {
        end = text.after_any(end, &[" ", "-", "\u{a0}"]).unwrap_or(end);
        rest = fold(rest, text.at(end))?;
        hex_letters |= matches!(text.at(end), b'a'..=b'f');
        end += 1;
    }
    let passes = head.iter().try_fold(rest, |rest, &byte| fold(rest, byte))? == 1;
    let is_hash = hex_letters && super::shape::is_hex(text.slice(start, end));
    (passes && !is_hash && !is_word(text.at(end))).then_some(Finding::new(
        FindingKind::Iban,
        start,
        end,
    ))
}
