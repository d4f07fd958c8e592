//! Grants: the calls that a job's author allows in advance, so that the policy does not ask about them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf, is_separator};

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CallFacts;
use super::condition::{CompiledCondition, Condition};
use crate::command::{Granted, HasLink, LocatedCommand, Shell, Unreadable, steps_in};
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
    /// in its `command` argument starts with the words of some grant, or is a harmless companion
    /// such as `cd` or `tail`. Words that name what is removed or overwritten take no further word.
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
        self.when
            .iter()
            .all(|(name, it)| CompiledCondition::new(name, it).is_ok_and(|it| it.holds(arguments)))
    }

    /// Whether it is plain to see that this grants every call that `other` does.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let words = |grant: &Self| Granted::read(grant.command.as_deref()?, Shell::HOST);
        let leads = || words(self).zip(words(other)).is_some_and(|(wide, it)| wide.includes(&it));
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
pub(super) struct CompiledGrants {
    all: Vec<Compiled>,
    workspace: PathBuf,
    pub(super) shell: Shell,
}

#[derive(Debug)]
struct Compiled {
    written: Grant,
    path: Option<Glob>,
    command: Option<Granted>,
    tests: Vec<CompiledCondition>,
}

#[derive(Debug)]
struct Glob {
    /// The prefix of all the glob's matches. Comparing it rules out most paths faster than the matcher does.
    start: String,
    matcher: GlobMatcher,
}

impl Glob {
    fn is_match(&self, path: &Path) -> bool {
        path.as_os_str().as_encoded_bytes().starts_with(self.start.as_bytes())
            && self.matcher.is_match(path)
    }
}

impl CompiledGrants {
    pub(super) fn new(grants: &[Grant], workspace: &Path, shell: Shell) -> Result<Self, Fault> {
        let compiled = grants.iter().enumerate().map(|(index, grant)| {
            let at = |key| move |why| Fault::new(format!("grants[{index}].{key}"), why);
            let path = grant.path.as_deref().map(|glob| compile(glob, workspace)).transpose();
            let command = grant.command.as_deref().map(|it| leading_words(it, shell)).transpose();
            let tests = grant.when.iter().map(|(argument, condition)| {
                let key = format!("grants[{index}].when.{argument}");
                CompiledCondition::new(argument, condition).map_err(|why| Fault::new(key, why))
            });
            Ok(Compiled {
                tests: tests.collect::<Result<_, _>>()?,
                written: grant.clone(),
                path: path.map_err(at("path"))?,
                command: command.map_err(at("command"))?,
            })
        });
        Ok(Self {
            all: compiled.collect::<Result<_, Fault>>()?,
            workspace: workspace.into(),
            shell,
        })
    }

    /// The grants that cover the call, as a rule's name: one, or one for each command of a line.
    pub(super) fn covering(
        &self,
        tool: &str,
        facts: CallFacts<'_>,
        has_link: HasLink<'_>,
    ) -> Result<String, MissingGrant> {
        let within = |glob: &Glob| {
            !facts.paths.is_empty() && facts.paths.iter().all(|path| glob.is_match(path))
        };
        let fitting = || {
            let all = self.all.iter().enumerate().filter(|(_, it)| names(&it.written.tool, tool));
            all.filter(|(_, it)| it.path.as_ref().is_none_or(within))
                .filter(|(_, it)| it.tests.iter().all(|test| test.holds(facts.arguments)))
        };
        if let Some((index, _)) = fitting().find(|(_, grant)| grant.command.is_none()) {
            return Ok(format!("grants[{index}]"));
        }
        // With no grant to try, the line need not be parsed.
        let line = fitting()
            .next()
            .and(facts.arguments["command"].as_str())
            .ok_or(MissingGrant::Arguments)?;
        let (mut used, mut lacking) = (BTreeSet::new(), Vec::new());
        let steps = steps_in(self.shell, line, &self.workspace, has_link);
        for step in steps.map_err(MissingGrant::Unreadable)? {
            let covers = |granted: &Granted| granted.covers(&step, &self.workspace, has_link);
            match fitting().find(|(_, it)| it.command.as_ref().is_some_and(covers)) {
                Some((index, _)) => _ = used.insert(index),
                None => lacking.push(step),
            }
        }
        // Companions alone are not covered, since no grant would be the rule that allows them.
        if !used.is_empty() || !lacking.iter().all(LocatedCommand::is_companion) {
            lacking.retain(|step| !step.is_companion());
        }
        if !lacking.is_empty() {
            return Err(MissingGrant::Commands(lacking));
        }
        Ok(used.iter().map(|index| format!("grants[{index}]")).collect::<Vec<_>>().join("+"))
    }

    /// The grants of `tool`, each with its command if it has one.
    pub(super) fn of_tool(&self, tool: &str) -> Vec<(&Grant, Option<&Granted>)> {
        let own = self.all.iter().filter(|it| names(&it.written.tool, tool));
        own.map(|it| (&it.written, it.command.as_ref())).collect()
    }
}

/// What keeps a call from being covered.
pub(super) enum MissingGrant {
    /// Its paths or its other arguments fit no grant, or its tool has none.
    Arguments,
    Unreadable(Unreadable),
    /// These commands of its line have no grant.
    Commands(Vec<LocatedCommand>),
}

fn leading_words(text: &str, shell: Shell) -> Result<Granted, String> {
    let hint = match shell {
        Shell::Posix => "",
        Shell::Cmd => {
            r"; cmd.exe runs it, so write a program's path with `\`, and quote with double quotes"
        }
    };
    Granted::read(text, shell).ok_or_else(|| {
        format!(
            "`{text}` must be the first words of one command, such as `cargo test`, with no \
             wildcard, variable, redirect or operator; arguments may follow them without one, and \
             each command of a line takes a grant of its own{hint}"
        )
    })
}

fn compile(glob: &str, workspace: &Path) -> Result<Glob, String> {
    if glob.is_empty() || glob.split(is_separator).any(|part| part == "..") {
        return Err(format!(
            "`{glob}` can match no resolved path: write it from the workspace or from `/`"
        ));
    }
    let root = PathBuf::from(globset::escape(&workspace.to_string_lossy()));
    let mut whole: PathBuf = root.join(glob).components().collect();
    if glob.ends_with('/') {
        whole.push("**");
    }
    // On Windows this ends `start` before the first separator, which a path may write in two ways.
    let whole = whole.to_string_lossy().replace('/', MAIN_SEPARATOR_STR);
    let built = GlobBuilder::new(&whole).literal_separator(true).build();
    let built = built.map_err(|error| format!("`{glob}` is not a glob: {}", error.kind()))?;
    let start = whole.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
    Ok(Glob { start: start.trim_end_matches('/').into(), matcher: built.compile_matcher() })
}
