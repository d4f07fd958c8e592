//! Standing answers to the questions that a policy would ask.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use crate::document::Fault;

/// Lets calls run that would otherwise need approval. It never lifts a denial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Grant {
    /// The tool's name, which may end in `*`.
    pub tool: String,
    /// A glob, from the workspace, that every path of the call must match once it is resolved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

impl Grant {
    /// Grants every call of `tool`.
    pub fn tool(tool: impl Into<String>) -> Self {
        Self { tool: tool.into(), path: None }
    }

    /// Narrows the grant to paths that match `glob`.
    #[must_use]
    pub fn path(self, glob: impl Into<String>) -> Self {
        Self { path: Some(glob.into()), ..self }
    }
}

/// Whether `pattern`, a name or the start of one followed by `*`, names `tool`.
pub(super) fn names(pattern: &str, tool: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == tool, |start| tool.starts_with(start))
}

#[derive(Debug)]
pub(super) struct Grants(Vec<(String, Option<GlobMatcher>)>);

impl Grants {
    pub(super) fn new(grants: &[Grant], workspace: &Path) -> Result<Self, Fault> {
        let compiled = grants.iter().enumerate().map(|(index, grant)| {
            let glob = grant.path.as_deref().map(|glob| compile(glob, workspace)).transpose();
            Ok((grant.tool.clone(), glob.map_err(|why| Fault::new(format!("grants[{index}].path"), why))?))
        });
        compiled.collect::<Result<_, _>>().map(Self)
    }

    /// The index of the first grant that covers the call.
    pub(super) fn covering(&self, tool: &str, paths: &[PathBuf]) -> Option<usize> {
        let covers = |glob: &GlobMatcher| !paths.is_empty() && paths.iter().all(|path| glob.is_match(path));
        self.0.iter().position(|(pattern, glob)| names(pattern, tool) && glob.as_ref().is_none_or(covers))
    }
}

fn compile(glob: &str, workspace: &Path) -> Result<GlobMatcher, String> {
    if glob.is_empty() || glob.split('/').any(|part| part == "..") {
        return Err(format!("`{glob}` can match no resolved path: write it from the workspace or from `/`"));
    }
    let root = PathBuf::from(globset::escape(&workspace.to_string_lossy()));
    let mut whole: PathBuf = root.join(glob).components().collect();
    if glob.ends_with('/') {
        whole.push("**");
    }
    let built = GlobBuilder::new(&whole.to_string_lossy()).literal_separator(true).build();
    Ok(built.map_err(|error| format!("`{glob}` is not a glob: {}", error.kind()))?.compile_matcher())
}
