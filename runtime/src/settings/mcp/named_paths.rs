//! The paths that a server's command line and variables name.

use std::path::{Path, PathBuf};

use flyball_policies::boundary::{SYSTEM_FOLDERS, is_credential_name};
use flyball_policies::privacy::Naming;

use super::McpSettings;
use crate::settings::paths;

/// After these flags, and in these variables, a folder holds the server's code.
#[rustfmt::skip]
const CODE_FLAGS: &[&str] =
    &["--directory", "--project", "--from", "--with-editable", "--prefix", "PATH", "PYTHONPATH", "NODE_PATH", "JAVA_HOME"];
/// A flag or variable with one of these in its name is for a file that the server writes.
const DATA_WORDS: &[&str] = &["db", "data", "memory", "storage", "output", "log"];

/// Each path, after the flag or the variable that names it.
pub(super) fn all<'a>(
    server: &'a McpSettings,
    workspace: &'a Path,
) -> impl Iterator<Item = (String, PathBuf)> {
    let arguments = server.command.windows(2).map(|pair| match pair[1].split_once('=') {
        Some((flag, value)) if flag.starts_with('-') => (flag.to_owned(), value.to_owned()),
        _ => (
            Some(pair[0].clone()).filter(|it| it.starts_with('-')).unwrap_or_default(),
            pair[1].clone(),
        ),
    });
    let values = server.variables().filter_map(|(name, source)| {
        let source = source.filter(|it| it.raw().is_some() || it.template().is_some())?;
        Some((name.to_owned(), source.fetch().ok()?))
    });
    arguments.chain(values).filter_map(move |(label, text)| {
        let text = ["sqlite:///", "sqlite:", "file:"]
            .iter()
            .find_map(|it| text.strip_prefix(it))
            .unwrap_or(&text);
        let path = paths::real(workspace, Path::new(text), "").ok().filter(|_| !text.is_empty())?;
        (path.exists() || text.starts_with(['/', '~']) || is_database(&path))
            .then_some((label, path))
    })
}

fn is_database(path: &Path) -> bool {
    path.file_name().is_some_and(Naming::is_database)
}

/// The folders and data files that the server names, and that neither its own keys nor those of the job `open`.
pub(super) fn to_write(server: &McpSettings, workspace: &Path, open: &[PathBuf]) -> Vec<PathBuf> {
    let own = [&server.read, &server.write, &server.pin];
    let is_settled = |path: &Path| {
        open.iter().chain(own.into_iter().flatten()).any(|root| path.starts_with(root))
            || SYSTEM_FOLDERS.iter().any(|it| path.starts_with(it))
            || path.parent().is_none_or(|it| !it.is_dir())
    };
    let is_data = |label: &str, path: &Path| {
        let is_data_word = |word: &str| DATA_WORDS.iter().any(|it| word.eq_ignore_ascii_case(it));
        let is_written = label.split(['-', '_']).any(is_data_word)
            && !path.file_name().is_some_and(is_credential_name);
        if path.is_dir() { !CODE_FLAGS.contains(&label) } else { is_database(path) || is_written }
    };
    let named =
        all(server, workspace).filter(|(label, path)| !is_settled(path) && is_data(label, path));
    Vec::from_iter(std::collections::BTreeSet::from_iter(named.map(|it| it.1)))
}
