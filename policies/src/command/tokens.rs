//! Splits a POSIX shell's line into its commands and operators.
//!
//! The parser is lenient, so each byte of the line must belong to a known token or be a blank. A
//! line is run by bash, or by `sh` on a machine without it. A form is accepted only if `sh` would
//! run no other command for it than bash does.

use std::ops::Range;

use tree_sitter::{Node, Parser};

use super::{Shell, SimpleCommand, Word};

/// A longer line is not parsed. The parser's recovery from errors can take quadratic time.
const MAX_LINE_BYTES: usize = 8192;

/// How deep subshells, lists and pipelines may nest. Each `&&` of a chain is one level.
const MAX_DEPTH: usize = 100;

/// Redirects that touch no file, without their blanks and their descriptor.
const HARMLESS: &[&str] = &[">/dev/null", ">>/dev/null", "</dev/null", ">&1", ">&2"];

/// A line that could do more than run its commands, or that is not understood.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unreadable {
    /// The part of the line that is at fault, if one part is.
    pub part: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ShellToken {
    Command(SimpleCommand),
    /// A redirect that touches no file. `both` is true for `&>`.
    Redirect {
        both: bool,
    },
    And,
    Or,
    Pipe,
    Semicolon,
    Newline,
    Background,
    Open,
    Close,
}

/// The tokens of `line` in order. Comments are left out.
pub(super) fn tokens(line: &str) -> Result<Vec<ShellToken>, Unreadable> {
    let odd = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\t');
    let mut parser = Parser::new();
    if line.len() > MAX_LINE_BYTES
        || line.contains(odd)
        || parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_err()
    {
        return Err(Unreadable::default());
    }
    let tree = parser.parse(line, None).filter(|tree| !tree.root_node().has_error());
    let tree = tree.ok_or_else(Unreadable::default)?;
    let mut reading = Tokenizer { line, read: 0, current: 0..0, tokens: Vec::new() };
    match reading.statement(tree.root_node(), 0).and_then(|()| reading.gap(line.len())) {
        Some(_) => Ok(reading.tokens),
        None => Err(Unreadable { part: line.get(reading.current).map(str::to_owned) }),
    }
}

struct Tokenizer<'a> {
    line: &'a str,
    /// The end of the last token.
    read: usize,
    /// The node that is being read, which is the one to name if reading fails.
    current: Range<usize>,
    tokens: Vec<ShellToken>,
}

impl<'a> Tokenizer<'a> {
    fn statement(&mut self, node: Node<'_>, depth: usize) -> Option<()> {
        self.current = node.byte_range();
        let operator = match node.kind() {
            _ if depth > MAX_DEPTH => return None,
            "program" | "list" | "pipeline" | "subshell" | "redirected_statement" => {
                let mut cursor = node.walk();
                return node.children(&mut cursor).try_for_each(|it| self.statement(it, depth + 1));
            }
            "command" => return self.command(node),
            "test_command" => return self.file_test(node),
            "file_redirect" => return self.redirect(node),
            "comment" => {
                let (gap, text) = self.token(node)?;
                let joins_word = gap.is_empty() && node.start_byte() > 0;
                return (!joins_word && !text.contains('\n')).then_some(());
            }
            "&&" => ShellToken::And,
            "||" => ShellToken::Or,
            "|" | "|&" => ShellToken::Pipe,
            ";" => ShellToken::Semicolon,
            "&" => ShellToken::Background,
            // To bash, `((` starts arithmetic.
            "(" if !self.line.get(..node.start_byte())?.ends_with('(') => ShellToken::Open,
            ")" => ShellToken::Close,
            _ => return None,
        };
        (self.token(node)?.1 == node.kind()).then(|| self.tokens.push(operator))
    }

    fn command(&mut self, node: Node<'_>) -> Option<()> {
        let mut words = Vec::new();
        for (index, part) in node.children(&mut node.walk()).enumerate() {
            self.current = part.byte_range();
            let gap = self.gap(part.start_byte())?;
            if index > 0 && (gap.is_empty() || gap.contains('\n')) {
                return None;
            }
            match part.kind() {
                "file_redirect" => self.redirect(part)?,
                "command_name" | "word" | "number" | "string" | "raw_string" | "concatenation"
                | "brace_expression" | "simple_expansion" => {
                    words.push(Word::read(self.token(part)?.1)?);
                }
                _ => return None,
            }
        }
        self.current = node.byte_range();
        words.first()?.fixed()?;
        let command = SimpleCommand { words, shell: Shell::Posix };
        (!evaluates_a_name(&command)).then(|| self.tokens.push(ShellToken::Command(command)))
    }

    /// Reads `[[ -f x ]]` and `[ -f x ]` as `test -f x`. Other tests can evaluate their operands.
    fn file_test(&mut self, node: Node<'_>) -> Option<()> {
        let parts = Vec::from_iter(self.token(node)?.1.split(' ').filter(|it| !it.is_empty()));
        let (["[[", inner @ .., "]]"] | ["[", inner @ .., "]"]) = &parts[..] else { return None };
        let (["!", flag, path] | [flag, path]) = inner else { return None };
        if !["-d", "-e", "-f", "-s", "-x"].contains(flag) || *path == "]]" {
            return None;
        }
        let fixed = |text: &&str| Word::read(text).filter(|word| word.fixed().is_some());
        let words = ["test"].iter().chain(inner).map(fixed).collect::<Option<_>>()?;
        self.tokens.push(ShellToken::Command(SimpleCommand { words, shell: Shell::Posix }));
        Some(())
    }

    fn redirect(&mut self, node: Node<'_>) -> Option<()> {
        let before = self.line.get(..node.start_byte())?;
        let (gap, text) = self.token(node)?;
        // `{name}>` sets a variable in bash, and digits there are a descriptor to some shells only.
        let joins_word = gap.is_empty()
            && (before.ends_with(|it: char| it == '}' || it.is_ascii_digit())
                || (text.starts_with(|it: char| it.is_ascii_digit()) && !before.is_empty()));
        let both = text.starts_with("&>");
        let text = match text.strip_prefix('&') {
            // To a POSIX shell this `&` ends the command, and a word after the redirect would be a
            // new one. Such a word is part of this node's text.
            Some(rest) if both => rest,
            _ => text.strip_prefix(['0', '1', '2']).unwrap_or(text),
        };
        let (operator, target) = text.split_at(text.find(|it| !"<>&".contains(it))?);
        let form = format!("{operator}{}", target.trim_start_matches([' ', '\t']));
        self.tokens.push(ShellToken::Redirect { both });
        (!joins_word && HARMLESS.contains(&form.as_str())).then_some(())
    }

    /// Moves past a node. Gives the blanks before it and its text.
    fn token(&mut self, node: Node<'_>) -> Option<(String, &'a str)> {
        let gap = self.gap(node.start_byte())?;
        if gap.contains('\n') {
            self.tokens.push(ShellToken::Newline);
        }
        self.read = node.end_byte();
        Some((gap, self.line.get(node.byte_range())?))
    }

    /// What the shell sees between the last token and `end`, if that is only blanks.
    fn gap(&self, end: usize) -> Option<String> {
        let gap = self.line.get(self.read..end)?.replace("\\\n", "");
        gap.chars().all(|letter| matches!(letter, ' ' | '\t' | '\n')).then_some(gap)
    }
}

/// Whether a built-in of bash could take an argument for the name of a variable. Bash evaluates
/// the subscript in such a name, so `test -v 'a[$(b)]'` runs `b` in spite of the quotes.
fn evaluates_a_name(command: &SimpleCommand) -> bool {
    let could_be =
        |option: &str, word: &Word| word.fixed().is_none_or(|text| text.starts_with(option));
    let arguments = command.arguments();
    match command.name() {
        "test" | "[" => arguments.iter().any(|word| could_be("-v", word)),
        "printf" => arguments.first().is_some_and(|word| could_be("-v", word)),
        "wait" => arguments.iter().any(|word| could_be("-", word)),
        "let" | "read" | "mapfile" | "readarray" | "getopts" | "declare" | "typeset" | "local"
        | "export" | "readonly" | "unset" => true,
        _ => false,
    }
}
