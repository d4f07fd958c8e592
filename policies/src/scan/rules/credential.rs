//! Credentials in addresses, headers and command lines.

use super::issuer::issued;
use super::line::{ends_line, indent, line_before};
use super::shape::{
    has_both_cases, has_digit, has_letter, is_among, is_random, is_reference, is_stand_in, mentions,
};
use crate::scan::kind::{Finding, FindingKind};
use crate::scan::text::{ScanText, is_digit, is_token, is_word};

fn is_in_argument(byte: u8) -> bool {
    byte > b' ' && !b"\"'`<>\\".contains(&byte)
}

fn password(text: &ScanText, start: usize, end: usize) -> Option<Finding> {
    let value = text.slice(start, end);
    let real = !is_reference(value)
        && !is_stand_in(value)
        && !is_among(value, "password pass passwd pwd pw");
    let issued = issued(text, start).filter(|key| key.end == end);
    issued.or(real.then_some(Finding::new(FindingKind::Password, start, end)))
}

/// The secret in `scheme://user:password@host` or `scheme://token@host`, whose `://` is at `at`.
pub(in crate::scan) fn url_password(text: &ScanText, at: usize) -> Option<Finding> {
    let user = text.after(at, "://")?;
    let password = password_after(text, user);
    let Some(token) = user_token(text, user) else { return password };
    // Beside a token, the password is mostly a fixed word such as `x-oauth-basic`.
    let is_secret =
        |it: &Finding| !is_among(text.slice(it.start, it.end), "x-oauth-basic x api_token");
    Some(Finding { end: password.filter(is_secret).map_or(token.end, |it| it.end), ..token })
}

/// The user of a URL, if it is a token.
fn user_token(text: &ScanText, start: usize) -> Option<Finding> {
    let end = text.run(start, 512, |byte| is_token(byte) && byte != b'/' || byte == b'%');
    let rest = text.run(end, 512, |byte| is_in_argument(byte) && !b"/,@".contains(&byte));
    let user = text.slice(start, end);
    if user.len() < 16 || !b":@".contains(&text.at(end)) || text.at(rest) != b'@' {
        return None;
    }
    let is_drawn = is_random(user) && has_digit(user) && !is_stand_in(user);
    issued(text, start).or(is_drawn.then_some(Finding::new(FindingKind::ApiKey, start, end)))
}

fn password_after(text: &ScanText, user: usize) -> Option<Finding> {
    let start = text.after(
        text.run(user, 128, |byte| is_in_argument(byte) && !b":/?#[".contains(&byte)),
        ":",
    )?;
    // People leave `@`, `#` and `?` unescaped in passwords, so the host starts after the last `@`.
    let authority = text
        .slice(start, text.run(start, 512, |byte| is_in_argument(byte) && !b"/,".contains(&byte)));
    let end = start + authority.iter().rposition(|&byte| byte == b'@')?;
    let after_port = authority.iter().position(|byte| !byte.is_ascii_digit())?;
    if after_port > 0 && b"?#".contains(&authority[after_port]) {
        return None;
    }
    password(text, start, end)
}

/// Where the word that ends at `end` begins, if it may be a user and a password with an `@` still to come.
pub(super) fn login_reach(text: &ScanText, end: usize) -> usize {
    let start = text.run_back(end, 200, is_in_argument);
    let joint = text.slice(start, end).iter().position(|byte| b":/".contains(byte));
    joint.map_or(end, |joint| start + joint + 1)
}

/// The password before the `@` at `at` in an address that has no scheme: Go's `user:password@tcp(host)/db`,
/// `user:password@host:5432/db`, and Oracle's `user/password@host`.
pub(in crate::scan) fn address_password(text: &ScanText, at: usize) -> Option<Finding> {
    let word = text.run_back(at, 200, is_in_argument);
    let login = text.slice(word, at);
    if !login.iter().any(|byte| b":/".contains(byte)) {
        return None;
    }
    let host = text.run(at + 1, 255, |byte| is_word(byte) || b".-".contains(&byte));
    let port = text.after(host, ":").map(|start| (start, text.run(start, 6, is_digit)));
    let last = login.rsplit(|byte| *byte == b':').next().unwrap_or_default();
    let is_server = port.is_some_and(|(start, end)| {
        end >= start + 4 && (text.at(end) == b'/' || has_digit(last) && has_both_cases(last))
    });
    let protocol = text.slice(at + 1, host);
    let is_go = match text.at(host) {
        b'(' => protocol.is_empty() || is_among(protocol, "tcp tcp4 tcp6 unix cloudsql"),
        b'/' => protocol.is_empty() && text.at(host + 1).is_ascii_alphabetic(),
        _ => false,
    };
    let is_oracle = mentions(line_before(text, at, 200), "sqlplus sqlldr expdp impdp oracle:");
    let start = if is_oracle && login.contains(&b'/') && !mentions(login, "://") {
        text.run_back(at, at - word, |byte| byte != b'/')
    } else if (is_go || is_server) && !mentions(login, "://") {
        // What `grep` puts before a line is a path or a number, and no user.
        let mut start = word;
        let mut fields = login.split(|byte| *byte == b':').peekable();
        loop {
            let user = fields.next().filter(|_| fields.peek().is_some())?;
            start += user.len() + 1;
            let is_last = !text.slice(start, at).contains(&b':');
            let mut own = user.iter().rev().take_while(|byte| **byte != b'-');
            let is_path = own.any(|byte| b"./".contains(byte));
            if !user.iter().all(u8::is_ascii_digit) && (is_last || !is_path) {
                break start;
            }
        }
    } else {
        return None;
    };
    (at - start >= 3).then(|| password(text, start, at))?
}

/// The password in `curl -u user:password`, whose flag is at `at`.
pub(in crate::scan) fn user_flag(text: &ScanText, at: usize) -> Option<Finding> {
    let user = text.run(text.after_any(at, &["-u ", "--user "])?, 1, |byte| b"\"'".contains(&byte));
    let start =
        text.after(text.run(user, 128, |byte| is_in_argument(byte) && byte != b':'), ":")?;
    let end = text.run(start, 256, is_in_argument);
    if end - start == 256 || !mentions(text.before(at, 200), "curl") {
        return None;
    }
    password(text, start, end)
}

/// The password in `mysqldump -pVALUE`, `sshpass -p VALUE` or `redis-cli -a VALUE`, whose flag is at `at`.
pub(in crate::scan) fn password_flag(text: &ScanText, at: usize) -> Option<Finding> {
    let end = text.after_any(at, &["-p", "-a", "-w"])?;
    let programs = match (text.at(at + 1), text.at(end)) {
        (b'p', b' ') => {
            "sshpass mongo mongosh mongodump mongorestore mongoexport mongoimport login cqlsh"
        }
        (b'p', _) => {
            "mysql mysqldump mysqladmin mysqlimport mysqlcheck mysqlpump mysqlsh mariadb sshpass"
        }
        (b'P', _) => "sqlcmd bcp mosquitto_pub mosquitto_sub zip unzip",
        (b'a', b' ') => "redis valkey",
        (b'w', b' ') => "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd",
        _ => return None,
    };
    // A command may be continued over several lines.
    let before = text.before(at, 300);
    let ends_command = |at: usize| match before[at] {
        b'\n' => !before[..at].trim_ascii_end().ends_with(b"\\"),
        byte => b";|&".contains(&byte),
    };
    let command = &before[(0..before.len()).rfind(|&at| ends_command(at)).unwrap_or(0)..];
    let words = || command.split(|byte| !is_word(*byte)).filter(|word| !word.is_empty());
    let program = words().position(|word| is_among(word, programs))?;
    // After `sshpass ssh` and `docker run --name mongo`, the flag gives a port.
    let gives_port = words().skip(program).any(|word| is_among(word, "ssh scp sftp"))
        || (text.after(at, "-p ").is_some() && words().any(|word| word == b"run"));
    if gives_port && (text.at(end) == b' ' || !mentions(command, "mysql maria")) {
        return None;
    }
    let found = argument(text, text.skip_blanks(end))?;
    let value = text.slice(found.start, found.end);
    let is_port = value.contains(&b':') && !has_letter(value);
    (!is_port && !value.starts_with(b"-")).then_some(found)
}

/// The password after Redis's `requirepass` or `masterauth`, whose last four letters are at `at`.
pub(in crate::scan) fn directive(text: &ScanText, at: usize) -> Option<Finding> {
    let (lead, word) = match text.back(at, 1) {
        b'e' => ("require", "pass "),
        b'r' => ("master", "auth "),
        _ => return None,
    };
    let end = text.after(at, word).filter(|_| text.before(at, lead.len()) == lead.as_bytes())?;
    let (name, found) = (at - lead.len(), argument(text, text.skip_blanks(end))?);
    let is_stated = text.before(name, 2) == b"--"
        || mentions(line_before(text, name, 8), "set")
        || (indent(text, name).is_some() && ends_line(text, found.end))
        || b"\"'".contains(&text.back(found.start, 1))
        || has_digit(text.slice(found.start, found.end));
    is_stated.then_some(found)
}

/// The word of a command at `at` as a password, without its quotes.
fn argument(text: &ScanText, at: usize) -> Option<Finding> {
    let opened = text.run(at, 1, |byte| byte == b'\\');
    let (start, end) = match text.at(opened) {
        quote @ (b'"' | b'\'') => {
            let is_inside = |byte| byte >= b' ' && byte != quote && (opened == at || byte != b'\\');
            (opened + 1, text.run(opened + 1, 256, is_inside))
        }
        _ => (at, text.run(at, 256, |byte| is_in_argument(byte) && byte != b';')),
    };
    (3..256).contains(&(end - start)).then(|| password(text, start, end))?
}

/// The token after the `Bearer` or `Basic` at `at`.
pub(in crate::scan) fn authorization(text: &ScanText, at: usize) -> Option<Finding> {
    let scheme = text.after_any(at, &["bearer ", "basic "]).filter(|_| text.starts_word(at))?;
    let in_header = mentions(text.before(at, 32), "auth");
    let start = text.skip_blanks(scheme);
    let found = header_token(text, start, in_header)?;
    let token = text.slice(start, found.end);
    let is_basic = scheme - at == "basic ".len();
    let padded = token.len().is_multiple_of(4)
        && has_both_cases(token)
        && token.iter().all(|b| !b"-_.".contains(b));
    (!is_basic || in_header || (padded && (has_digit(token) || token.ends_with(b"="))))
        .then_some(found)
}

/// The token at `start`, after a scheme. In a header it need not look random.
pub(super) fn header_token(text: &ScanText, start: usize, in_header: bool) -> Option<Finding> {
    if let Some(key) = issued(text, start) {
        return Some(key);
    }
    let end = text.run(start, 8192, |byte| is_token(byte) || byte == b'%' || byte == b'|');
    let end = text.run_back(end, end - start, |byte| byte == b'.');
    let token = text.slice(start, end);
    let real = if in_header {
        token.len() >= 6
            && (has_digit(token) || is_random(token) || token.ends_with(b"=") || token.len() >= 24)
    } else {
        token.len() >= 12 && (is_random(token) || (token.len() >= 16 && has_digit(token)))
    };
    // A challenge has parameters where a token would be: `Basic realm="..."`.
    let is_parameter = token
        .iter()
        .position(|byte| !byte.is_ascii_lowercase())
        .is_some_and(|at| token[at] == b'=');
    (real && !is_parameter && !is_stand_in(token)).then_some(Finding::new(
        FindingKind::BearerToken,
        start,
        end,
    ))
}
