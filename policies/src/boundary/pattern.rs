//! One path or glob from a job or a manifest.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

use crate::spelling::{Spelling, fold_text, windows};

/// An entry that is not a valid glob.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{entry}` is not a valid path or glob: {cause}")]
pub struct BadPattern {
    entry: String,
    cause: String,
}

/// The entries of `deny`, which hold for every spelling of a path.
#[derive(Debug)]
pub(super) struct DenyList {
    /// These hold under every spelling, since `?` matches one byte and folding can change a name's length.
    as_written: Vec<PathPattern>,
    folded: Vec<PathPattern>,
    spelling: Spelling,
}

impl DenyList {
    pub(super) fn new(
        workspace: &Path,
        entries: &[String],
        spelling: Spelling,
    ) -> Result<Self, BadPattern> {
        let all = |folding| -> Result<Vec<_>, _> {
            entries
                .iter()
                .map(|it| PathPattern::denying(workspace, it, spelling, folding))
                .collect()
        };
        let as_written = all(Spelling::Exact)?;
        let folded = if spelling == Spelling::Exact { Vec::new() } else { all(spelling)? };
        Ok(Self { as_written, folded, spelling })
    }

    pub(super) fn covers(&self, path: &Path) -> bool {
        let any = |patterns: &[PathPattern], path: &Path| patterns.iter().any(|it| it.covers(path));
        any(&self.as_written, path)
            || (!self.folded.is_empty() && any(&self.folded, &self.spelling.fold(path)))
    }

    /// The paths at or under which every match lies.
    pub(super) fn bases(&self) -> impl Iterator<Item = &Path> {
        self.as_written.iter().map(|it| it.base.as_path())
    }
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
    fn denying(
        workspace: &Path,
        entry: &str,
        spelling: Spelling,
        folding: Spelling,
    ) -> Result<Self, BadPattern> {
        let is_bare = !spelling.with_slashes(entry).trim_end_matches('/').contains('/');
        let prefix = if has_wildcard(entry) && is_bare { "**/" } else { "" };
        Ok(Self { deep: true, ..Self::parse(workspace, entry, prefix, spelling, folding)? })
    }

    /// Reads an entry in its narrowest sense: `*` never crosses a `/`.
    pub(super) fn allowing(
        workspace: &Path,
        entry: &str,
        spelling: Spelling,
    ) -> Result<Self, BadPattern> {
        Self::parse(workspace, entry, "", spelling, Spelling::Exact)
    }

    /// Reads an entry that is written for `spelling`, to match paths that `folding` has folded.
    fn parse(
        workspace: &Path,
        entry: &str,
        prefix: &str,
        spelling: Spelling,
        folding: Spelling,
    ) -> Result<Self, BadPattern> {
        let bad = |cause: String| BadPattern { entry: entry.to_owned(), cause };
        if entry.is_empty() {
            return Err(bad("it is empty".to_owned()));
        } else if let (Spelling::Windows, Some(fault)) = (spelling, windows::start_fault(entry)) {
            return Err(bad(fault.to_owned()));
        }
        let entry = &*spelling.with_slashes(entry);
        let folder = entry.trim_end_matches('/');
        let folder = folder.strip_suffix("/**").unwrap_or(folder);
        // On Windows, a path from `/` stays on the workspace's drive.
        let mut base = if entry.starts_with('/') {
            workspace.join(Component::RootDir)
        } else {
            workspace.to_owned()
        };
        let mut wild = Vec::new();
        for part in Path::new(folder).components() {
            let text = part.as_os_str().to_string_lossy();
            match part {
                Component::ParentDir if wild.is_empty() => _ = base.pop(),
                Component::ParentDir => {
                    return Err(bad("`..` cannot follow a wildcard".to_owned()));
                }
                Component::Normal(_) if has_wildcard(&text) || !wild.is_empty() => wild.push(text),
                Component::CurDir => {}
                part => base.push(part),
            }
        }
        let wild = wild.join("/");
        let folds = folding != Spelling::Exact;
        let text = format!("{prefix}{}", if folds { folded_glob(&wild) } else { wild.clone() });
        let compile =
            || GlobBuilder::new(&text).literal_separator(true).case_insensitive(folds).build();
        let glob = (!wild.is_empty())
            .then(compile)
            .transpose()
            .map_err(|error| bad(error.kind().to_string()))?;
        Ok(Self {
            literal: folding.fold(&base.join(&wild)).into_owned(),
            base: folding.fold(&base).into_owned(),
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

    /// Whether something in this folder could match.
    pub(super) fn may_lie_in(&self, folder: &Path) -> bool {
        self.base.starts_with(folder) || (self.glob.is_some() && folder.starts_with(&self.base))
    }
}

/// A glob that matches the folded form of what `glob` matches, if it ignores the case of ASCII letters.
fn folded_glob(glob: &str) -> String {
    let (mut folded, mut rest) = (String::new(), glob);
    while let Some((before, class, after)) = split_at_class(rest) {
        let excluded = class.strip_prefix("[!").or(class.strip_prefix("[^")).unwrap_or_default();
        folded += &fold_text(before);
        folded += if !class.is_ascii() {
            // Such a letter may fold to several.
            "?*"
        } else if excluded.trim_end_matches(']').contains(|it| it >= 'A') {
            // `[!a]` matches `A`, of which `a` is a spelling.
            "?"
        } else {
            class
        };
        rest = after;
    }
    folded + &fold_text(rest)
}

/// The first class of a glob, such as `[a-z]`, with the text before it and after it.
fn split_at_class(glob: &str) -> Option<(&str, &str, &str)> {
    let mut is_escaped = false;
    let start = glob.find(|letter| {
        let opens = letter == '[' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        opens
    })?;
    let (before, rest) = glob.split_at(start);
    // The first member of a class may be `]`.
    let second = if rest.starts_with("[!") || rest.starts_with("[^") { 3 } else { 2 };
    let end = second + rest.bytes().skip(second).position(|it| it == b']')?;
    let (class, after) = rest.split_at(end + 1);
    Some((before, class, after))
}

fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}
