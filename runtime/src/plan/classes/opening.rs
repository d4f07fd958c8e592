//! Opens the tracked files of a run, once the door knows what they and git's history hold.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::PathBuf;

use flyball_actors::journal::Journal;
use flyball_actors::run::CredentialFile;
use flyball_policies::boundary::Boundary;
use flyball_policies::document::Fault;
use flyball_policies::privacy::{Class, Classes, Credentials, Redactor};

use super::history::Reader;
use super::role::{FileRole, is_named};
use super::tracked::StoredVersions;
use super::{ClassedPlaces, Past, denied, given, setup_finish, survey, tracked, vocabulary};
use crate::settings::Settings;

/// The most files that the door learns of one folder of credentials. Each is checked after every call.
const MAX_FILES_IN_FOLDER: usize = 1000;

/// The tracked files that the boundary may open, and the files that the door knows.
#[derive(Default)]
pub(crate) struct OpenedFiles {
    pub(crate) files: Vec<PathBuf>,
    /// The files whose content the door knows, and must learn again when they change.
    pub(crate) credentials: Vec<CredentialFile>,
    warnings: Vec<String>,
}

impl ClassedPlaces {
    /// Teaches `redactor` the content of the tracked credential files, and gives the files to open.
    ///
    /// A tracked credential or compose file loses its automatic class here, and a database keeps it.
    pub(crate) async fn open_tracked(
        &mut self,
        settings: &Settings,
        (boundary, journal): (&Boundary, &Journal),
        earlier: &Past,
        redactor: &mut Redactor,
    ) -> Result<OpenedFiles, Fault> {
        let (original, link_targets) =
            (settings.copied_from.as_deref(), &self.link_targets.clone());
        let reader = Reader { journal, boundary, original, link_targets };
        // A job can commit any file, so only its first start says what is tracked.
        if earlier.survey.runs.is_empty() {
            self.list_tracked(&reader).await;
        }
        let mut stored = self.read_histories(settings, &reader).await?;
        let (hidden, mut open) = (std::mem::take(&mut stored.denied), Vec::new());
        for repository in
            self.repositories.iter().filter(|it| !hidden.is_empty() && it.is_checked_out())
        {
            match denied::open_files(boundary, repository, &self.all(boundary)).await {
                Ok(files) => open.extend(files),
                Err(error) => self.warnings.push(format!(
                    "lines that other files share with a denied one may be redacted, since git cannot list them: {error}"
                )),
            }
        }
        let by_user = Classes::new(boundary.rules().spelling, self.chosen.iter().cloned());
        let is_free = |it: &&PathBuf| by_user.of(it) == Class::Standard && !is_named(boundary, it);
        let files = self.tracked.0.iter().filter(is_free);
        let role_of = |file: &PathBuf| match link_targets.contains(file) {
            true => Some(FileRole::Credentials),
            false => tracked::role_of(boundary, file),
        };
        let files: Vec<_> = files.map(|it| (it.clone(), role_of(it))).collect();
        let databases = files.iter().filter(|(_, role)| *role == Some(FileRole::Database));
        let databases: HashSet<_> = databases.map(|(file, _)| file.clone()).collect();

        let mut others = setup_finish::credential_places(settings, boundary)?;
        others.append(&mut self.system_targets);
        let mut named = given::named_places(boundary);
        // A remote's address may hold a token.
        let readable = self.repositories.iter().filter(|it| it.is_readable(boundary));
        named.extend(readable.map(|it| it.common.join("config")));

        let read = tokio::task::spawn_blocking(move || {
            let (mut present, mut opened) = read_files(files);
            read_others(&others, false, &mut present, &mut opened);
            read_others(&named, true, &mut present, &mut opened);
            (stored.into_credentials(), denied::learn(&hidden, &open), (present, opened))
        });
        let (stored, hidden, (present, mut opened)) =
            read.await.map_err(|it| Fault::new("privacy", it))?;
        let stored = stored.map_err(|it| Fault::new("privacy", it))?;
        let words = present.plain_words().chain(stored.plain_words()).collect();
        redactor.set_vocabulary(self.vocabulary(boundary, words).await);
        redactor.know(hidden);
        redactor.know(stored);
        redactor.know(present);
        self.warnings.append(&mut opened.warnings);
        let open: HashSet<_> = opened.files.iter().collect();
        self.automatic.retain(|it| !open.contains(&it.path) || databases.contains(&it.path));
        Ok(opened)
    }

    async fn vocabulary(&mut self, boundary: &Boundary, words: BTreeSet<&str>) -> BTreeSet<String> {
        let around =
            self.repositories.iter().filter(|it| boundary.workspace().starts_with(&it.top));
        let Some(nearest) = around.filter(|it| it.is_checked_out()).max_by_key(|it| &it.top) else {
            return BTreeSet::new();
        };
        vocabulary::among(boundary, nearest, words).await.unwrap_or_else(|error| {
            self.warnings.push(format!(
                "ordinary words may be redacted as credentials, since git cannot search the workspace: {error}"
            ));
            BTreeSet::new()
        })
    }

    async fn list_tracked(&mut self, reader: &Reader<'_>) {
        for repository in self.repositories.iter().filter(|it| it.is_checked_out()) {
            match tracked::in_head(reader, repository).await {
                Ok(files) => self.tracked.0.extend(files),
                Err(error) => self.warnings.push(format!(
                    "git cannot tell which files {} tracks, so its credential files stay hidden: {error}",
                    repository.top.display()
                )),
            }
        }
        self.tracked.0.sort();
        self.tracked.0.dedup();
    }

    /// Refuses a cloud job whose commands could print a version that the door would not know.
    async fn read_histories(
        &mut self,
        settings: &Settings,
        reader: &Reader<'_>,
    ) -> Result<StoredVersions, Fault> {
        let mut stored = StoredVersions::default();
        for repository in self.repositories.clone() {
            if repository.is_readable(reader.boundary)
                && let Err(error) = stored.add(reader, &repository).await
                // Without git, commands cannot print the history either.
                && error.kind() != io::ErrorKind::NotFound
            {
                let top = repository.top.display();
                let risk = format!(
                    "the credential files in the git history of {top} cannot all be redacted: {error}"
                );
                if settings.is_local() {
                    self.warnings.push(risk);
                } else {
                    self.accept_history(&settings.privacy, &risk)?;
                }
            }
        }
        Ok(stored)
    }
}

/// Reads the working copies of tracked files. One that the door cannot learn is not opened.
fn read_files(files: Vec<(PathBuf, Option<FileRole>)>) -> (Credentials, OpenedFiles) {
    let (mut credentials, mut opened) = (Credentials::default(), OpenedFiles::default());
    for (path, role) in files {
        if role.is_some_and(FileRole::is_known_to_door) {
            let mut file = CredentialFile::new(path.clone(), role == Some(FileRole::Compose));
            if let Err(error) = file.add_if_changed(&mut credentials) {
                opened.warnings.push(format!(
                    "{} stays hidden although git tracks it, since it cannot be redacted: {error}",
                    path.display()
                ));
                continue;
            }
            opened.credentials.push(file);
        }
        opened.files.push(path);
    }
    (credentials, opened)
}

/// Reads the credential files at or under `places`, which are not tracked but can still be printed.
/// Of those that the job `is_given`, only the secrets are private.
fn read_others(
    places: &[PathBuf],
    is_given: bool,
    credentials: &mut Credentials,
    opened: &mut OpenedFiles,
) {
    for place in places {
        let mut files = if place.is_dir() { survey::files_in(place) } else { vec![place.clone()] };
        // Keys and tokens are small, and the logs and caches beside them are not.
        files.sort_by_cached_key(|it| it.metadata().map_or(0, |it| it.len()));
        if files.len() > MAX_FILES_IN_FOLDER {
            opened.warnings.push(format!(
                "only the {MAX_FILES_IN_FOLDER} smallest files in {} are redacted; name the files that are needed",
                place.display()
            ));
        }
        for path in files.into_iter().take(MAX_FILES_IN_FOLDER) {
            // Maven's settings share most of their lines with every `pom.xml`.
            let has_only_some_secrets = is_given || path.extension().is_some_and(|it| it == "xml");
            let mut file = CredentialFile::new(path, has_only_some_secrets);
            match file.add_if_changed(credentials) {
                Ok(()) => opened.credentials.push(file),
                Err(error) => opened.warnings.push(format!(
                    "a copy of {} would not be redacted: {error}",
                    file.path().display()
                )),
            }
        }
    }
}
