//! A command line, and the files that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use flyball_policies::document::Fault;
use flyball_policies::provenance::{Checksum, Kind, is_artifact_name};

use crate::provenance::{Checksums, Registry};
use crate::settings::Settings;

/// The most files in the folders of `pin`.
const MAX_FILES: usize = 50_000;

/// A program with its arguments. Nothing about its files is assumed to last: each use looks again.
#[derive(Clone, Debug)]
pub(crate) struct CommandLine {
    words: Vec<Word>,
    workspace: PathBuf,
    /// The folder that consent was given in. It differs if the workspace is a fresh copy of it.
    original: PathBuf,
    /// A plugin's folder. A word that names a file there means that file.
    pub(crate) folder: Option<PathBuf>,
    /// Files and folders that are pinned too.
    pub(crate) pin: Vec<PathBuf>,
    pub(crate) unpinned: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
enum Word {
    Plain(String),
    /// `artifact:KIND/NAME`: that artifact's file, and the checksum on its record.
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
            None => Ok(Word::Plain(text.clone())),
        };
        let words = words.iter().map(word).collect::<Result<_, _>>()?;
        let workspace = settings.workspace.clone();
        let original = settings.original().unwrap_or(&workspace).to_owned();
        Ok(Self { words, workspace, original, folder: None, pin: vec![], unpinned: vec![] })
    }

    /// The file that would be executed.
    pub(crate) fn program(&self) -> Result<PathBuf, String> {
        let name = match self.words.first().ok_or("it has no command")? {
            Word::Artifact(path, _) => return Ok(path.clone()),
            Word::Plain(name) => name,
        };
        if let Some(own) = self.in_folder(name) {
            return Ok(own);
        }
        if name.contains('/') {
            let path = joined(&self.workspace, name);
            let missing = format!("there is no program at {}", path.display());
            return path.is_file().then_some(path).ok_or(missing);
        }
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let folders = env::var_os("PATH").unwrap_or_default();
        let mut found =
            env::split_paths(&folders).filter(|it| it.is_absolute()).map(|it| it.join(name));
        let advice = if name.contains(' ') { "; each word is an entry of its own" } else { "" };
        found.find(is_program).ok_or_else(|| format!("the program `{name}` is not on PATH{advice}"))
    }

    fn in_folder(&self, word: &str) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| joined(folder, word)).filter(|path| path.is_file())
    }

    /// The files and folders that are pinned, as they are named.
    pub(crate) fn roots(&self) -> BTreeSet<PathBuf> {
        let named = self.words.iter().skip(1).flat_map(|word| match word {
            Word::Artifact(path, _) => vec![path.clone()],
            Word::Plain(word) => {
                // `--config=a.json` names a file, and so does the line after `sh -c`.
                let parts = word.split(|c: char| c.is_whitespace() || "=;&|'\"".contains(c));
                let value = word.split_once('=').map(|(_, value)| value);
                let names = parts.chain(value).chain([word.as_str()]);
                let paths = names.map(|name| joined(&self.workspace, name));
                paths.filter(|path| path.is_file()).chain(self.in_folder(word)).collect()
            }
        });
        let named = named.filter(|path| !self.is_unpinned(path));
        let copies = self.pin.iter().map(|it| moved(it, &self.original, &self.workspace));
        let pinned = self.pin.iter().cloned().chain(copies.filter(|it| it.exists()));
        named.chain(self.program()).chain(pinned).collect()
    }

    /// The folder that its consent is for.
    pub(crate) fn original(&self) -> &Path {
        &self.original
    }

    /// What a consent calls `path`.
    fn pinned_as(&self, path: &Path) -> PathBuf {
        moved(path, &self.workspace, &self.original)
    }

    fn is_unpinned(&self, path: &Path) -> bool {
        self.unpinned.iter().any(|it| self.pinned_as(path).starts_with(it))
    }

    /// Every pinned file with its checksum. It blocks.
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
                // A link to a folder could lead in a circle, and one that is dangling holds nothing.
                let counts = inner.is_file() || inner.is_dir() && !inner.is_symlink();
                pending.extend((counts && !self.is_unpinned(&inner)).then_some(inner));
            }
        }
        for word in &self.words {
            if let Word::Artifact(path, expected) = word
                && files.get(path) != Some(expected)
            {
                return Err(format!("{} no longer has the checksum on its record", path.display()));
            }
        }
        Ok(files)
    }

    /// Copies the artifacts that lie in `closed`, which no sandbox shows, into `stage`. It blocks.
    pub(super) fn stage(&self, closed: &Path, stage: &Path) -> io::Result<()> {
        for (place, word) in self.words.iter().enumerate() {
            if let Word::Artifact(path, _) = word
                && path.starts_with(closed)
            {
                let copy = staged(stage, place, path);
                fs::create_dir_all(copy.parent().unwrap_or(stage))?;
                fs::copy(path, &copy)?;
                fs::set_permissions(copy, fs::Permissions::from_mode(0o500))?;
            }
        }
        Ok(())
    }

    /// The words to execute, after [`stage`](Self::stage).
    pub(super) fn words(&self, closed: &Path, stage: &Path) -> Result<Vec<String>, String> {
        let words = self.words.iter().enumerate().map(|(place, word)| {
            let path = match word {
                Word::Artifact(path, _) if path.starts_with(closed) => staged(stage, place, path),
                Word::Artifact(path, _) => path.clone(),
                Word::Plain(_) if place == 0 => self.program()?,
                Word::Plain(word) => self.in_folder(word).unwrap_or_else(|| word.into()),
            };
            path.into_os_string().into_string().map_err(|it| format!("{it:?} is not UTF-8"))
        });
        words.collect()
    }
}

fn joined(folder: &Path, name: &str) -> PathBuf {
    folder.join(name).components().collect()
}

/// The place in `to` that `path` has in `from`, if it lies there.
fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or_else(|_| path.into(), |rest| to.join(rest))
}

fn staged(stage: &Path, place: usize, path: &Path) -> PathBuf {
    stage.join(place.to_string()).join(path.file_name().unwrap_or_default())
}

fn artifact(id: &str, registry: &Registry) -> Result<Word, String> {
    let parts = id.split_once('/').filter(|(_, name)| is_artifact_name(name));
    let parts = parts.and_then(|(kind, name)| Some((kind.parse::<Kind>().ok()?, name)));
    let (kind, name) = parts.ok_or("an artifact is written `artifact:KIND/NAME`")?;
    let record = registry.get(&format!("{kind}/{name}")).map_err(|error| error.to_string())?;
    let file = record.and_then(|it| it.path.zip(it.sha256));
    let missing = || format!("there is no artifact `{id}`; add it with `flyball artifacts add`");
    file.map(|(path, checksum)| Word::Artifact(path, checksum)).ok_or_else(missing)
}
