//! Makes one job's captures, each from the one before.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use flyball_policies::boundary::Boundary;
use tokio_util::sync::CancellationToken;

use super::ignored::IgnoredPaths;
use super::objects::Objects;
use super::selection::Selector;
use super::state::{Omission, PathState};
use super::tree::{CaptureLimits, CaptureSettings, ListingItem, Root};
use super::walk::{CaptureWalk, Node, Round};
use crate::record::hash::Hash;
use crate::workspace::ignore_rules::IgnoreRules;

/// Captures one job's workspace, and remembers what it saw.
///
/// A name is judged by the boundary and the ignore files when it is first seen. So a job that
/// changes an ignore file does not make files seem to come or go.
pub struct Capturer {
    selector: Selector,
    limits: CaptureLimits,
    /// What its next capture of the whole workspace is.
    round: Round,
    /// The last whole capture, with its hash if it was made here.
    last: Option<(Option<Hash>, Node)>,
}

/// The stored differences between two captures.
pub struct Differences {
    pub paths: usize,
    pub changes: Option<Hash>,
}

impl Capturer {
    pub fn new(boundary: Boundary, limits: CaptureLimits) -> Self {
        Self { selector: Selector::new(boundary, limits), limits, round: Round::First, last: None }
    }

    /// Takes up an earlier capture of this workspace, so that what is unchanged is not read again.
    pub fn start_from(&mut self, objects: &Objects, capture: Hash) -> io::Result<()> {
        self.last = Some((None, Node::load(objects, objects.capture(capture)?.0)?));
        Ok(())
    }

    /// Whether it remembers a capture.
    pub fn is_warm(&self) -> bool {
        self.last.is_some()
    }

    /// Captures the whole workspace, and flushes `objects`.
    pub fn whole(&mut self, objects: &mut Objects, cancel: &CancellationToken) -> io::Result<Hash> {
        // After a failure it would remember objects that were never kept, so it is put back last.
        let (known, mut root) = self.last.take().unwrap_or((None, Node::new(".")));
        self.selector.read_index();
        let mut walk = CaptureWalk::new(objects, &mut self.selector, self.limits, self.round);
        walk.cancel = Some(cancel);
        walk.root(&mut root, None)?;
        let hash = objects.save_root(&self.root(root.item.clone(), None)?, known.as_slice())?;
        objects.flush()?;
        (self.last, self.round) = (Some((Some(hash), root)), Round::Later);
        Ok(hash)
    }

    /// Captures only these resolved paths and the folders above them, if they are in the workspace.
    /// Later captures of the whole workspace take them too.
    pub fn only(&mut self, objects: &mut Objects, paths: &[PathBuf]) -> io::Result<Hash> {
        let workspace = self.selector.boundary.workspace();
        let inside: Vec<_> =
            paths.iter().filter_map(|path| path.strip_prefix(workspace).ok()).collect();
        self.selector.named.extend(paths.iter().cloned());
        if let Some((_, last)) = &mut self.last {
            inside.iter().for_each(|path| last.judge_again(path));
        }
        let mut root = Node::new(".");
        CaptureWalk::new(objects, &mut self.selector, self.limits, self.round)
            .root(&mut root, Some(&inside))?;
        objects.save_root(&self.root(root.item, Some(paths))?, &[])
    }

    /// Captures the same paths as `before` under the same rules, and stores what differs, as
    /// [`keep_differences`](Self::keep_differences) does.
    pub fn keep_differences_since(objects: &mut Objects, before: Hash) -> io::Result<Differences> {
        let CaptureSettings { boundary, limits, only } = objects.capture(before)?.1;
        let mut capturer =
            Self { round: Round::Repeat, ..Self::new(serde_json::from_str(&boundary)?, limits) };
        let after = match only {
            Some(paths) => {
                capturer.only(objects, &Vec::from_iter(paths.into_iter().map(PathBuf::from)))?
            }
            None => {
                capturer.start_from(objects, before)?;
                capturer.whole(objects, &CancellationToken::new())?
            }
        };
        capturer.keep_differences(objects, before, after)
    }

    /// Stores what differs between two of its captures, and marks the changes of ignored files.
    pub fn keep_differences(
        &self,
        objects: &mut Objects,
        before: Hash,
        after: Hash,
    ) -> io::Result<Differences> {
        let (found, workspace) =
            (objects.between(before, after)?, self.selector.boundary.workspace());
        let changed = found
            .iter()
            .map(|it| workspace.join(&it.path))
            .filter(|it| !self.selector.was_tracked(it));
        let mut ignored = IgnoredPaths::new(workspace, changed, HashMap::new());
        let mut rules = Vec::new();
        for change in found.iter().filter(|it| IgnoreRules::are_in(&it.path)) {
            if let PathState::File { content, .. } = change.before {
                rules.push((change.path.as_path(), objects.get(content)?));
            }
        }
        ignored.add_earlier_rules(&found, rules);
        let (paths, mut stored) = (found.len(), Vec::new());
        for change in found {
            let has_content = [&change.before, &change.after]
                .iter()
                .any(|it| matches!(it, PathState::File { .. } | PathState::Link { .. }));
            let path = workspace.join(&change.path);
            let is_ignored = has_content
                && (ignored.contains(&path)
                    || self.selector.was_taken(&path) && ignored.is_untracked(&path));
            stored.extend(
                change.by_way_of(is_ignored.then(|| PathState::unpatched(Omission::Ignored))),
            );
        }
        Ok(Differences { paths, changes: objects.keep_changes(stored)? })
    }

    fn root(&self, item: ListingItem, only: Option<&[PathBuf]>) -> io::Result<Root> {
        let only = only.map(|paths| paths.iter().map(OsString::from).collect());
        let boundary = serde_json::to_string(&self.selector.boundary)?;
        Ok(Root::Capture(item, CaptureSettings { boundary, limits: self.limits, only }))
    }
}
