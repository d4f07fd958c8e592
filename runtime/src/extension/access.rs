//! How an extension's sandbox differs from its job's.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use flyball_actors::os::Resolve;
use flyball_actors::sandbox::TOOLCHAINS;
use flyball_policies::boundary::PathRules;
use flyball_policies::document::Fault;
use flyball_policies::privacy::{Credentials, database_of_journal};

use crate::net::key::{KeySource, is_secret_header};
use crate::settings::paths::is_folder;

/// A shorter value would be replaced in ordinary text too.
const SHORTEST_SECRET: usize = 8;
const MIRROR_SETTINGS: &[&str] = &[".npmrc", ".config/pip", ".config/uv"];

#[derive(Clone, Debug, Default)]
pub(crate) struct ExtensionAccess {
    /// The names of the variables that are passed on.
    pub(crate) env: Vec<String>,
    pub(crate) values: Vec<(String, KeySource)>,
    /// The secrets on its command line and in its address.
    pub(crate) secrets: Vec<String>,
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    /// The files that its settings name. No built-in rule hides them from it.
    pub(crate) named_files: Vec<PathBuf>,
    /// Narrows the paths, as a manifest's list does.
    pub(crate) allowed_paths: Vec<String>,
    /// The ports of this machine's loopback that it reaches on its own.
    pub(crate) ports: Vec<u16>,
    /// Whether the extension is barred from writing to the job's folders.
    pub(crate) only_reads: bool,
}

/// The values of an extension's own variables, and the secrets among all that it is given.
pub(super) struct Variables {
    pub(super) values: Vec<(String, String)>,
    pub(super) secrets: Vec<String>,
}

impl ExtensionAccess {
    pub(super) fn variables(&self) -> Result<Variables, Fault> {
        let (mut values, mut secrets) = (Vec::new(), self.secrets.clone());
        for (name, source) in &self.values {
            let value = source.fetch().map_err(|why| Fault::new(format!("env.{name}"), why))?;
            let is_stored_key = source.raw().or(source.template()).or(source.variable()).is_none();
            secrets.extend(is_stored_key.then(|| value.clone()));
            values.push((name.clone(), value));
        }
        let passed = self.env.iter().filter_map(|name| Some((name.clone(), env::var(name).ok()?)));
        for (name, value) in passed.chain(values.clone()) {
            let mut credentials = Credentials::default();
            credentials.add_variable(&name, &value);
            secrets.extend(credentials.keys().map(str::to_owned));
            secrets.extend((is_secret_header(&name) && !credentials.is_empty()).then_some(value));
        }
        secrets.retain(|it| it.len() >= SHORTEST_SECRET);
        Ok(Variables { values, secrets })
    }

    /// Makes the extension's rules of the job's. It may read its `own` files, and not change them. This blocks.
    pub(super) fn apply(&self, rules: &mut PathRules, own: Vec<PathBuf>) -> io::Result<()> {
        if self.only_reads {
            rules.protected.extend(
                rules.write.iter().chain([&rules.workspace]).chain(&rules.repository).cloned(),
            );
        }
        rules.read.extend(self.read.iter().chain(&own).cloned());
        rules.protected.extend(own);
        let (folders, files): (Vec<_>, Vec<_>) =
            self.write.iter().cloned().partition(|it| is_folder(it));
        rules.write.extend(folders);
        self.open_named_files(rules);
        for file in &files {
            file.parent().map(fs::create_dir_all).transpose()?;
            open_folder_of(file, &files, rules)?;
        }
        Ok(())
    }

    /// Lifts the classes that follow from these files' names. One that the user has set stays.
    fn open_named_files(&self, rules: &mut PathRules) {
        let is_named = |path: &PathBuf| {
            self.named_files.contains(&database_of_journal(path).unwrap_or_else(|| path.clone()))
        };
        let lifted = Vec::from_iter(rules.automatic.iter().filter(|it| is_named(it)).cloned());
        for list in [&mut rules.names_only, &mut rules.restricted] {
            list.retain(|it| !lifted.contains(it));
        }
        let is_classed = |file: &&PathBuf| {
            rules.names_only.iter().chain(&rules.restricted).any(|it| file.starts_with(it))
        };
        let open = Vec::from_iter(self.named_files.iter().filter(|it| !is_classed(it)).cloned());
        rules.tracked.extend(open);
    }
}

/// A database keeps its journal beside it, and other programs save a file by renaming a new one over it. So the
/// folder of a file to write is writable. All else that it holds now is hidden, or read-only if programs need it.
fn open_folder_of(file: &Path, files: &[PathBuf], rules: &mut PathRules) -> io::Result<()> {
    let is_writable = rules.write.iter().chain([&rules.workspace]).any(|it| file.starts_with(it));
    let Some(folder) = file.parent().filter(|it| !is_writable && it.is_dir()) else {
        return Ok(());
    };
    let roots =
        rules.read.iter().chain(&rules.write).chain(&rules.repository).chain([&rules.workspace]);
    let kept = Vec::from_iter(roots.chain(files).cloned());
    let path = env::var_os("PATH").unwrap_or_default();
    let at_home = rules
        .home
        .iter()
        .flat_map(|home| TOOLCHAINS.iter().chain(MIRROR_SETTINGS).map(|it| home.join(it)));
    let installation = |bin: PathBuf| {
        bin.parent().filter(|it| it.join("pyvenv.cfg").exists()).map_or(bin.clone(), Into::into)
    };
    let programs = env::split_paths(&path).filter_map(|it| it.resolved().ok()).map(installation);
    let programs = Vec::from_iter(programs.chain(at_home));
    let mut pending = vec![folder.to_owned()];
    while let Some(above) = pending.pop() {
        for entry in fs::read_dir(above)? {
            let path = entry?.path();
            let holds = |places: &[PathBuf]| places.iter().any(|it| it.starts_with(&path));
            if kept.contains(&path)
                || database_of_journal(&path).is_some_and(|it| files.contains(&it))
            {
                continue;
            } else if holds(&kept)
                || holds(&programs)
                    && !programs.contains(&path)
                    && !path.is_symlink()
                    && path.is_dir()
            {
                pending.push(path);
            } else if holds(&programs) {
                rules.protected.push(path);
            } else {
                rules.deny.push(globset::escape(&path.to_string_lossy()));
            }
        }
    }
    rules.write.push(folder.to_owned());
    Ok(())
}
