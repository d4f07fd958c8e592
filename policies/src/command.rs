//! The commands that a shell line runs, where its text alone tells.
//!
//! The parser finds the line's structure. It is lenient and made for bash, while the line is run by
//! any `sh`, so only forms that every shell reads alike are let through, and each byte of the line
//! must belong to a known token or be a blank.

#[cfg(test)]
mod tests;

use tree_sitter::{Node, Parser};

/// A longer line is not parsed. The parser's recovery from errors can take quadratic time.
const MAX_LINE_BYTES: usize = 8192;

/// How deep subshells, lists and pipelines may nest. Each `&&` of a chain is one level.
const MAX_DEPTH: usize = 100;

/// Redirects that touch no file, without their blanks and their descriptor.
const HARMLESS: &[&str] = &[">/dev/null", ">>/dev/null", "</dev/null", ">&1", ">&2"];

/// One program or built-in with its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// Its words without their quotes, up to the first that is a glob or starts at a home folder.
    pub words: Vec<String>,
    /// Whether those are all of its words.
    pub exact: bool,
}

impl Command {
    /// Reads text that is one command of fixed words and nothing else, as a grant's is.
    pub fn plain(text: &str) -> Option<Self> {
        let reading = Reading::of(text)?;
        let [command] = <[Self; 1]>::try_from(reading.commands).ok()?;
        (command.exact && !reading.has_syntax).then_some(command)
    }

    /// Whether it starts with the words of `start`.
    pub fn starts_with(&self, start: &Self) -> bool {
        self.words.starts_with(&start.words)
    }

    /// Its fixed words as shell text, quoted where they need it.
    pub fn text(&self) -> String {
        let quoted = self.words.iter().enumerate().map(|(index, word)| {
            let bare = |letter: char| {
                letter.is_alphanumeric()
                    || "_-./:,+@%".contains(letter)
                    || (letter == '=' && index > 0)
            };
            if !word.is_empty() && word.chars().all(bare) {
                word.clone()
            } else {
                format!("'{}'", word.replace('\'', r#"'"'"'"#))
            }
        });
        quoted.collect::<Vec<_>>().join(" ")
    }
}

/// Every command in `line`, of which there is at least one.
///
/// `None` if the line could do more than run them: it has a substitution, a variable, an assignment,
/// a redirect to or from a file, or anything that is not understood.
pub fn commands(line: &str) -> Option<Vec<Command>> {
    Reading::of(line).map(|reading| reading.commands).filter(|commands| !commands.is_empty())
}

struct Reading<'a> {
    line: &'a str,
    /// The end of the last token.
    read: usize,
    commands: Vec<Command>,
    /// Whether an operator, a redirect or a comment was met.
    has_syntax: bool,
}

impl<'a> Reading<'a> {
    fn of(line: &'a str) -> Option<Self> {
        let odd = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\t');
        if line.len() > MAX_LINE_BYTES || line.contains(odd) {
            return None;
        }
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
        let tree = parser.parse(line, None).filter(|tree| !tree.root_node().has_error())?;
        let mut reading = Self { line, read: 0, commands: Vec::new(), has_syntax: false };
        reading.statement(tree.root_node(), 0)?;
        reading.gap(line.len())?;
        Some(reading)
    }

    fn statement(&mut self, node: Node<'_>, depth: usize) -> Option<()> {
        match node.kind() {
            _ if depth > MAX_DEPTH => None,
            "program" | "list" | "pipeline" | "subshell" | "redirected_statement" => {
                node.children(&mut node.walk()).try_for_each(|it| self.statement(it, depth + 1))
            }
            "command" => self.command(node),
            "file_redirect" => self.redirect(node),
            "&&" | "||" | "|" | ";" | "&" | "(" | ")" | "comment" => {
                let (gap, text) = self.token(node)?;
                let before = self.line[..node.start_byte()].chars().next_back();
                let misread = match node.kind() {
                    // To bash, `((` starts arithmetic.
                    "(" => before == Some('('),
                    "comment" => text.contains('\n') || (gap.is_empty() && before.is_some()),
                    kind => text != kind,
                };
                self.has_syntax = true;
                (!misread).then_some(())
            }
            _ => None,
        }
    }

    fn command(&mut self, node: Node<'_>) -> Option<()> {
        let mut command = Command { words: Vec::new(), exact: true };
        for (index, part) in node.children(&mut node.walk()).enumerate() {
            let gap = self.gap(part.start_byte())?;
            if index > 0 && (gap.is_empty() || gap.contains('\n')) {
                return None;
            }
            match part.kind() {
                "file_redirect" => self.redirect(part)?,
                "command_name" | "word" | "number" | "string" | "raw_string" | "concatenation" => {
                    match Word::read(self.token(part)?.1)? {
                        Word::Fixed(word) if command.exact => command.words.push(word),
                        _ => command.exact = false,
                    }
                }
                _ => return None,
            }
        }
        (!command.words.is_empty()).then(|| self.commands.push(command))
    }

    fn redirect(&mut self, node: Node<'_>) -> Option<()> {
        let before = &self.line[..node.start_byte()];
        let (gap, text) = self.token(node)?;
        // `{name}>` sets a variable in bash, and digits there are a descriptor to some shells only.
        let joins_word = gap.is_empty()
            && (before.ends_with(|it: char| it == '}' || it.is_ascii_digit())
                || (text.starts_with(|it: char| it.is_ascii_digit()) && !before.is_empty()));
        let text = match text.strip_prefix('&') {
            // To a POSIX shell this `&` ends the command, and a word after the redirect would be a
            // new one. Such a word is part of this node's text.
            Some(rest) if rest.starts_with('>') => rest,
            _ => text.strip_prefix(['0', '1', '2']).unwrap_or(text),
        };
        let (operator, target) = text.split_at(text.find(|it| !"<>&".contains(it))?);
        let form = format!("{operator}{}", target.trim_start_matches([' ', '\t']));
        self.has_syntax = true;
        (!joins_word && HARMLESS.contains(&form.as_str())).then_some(())
    }

    /// Moves past a node. Gives the blanks before it and its text.
    fn token(&mut self, node: Node<'_>) -> Option<(String, &'a str)> {
        let gap = self.gap(node.start_byte())?;
        self.read = node.end_byte();
        Some((gap, self.line.get(node.byte_range())?))
    }

    /// What the shell sees between the last token and `end`, if that is only blanks.
    fn gap(&self, end: usize) -> Option<String> {
        let gap = self.line.get(self.read..end)?.replace("\\\n", "");
        gap.chars().all(|letter| matches!(letter, ' ' | '\t' | '\n')).then_some(gap)
    }
}

enum Word {
    Fixed(String),
    /// The shell makes it into any number of file names or variants of it, and runs nothing for that.
    Pattern,
}

impl Word {
    /// `None` unless `text` is one word with no substitution or variable in it.
    fn read(text: &str) -> Option<Self> {
        let (mut word, mut is_pattern, mut quote) = (String::new(), false, None);
        let mut letters = text.chars();
        while let Some(letter) = letters.next() {
            match (quote, letter) {
                (Some(open), _) if letter == open => quote = None,
                (Some('\''), _) => word.push(letter),
                // Before a closing quote, as at the end of a regular expression, it is only a sign.
                (Some(_), '$') if letters.as_str().starts_with('"') => word.push(letter),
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
                (None, '*' | '?' | '[' | '{') => is_pattern = true,
                (None, '~') if word.is_empty() || word.ends_with(['=', ':']) => is_pattern = true,
                (None, _) => word.push(letter),
            }
        }
        quote.is_none().then_some(if is_pattern { Self::Pattern } else { Self::Fixed(word) })
    }
}
