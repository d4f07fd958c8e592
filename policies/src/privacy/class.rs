//! How private a file is, by the folder that it lies in or by its name.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::named_enum;

const TEMPLATE_WORDS: &[&str] = &["example", "sample", "template", "tmpl", "tpl", "dist"];
const DATABASES: &[&str] = &["db", "sqlite", "sqlite3"];
/// SQLite keeps recent rows in these, beside the database.
const JOURNALS: &[&str] = &["-wal", "-journal"];

named_enum! {
    /// How much of a file a cloud model may see, from all to nothing.
    #[derive(Default)]
    pub enum Class {
        /// All of it.
        #[default]
        Standard = "standard",
        /// Its name and size.
        Sensitive = "sensitive",
        /// Nothing.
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
pub struct Classes(HashMap<PathBuf, Class>);

impl FromIterator<Classed> for Classes {
    fn from_iter<I: IntoIterator<Item = Classed>>(places: I) -> Self {
        let mut classes = HashMap::<_, Class>::new();
        for Classed { path, class } in places {
            let known = classes.entry(path).or_default();
            *known = class.max(*known);
        }
        Self(classes)
    }
}

impl Classes {
    /// The class of a resolved path: the strictest of those of the places that hold it.
    pub fn of(&self, path: &Path) -> Class {
        path.ancestors().filter_map(|above| self.0.get(above).copied()).max().unwrap_or_default()
    }

    /// Whether `path` itself is one of the places.
    pub(crate) fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }
}

/// What a file's name says of its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// It has this class.
    Is(Class),
    /// It is sensitive if it [`sets_environment`].
    Compose,
}

impl Naming {
    /// `None` for an ordinary name, and for a template's.
    pub fn of(name: &OsStr) -> Option<Self> {
        let name = name.to_string_lossy().to_ascii_lowercase();
        let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
        let stem = JOURNALS.iter().find_map(|it| ending.strip_suffix(it)).unwrap_or(ending);
        let is_compose = ["compose.", "docker-compose", "podman-compose"];
        let naming = if name.starts_with(".env") || matches!(ending, "pem" | "key") {
            Self::Is(Class::Restricted)
        } else if DATABASES.contains(&stem) {
            Self::Is(Class::Sensitive)
        } else if matches!(ending, "yml" | "yaml")
            && is_compose.iter().any(|it| name.starts_with(it))
        {
            Self::Compose
        } else {
            return None;
        };
        (!name.split(['.', '-', '_']).any(|word| TEMPLATE_WORDS.contains(&word))).then_some(naming)
    }
}

/// Whether a compose file gives a variable a value of its own, and does not just pass one through.
pub fn sets_environment(compose: &str) -> bool {
    let mut block = None;
    compose.lines().any(|line| {
        let code = line.split(" #").next().unwrap_or_default().trim();
        let indent = line.len() - line.trim_start().len();
        if code.is_empty() || code.starts_with('#') {
            return false;
        }
        // YAML lets a list stand at the level of its key.
        if block.is_some_and(|key| indent > key || (indent == key && code.starts_with('-'))) {
            return has_value(code);
        }
        let inline = code.replace(['"', '\''], "");
        let inline = inline.split_once("environment:").map(|(_, rest)| rest.trim());
        block = inline.map(|_| indent);
        // An alias leads to values elsewhere in the file.
        inline.is_some_and(|rest| rest.starts_with('*') || rest.split(',').any(has_value))
    })
}

fn has_value(item: &str) -> bool {
    let value = item.split_once(['=', ':']).map_or("", |(_, value)| value);
    let value = value.trim_matches([' ', '"', '\'', ']', '}']);
    let is_reference = value.strip_prefix('$').is_some_and(|name| {
        name.trim_start_matches('{').bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
    });
    !value.is_empty() && !is_reference
}
