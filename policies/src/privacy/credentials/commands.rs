//! Finds the passwords in the commands of a compose file, such as its health checks.
//!
//! A short flag such as `-p` means a password to one program and a port to the next, so only the flags
//! of known programs count.

use super::secrecy::NameSecrecy;

/// How a program takes a password after its flag.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `-psecret`. After a bare `-p`, the next word is something else.
    Attached,
    /// `-a secret` or `-asecret`.
    Either,
    /// `-u user:secret`.
    AfterUser,
}

/// The starts of the names of some programs, and their flag for a password.
const FLAGS: &[(&str, &str, Form)] = &[
    ("mysql mariadb", "-p", Form::Attached),
    ("redis-cli valkey-cli keydb-cli", "-a", Form::Either),
    ("mongo cqlsh cypher-shell rabbitmqadmin sshpass", "-p", Form::Either),
    ("sqlcmd mosquitto_", "-P", Form::Either),
    ("ldap", "-w", Form::Either),
    ("curl", "-u", Form::AfterUser),
    ("curl", "--user", Form::AfterUser),
];

/// A password, and the word that holds it, which may begin with its flag.
pub(super) struct Password<'a> {
    pub(super) word: &'a str,
    pub(super) value: &'a str,
}

/// The passwords in `text`. A command may be a string, a list on one line, or a list over many lines.
pub(super) fn passwords(text: &str) -> Vec<Password<'_>> {
    let words: Vec<_> = text.lines().flat_map(words).collect();
    let (mut found, mut program) = (Vec::new(), "");
    for (at, &word) in words.iter().enumerate() {
        let next = words.get(at + 1).filter(|it| !it.starts_with('-') && !is_key(it)).copied();
        let name = word.rsplit('/').next().unwrap_or(word);
        if is_key(word) || ["&&", "||", "|"].contains(&word) {
            program = "";
        } else if program.is_empty() && flags_of(name).next().is_some() {
            program = name;
        } else if word.starts_with("--")
            && !word.contains('=')
            && NameSecrecy::of(word) == NameSecrecy::Secret
        {
            found.extend(next.map(|value| Password { word: value, value }));
        }
        for (flag, form) in flags_of(program) {
            let (word, value) = match (word.strip_prefix(flag), next) {
                (Some(""), Some(next)) if form != Form::Attached => (next, next),
                (Some(rest), _) if !rest.is_empty() => (word, unquoted(rest)),
                _ => continue,
            };
            match (form, value.split_once(':')) {
                (Form::AfterUser, Some((_, value))) => found.push(Password { word, value }),
                (Form::AfterUser, None) => {}
                _ => found.push(Password { word, value }),
            }
        }
    }
    found
}

fn flags_of(program: &str) -> impl Iterator<Item = (&'static str, Form)> {
    let is_its = move |names: &str| names.split(' ').any(|it| program.starts_with(it));
    FLAGS.iter().filter(move |(names, ..)| is_its(names)).map(|&(_, flag, form)| (flag, form))
}

/// Whether this word is a key of the YAML file, and so ends the command before it.
fn is_key(word: &str) -> bool {
    word.ends_with(':')
}

/// The words of a line, without the punctuation of YAML's lists and strings.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let is_bare_list = line.contains('[') && !line.contains(['"', '\'']);
    let words = line.split(move |it: char| it.is_whitespace() || (is_bare_list && it == ','));
    let words = words.flat_map(|it| it.split("\",\"")).flat_map(|it| it.split("','"));
    words.map(unquoted).filter(|it| !it.is_empty() && *it != "-")
}

fn unquoted(word: &str) -> &str {
    word.trim_matches(['"', '\'', '\\', '[', ']', ',', ';'])
}
