//! Reads a project's `AGENTS.md` files: from the repository's top down to the workspace, and those below it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flyball_actors::record::briefing::Instructions;
use flyball_actors::workspace::generated::{MARKERS, is_generated};
use flyball_actors::workspace::{IgnoreRules, Workspace};
use flyball_policies::boundary::{Boundary, is_dependency};
use flyball_policies::scan::{Cuts, Scanner};

use super::{ProjectFile, read};
use crate::plan::classes::INSTRUCTION_NAMES;
use crate::settings::Settings;

/// The limit on the files down to the workspace together, and on each one below it.
const MAX_BYTES: usize = 32 << 10;
const MAX_NESTED_BYTES: usize = 1 << 20;
/// Folders in which a project keeps the code of others.
const OTHERS: &[&str] =
    &["vendor", "vendored", "third_party", "third-party", "thirdparty", "3rdparty", "Pods"];

/// `found` are the files with a fitting name in the job's folders.
pub(super) fn read_all(
    files: &Workspace,
    found: &[PathBuf],
    settings: &Settings,
    scanner: &Scanner,
    warnings: &mut Vec<String>,
) -> Vec<Instructions> {
    let (workspace, mut rules) = (files.boundary().workspace(), files.boundary().rules().clone());
    let top = workspace.ancestors().find(|it| it.join(".git").exists());
    let top = top.filter(|_| rules.repository.is_some()).unwrap_or(workspace);
    // The rest of the repository is closed to the job, but the rules on what is hidden hold there too.
    rules.read.push(top.into());
    let wider = (top != workspace).then(|| Boundary::new(rules).ok()).flatten().map(Workspace::new);
    let files = wider.as_ref().unwrap_or(files);
    // A byte for each token leaves about three quarters of a small context for the work.
    let contexts =
        settings.models().map(|(_, it)| usize::try_from(it.context_tokens).unwrap_or(usize::MAX));
    let most = contexts.fold(MAX_BYTES, usize::min);

    let mut take = |folder: &Path, shown: &Path, room: &mut usize| {
        let (path, ProjectFile { file, mut text, digest }) =
            INSTRUCTION_NAMES.iter().find_map(|name| {
                let path = shown.join(name);
                let note =
                    |why| warnings.push(format!("{} is left out, since {why}", path.display()));
                Some((path.clone(), read(files, top, &folder.join(name)).map_err(note).ok()??))
            })?;
        let limit = most.min(*room);
        if text.len() > limit {
            let end = text.floor_char_boundary(limit);
            let end = text[..end].rfind('\n').filter(|at| *at > end / 2).unwrap_or(end);
            text.truncate(Cuts::new(scanner, &text, end..end).before(end, 0).unwrap_or(0));
            warnings.push(format!(
                "the model is given only the first {} bytes of {}",
                text.len(),
                path.display()
            ));
            text += "\n[The rest of this file was too long to include.]";
        }
        *room = room.saturating_sub(text.len());
        Some(Instructions { path, file, text, digest }).filter(|it| !it.text.trim().is_empty())
    };
    // The nearest file gets its room first.
    let (above, mut room) = (workspace.ancestors().take_while(|it| it.starts_with(top)), most);
    let ups = |levels| PathBuf::from_iter(std::iter::repeat_n("..", levels));
    let mut all = Vec::from_iter(
        above.enumerate().filter_map(|(levels, it)| take(it, &ups(levels), &mut room)),
    );
    all.reverse();

    let (below, mut room) =
        (found.iter().filter_map(|it| it.parent()?.strip_prefix(workspace).ok()), MAX_NESTED_BYTES);
    for folder in BTreeSet::from_iter(below.filter(|it| !it.as_os_str().is_empty())) {
        if room > 0 && is_own(files, top, &workspace.join(folder)) {
            all.extend(take(&workspace.join(folder), folder, &mut room));
        }
    }
    all
}

/// Whether a folder below the workspace is the project's, and not a dependency, a clone or ignored.
fn is_own(files: &Workspace, top: &Path, folder: &Path) -> bool {
    let (workspace, mut rules) = (files.boundary().workspace(), Vec::new());
    let way = Vec::from_iter(folder.ancestors().take_while(|it| it.starts_with(top)));
    let is_foreign = |step: &Path, rules: &[IgnoreRules]| {
        OTHERS.iter().any(|name| step.ends_with(name))
            || MARKERS.iter().chain(&[".git", ".hg"]).any(|name| step.join(name).exists())
            || is_generated(step)
            || is_dependency(&step.strip_prefix(workspace).unwrap_or(step).join("file"))
            || IgnoreRules::is_ignored(rules.iter().rev(), step, true)
    };
    way.into_iter().rev().all(|step| {
        let is_own = workspace.starts_with(step) || !is_foreign(step, &rules);
        rules.push(IgnoreRules::load(step, |name| {
            Some(read(files, top, &step.join(name)).ok()??.text)
        }));
        is_own
    })
}
