//! The `search` tool, which finds lines or files in a tree.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;

use flyball_actors::workspace::generated::{MARKERS, has_generated_name};
use flyball_actors::workspace::{
    EntryKind, Folder, FolderEntry, IgnoreRules, PathError, Workspace,
};
use flyball_policies::scan::{Cuts, Scanner};
use globset::{GlobBuilder, GlobMatcher};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Caller;
use super::error::{FileError, as_given};
use super::hits::{Hits, excerpt};
use super::list::MAX_ENTRIES;
use super::preview::label;
use super::text::FileText;

const MAX_PATTERN_BYTES: usize = 10_000;

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str = "Search text files for lines that match a regex. Gives `path:line:text`, up to 500 \
    matches at a time. It passes over binary files, links, what `.gitignore` and `.ignore` list, and generated \
    folders such as `node_modules` and `target`, unless `path` names them.";

/// The arguments of `search`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Search {
    /// A regex, matched against each line, with no look-around or backreferences. Start it with `(?i)` to
    /// ignore case, and escape literal punctuation: `main\(`.
    pub(crate) pattern: String,
    /// The folder or file to search. Leave it out to search the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) path: Option<String>,
    /// Search only files that match, such as `*.rs` or `src/**/*.{ts,tsx}`. A leading `!` leaves them out instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) glob: Option<String>,
    /// Give only the paths of the files that match. With an empty `pattern`, this finds files by `glob` alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) files_only: Option<bool>,
    /// The first match to show, counted from 1, for reading on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) offset: Option<usize>,
}

/// Searches the file or tree at `path`, in the order of names, until a page is full or the call is cancelled.
pub(crate) fn search(
    workspace: &Workspace,
    path: &Path,
    arguments: Search,
    caller: &dyn Caller,
) -> Result<String, FileError> {
    let given = arguments.path.as_deref().unwrap_or(".");
    let mut walk = SearchWalk {
        workspace,
        start: path,
        regex: compile(&arguments.pattern)?,
        filter: arguments
            .glob
            .as_deref()
            .filter(|glob| !glob.is_empty())
            .map(GlobFilter::new)
            .transpose()?,
        files_only: arguments.files_only.unwrap_or(false),
        ignores: Vec::new(),
        hits: Hits::starting_at(arguments.offset.unwrap_or(1).max(1)),
        scanner: caller.scanner(),
        caller,
    };
    let flow = if workspace.kind(path).map_err(as_given(given))? == EntryKind::Folder {
        let folder = workspace.folder(path).map_err(as_given(given))?;
        let entries = folder.entries(MAX_ENTRIES).map_err(as_given(given))?;
        let above: Vec<_> = path.ancestors().skip(1).collect();
        above.into_iter().rev().for_each(|folder| walk.load_ignore_rules(folder));
        walk.folder(&folder, &entries)
    } else {
        walk.text(path, &FileText::load(workspace, path, given)?.into_string())
    };
    if caller.is_cancelled() {
        Err(FileError::Cancelled)
    } else {
        Ok(walk.hits.finish(flow.is_break()))
    }
}

fn compile(pattern: &str) -> Result<Regex, FileError> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(FileError::Argument("`pattern` is longer than 10,000 bytes".to_owned()));
    }
    Regex::new(pattern).map_err(|error| {
        FileError::Argument(format!(
            "`pattern` is not valid; escape literal punctuation with `\\`. {error}"
        ))
    })
}

/// The `glob` argument.
struct GlobFilter {
    glob: GlobMatcher,
    excludes: bool,
}

impl GlobFilter {
    fn new(given: &str) -> Result<Self, FileError> {
        let refuse = |why: String| FileError::Argument(format!("`glob` is not valid: {why}"));
        // `compile_matcher` panics on a glob that is too large or too deeply nested for a regex.
        if given.len() > 1000 || given.matches('{').count() > 20 {
            return Err(refuse("it has more than 1,000 bytes or 20 pairs of braces".to_owned()));
        }
        let glob = given.strip_prefix('!').unwrap_or(given);
        let glob = if glob.contains('/') {
            glob.trim_start_matches("./").to_owned()
        } else {
            format!("**/{glob}")
        };
        let glob = GlobBuilder::new(&glob)
            .literal_separator(true)
            .build()
            .map_err(|error| refuse(error.kind().to_string()))?;
        Ok(Self { glob: glob.compile_matcher(), excludes: given.starts_with('!') })
    }

    /// Whether `path` passes. Models write globs relative to the searched folder or the workspace, or absolute.
    fn admits(&self, path: &Path, bases: [&Path; 2]) -> bool {
        let mut spellings = bases.into_iter().filter_map(|base| path.strip_prefix(base).ok());
        let absolute = self.glob.glob().glob().starts_with('/') && self.glob.is_match(path);
        (absolute || spellings.any(|path| self.glob.is_match(path))) != self.excludes
    }
}

struct SearchWalk<'a> {
    workspace: &'a Workspace,
    start: &'a Path,
    regex: Regex,
    filter: Option<GlobFilter>,
    files_only: bool,
    /// The ignore rules of the folders that the walk is in, outermost first.
    ignores: Vec<IgnoreRules>,
    hits: Hits,
    scanner: Scanner,
    caller: &'a dyn Caller,
}

impl SearchWalk<'_> {
    fn load_ignore_rules(&mut self, folder: &Path) {
        self.ignores.push(IgnoreRules::load(folder, |name| {
            let text = FileText::load(self.workspace, &folder.join(name), name).ok()?;
            (text.bytes().len() <= IgnoreRules::MAX_FILE_BYTES).then(|| text.into_string())
        }));
    }

    /// Searches a folder. The boundary's depth limit bounds the recursion.
    fn folder(&mut self, folder: &Folder, entries: &[FolderEntry]) -> ControlFlow<()> {
        self.load_ignore_rules(folder.path());
        for entry in entries {
            if self.caller.is_cancelled() {
                return Break(());
            }
            let path = folder.path().join(&entry.name);
            match self.entry(folder, entry, &path) {
                Ok(flow) => flow?,
                Err(FileError::Binary(_) | FileError::Path(PathError::Violation(_))) => {}
                Err(error) => self.hits.failed(&error.to_string()),
            }
        }
        self.ignores.pop();
        Continue(())
    }

    fn entry(
        &mut self,
        folder: &Folder,
        entry: &FolderEntry,
        path: &Path,
    ) -> Result<ControlFlow<()>, FileError> {
        let root = self.workspace.boundary().workspace();
        if IgnoreRules::is_ignored(self.ignores.iter().rev(), path, entry.kind == EntryKind::Folder)
        {
            return Ok(Continue(()));
        }
        let name = label(self.workspace, path);
        Ok(match entry.kind {
            EntryKind::Folder if !is_skipped(path.strip_prefix(root).unwrap_or(path)) => {
                let inner = folder.folder(&entry.name).map_err(as_given(&name))?;
                let entries = inner.entries(MAX_ENTRIES).map_err(as_given(&name))?;
                if entries.iter().any(|entry| MARKERS.iter().any(|it| entry.name == *it)) {
                    Continue(())
                } else {
                    self.folder(&inner, &entries)
                }
            }
            EntryKind::File(_)
                if self
                    .filter
                    .as_ref()
                    .is_none_or(|filter| filter.admits(path, [self.start, root])) =>
            {
                if self.files_only && self.regex.as_str().is_empty() {
                    return Ok(self.hits.add(|| name));
                }
                let file = folder.file(&entry.name).map_err(as_given(&name))?;
                self.text(path, &FileText::read(file, &name)?.into_string())
            }
            _ => Continue(()),
        })
    }

    fn text(&mut self, path: &Path, text: &str) -> ControlFlow<()> {
        let name = label(self.workspace, path);
        let (mut cuts, mut start) = (None, 0);
        for (index, whole) in text.split_inclusive('\n').enumerate() {
            if index % 4096 == 4095 && self.caller.is_cancelled() {
                return Break(());
            }
            let line = whole.trim_end_matches(['\r', '\n']);
            if let Some(found) = self.regex.find(line) {
                if self.files_only {
                    // A match reveals something about the file's content, even if only its name is shown.
                    self.caller.shows(path);
                    return self.hits.add(|| name);
                }
                self.hits.add(|| {
                    let cuts = cuts.get_or_insert_with(|| {
                        self.caller.shows(path);
                        Cuts::new(&self.scanner, text, 0..text.len())
                    });
                    let shown = excerpt(text, start..start + line.len(), found.start(), cuts);
                    format!("{name}:{}:{shown}", index + 1)
                })?;
            }
            start += whole.len();
        }
        Continue(())
    }
}

/// Whether a search passes over this folder, given by its path from where the search starts.
fn is_skipped(folder: &Path) -> bool {
    let is_called = |names: &[&str]| names.iter().any(|it| folder.ends_with(it));
    let is_module = is_called(&["target", "build", "dist"]) && folder.iter().any(|it| it == "src");
    is_called(&[".git", ".hg", ".svn", ".jj"]) || (has_generated_name(folder) && !is_module)
}
