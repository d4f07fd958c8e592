//! How private a file is, by the folder that it lies in or by its name.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::named_enum;
use crate::spelling::{Spelling, folded_unless_ascii};

const TEMPLATE_WORDS: &[&str] = &["example", "sample", "template", "tmpl", "tpl", "dist"];
const DATABASES: &[&str] = &["db", "sqlite", "sqlite3"];
const COMPOSE_ENDINGS: &[&str] = &["yml", "yaml"];
/// The endings of the files beside a database in which SQLite keeps its recent rows.
const JOURNALS: &[&str] = &["-wal", "-journal"];

named_enum! {
    /// How much of a file a cloud model may see, from all to nothing.
    #[derive(Default)]
    pub enum Class {
        /// A cloud model may see all of the file.
        #[default]
        Standard = "standard",
        /// A cloud model may see only the file's name and size.
        Sensitive = "sensitive",
        /// A cloud model may see nothing of the file.
        Restricted = "restricted",
    }
}

/// A file or folder with its class, which holds for all that lies under it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Classed {
    /// Where it is.
    #[serde(with = "crate::path_text")]
    pub path: PathBuf,
    /// Its class.
    pub class: Class,
}

impl Classed {
    /// `path` with `class`.
    pub fn new(path: impl Into<PathBuf>, class: Class) -> Self {
        Self { path: path.into(), class }
    }
}

/// All the classed places that a job could meet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Classes {
    /// The keys are folded.
    places: HashMap<PathBuf, Class>,
    spelling: Spelling,
}

/// Compares paths as [`Spelling::HOST`] does.
impl FromIterator<Classed> for Classes {
    fn from_iter<I: IntoIterator<Item = Classed>>(places: I) -> Self {
        Self::new(Spelling::HOST, places)
    }
}

impl Classes {
    /// `places`, each of which has its class under every spelling of its path.
    pub fn new(spelling: Spelling, places: impl IntoIterator<Item = Classed>) -> Self {
        let mut classes = HashMap::<_, Class>::new();
        for Classed { path, class } in places {
            let known = classes.entry(spelling.fold(&path).into_owned()).or_default();
            *known = class.max(*known);
        }
        Self { places: classes, spelling }
    }

    /// The class of a resolved path: the strictest of those of the places that hold it.
    pub fn of(&self, path: &Path) -> Class {
        let path = self.spelling.fold(path);
        path.ancestors()
            .filter_map(|above| self.places.get(above).copied())
            .max()
            .unwrap_or_default()
    }

    /// Whether `path` itself is one of the places.
    pub(crate) fn has(&self, path: &Path) -> bool {
        self.places.contains_key(&*self.spelling.fold(path))
    }
}

/// The files that were in `HEAD` when a job first started, as far as a built-in rule could close them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tracked(#[serde(with = "crate::path_text::each")] pub Vec<PathBuf>);

impl Tracked {
    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// What a file's name says of its class. The boundary, not this type, knows the names of credential files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// A database, which is sensitive.
    Database,
    /// A compose file, which is sensitive if it holds a secret.
    Compose,
}

impl Naming {
    /// Whether [`of`](Self::of) gives `Database`. For most other names, this allocates nothing.
    pub fn is_database(name: &OsStr) -> bool {
        Self::of(name) == Some(Self::Database)
    }

    /// One of these is in the name of each database, journal and compose file.
    pub(crate) fn name_parts() -> impl Iterator<Item = String> {
        let others = JOURNALS.iter().chain(&["compose"]).map(|it| (*it).to_owned());
        DATABASES.iter().map(|it| format!(".{it}")).chain(others)
    }

    /// `None` for an ordinary name, and for a template's.
    pub fn of(name: &OsStr) -> Option<Self> {
        Self::as_spelled(name).or_else(|| Self::as_spelled(folded_unless_ascii(name)?.as_os_str()))
    }

    fn as_spelled(name: &OsStr) -> Option<Self> {
        // A walk asks this of every file, so most names are passed over before anything is allocated.
        let ending = name.as_encoded_bytes().rsplit(|byte| *byte == b'.').next()?;
        let begins = |it: &&str| {
            ending.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it.as_bytes()))
        };
        DATABASES.iter().chain(COMPOSE_ENDINGS).any(begins).then_some(())?;
        let name = name.to_string_lossy().to_ascii_lowercase();
        let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
        let stem = JOURNALS.iter().find_map(|it| ending.strip_suffix(it)).unwrap_or(ending);
        let is_compose = ["compose.", "docker-compose", "podman-compose"];
        let naming = if DATABASES.contains(&stem) {
            Self::Database
        } else if COMPOSE_ENDINGS.contains(&ending)
            && is_compose.iter().any(|it| name.starts_with(it))
        {
            Self::Compose
        } else {
            return None;
        };
        (!is_template(name.as_ref())).then_some(naming)
    }
}

/// The database to which this file belongs, if it has the name of one of SQLite's journals.
pub fn database_of_journal(path: &Path) -> Option<PathBuf> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let ending = JOURNALS.iter().find(|it| bytes.ends_with(it.as_bytes()))?;
    let name = path.file_name()?.to_str()?.strip_suffix(ending).filter(|it| !it.is_empty())?;
    Some(path.with_file_name(name))
}

/// Whether a file's name says that it only shows what to fill in, as `.env.example` does.
pub fn is_template(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    name.split(['.', '-', '_']).any(|word| TEMPLATE_WORDS.contains(&word))
}

/// The endings of files that give Terraform or Packer the values of its variables.
pub(crate) const VARIABLES_ENDINGS: &[&str] =
    &[".tfvars", ".tfvars.json", ".tfbackend", ".pkrvars.hcl", ".pkrvars.json"];

pub(crate) fn is_variables_file(name: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    VARIABLES_ENDINGS.iter().any(|ending| name.ends_with(ending.as_bytes()))
}
