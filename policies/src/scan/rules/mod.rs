//! The built-in rules. Each takes the text and the position of its anchor.

mod bank;
mod block;
mod call;
mod card;
mod credential;
mod diff;
mod email;
mod issuer;
mod line;
mod margin;
mod name;
mod number;
mod pair;
mod pem;
mod phone;
mod setting;
mod shape;
mod sql;
mod table;
mod value;

pub(super) use bank::iban;
pub(super) use block::{sensitive_default, value_in_block};
pub(super) use call::{CALLEES, call_password, login_pair};
pub(super) use card::card_in_thousands;
pub(super) use credential::{
    address_password, authorization, directive, password_flag, url_password, user_flag,
};
pub(super) use diff::replacements;
pub(super) use email::email;
pub(super) use issuer::{ISSUERS, issued};
pub(super) use name::secret_word;
use number::Number;
pub(super) use pair::paired_value;
pub(super) use pem::{KEY_LINE, key_fragment, key_lines, private_key};
pub(super) use setting::setting;
pub(crate) use shape::{PLACEHOLDER_OPENING, generated_parts, is_among, looks_generated, parts};
pub(super) use sql::{Rows, Statement, Tables};
pub(super) use table::Table;

use super::kind::{Finding, FindingKind};
use super::text::{ScanText, is_base64, is_digit};

/// A card, a social security number or a phone number.
pub(super) fn number(text: &ScanText, at: usize) -> Option<Finding> {
    card::unusual_card(text, at).or_else(|| usual_number(text, at))
}

fn usual_number(text: &ScanText, at: usize) -> Option<Finding> {
    Number::read(text, at)?.readings(text).find_map(|number| {
        // At the start of a line, a plus may be a diff's.
        let mut bare = number;
        if text.at(at) == b'+' && text.back(at, 1) == b'\n' {
            (bare.start, bare.plus) = (at + 1, false);
        }
        if bank::is_card(text, &bare) {
            Some(Finding::new(FindingKind::CreditCard, bare.start, number.end))
        } else if bank::is_ssn(text, &bare) {
            Some(Finding::new(FindingKind::Ssn, bare.start, number.end))
        } else {
            phone::phone(text, &number)
        }
    })
}

/// The end of the placeholder at `at`, whichever job made it.
pub(super) fn placeholder(text: &ScanText, at: usize) -> Option<usize> {
    let start = text.after(at, PLACEHOLDER_OPENING)?;
    let end = text.run(start, 24, |byte| byte.is_ascii_lowercase() || byte == b'_');
    // Only a real kind's name will do, or brackets could hide a secret.
    FindingKind::ALL.iter().find(|kind| kind.as_str().as_bytes() == text.slice(start, end))?;
    text.after(text.after(end, ":").map_or(end, |count| text.run(count, 7, is_digit)), "]")
}

/// The first position at which a finding can start whose anchor is at `at` or later. Only addresses,
/// their passwords and the lines of a key start before their anchor.
pub(super) fn earliest_start(text: &ScanText, at: usize) -> usize {
    let word = email::mailbox_reach(text, at).min(text.run_back(at, KEY_LINE, is_base64));
    word.min(credential::login_reach(text, at))
}
