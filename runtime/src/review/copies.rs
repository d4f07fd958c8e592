//! Keeps the path of a job's fresh copy out of a suggestion. The next run has another copy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flyball_policies::policy::Grant;
use serde_json::Value;

use super::transcript::Transcript;
use crate::settings::SandboxSettings;

/// The copy that `job` worked in and the folder that it was made from, if it had one.
fn copy_and_original(job: &Transcript) -> Option<(&Path, &Path)> {
    Some((&job.settings.workspace, job.settings.copied_from.as_deref()?))
}

/// Whether any part of `grant` names the copy. Its folder's name is random, and needs no quoting.
pub(super) fn names_copy(job: &Transcript, grant: &Grant) -> bool {
    let name = copy_and_original(job).and_then(|(copy, _)| copy.file_name()?.to_str());
    name.is_some_and(|name| serde_json::json!(grant).to_string().contains(name))
}

/// Rewrites each entry of `sandbox` that lies in the copy, so that it holds for the next run.
pub(super) fn leave_copy(job: &Transcript, sandbox: &mut SandboxSettings) {
    let Some((copy, original)) = copy_and_original(job) else { return };
    for paths in [&mut sandbox.read, &mut sandbox.write, &mut sandbox.protect] {
        let from_workspace = |path: PathBuf| match path.strip_prefix(copy).unwrap_or(&path) {
            rest if rest.as_os_str().is_empty() => ".".into(),
            rest => rest.to_owned(),
        };
        *paths = Vec::from_iter(BTreeSet::from_iter(paths.drain(..).map(from_workspace)));
    }
    // A relative glob without a slash would hold at any depth, so these stay absolute.
    let [copy, original] =
        [copy, original].map(|it| globset::escape(&flyball_actors::os::with_slashes(it)));
    let in_original = |entry: String| match entry.strip_prefix(&copy) {
        Some(rest) => format!("{original}{rest}"),
        None => entry,
    };
    sandbox.deny = Vec::from_iter(BTreeSet::from_iter(sandbox.deny.drain(..).map(in_original)));
}

/// A call's arguments, with `<workspace>` for the copy.
pub(super) fn shown(job: &Transcript, arguments: &Value) -> Value {
    let Some((copy, _)) = copy_and_original(job) else { return arguments.clone() };
    match arguments {
        Value::String(text) => text.replace(&*copy.to_string_lossy(), "<workspace>").into(),
        Value::Array(items) => items.iter().map(|item| shown(job, item)).collect(),
        Value::Object(fields) => {
            Value::Object(fields.iter().map(|(key, it)| (key.clone(), shown(job, it))).collect())
        }
        other => other.clone(),
    }
}
