//! One path or glob from a job or a manifest.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

/// An entry that is not a valid glob.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{entry}` is not a valid path or glob: {cause}")]
pub struct BadPattern {
    entry: String,
    cause: String,
}

#[derive(Debug)]
pub(super) struct PathPattern {
    /// The entry taken as a plain path, since folders such as `app/[id]` exist.
    literal: PathBuf,
    /// The part before the first wildcard, kept out of the glob so that it needs no escaping.
    base: PathBuf,
    glob: Option<GlobMatcher>,
    /// Whether a match on a folder takes in what it holds.
    deep: bool,
}

impl PathPattern {
    /// Reads an entry in its widest sense: a bare `*.log` holds at any depth, and hides folders whole.
    pub(super) fn denying(workspace: &Path, entry: &str) -> Result<Self, BadPattern> {
        let anywhere = has_wildcard(entry) && !entry.trim_end_matches('/').contains('/');
        Ok(Self { deep: true, ..Self::parse(workspace, entry, if anywhere { "**/" } else { "" })? })
    }

    /// Reads an entry in its narrowest sense: `*` never crosses a `/`.
    pub(super) fn allowing(workspace: &Path, entry: &str) -> Result<Self, BadPattern> {
        Self::parse(workspace, entry, "")
    }

    fn parse(workspace: &Path, entry: &str, prefix: &str) -> Result<Self, BadPattern> {
        let bad = |cause: String| BadPattern { entry: entry.to_owned(), cause };
        if entry.is_empty() {
            return Err(bad("it is empty".to_owned()));
        }
        let folder = entry.trim_end_matches('/');
        let folder = folder.strip_suffix("/**").unwrap_or(folder);
        let mut base =
            if entry.starts_with('/') { PathBuf::from("/") } else { workspace.to_owned() };
        let mut wild = Vec::new();
        for part in Path::new(folder).components() {
            let text = part.as_os_str().to_string_lossy();
            match part {
                Component::ParentDir if wild.is_empty() => _ = base.pop(),
                Component::ParentDir => {
                    return Err(bad("`..` cannot follow a wildcard".to_owned()));
                }
                Component::Normal(_) if has_wildcard(&text) || !wild.is_empty() => wild.push(text),
                Component::Normal(name) => base.push(name),
                _ => {}
            }
        }
        let wild = wild.join("/");
        let compile =
            || GlobBuilder::new(&format!("{prefix}{wild}")).literal_separator(true).build();
        let glob = (!wild.is_empty())
            .then(compile)
            .transpose()
            .map_err(|error| bad(error.kind().to_string()))?;
        Ok(Self {
            literal: base.join(&wild),
            base,
            glob: glob.map(|it| it.compile_matcher()),
            deep: folder != entry,
        })
    }

    pub(super) fn covers(&self, path: &Path) -> bool {
        let by_glob = |glob: &GlobMatcher| {
            let Ok(rest) = path.strip_prefix(&self.base) else { return false };
            let levels = if self.deep { usize::MAX } else { 1 };
            rest.ancestors().take(levels).any(|it| !it.as_os_str().is_empty() && glob.is_match(it))
        };
        path.starts_with(&self.literal) || self.glob.as_ref().is_some_and(by_glob)
    }

    /// Whether everything in this folder matches.
    pub(super) fn covers_all_in(&self, folder: &Path) -> bool {
        folder.starts_with(&self.literal) || (self.deep && self.covers(folder))
    }

    /// The path at or under which every match lies.
    pub(super) fn base(&self) -> &Path {
        &self.base
    }

    /// Whether something in this folder could match.
    pub(super) fn may_lie_in(&self, folder: &Path) -> bool {
        self.base.starts_with(folder) || (self.glob.is_some() && folder.starts_with(&self.base))
    }
}

fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}
