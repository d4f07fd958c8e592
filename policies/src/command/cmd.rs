//! Splits a line for Windows' `cmd.exe` into its commands and operators.
//!
//! Cmd reads a command again on each side of a pipe, and a batch file reads its arguments again, often
//! with other quotes around them. So quotes are trusted only to hold a word together: a character
//! that cmd acts on is refused inside them too.

use super::cmd_names::{is_built_in, is_keyword};
use super::tokens::ShellToken;
use super::{Shell, SimpleCommand, Unreadable, Word};
use crate::spelling::windows;

/// Cmd takes 8,191 characters, its own name and options included.
const MAX_LINE_BYTES: usize = 8000;

const BLANKS: [char; 2] = [' ', '\t'];

/// Cmd binds `&&` tighter than `||`. Reading them from left to right finds those folders and some more.
const OPERATORS: [(&str, ShellToken); 4] = [
    ("&&", ShellToken::And),
    ("||", ShellToken::Or),
    ("|", ShellToken::Pipe),
    ("&", ShellToken::Semicolon),
];

/// Redirects that touch no file.
const HARMLESS: &[&str] =
    &["2>&1", "1>&2", ">&2", ">nul", "1>nul", "2>nul", "<nul", "> nul", "1> nul", "2> nul"];

/// The tokens of `line` in order.
pub(super) fn tokens(line: &str) -> Result<Vec<ShellToken>, Unreadable> {
    // In some code pages, cmd takes a no-break space for a blank.
    let odd = |it: char| (it.is_control() || it.is_whitespace()) && !BLANKS.contains(&it);
    if line.len() > MAX_LINE_BYTES || line.contains(odd) {
        return Err(Unreadable::default());
    }
    let (mut tokens, mut rest) = (Vec::new(), line);
    loop {
        tokens.push(ShellToken::Command(command(&mut rest)?));
        while let Some(after) = after_redirect(rest) {
            tokens.push(ShellToken::Redirect { both: false });
            rest = after.trim_start_matches(BLANKS);
        }
        if rest.is_empty() {
            return Ok(tokens);
        }
        let mut operators = OPERATORS.into_iter();
        let found = operators.find_map(|(text, token)| Some((rest.strip_prefix(text)?, token)));
        let (after, operator) = found.ok_or_else(|| at_fault(split_word(rest).0))?;
        tokens.push(operator);
        rest = after;
    }
}

fn at_fault(part: &str) -> Unreadable {
    Unreadable { part: Some(part.to_owned()) }
}

/// Reads words up to an operator, a redirect or the end, and moves `rest` past them.
fn command(rest: &mut &str) -> Result<SimpleCommand, Unreadable> {
    let mut command = SimpleCommand { words: Vec::new(), shell: Shell::Cmd };
    loop {
        *rest = rest.trim_start_matches(BLANKS);
        let (text, after) = split_word(rest);
        if text.is_empty() || after_redirect(rest).is_some() {
            return if command.words.is_empty() { Err(Unreadable::default()) } else { Ok(command) };
        }
        let word = match command.name() {
            "" => program(text),
            name => word(text).filter(|_| is_one_argument(name, text)),
        };
        command.words.push(word.ok_or_else(|| at_fault(text))?);
        *rest = after;
    }
}

/// The text up to a blank outside quotes or to an operator, and the rest.
fn split_word(text: &str) -> (&str, &str) {
    let mut is_quoted = false;
    let end = text.find(|letter| {
        is_quoted ^= letter == '"';
        !is_quoted && (BLANKS.contains(&letter) || matches!(letter, '&' | '|'))
    });
    text.split_at(end.unwrap_or(text.len()))
}

/// What follows the harmless redirect with which `text` starts.
fn after_redirect(text: &str) -> Option<&str> {
    HARMLESS.iter().find_map(|form| {
        let (start, after) = text.split_at_checked(form.len())?;
        (start.eq_ignore_ascii_case(form) && split_word(after).0.is_empty()).then_some(after)
    })
}

/// One word, if cmd and every program read it alike. Programs differ over `\"` and `""` inside quotes.
fn word(text: &str) -> Option<Word> {
    let is_clear = matches!(text.matches('"').count(), 0 | 2)
        && !text.contains("\\\"")
        && !text.contains(['%', '^', '!', '(', ')', '<', '>', '&', '|']);
    // The program expands a wildcard, so quotes do not stop that.
    let is_pattern = text.contains(['*', '?']);
    is_clear.then(|| {
        if is_pattern { Word::Pattern(text.into()) } else { Word::Fixed(text.replace('"', "")) }
    })
}

/// A command's name in lower case, if cmd reads all of `text` as that name.
///
/// Cmd skips a leading `@`, ends a name at `/`, `,`, `;` or `=`, and takes `cd..` or `del.a` for a built-in.
fn program(text: &str) -> Option<Word> {
    let name = word(text)?.fixed()?.to_ascii_lowercase();
    let path = if windows::has_drive_root(&name) { name.get(2..)? } else { &name };
    let start = name.split(['.', '\\', '+', ' ']).next()?;
    let is_clear = !path.is_empty()
        && path.chars().all(|it| it.is_alphanumeric() || r"_-.\+~ ".contains(it))
        && !name.starts_with([' ', '+'])
        && windows::fault(&name).is_none()
        && is_quoted_whole_or_not(text)
        && (!is_built_in(start) || (text.eq_ignore_ascii_case(start) && !is_keyword(start)));
    is_clear.then_some(Word::Fixed(name))
}

fn is_quoted_whole_or_not(text: &str) -> bool {
    !text.contains('"') || (text.starts_with('"') && text.ends_with('"'))
}

/// Whether the command `name` takes `text` for one argument, and for the same one with quotes as without.
///
/// A built-in splits its own arguments: `del a,b` removes two files, and `del a/s` has an option.
fn is_one_argument(name: &str, text: &str) -> bool {
    if name == "echo" || !is_built_in(name) {
        return true;
    } else if text.contains('"') {
        return is_quoted_whole_or_not(text) && !text.starts_with("\"/");
    }
    let hides_option = text.find('/').is_some_and(|at| at > 0) && !matches!(name, "cd" | "chdir");
    let joins_files = name == "copy" && text.contains('+');
    !(text.contains([',', ';', '=']) || hides_option || joins_files)
}
