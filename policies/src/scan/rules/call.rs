//! Passwords that only their place among a call's arguments gives away: `auth=("kim", "...")`,
//! `smtp.login("kim", "...")`.

use super::margin::Margin;
use super::name::{NameStrength, secret_word};
use super::setting::fits_column;
use super::shape::{has_digit, is_among, is_identifier, mentions};
use super::value::{Joint, Value, quote};
use crate::scan::kind::{Finding, FindingKind};
use crate::scan::text::{ScanText, is_word};

/// How the name of each function ends, and how many arguments stand before its password. The first that
/// fits counts.
pub(in crate::scan) const CALLEES: &[(&str, usize)] = &[
    ("plainauth", 2),
    ("auth", 1),
    ("authentication", 1),
    ("authenticate", 1),
    ("credentials", 1),
    ("credential", 1),
    ("basic", 1),
    ("login", 1),
    ("userpassword", 1),
    ("getconnection", 2),
    ("mysql_connect", 2),
    ("mysqli_connect", 2),
    ("mysql.connect", 2),
    ("mysqldb.connect", 2),
    ("dbi->connect", 2),
    ("sequelize", 2),
    ("mysqli", 2),
    ("pdo", 2),
];
/// With one of these in its name, a function takes a password and no role, scope or region.
const TELLING: &str =
    "basic digest ntlm plain proxy password network login connect mysql pdo sequelize";
const SCHEMES: &str =
    "basic digest bearer token session oauth oauth2 jwt cookie anonymous authenticated pass passwd";
const LONGEST_ARGUMENT: usize = 256;

/// The password among the arguments of the function whose name's last three letters start at `at`.
pub(in crate::scan) fn call_password(text: &ScanText, at: usize) -> Option<Finding> {
    let open = text.after(at + 3, "(")?;
    let is_callee =
        |ending: &str| text.before(at + 3, ending.len()).eq_ignore_ascii_case(ending.as_bytes());
    let &(_, place) = CALLEES.iter().find(|(ending, _)| is_callee(ending))?;
    let callee = text.slice(text.run_back(at, 64, is_word), at + 3);
    // AWS's signers take a service's name there.
    if mentions(callee, "sigv aws") {
        return None;
    }
    let margin = Margin::of(text, at).0;
    let start = (0..place).try_fold(open, |start, _| after_argument(text, margin, start))?;
    let start = margin.next_word(text, start);
    let value = Value::at(text, Joint::Field, start)?;
    password(text, &value, mentions(callee, TELLING))
}

/// The password in `auth=(USER, PASSWORD)` or `auth: "USER:PASSWORD"`, whose secret word starts at `at`.
pub(in crate::scan) fn login_pair(text: &ScanText, at: usize) -> Option<Finding> {
    let end = text
        .after_any(at, &["auth", "credentials", "creds"])
        .filter(|&end| secret_word(text, at) == Some(end))?;
    let joint = text.skip_blanks(quote(text, end).unwrap_or(end));
    let open = text.skip_blanks(text.after_any(joint, &["=>", ":=", "=", ":"])?);
    let Some(&(_, close)) = [(b'(', b')'), (b'[', b']')].iter().find(|it| it.0 == text.at(open))
    else {
        let both = Value::at(text, Joint::Field, open).filter(Value::is_quoted)?;
        let user = both.bytes.iter().position(|byte| *byte == b':')?;
        let (start, value) = (both.start + user + 1, &both.bytes[user + 1..]);
        return (!value.starts_with(b"//") && is_password(value, false))
            .then(|| Finding::new(FindingKind::Password, start, both.end(text)));
    };
    let margin = Margin::of(text, at).0;
    let start = margin.next_word(text, after_argument(text, margin, open + 1)?);
    let found = password(text, &Value::at(text, Joint::Field, start)?, close == b')')?;
    let next = margin.next_word(text, quote(text, found.end)?);
    let next = text.after(next, ",").map_or(next, |end| margin.next_word(text, end));
    (text.at(next) == close).then_some(found)
}

/// Where the argument after the one at `start` begins.
fn after_argument(text: &ScanText, margin: Margin, start: usize) -> Option<usize> {
    let start = margin.next_word(text, start);
    let (mut depth, mut quote) = (0_usize, None);
    for at in start..start + LONGEST_ARGUMENT {
        match (text.at(at), quote) {
            (0 | b'\n', _) => break,
            (byte, Some(open)) => quote = quote.filter(|_| byte != open),
            (byte @ (b'"' | b'\''), _) => quote = Some(byte),
            (b'(' | b'[' | b'{', _) => depth += 1,
            (b')' | b']' | b'}', _) => depth = depth.checked_sub(1)?,
            (b',', _) if depth == 0 => return Some(at + 1),
            _ => {}
        }
    }
    None
}

fn password(text: &ScanText, value: &Value, is_announced: bool) -> Option<Finding> {
    (value.is_quoted() && is_password(value.bytes, is_announced))
        .then(|| Finding::new(FindingKind::Password, value.start, value.end(text)))
}

/// Unless it is announced, a short word or a name is taken for a role, a scope or a region.
fn is_password(value: &[u8], is_announced: bool) -> bool {
    let is_name = is_identifier(value) && !has_digit(value)
        || value.iter().any(|byte| b" -./:".contains(byte))
            && !value.iter().any(u8::is_ascii_uppercase);
    let is_word = value.len() < 10 && value.iter().all(u8::is_ascii_alphabetic);
    fits_column(NameStrength::Password, value)
        && !is_among(value, SCHEMES)
        && (is_announced || !(is_name || is_word || value.contains(&b' ')))
}
