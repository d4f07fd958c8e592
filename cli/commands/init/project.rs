//! What a job needs in order to build and test the code in a folder.

use std::collections::BTreeSet;
use std::env;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use flyball::Cache;

pub(super) use crate::os::is_program;

use super::hosts::RegistryHosts;

/// No more than this is read of a manifest, a lock file or a file of settings.
const MAX_FILE_BYTES: u64 = 32 << 20;
#[derive(Default)]
pub(super) struct Project {
    /// The names of the toolchains that were found.
    pub(super) toolchains: BTreeSet<&'static str>,
    /// Shell lines that must all pass.
    pub(super) tests: Vec<String>,
    /// Shell lines that install what the tests need.
    pub(super) setup: Vec<String>,
    /// The leading words of the commands to grant.
    pub(super) commands: Vec<String>,
    pub(super) caches: Vec<Cache>,
    pub(super) hosts: RegistryHosts,
    /// What to tell the user.
    pub(super) notes: BTreeSet<String>,
}

/// One folder of a project. Commands are given to it as they are typed in that folder.
pub(super) struct ProjectFolder<'a> {
    pub(super) path: PathBuf,
    /// Its path from the workspace, which is empty for the workspace itself.
    pub(super) name: &'a str,
    pub(super) project: &'a mut Project,
}

impl ProjectFolder<'_> {
    pub(super) fn has(&self, file: &str) -> bool {
        self.path.join(file).exists()
    }

    /// The text of a file, by its path from the folder or an absolute one. It is empty if there is none.
    pub(super) fn read(&mut self, file: impl AsRef<Path>) -> String {
        let (path, mut bytes) = (self.path.join(file), Vec::new());
        // Opening a pipe would wait for a writer.
        let read = path.metadata().and_then(|found| match found.is_file() {
            true => File::open(&path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes),
            false => Ok(0),
        });
        match read {
            Err(error)
                if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                self.note(format!("{} was left out: {error}.", path.display()));
            }
            _ => {}
        }
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
    }

    pub(super) fn note(&mut self, note: String) {
        self.project.notes.insert(note);
    }

    /// Records a toolchain with its registries and caches.
    pub(super) fn uses(&mut self, toolchain: &'static str, hosts: &[&str], caches: &[Cache]) {
        self.project.toolchains.insert(toolchain);
        self.project.hosts.add_public(hosts);
        for cache in caches {
            if !self.project.caches.contains(cache) {
                self.project.caches.push(*cache);
            }
        }
    }

    /// Tells the user if the tests need a program that is missing.
    pub(super) fn needs(&mut self, program: &str) {
        if !is_on_path(program) {
            self.note(format!("The job needs `{program}`, which is not on PATH."));
        }
    }

    pub(super) fn tests_with(&mut self, line: &str) {
        self.project.tests.push(self.run_here(line));
    }

    pub(super) fn sets_up_with(&mut self, line: &str) {
        self.project.setup.push(self.run_here(line));
    }

    fn run_here(&self, line: &str) -> String {
        if self.name.is_empty() { line.into() } else { format!("(cd {} && {line})", self.name) }
    }

    /// Grants a command. A word with a slash in it is a path from this folder.
    pub(super) fn grants(&mut self, command: &str) {
        let from_workspace = |word: &str| match word.contains('/') && !self.name.is_empty() {
            true => format!("{}/{}", self.name, word.trim_start_matches("./")),
            false => word.to_owned(),
        };
        let command = Vec::from_iter(command.split(' ').map(from_workspace)).join(" ");
        if !self.project.commands.contains(&command) {
            self.project.commands.push(command);
        }
    }

    /// Grants `program` with each of the words of `subcommands`.
    pub(super) fn grants_each(&mut self, program: &str, subcommands: &str) {
        subcommands.split(' ').for_each(|it| self.grants(&format!("{program} {it}")));
    }
}

/// The names in a folder in order, or none if it cannot be listed.
pub(super) fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.filter_map(|it| it.file_name().into_string().ok()));
    names.sort();
    names
}

pub(super) fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| is_program(&folder.join(program)))
}
