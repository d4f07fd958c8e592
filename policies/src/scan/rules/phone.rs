//! Phone numbers. One counts if it is written as only phone numbers are, or if the words say so.

use super::bank::OTHER_NUMBERS;
use super::number::Number;
use super::shape::{has_letter, mentions};
use crate::scan::kind::{Finding, FindingKind};
use crate::scan::text::{ScanText, is_digit};

/// Words that announce a phone number. Accents split words here, so `téléphone` ends in `phone`, `teléfono` in
/// `fono` and `móvil` in `vil`.
const PHONE_WORDS: &str = "phone phones telephone phonenumber tel ph mob mobile cellphone fax whatsapp hotline helpline \
                           landline sms dial msisdn telefon telefonnummer telefono fono telefone telefoon \
                           telefoonnummer rufnummer handy mobil vil celular cellulare tlf";
/// These have other meanings in code, so a number after them needs more of a phone number's form.
const CALL_WORDS: &str = "call called calling calls contact contacted reach reached ring text cell desk office home \
                          message messages answering anrufen erreichen appelez llame llamar";

pub(super) fn phone(text: &ScanText, number: &Number) -> Option<Finding> {
    let length = number.digits().len();
    let in_path = matches!(text.before(number.start, 2), [last, b'/'] if !is_digit(*last) || number.sizes().len() > 1)
        && !number.plus;
    if length > 16 || in_path || is_other_notation(number) || number.is_in_table(text) {
        return None;
    }
    let real = if number.plus {
        is_international(number) || (!number.in_row && is_announced(text, number))
    } else if is_national(number) {
        !number.follows(text, 1, OTHER_NUMBERS)
    } else {
        length <= 14 && !(number.in_row && number.sizes().len() == 1) && is_announced(text, number)
    };
    real.then(|| Finding::new(FindingKind::Phone, number.start, extension_end(text, number.end)))
}

/// Whether the number is a date, a fraction, an IP address, a range of years or a filler.
fn is_other_notation(number: &Number) -> bool {
    let digits = number.digits();
    let is_year = |at: usize| matches!(digits.get(at..at + 2), Some(b"19" | b"20"));
    let is_date = match (number.sizes(), number.joints()) {
        ([4, 1 | 2, 1 | 2, ..], [a, b, ..]) => a == b && *a != b' ' && is_year(0),
        ([day @ (1 | 2), month @ (1 | 2), 4, ..], [a, b, ..]) => {
            a == b && *a != b' ' && is_year(usize::from(day + month))
        }
        ([2, 2, 2, ..], [a, b, b' ', ..]) => a == b && *a != b' ',
        ([4, 4], _) => is_year(0) && is_year(4),
        ([8, ..], _) => is_year(0) && digits[4] <= b'1' && digits[6] <= b'3',
        _ => false,
    };
    let is_dotted = match number.sizes() {
        // Registrars write `+1.4155550132`.
        [1..=3, 9 | 10] if number.plus && digits[0] != b'0' => false,
        [_, _] | [4, 4, 4] | [1..=3, 1..=3, 1..=3, 1..=3] => {
            number.joints().iter().all(|&joint| joint == b'.')
        }
        _ => {
            number.joints().contains(&b'.')
                && number.sizes().iter().skip(1).any(|&size| size == 1)
                && !number.plus
        }
    };
    (is_date && number.bracketed.is_none() && !(number.plus && number.sizes()[0] < 4))
        || is_dotted
        || number.joints().iter().filter(|&&joint| joint == b'/').count() > 1
        || (number.joints().contains(&b'/')
            && number.joints() != b"/"
            && !number.plus
            && digits[0] != b'0')
        || digits.ends_with(b"00000000")
        || digits[1..].iter().all(|&digit| digit == digits[1])
}

fn is_international(number: &Number) -> bool {
    let (digits, sizes) = (number.digits(), number.sizes());
    match (digits, sizes) {
        ([b'0', ..], [_] | [_, _]) => false,
        (_, [_, _]) if number.joints() == b"." => false,
        ([b'1' | b'7', ..], [1, ..] | [_]) => {
            digits.len() == 11 && (sizes.len() > 1 || digits[1] >= b'2')
        }
        (_, [10]) => !is_integer_limit(digits),
        (_, [size]) => (11..=14).contains(size),
        (_, [3, 5] | [3, 2, 3]) => digits[0] > b'1' && number.joints()[0] == b' ',
        (_, [1..=4, ..]) => {
            (9..=15).contains(&digits.len()) && sizes.iter().filter(|&&size| size == 1).count() <= 2
        }
        _ => (11..=14).contains(&digits.len()),
    }
}

fn is_integer_limit(digits: &[u8]) -> bool {
    digits.starts_with(b"214748364")
        || digits.starts_with(b"429496729")
        || digits.ends_with(b"00000")
}

fn is_national(number: &Number) -> bool {
    let (digits, sizes, joints) = (number.digits(), number.sizes(), number.joints());
    let spaced = joints.iter().all(|&joint| joint == b' ');
    if sizes.len() == 1 || sizes.iter().skip(2).any(|&size| size == 1) {
        return false;
    }
    if let Some(group) = number.bracketed {
        let area = sizes[group] <= 3 || digits[0] == b'0';
        let leads = group == 0 || (group == 1 && (sizes[0] == 1 || digits.starts_with(b"00")));
        let enough = digits.len() >= if digits[0] == b'0' { 8 } else { 9 };
        return leads
            && area
            && enough
            && digits.len() <= 14
            && sizes[group] > 1
            && sizes.len() > group + 1;
    }
    if number.in_row && spaced {
        return false;
    }
    let counts_up = digits
        .chunks(2)
        .zip(digits.chunks(2).skip(1))
        .all(|(a, b)| a[0] == b[0] && a.last() < b.last());
    match (digits, sizes) {
        // North America
        (_, [3, 3, 4]) => !spaced || digits[0] != b'1' || digits[3] != b'0',
        ([b'1', ..], [1, 3, 3, 4]) | ([b'0', b'0', b'1', ..], [3, 3, 3, 4]) => true,
        // `00` and a country's code
        ([b'0', b'0', b'1'..=b'9', ..], [2..=5, _, ..]) => {
            (11..=15).contains(&digits.len()) && sizes != [4, 4, 4] && sizes.len() <= 6
        }
        // France
        ([b'0', b'1'..=b'9', ..], [2, 2, 2, 2, 2]) => !counts_up && number.is_joined_by(b" .-"),
        // A US postcode, and a row of octal bytes
        (_, [5, 4] | [3, 3, 3, 3] | [4, 4, 4]) => false,
        // A trunk prefix, as in most of the world
        ([b'0', b'1'..=b'9', ..], [2..=5, 2..=8, ..]) => {
            (if spaced { 9 } else { 10 }..=12).contains(&digits.len())
                && sizes.len() <= 5
                && sizes != [3, 3, 3]
        }
        // Mobiles in China and India, and Russia's trunk prefix
        ([b'1', b'3'..=b'9', ..], [3, 4, 4]) | ([b'6'..=b'9', ..], [5, 5]) => {
            number.is_joined_by(b" -") && (sizes.len() == 3 || spaced)
        }
        ([b'8', ..], [1, 3, 3, 2, 2]) => true,
        _ => false,
    }
}

fn is_announced(text: &ScanText, number: &Number) -> bool {
    let (digits, sizes) = (number.digits(), number.sizes());
    let has_form = match sizes {
        _ if number.plus => !is_integer_limit(digits),
        [10] => digits[0] != b'1' && !is_integer_limit(digits),
        [size] => *size == 11 || (*size == 9 && digits[0] == b'0'),
        _ => sizes.iter().skip(2).all(|&size| size >= 2) && !number.in_row,
    };
    let label = text.run(number.end, 2, |byte| b" -(".contains(&byte));
    let line = text.slice(text.run_back(number.start, 48, |byte| byte != b'\n'), number.start);
    let in_prose = has_form && !line.iter().any(|byte| b"=[_".contains(byte)) && has_letter(line);
    let announced = number.follows(text, if number.is_literal(text) { 1 } else { 6 }, PHONE_WORDS)
        || (number.is_literal(text)
            && mentions(line, "phone")
            && number.follows(text, 2, PHONE_WORDS))
        || (in_prose && number.follows(text, 5, CALL_WORDS))
        || (has_form
            && text
                .after_any(label, &["mobile", "fax", "office", "cell)", "home)", "work)"])
                .is_some());
    announced && !number.follows(text, 1, OTHER_NUMBERS)
}

fn extension_end(text: &ScanText, end: usize) -> usize {
    let Some(start) = text.after_any(end, &["x", " x", " ext. ", " ext.", " ext ", ", ext. "])
    else {
        return end;
    };
    let last = text.run(start, 6, is_digit);
    if last > start { last } else { end }
}
