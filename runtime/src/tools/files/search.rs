//! The `search` tool, which finds lines or files in a tree.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::{Path, PathBuf};

use flyball_actors::workspace::generated::{
    MARKERS, has_generated_name, is_generated, tracked_folders,
};
use flyball_actors::workspace::{
    EntryKind, Folder, FolderEntry, IgnoreRules, PathError, Workspace,
};
use flyball_policies::scan::{Cuts, Scanner};
use globset::{GlobBuilder, GlobMatcher};
use regex::{Regex, RegexBuilder};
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
pub(crate) const DESCRIPTION: &str = "Search text files for lines that match a regex, or find files by `glob`. Gives `path:line:text`, up to 500 \
    matches at a time. It passes over binary files, links, what `.gitignore` and `.ignore` list, and generated \
    folders such as `node_modules` and `target`, unless `path` names them.";
const MAX_CONTEXT_LINES: usize = 20;

/// The arguments of `search`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Search {
    /// A regex, matched against each line, with no look-around or backreferences. Escape literal
    /// punctuation: `main\(`. Leave it out to list the files that match `glob`.
    #[serde(default)]
    pub(crate) pattern: String,
    /// Match in any letter case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ignore_case: Option<bool>,
    /// How many lines to show before and after each match, up to 20. They read `path-line-text`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) context: Option<usize>,
    /// The folder or file to search. Leave it out to search the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) path: Option<String>,
    /// Search only files that match, such as `*.rs` or `src/**/*.{ts,tsx}`. A leading `!` leaves them out instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) glob: Option<String>,
    /// Give only the paths of the files that match.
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
        regex: compile(&arguments.pattern, arguments.ignore_case == Some(true))?,
        context: arguments.context.unwrap_or(0).min(MAX_CONTEXT_LINES),
        tracked: OnceCell::new(),
        filter: arguments
            .glob
            .as_deref()
            .filter(|glob| !glob.is_empty())
            .map(GlobFilter::new)
            .transpose()?,
        files_only: arguments.files_only.unwrap_or(arguments.pattern.is_empty()),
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

fn compile(pattern: &str, ignores_case: bool) -> Result<Regex, FileError> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(FileError::Argument("`pattern` is longer than 10,000 bytes".to_owned()));
    }
    RegexBuilder::new(pattern).case_insensitive(ignores_case).build().map_err(|error| {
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
    context: usize,
    /// The folders with a generated one's name that git tracks. It is `None` outside a repository.
    tracked: OnceCell<Option<HashSet<PathBuf>>>,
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
        if self.is_skipped(path, entry.kind == EntryKind::Folder) {
            return Ok(Continue(()));
        }
        let name = label(self.workspace, path);
        Ok(match entry.kind {
            EntryKind::Folder => {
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

    fn is_skipped(&self, path: &Path, is_folder: bool) -> bool {
        let is_ignored = || IgnoreRules::is_ignored(self.ignores.iter().rev(), path, is_folder);
        let is_called = |names: &[&str]| is_folder && names.iter().any(|it| path.ends_with(it));
        if !is_folder || !has_generated_name(path) {
            return is_called(&[".git", ".hg", ".svn", ".jj"]) || is_ignored();
        }
        let root = self.workspace.boundary().workspace();
        match self.tracked.get_or_init(|| tracked_folders(root)) {
            Some(tracked) => !tracked.contains(path) && (is_ignored() || is_generated(path)),
            // Without a repository's rules, only the name and the place tell.
            None => {
                let is_source =
                    path.strip_prefix(root).is_ok_and(|it| it.iter().any(|it| it == "src"));
                is_ignored() || !(is_source && is_called(&["target", "build", "dist"]))
            }
        }
    }

    fn text(&mut self, path: &Path, text: &str) -> ControlFlow<()> {
        let name = label(self.workspace, path);
        let lines = text.split_inclusive('\n').enumerate().scan(0, |start, (index, whole)| {
            let line = *start..*start + whole.trim_end_matches(['\r', '\n']).len();
            *start += whole.len();
            Some((index + 1, line))
        });
        // `trailing` starts at the first line that may still be shown before a match.
        let (mut cuts, mut trailing, mut rest) = (None, lines.clone().peekable(), lines);
        let mut last_shown = None;
        while let Some((number, line)) = rest.next() {
            if number % 4096 == 0 && self.caller.is_cancelled() {
                return Break(());
            }
            let Some(found) = self.regex.find(&text[line.clone()]) else { continue };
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
                let before = std::iter::from_fn(|| trailing.next_if(|it| it.0 < number));
                let before =
                    before.filter(|it| it.0 + self.context >= number && Some(it.0) > last_shown);
                let after = rest.clone().take(self.context);
                let after = after.take_while(|it| !self.regex.is_match(&text[it.1.clone()]));
                let all = Vec::from_iter(before.chain([(number, line)]).chain(after));
                let is_apart = self.context > 0 && last_shown.is_some_and(|it| it + 1 < all[0].0);
                last_shown = all.last().map(|it| it.0);
                let shown = all.into_iter().map(|(at, line)| {
                    let (mark, column) = if at == number { (':', found.start()) } else { ('-', 0) };
                    format!("{name}{mark}{at}{mark}{}", excerpt(text, line, column, cuts))
                });
                Vec::from_iter(is_apart.then(|| "--".to_owned()).into_iter().chain(shown))
                    .join("\n")
            })?;
        }
        Continue(())
    }
}
