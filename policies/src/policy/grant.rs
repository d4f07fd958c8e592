//! Standing answers to the questions that a policy would ask.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Facts;
use super::condition::{Condition, Test};
use crate::command::{Command, commands};
use crate::document::Fault;

/// Lets calls run that would otherwise need approval. It never lifts a denial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Grant {
    /// The tool's name, which may end in `*`.
    pub tool: String,
    /// A glob, from the workspace, that every path of the call must match once it is resolved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The leading words of a command, such as `cargo test`. A call is covered when each command
    /// in its `command` argument starts with the words of some grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Conditions that the call's arguments must meet, by the arguments' names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub when: BTreeMap<String, Condition>,
}

impl Grant {
    /// Grants every call of `tool`.
    pub fn tool(tool: impl Into<String>) -> Self {
        Self { tool: tool.into(), path: None, command: None, when: BTreeMap::new() }
    }

    /// Narrows the grant to paths that match `glob`.
    #[must_use]
    pub fn path(self, glob: impl Into<String>) -> Self {
        Self { path: Some(glob.into()), ..self }
    }

    /// Narrows the grant to commands that start with `words`.
    #[must_use]
    pub fn command(self, words: impl Into<String>) -> Self {
        Self { command: Some(words.into()), ..self }
    }

    /// Narrows the grant to calls whose `argument` meets `condition`.
    #[must_use]
    pub fn when(mut self, argument: impl Into<String>, condition: Condition) -> Self {
        self.when.insert(argument.into(), condition);
        self
    }

    /// Whether `arguments` meet its conditions.
    #[doc(hidden)]
    pub fn is_met_by(&self, arguments: &serde_json::Value) -> bool {
        self.when.iter().all(|(name, it)| Test::new(name, it).is_ok_and(|it| it.holds(arguments)))
    }

    /// Whether it is plain to see that this grants every call that `other` does.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let words = |grant: &Self| Command::plain(grant.command.as_deref()?);
        let leads =
            || words(other).zip(words(self)).is_some_and(|(all, start)| all.starts_with(&start));
        names(&self.tool, &other.tool)
            && (self.path.is_none() || self.path == other.path)
            && (self.command.is_none() || leads())
            && self
                .when
                .iter()
                .all(|(name, it)| other.when.get(name).is_some_and(|theirs| it.includes(theirs)))
    }
}

/// Whether `pattern`, a name or the start of one followed by `*`, names `tool`.
pub(super) fn names(pattern: &str, tool: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == tool, |start| tool.starts_with(start))
}

#[derive(Debug)]
pub(super) struct Grants(Vec<Compiled>);

#[derive(Debug)]
struct Compiled {
    tool: String,
    path: Option<Glob>,
    command: Option<Command>,
    tests: Vec<Test>,
}

#[derive(Debug)]
struct Glob {
    /// What all its matches start with. That rules most paths out for less than the matcher takes.
    start: String,
    matcher: GlobMatcher,
}

impl Glob {
    fn is_match(&self, path: &Path) -> bool {
        path.as_os_str().as_encoded_bytes().starts_with(self.start.as_bytes())
            && self.matcher.is_match(path)
    }
}

impl Grants {
    pub(super) fn new(grants: &[Grant], workspace: &Path) -> Result<Self, Fault> {
        let compiled = grants.iter().enumerate().map(|(index, grant)| {
            let at = |key| move |why| Fault::new(format!("grants[{index}].{key}"), why);
            let path = grant.path.as_deref().map(|glob| compile(glob, workspace)).transpose();
            let command = grant.command.as_deref().map(leading_words).transpose();
            let tests = grant.when.iter().map(|(argument, condition)| {
                let key = format!("grants[{index}].when.{argument}");
                Test::new(argument, condition).map_err(|why| Fault::new(key, why))
            });
            Ok(Compiled {
                tests: tests.collect::<Result<_, _>>()?,
                tool: grant.tool.clone(),
                path: path.map_err(at("path"))?,
                command: command.map_err(at("command"))?,
            })
        });
        compiled.collect::<Result<_, _>>().map(Self)
    }

    /// The grants that cover the call, as a rule's name: one, or one for each command of a line.
    pub(super) fn covering(&self, tool: &str, facts: Facts<'_>) -> Option<String> {
        let within = |glob: &Glob| {
            !facts.paths.is_empty() && facts.paths.iter().all(|path| glob.is_match(path))
        };
        let fitting = || {
            let all = self.0.iter().enumerate();
            all.filter(|(_, it)| names(&it.tool, tool) && it.path.as_ref().is_none_or(within))
                .filter(|(_, it)| it.tests.iter().all(|test| test.holds(facts.arguments)))
        };
        if let Some((index, _)) = fitting().find(|(_, grant)| grant.command.is_none()) {
            return Some(format!("grants[{index}]"));
        }
        // With no grant to try, the line need not be parsed.
        fitting().next()?;
        let used = commands(facts.arguments["command"].as_str()?)?.into_iter().map(|command| {
            let leads = |start: &Command| command.starts_with(start);
            fitting().find(|(_, it)| it.command.as_ref().is_some_and(leads)).map(|(index, _)| index)
        });
        let used: BTreeSet<usize> = used.collect::<Option<_>>()?;
        Some(used.iter().map(|index| format!("grants[{index}]")).collect::<Vec<_>>().join("+"))
    }
}

fn leading_words(text: &str) -> Result<Command, String> {
    Command::plain(text).ok_or_else(|| {
        format!(
            "`{text}` must be the first words of one command, such as `cargo test`, with no glob, \
             variable, redirect or operator; any arguments may follow them, and each command of a \
             line takes a grant of its own"
        )
    })
}

fn compile(glob: &str, workspace: &Path) -> Result<Glob, String> {
    if glob.is_empty() || glob.split('/').any(|part| part == "..") {
        return Err(format!(
            "`{glob}` can match no resolved path: write it from the workspace or from `/`"
        ));
    }
    let root = PathBuf::from(globset::escape(&workspace.to_string_lossy()));
    let mut whole: PathBuf = root.join(glob).components().collect();
    if glob.ends_with('/') {
        whole.push("**");
    }
    let whole = whole.to_string_lossy();
    let built = GlobBuilder::new(&whole).literal_separator(true).build();
    let built = built.map_err(|error| format!("`{glob}` is not a glob: {}", error.kind()))?;
    let start = whole.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
    Ok(Glob { start: start.trim_end_matches('/').into(), matcher: built.compile_matcher() })
}
