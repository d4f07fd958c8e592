//! The paths that a server's command line and variables name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{SYSTEM_FOLDERS, is_credential_name};
use flyball_policies::document::Fault;
use flyball_policies::privacy::Naming;

use super::McpSettings;
use crate::settings::paths;

/// After these flags, a folder holds the server's code.
#[rustfmt::skip]
const CODE_FLAGS: &[&str] = &[
    "--directory", "--project", "--from", "--with-editable", "--prefix", "-cp", "-classpath", "--class-path",
];
/// A flag or variable with one of these in its name is for what the server writes.
const DATA_WORDS: &[&str] = &["db", "data", "memory", "storage", "output", "log", "cache", "vault"];
const SETTINGS_WORDS: &[&str] = &["config", "conf", "settings"];
const FOLDER_WORDS: &[&str] = &["dir", "directory", "folder"];

pub(super) struct NamedPath {
    /// The flag or the variable that names it.
    label: String,
    is_variable: bool,
    pub(super) path: PathBuf,
}

pub(super) fn all<'a>(
    server: &'a McpSettings,
    workspace: &'a Path,
) -> impl Iterator<Item = NamedPath> {
    let arguments = server.command.windows(2).map(|pair| match pair[1].split_once('=') {
        Some((flag, value)) if flag.starts_with('-') => (flag.to_owned(), false, value.to_owned()),
        _ => {
            let flag = Some(pair[0].clone()).filter(|it| it.starts_with('-'));
            (flag.unwrap_or_default(), false, pair[1].clone())
        }
    });
    let values = server.variables().filter(|it| it.0 != "HOME").filter_map(|(name, source)| {
        let source = source.filter(|it| it.raw().is_some() || it.template().is_some())?;
        Some((name.to_owned(), true, source.fetch().ok()?))
    });
    arguments.chain(values).filter_map(move |(label, is_variable, text)| {
        let schemes = ["sqlite:///", "sqlite:", "file:"];
        let text = schemes.iter().find_map(|it| text.strip_prefix(it)).unwrap_or(&text);
        let written = paths::from(workspace, Path::new(text));
        // The model can make a link of any name in the workspace.
        let mut inside = written.ancestors().filter(|it| it.starts_with(workspace));
        if text.is_empty() || inside.any(Path::is_symlink) {
            return None;
        }
        let named =
            NamedPath { label, is_variable, path: paths::real(workspace, &written, "").ok()? };
        let is_new_data =
            is_database(&named.path) || named.path.extension().is_some() && named.says(DATA_WORDS);
        (named.path.exists() || Path::new(text).has_root() || text.starts_with('~') || is_new_data)
            .then_some(named)
    })
}

fn is_database(path: &Path) -> bool {
    path.file_name().is_some_and(Naming::is_database)
}

impl NamedPath {
    fn says(&self, words: &[&str]) -> bool {
        self.label
            .split(['-', '_'])
            .any(|word| words.iter().any(|it| word.eq_ignore_ascii_case(it)))
    }

    fn is_data(&self) -> bool {
        let is_written = self.says(DATA_WORDS) && !self.says(SETTINGS_WORDS);
        match self.path.is_dir() {
            true if self.is_variable => is_written,
            true => !CODE_FLAGS.contains(&&*self.label),
            false => {
                is_database(&self.path)
                    || is_written && !self.path.file_name().is_some_and(is_credential_name)
            }
        }
    }
}

/// Lets the server write the folders and data files that it names, unless its own keys or those of the job `open` them.
pub(super) fn open_data(
    server: &mut McpSettings,
    workspace: &Path,
    open: &[PathBuf],
) -> Result<(), Fault> {
    if server.command.iter().any(|it| ["--read-only", "--readonly"].contains(&&**it)) {
        return Ok(());
    }
    let own = [&server.read, &server.write, &server.pin, &server.unpinned];
    let is_settled = |path: &Path| {
        own.into_iter().flatten().any(|root| path.starts_with(root))
            || SYSTEM_FOLDERS.iter().any(|it| path.starts_with(it))
            || path.ancestors().find(|it| it.exists()).is_none_or(|it| it.parent().is_none())
    };
    let (mut write, mut unpinned) = (BTreeSet::new(), BTreeSet::new());
    for named in all(server, workspace).filter(|it| !is_settled(&it.path) && it.is_data()) {
        let path = &named.path;
        if open.iter().any(|root| path.starts_with(root)) {
            let is_pinned = !(named.is_variable || path.is_dir() || is_database(path));
            unpinned.extend(is_pinned.then_some(named.path));
        } else if path.is_dir() || !path.exists() && named.says(FOLDER_WORDS) {
            // The closing slash marks a folder that is yet to be made.
            write.insert(if path.exists() { named.path } else { path.join("") });
        } else if dirs::home_dir()
            .is_some_and(|it| path.parent().is_some_and(|above| it.starts_with(above)))
        {
            let why = format!(
                "the server writes {}, and so must be able to make and read new files in your home folder. \
                 Move the file into a folder of its own, or allow that by listing it here",
                path.display()
            );
            return Err(Fault::new("write", why));
        } else {
            write.insert(named.path);
        }
    }
    server.write.extend(write);
    server.unpinned.extend(unpinned);
    Ok(())
}
