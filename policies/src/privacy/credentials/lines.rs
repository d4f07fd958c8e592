//! Takes a credential file apart into settings, comments and other lines.
//!
//! One reader serves dotenv, shell, INI, YAML and JSON files. What it cannot read as a setting it
//! keeps as a whole line, so a syntax that it does not know hides more, not less.

use std::borrow::Cow;

/// A quote that is not closed within this many lines is taken for a part of its value.
const MAX_QUOTED_LINES: usize = 500;
const LONGEST_NAME: usize = 100;

/// A name with its value.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub(super) name: &'a str,
    /// The text from the start of the name to the start of the value.
    pub(super) lead: &'a str,
    /// The value as it is written, without its quotes.
    pub(super) value: &'a str,
}

/// A line of a file, or a part of one.
pub(super) enum CredentialItem<'a> {
    Setting(Setting<'a>),
    /// A further line of the value of the setting `name`.
    Continuation {
        name: &'a str,
        text: &'a str,
    },
    Comment(&'a str),
    Text(&'a str),
}

/// The texts that tools make of these bytes. Commands and file tools differ on a one-byte encoding.
pub(super) fn decodings(content: &[u8]) -> Vec<Cow<'_, str>> {
    if let [mark @ [0xff, 0xfe] | mark @ [0xfe, 0xff], units @ ..] = content.as_chunks().0 {
        let unit = if mark[0] == 0xfe { u16::from_be_bytes } else { u16::from_le_bytes };
        let units: Vec<_> = units.iter().copied().map(unit).collect();
        return vec![String::from_utf16_lossy(&units).into()];
    }
    let content = content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content);
    match String::from_utf8_lossy(content) {
        Cow::Owned(lossy) if !content.contains(&0) => {
            vec![lossy.into(), content.iter().copied().map(char::from).collect::<String>().into()]
        }
        text => vec![text],
    }
}

/// Whether this is the first or last line of a PEM block, which says only what kind of key it is.
pub(super) fn is_marker(line: &str) -> bool {
    let label = line.trim().strip_prefix("-----").and_then(|it| it.strip_suffix("-----"));
    label.is_some_and(|it| !it.contains('-') && (it.starts_with("BEGIN") || it.starts_with("END")))
}

/// The items of `text`. Only in a dotenv file is `NAME=` an empty setting, and not padded base 64.
pub(super) fn items(text: &str, is_dotenv: bool) -> Vec<CredentialItem<'_>> {
    let lines: Vec<_> = text.lines().flat_map(|line| line.split('\r')).collect();
    let (mut items, mut next, mut in_pem) = (Vec::new(), 0, false);
    while let Some(whole) = lines.get(next) {
        next += 1;
        let line = whole.trim();
        let was_in_pem = in_pem;
        in_pem = (in_pem || line.contains("-----BEGIN")) && !line.contains("-----END");
        if is_marker(line) || !line.chars().any(char::is_alphanumeric) || is_section(line) {
            continue;
        }
        let code = line.trim_start_matches(['#', ';', ' ', '\t']);
        let is_comment = code.len() < line.len();
        let is_padded = |rest: &str| {
            rest.bytes().all(|it| it == b'=') && code.ends_with('=') && (was_in_pem || !is_dotenv)
        };
        let Some((name, start, rest)) = name_of(code).filter(|(.., rest)| !is_padded(rest)) else {
            items.push(if is_comment {
                CredentialItem::Comment(line)
            } else {
                CredentialItem::Text(line)
            });
            continue;
        };
        let following = if is_comment { &[][..] } else { &lines[next..] };
        let (value, further, after) = value_of(rest, whole, following);
        let lead = &start[..start.len() - rest.len() + usize::from(after.is_quoted)];
        if !is_marker(value) {
            items.push(CredentialItem::Setting(Setting { name, lead, value: value.trim() }));
        }
        next += further.len();
        in_pem &= further.is_empty();
        let further = further.into_iter().map(str::trim).filter(|it| !is_marker(it));
        items.extend(further.map(|text| CredentialItem::Continuation { name, text }));
        items.extend(after.comment.map(CredentialItem::Comment));
    }
    items
}

fn is_section(line: &str) -> bool {
    let name = line.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    name.is_some_and(|it| it.chars().all(|it| it.is_alphabetic() || " -_.".contains(it)))
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_.-".contains(letter)
}

/// The name of the setting on this line, the line from that name on, and what follows its `=` or `:`.
fn name_of(line: &str) -> Option<(&str, &str, &str)> {
    let openers = ["- ", "export ", "export\t", "set ", "declare -x ", "readonly "];
    let line = openers.iter().find_map(|it| line.strip_prefix(it)).unwrap_or(line).trim_start();
    let quote = line.chars().next().filter(|it| "\"'".contains(*it));
    let mut start = &line[usize::from(quote.is_some())..];
    let length = start.find(|it| !is_in_name(it)).filter(|it| (1..=LONGEST_NAME).contains(it))?;
    let closed = quote.and_then(|quote| start[length..].strip_prefix(quote));
    if let Some(quote) = quote.filter(|_| closed.is_none()) {
        // The quotes are around the whole setting, as in a compose file's `- "NAME=value"`.
        start = &start[..start.rfind(quote).filter(|at| *at > length)?];
    }
    let joint = closed.unwrap_or(&start[length..]).trim_start();
    let is_separate = |rest: &&str| closed.is_some() || !rest.starts_with(|it: char| it > ' ');
    let rest = joint.strip_prefix('=').or(joint.strip_prefix(':').filter(is_separate))?;
    Some((&start[..length], start, rest.trim_start()))
}

/// What stands around a value.
struct Surroundings<'a> {
    is_quoted: bool,
    comment: Option<&'a str>,
}

/// The value that `rest` of `line` begins, and its parts on the `following` lines.
fn value_of<'a>(
    rest: &'a str,
    line: &str,
    following: &[&'a str],
) -> (&'a str, Vec<&'a str>, Surroundings<'a>) {
    let quoted = |after: &'a str| {
        let after = after.trim_start_matches([' ', '\t', ',', ';']);
        let comment = after.starts_with('#').then_some(after);
        (after.is_empty() || comment.is_some()).then_some(Surroundings { is_quoted: true, comment })
    };
    if let Some(quote) = rest.chars().next().filter(|it| "\"'`".contains(*it)) {
        let inner = &rest[1..];
        if let Some(end) = closing(inner, quote) {
            if let Some(around) = quoted(&inner[end + 1..]) {
                return (&inner[..end], Vec::new(), around);
            }
        } else if let Some((last, end)) = (following.iter().take(MAX_QUOTED_LINES).enumerate())
            .find_map(|(at, line)| Some((at, closing(line, quote)?)))
            && let Some(around) = quoted(&following[last][end + 1..])
        {
            return (inner, [&following[..last], &[&following[last][..end]]].concat(), around);
        }
    }
    let comment = [" #", "\t#"].iter().filter_map(|it| rest.find(it)).min();
    let value = rest[..comment.unwrap_or(rest.len())].trim_end();
    let around = Surroundings { is_quoted: false, comment: comment.map(|at| &rest[at + 1..]) };
    if matches!(value.trim_end_matches(['-', '+']), "|" | ">") {
        let indent = |line: &str| line.len() - line.trim_start().len();
        let block = following.iter().take_while(|it| it.is_empty() || indent(it) > indent(line));
        return ("", block.copied().collect(), around);
    }
    (value, Vec::new(), around)
}

/// Where the first `quote` that is not escaped stands.
fn closing(text: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    text.find(|letter| {
        let closes = letter == quote && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped && quote != '\'';
        closes
    })
}

/// A value as it is written, and as a shell or a dotenv library hands it to a program.
pub(super) fn forms(value: &str) -> Vec<String> {
    let unescaped = value.replace("\\r", "").replace("\\n", "\n").replace("\\\\", "\0");
    let unescaped = unescaped.replace('\\', "").replace('\0', "\\");
    let mut forms = vec![value.to_owned(), value.replace("$$", "$")];
    forms.extend(unescaped.lines().filter(|it| !is_marker(it)).map(|it| it.trim().to_owned()));
    forms.push(value.replace("'\\''", "\0").replace(['"', '\''], "").replace('\0', "'"));
    forms.extend(value.split_once('#').map(|(before, _)| before.to_owned()));
    forms.extend(default_of(value).map(str::to_owned));
    forms.retain(|form| !form.is_empty());
    forms.sort();
    forms.dedup();
    forms
}

/// The `value` of `${NAME:-value}`.
pub(super) fn default_of(value: &str) -> Option<&str> {
    let inner = value.strip_prefix("${")?.strip_suffix('}')?;
    let rest = inner.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || it == '_');
    rest.strip_prefix(':').unwrap_or(rest).strip_prefix(['-', '='])
}

/// The settings within a line: `[A=b, C=d]`, `{ A: b }`, `a=b;c=d`, `?a=b&c=d`, `--name value`.
pub(super) fn inner_settings(line: &str) -> Vec<Setting<'_>> {
    let is_map = line.contains("{ ") || line.contains(": {");
    let is_gap = |it: char| it.is_whitespace() || ",;&?[]\"'".contains(it);
    let words: Vec<_> = line.split(is_gap).filter(|it| !it.is_empty()).collect();
    let mut settings = Vec::new();
    for (at, word) in words.iter().map(|it| it.trim_start_matches('{')).enumerate() {
        let next = words.get(at + 1).filter(|it| !it.starts_with('-'));
        let (name, value) = match (word.split_once('='), next) {
            (Some(pair), _) => pair,
            (None, Some(next)) if word.starts_with("--") => (word, *next),
            (None, Some(next)) if is_map && word.ends_with(':') => (&word[..word.len() - 1], *next),
            _ => continue,
        };
        let value = if value.contains('{') { value } else { value.trim_end_matches('}') };
        if !name.is_empty() && name.chars().all(is_in_name) {
            settings.push(Setting { name, lead: name, value });
        }
    }
    settings
}

/// The passwords on a line of a file that has a syntax of its own.
pub(super) fn passwords(file: &str, line: &str) -> Vec<String> {
    if file.ends_with("netrc") {
        let after = ["password", "account"].iter().flat_map(|word| line.split(word).skip(1));
        let after = after.filter(|it| it.starts_with([' ', '\t'])).map(str::trim_start);
        let password = |rest: &str| match rest.strip_prefix('"') {
            Some(inner) => forms(&inner[..closing(inner, '"').unwrap_or(inner.len())]),
            None => rest.split_whitespace().take(1).map(str::to_owned).collect(),
        };
        return after.flat_map(password).collect();
    }
    let fields = match file {
        ".pgpass" => 5,
        ".htpasswd" => 2,
        _ => return Vec::new(),
    };
    line.splitn(fields, ':').nth(fields - 1).map(forms).unwrap_or_default()
}
