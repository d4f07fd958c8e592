//! A command's words, read from shell text and written back as shell text.

use super::{Shell, cmd_names};

/// One word of a command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Word {
    /// The program gets exactly this text.
    Fixed(String),
    /// A glob, a list in braces, a home folder or `$?`, as it was written. The shell makes any
    /// number of words of it, and runs nothing to do so.
    Pattern(String),
}

impl Word {
    /// Parses one word of a POSIX shell. Returns `None` unless `text` is one word with no substitution or variable in it.
    pub(super) fn read(text: &str) -> Option<Self> {
        if let Some(quoted) = quoted_lines(text) {
            return Some(Self::Fixed(quoted.into()));
        }
        let (mut word, mut is_pattern, mut quote) = (String::new(), false, None);
        let mut letters = text.chars();
        while let Some(letter) = letters.next() {
            match (quote, letter) {
                (Some(open), _) if letter == open => quote = None,
                (Some('\''), _) => word.push(letter),
                // A `$` before a closing quote, as at the end of a regular expression, is a literal character.
                (Some(_), '$') if letters.as_str().starts_with('"') => word.push(letter),
                (_, '$') if letters.as_str().starts_with('?') => is_pattern = true,
                (_, '$' | '`') => return None,
                (_, '\\') => match letters.next()? {
                    '\n' => return None,
                    next if quote.is_none() || "$`\"\\".contains(next) => word.push(next),
                    next => word.extend([letter, next]),
                },
                (Some(_), _) => word.push(letter),
                (None, '\'' | '"') => quote = Some(letter),
                (None, ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')') => return None,
                (None, '#') if text.starts_with('#') => return None,
                (None, '*' | '?' | '[') => is_pattern = true,
                // Bash leaves braces alone that hold neither a list nor a range, as in `HEAD@{1}`.
                (None, '{') if text.contains(',') || text.contains("..") => is_pattern = true,
                (None, '~') if word.is_empty() || word.ends_with(['=', ':']) => is_pattern = true,
                (None, _) => word.push(letter),
            }
        }
        let word = if is_pattern { Self::Pattern(text.into()) } else { Self::Fixed(word) };
        quote.is_none().then_some(word)
    }

    /// The text that the program gets, if that is known.
    pub fn fixed(&self) -> Option<&str> {
        match self {
            Self::Fixed(text) => Some(text),
            Self::Pattern(_) => None,
        }
    }

    /// A fixed word without its quotes, or a pattern as it was written.
    pub(super) fn as_str(&self) -> &str {
        let (Self::Fixed(text) | Self::Pattern(text)) = self;
        text
    }
}

/// The lines of `"$(cat <<'EOF' ... EOF)"`, which is how models write a commit's message. A shell expands
/// nothing in a here-document whose delimiter is quoted.
fn quoted_lines(text: &str) -> Option<&str> {
    let (delimiter, rest) = text.strip_prefix("\"$(cat <<'")?.split_once("'\n")?;
    let lines = rest.strip_suffix("\n)\"")?.strip_suffix(delimiter)?.strip_suffix('\n')?;
    // Bash also ends the document at `EOF)`, and some versions join lines at a backslash.
    let is_plain = delimiter.bytes().all(|it| it.is_ascii_alphabetic() || it == b'_')
        && !lines.contains(delimiter)
        && !lines.contains('\\');
    is_plain.then(|| lines.trim_end_matches('\n'))
}

/// One program or built-in with its arguments.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SimpleCommand {
    /// Its words. The first is its name, which is fixed. For cmd, the name is in lower case.
    pub words: Vec<Word>,
    /// The shell that runs it.
    pub shell: Shell,
}

impl SimpleCommand {
    pub(super) fn name(&self) -> &str {
        self.words.first().map_or("", Word::as_str)
    }

    pub(super) fn arguments(&self) -> &[Word] {
        self.words.get(1..).unwrap_or_default()
    }

    /// Its words as shell text, quoted where they need it.
    pub fn text(&self) -> String {
        let quoted = self.words.iter().enumerate().map(|(index, word)| match (word, self.shell) {
            (Word::Pattern(text), _) => text.clone(),
            (Word::Fixed(text), Shell::Posix) => quoted_for_posix(text, index == 0),
            (Word::Fixed(text), Shell::Cmd) => quoted_for_cmd(text, self.name()),
        });
        quoted.collect::<Vec<_>>().join(" ")
    }
}

fn quoted_for_posix(text: &str, is_name: bool) -> String {
    let bare = |letter: char| {
        letter.is_alphanumeric() || "_-./:,+@%".contains(letter) || (letter == '=' && !is_name)
    };
    if text.is_empty() || !text.chars().all(bare) {
        format!("'{}'", text.replace('\'', r#"'"'"'"#))
    } else {
        text.to_owned()
    }
}

fn quoted_for_cmd(text: &str, program: &str) -> String {
    let would_split = cmd_names::is_built_in(program)
        && !text.starts_with('/')
        && text.contains([',', ';', '=', '+', '/']);
    if !(text.is_empty() || text.contains([' ', '\t']) || would_split) {
        return text.to_owned();
    }
    // A program would read a backslash before the closing quote as an escape.
    let (inner, backslashes) = text.split_at(text.trim_end_matches('\\').len());
    format!("\"{inner}\"{backslashes}")
}
