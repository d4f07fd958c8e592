//! What a person consented to, and how the present differs from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Checksum;
use crate::mcp::Declaration;

/// All that must stay as it is for consent to hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pin {
    /// How the program is started and what it is given, by job key: `command`, `env` and so on.
    pub terms: BTreeMap<String, Vec<String>>,
    /// The program, and the files that its command line names.
    pub files: BTreeMap<PathBuf, Checksum>,
    /// A server's tools.
    pub tools: Vec<Declaration>,
    /// What a server says about the use of its tools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// Whether a server has resources.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_resources: bool,
}

impl Pin {
    /// A short digest that tells apart the consents to one name, which two jobs may use for different programs.
    #[doc(hidden)]
    pub fn key(&self) -> String {
        hex::encode(&Sha256::digest(serde_json::json!(self.terms).to_string())[..6])
    }

    /// Describes how the program's settings differ from those in `earlier`.
    #[doc(hidden)]
    pub fn term_changes(&self, earlier: &Self) -> Vec<String> {
        let shown = |it: Option<&Vec<String>>| it.map_or("nothing".into(), |it| format!("{it:?}"));
        let changes = differing(&earlier.terms, &self.terms);
        changes
            .map(|(key, was, now)| format!("`{key}` was {} and is now {}", shown(was), shown(now)))
            .collect()
    }

    /// Describes how the files differ from those in `earlier`.
    #[doc(hidden)]
    pub fn file_changes(&self, earlier: &Self) -> Vec<String> {
        let changes = differing(&earlier.files, &self.files).map(|(path, was, now)| {
            let how = match (was, now) {
                (None, _) => "is new",
                (_, None) => "is gone",
                _ => "has changed",
            };
            format!("the file {} {how}", path.display())
        });
        changes.collect()
    }
}

fn differing<'a, K: Ord, V: PartialEq>(
    was: &'a BTreeMap<K, V>,
    now: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys: BTreeSet<_> = was.keys().chain(now.keys()).collect();
    keys.into_iter().map(|key| (key, was.get(key), now.get(key))).filter(|(_, a, b)| a != b)
}

/// How one of a server's tools differs from its pin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolChange {
    New(String),
    Gone(String),
    Altered(String, Vec<&'static str>),
}

impl ToolChange {
    /// The server's name for the tool.
    pub fn tool(&self) -> &str {
        let (Self::New(tool) | Self::Gone(tool) | Self::Altered(tool, _)) = self;
        tool
    }
}

impl fmt::Display for ToolChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::New(tool) => write!(f, "the tool `{tool}` is new"),
            Self::Gone(tool) => write!(f, "the tool `{tool}` is gone"),
            Self::Altered(tool, parts) => {
                write!(f, "the tool `{tool}` has changed its {}", parts.join(" and its "))
            }
        }
    }
}

/// How `listed` differs from `pinned`, in any order. Of a list that is not `whole`, no tool is gone.
pub fn tool_changes(
    pinned: &[Declaration],
    listed: &[Declaration],
    whole: bool,
) -> Vec<ToolChange> {
    let [pinned, listed] =
        [pinned, listed].map(|tools| tools.iter().map(|it| (it.name.clone(), it)).collect());
    let changes = differing::<String, _>(&pinned, &listed).filter_map(|(name, was, now)| {
        let (Some(was), Some(now)) = (was, now) else {
            let gone = whole.then(|| ToolChange::Gone(name.clone()));
            return if now.is_some() { Some(ToolChange::New(name.clone())) } else { gone };
        };
        let parts = [
            ("description", was.description != now.description),
            ("input schema", was.input_schema != now.input_schema),
            ("output schema", was.output_schema != now.output_schema),
            ("annotations", was.annotations != now.annotations),
        ];
        let altered = parts.into_iter().filter_map(|(part, differs)| differs.then_some(part));
        Some(ToolChange::Altered(name.clone(), altered.collect()))
    });
    changes.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn changes(listed: Value, whole: bool) -> Vec<String> {
        let tools = |it| serde_json::from_value::<Vec<Declaration>>(it).unwrap();
        let pinned = tools(json!([{ "name": "a" }, { "name": "b" }]));
        tool_changes(&pinned, &tools(listed), whole).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn each_part_of_a_tool_is_pinned_but_not_the_order_of_the_list() {
        assert!(changes(json!([{ "name": "b" }, { "name": "a" }]), true).is_empty());
        for (key, part) in [
            ("description", "description"),
            ("inputSchema", "input schema"),
            ("outputSchema", "output schema"),
            ("annotations", "annotations"),
        ] {
            let found = changes(json!([{ "name": "a", key: "x" }, { "name": "b" }]), true);
            assert_eq!(found, [format!("the tool `a` has changed its {part}")]);
        }
    }

    #[test]
    fn a_list_that_was_cut_short_shows_what_is_new_but_not_what_is_gone() {
        let listed = json!([{ "name": "a" }, { "name": "c" }]);
        assert_eq!(changes(listed.clone(), true), ["the tool `b` is gone", "the tool `c` is new"]);
        assert_eq!(changes(listed, false), ["the tool `c` is new"]);
    }
}
