//! An extension's command line, and the files that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use flyball_actors::os;
use flyball_policies::document::Fault;
use flyball_policies::privacy::Naming;
use flyball_policies::provenance::{ArtifactKind, Checksum, is_artifact_name};

use super::provenance::{Checksums, Registry};
use crate::net::template;
use crate::settings::{Settings, paths};

/// The limit on the number of files in the folders listed in `pin`.
const MAX_FILES: usize = 50_000;

/// A program with its arguments. Its files can change at any time, so each use looks them up again.
#[derive(Clone, Debug)]
pub(crate) struct CommandLine {
    words: Vec<CommandPart>,
    workspace: PathBuf,
    /// The folder in which consent was given. It differs from the workspace if that is a fresh
    /// copy.
    original: PathBuf,
    /// A plugin's folder. An argument that names a file in it refers to that file.
    pub(crate) folder: Option<PathBuf>,
    /// Further files and folders to pin.
    pub(crate) pin: Vec<PathBuf>,
    pub(crate) unpinned: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
enum CommandPart {
    Plain(String),
    /// An argument `artifact:KIND/NAME`, resolved to the artifact's file and its recorded checksum.
    Artifact(PathBuf, Checksum),
}

impl CommandLine {
    pub(crate) fn new(
        words: &[String],
        settings: &Settings,
        registry: &Registry,
    ) -> Result<Self, Fault> {
        if words.first().is_none_or(String::is_empty) || words.iter().any(|it| it.contains('\0')) {
            let rule = r#"give the program and then its arguments, such as ["python3", "tool.py"]"#;
            return Err(Fault::new("command", rule));
        }
        let word = |text: &String| match text.strip_prefix("artifact:") {
            Some(id) => artifact(id, registry).map_err(|why| Fault::new("command", why)),
            None => Ok(CommandPart::Plain(text.clone())),
        };
        let words = words.iter().map(word).collect::<Result<_, _>>()?;
        let workspace = settings.workspace.clone();
        let original = settings.original().unwrap_or(&workspace).to_owned();
        Ok(Self { words, workspace, original, folder: None, pin: vec![], unpinned: vec![] })
    }

    /// The file that would be executed.
    pub(crate) fn program(&self) -> Result<PathBuf, String> {
        let name = match self.words.first().ok_or("it has no command")? {
            CommandPart::Artifact(path, _) => return Ok(path.clone()),
            CommandPart::Plain(name) => name,
        };
        if let Some(own) = self.in_folder(name) {
            return Ok(own);
        }
        if os::has_separator(name) {
            let path = joined(&self.workspace, name);
            let missing = format!("there is no program at {}", path.display());
            return path.is_file().then_some(path).ok_or(missing);
        }
        let folders = env::var_os("PATH").unwrap_or_default();
        let found =
            os::find_program(env::split_paths(&folders).filter(|it| it.is_absolute()), name);
        let advice = if name.contains(' ') { "; each word is an entry of its own" } else { "" };
        found.ok_or_else(|| format!("the program `{name}` is not on PATH{advice}"))
    }

    fn in_folder(&self, word: &str) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| joined(folder, word)).filter(|path| path.is_file())
    }

    /// Returns the files and folders to pin, as they are named.
    pub(crate) fn roots(&self) -> BTreeSet<PathBuf> {
        let named = self.words.iter().skip(1).flat_map(|word| match word {
            CommandPart::Artifact(path, _) => vec![path.clone()],
            CommandPart::Plain(word) => {
                // `--config=a.json` names a file, and so does the line after `sh -c`.
                let parts = word.split(|c: char| c.is_whitespace() || "=;&|'\"".contains(c));
                let value = word.split_once('=').map(|(_, value)| value);
                let names = parts.chain(value).chain([word.as_str()]);
                let paths = names.map(|name| joined(&self.workspace, name));
                paths.filter(|path| path.is_file()).chain(self.in_folder(word)).collect()
            }
        });
        let named = named.filter(|path| {
            !self.is_unpinned(path) && !path.file_name().is_some_and(Naming::is_database)
        });
        let copies = self.pin.iter().map(|it| moved(it, &self.original, &self.workspace));
        let pinned = self.pin.iter().cloned().chain(copies.filter(|it| it.exists()));
        named.chain(self.program()).chain(pinned).collect()
    }

    /// The folders that the program needs, if it is named by its path.
    pub(super) fn program_folders(&self) -> Vec<PathBuf> {
        let is_named =
            matches!(self.words.first(), Some(CommandPart::Plain(it)) if os::has_separator(it));
        let program = self.program().ok().filter(|_| is_named);
        program.map(|it| crate::settings::paths::program_folders(&it)).unwrap_or_default()
    }

    /// Puts `word` before the other arguments.
    pub(super) fn prepend(&mut self, word: String) {
        self.words.insert(1, CommandPart::Plain(word));
    }

    /// Returns the folder for which consent was given.
    pub(crate) fn original(&self) -> &Path {
        &self.original
    }

    /// Returns the name under which a consent records `path`.
    fn pinned_as(&self, path: &Path) -> PathBuf {
        moved(path, &self.workspace, &self.original)
    }

    fn is_unpinned(&self, path: &Path) -> bool {
        self.unpinned.iter().any(|it| self.pinned_as(path).starts_with(it))
    }

    /// Returns every pinned file with its checksum. This does blocking I/O.
    pub(super) fn files(
        &self,
        checksums: &Checksums,
    ) -> Result<BTreeMap<PathBuf, Checksum>, String> {
        self.program()?;
        let (mut files, mut pending) = (BTreeMap::new(), Vec::from_iter(self.roots()));
        while let Some(path) = pending.pop() {
            let unreadable = |error| format!("cannot read {}: {error}", path.display());
            if files.len() + pending.len() > MAX_FILES {
                return Err(format!("`pin` names more than {MAX_FILES} files"));
            } else if !path.is_dir() {
                let found = checksums.of(&path).map_err(unreadable)?;
                if files.insert(self.pinned_as(&path), found).is_some_and(|other| other != found) {
                    let path = self.pinned_as(&path);
                    return Err(format!("the file {} differs in the fresh copy", path.display()));
                }
                continue;
            }
            for entry in fs::read_dir(&path).map_err(unreadable)? {
                let inner = entry.map_err(unreadable)?.path();
                // Links to folders are skipped because they could form a cycle, and dangling links
                // because they hold nothing.
                let counts = inner.is_file() || inner.is_dir() && !inner.is_symlink();
                pending.extend((counts && !self.is_unpinned(&inner)).then_some(inner));
            }
        }
        for word in &self.words {
            if let CommandPart::Artifact(path, expected) = word
                && files.get(path) != Some(expected)
            {
                return Err(format!("{} no longer has the checksum on its record", path.display()));
            }
        }
        Ok(files)
    }

    /// Copies the artifacts in the folder `closed`, which no sandbox can see, into `stage`. This
    /// does blocking I/O.
    pub(super) fn stage(&self, closed: &Path, stage: &Path) -> io::Result<()> {
        for (place, word) in self.words.iter().enumerate() {
            if let CommandPart::Artifact(path, _) = word
                && path.starts_with(closed)
            {
                let copy = staged(stage, place, path);
                fs::create_dir_all(copy.parent().unwrap_or(stage))?;
                fs::copy(path, &copy)?;
                os::make_runnable(&copy)?;
            }
        }
        Ok(())
    }

    /// Returns the program and arguments to execute. Call [`stage`](Self::stage) first.
    pub(super) fn words(&self, closed: &Path, stage: &Path) -> Result<Vec<String>, String> {
        let words = self.words.iter().enumerate().map(|(place, word)| {
            let path = match word {
                CommandPart::Artifact(path, _) if path.starts_with(closed) => {
                    staged(stage, place, path)
                }
                CommandPart::Artifact(path, _) => path.clone(),
                CommandPart::Plain(_) if place == 0 => self.program()?,
                CommandPart::Plain(word) => {
                    self.in_folder(word).unwrap_or(template::word(word)?.into())
                }
            };
            path.into_os_string().into_string().map_err(|it| format!("{it:?} is not UTF-8"))
        });
        words.collect()
    }
}

fn joined(folder: &Path, name: &str) -> PathBuf {
    paths::from(folder, Path::new(name)).components().collect()
}

/// Maps `path` from the folder `from` into the folder `to`. A path outside `from` is unchanged.
fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or_else(|_| path.into(), |rest| to.join(rest))
}

fn staged(stage: &Path, place: usize, path: &Path) -> PathBuf {
    stage.join(place.to_string()).join(path.file_name().unwrap_or_default())
}

fn artifact(id: &str, registry: &Registry) -> Result<CommandPart, String> {
    let parts = id.split_once('/').filter(|(_, name)| is_artifact_name(name));
    let parts = parts.and_then(|(kind, name)| Some((kind.parse::<ArtifactKind>().ok()?, name)));
    let (kind, name) = parts.ok_or("an artifact is written `artifact:KIND/NAME`")?;
    let record = registry.get(&format!("{kind}/{name}")).map_err(|error| error.to_string())?;
    let file = record.and_then(|it| it.path.zip(it.sha256));
    let missing = || format!("there is no artifact `{id}`; add it with `flyball artifacts add`");
    file.map(|(path, checksum)| CommandPart::Artifact(path, checksum)).ok_or_else(missing)
}
