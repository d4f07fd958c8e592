//! Compares two captures, and combines several sets of changes into their net effect.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::objects::Objects;
use super::state::{Change, Omission, PathState};
use super::tree::{ListingItem, Root};
use crate::record::hash::Hash;

impl Objects {
    /// What differs between two captures of the same paths, each folder before what is in it.
    pub fn between(&self, before: Hash, after: Hash) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        if before != after {
            self.compare(
                PathBuf::new(),
                self.capture(before)?.0,
                self.capture(after)?.0,
                &mut changes,
            )?;
        }
        Ok(changes)
    }

    /// Stores these changes, if there are any, and flushes all pending objects.
    pub fn keep_changes(&mut self, changes: Vec<Change>) -> io::Result<Option<Hash>> {
        let hash = (!changes.is_empty())
            .then(|| self.save_root(&Root::Changes(changes), &[]))
            .transpose()?;
        self.flush().map(|()| hash)
    }

    pub fn changes(&self, hash: Hash) -> io::Result<Vec<Change>> {
        match self.load(hash)? {
            Root::Changes(changes) => Ok(changes),
            Root::Capture(..) => Err(io::Error::other(format!("{hash} is not a set of changes"))),
        }
    }

    fn compare(
        &self,
        path: PathBuf,
        old: ListingItem,
        new: ListingItem,
        changes: &mut Vec<Change>,
    ) -> io::Result<()> {
        let closed =
            |item: &ListingItem| matches!(item.state, PathState::Omitted { is_folder: true, .. });
        let mut pairs = BTreeMap::new();
        // The contents of a folder that was not captured count as neither added nor removed.
        if !closed(&old) && !closed(&new) {
            for (side, (own, other)) in [(&old, &new), (&new, &old)].into_iter().enumerate() {
                for item in
                    self.items(own.pages.iter().filter(|page| !other.pages.contains(page)))?
                {
                    let pair = pairs
                        .entry(item.name.clone())
                        .or_insert_with(|| [ListingItem::absent(""), ListingItem::absent("")]);
                    pair[side] = item;
                }
            }
        }
        if old.state != new.state {
            changes.push(Change { path: path.clone(), before: old.state, after: new.state });
        }
        let mut differing = pairs.into_iter().filter(|(_, [old, new])| old != new);
        differing
            .try_for_each(|(name, [old, new])| self.compare(path.join(name), old, new, changes))
    }
}

/// Why a change may not be the job's alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Someone else also changed the path while the job ran.
    Interleaved,
    /// A call was cut short, and the change was only seen later.
    SeenLate,
}

/// The net effect of several sets of changes, applied in order.
#[derive(Clone, Debug, Default)]
pub struct Net(BTreeMap<PathBuf, PathHistory>);

#[derive(Clone, Debug)]
pub(super) struct PathHistory {
    /// Each state that the path was seen in, from the first to the last.
    states: Vec<PathState>,
    pub(super) doubt: Option<Doubt>,
    /// Whether the path's first change is known from the change log, and not from two captures.
    pub(super) is_observed: bool,
    /// The states that the path may still be in, if an undo was interrupted.
    pub(super) perhaps: Vec<PathState>,
}

impl PathHistory {
    pub(super) fn ends(&self) -> (&PathState, &PathState) {
        (&self.states[0], &self.states[self.states.len() - 1])
    }

    /// Whether captures saw this ignored file change. Any program may have done that.
    pub(super) fn is_ignored_in_captures(&self) -> bool {
        let is_ignored = |state: &PathState| {
            matches!(
                state,
                PathState::Omitted {
                    why: Omission::Ignored | Omission::Grown,
                    is_folder: false,
                    ..
                }
            )
        };
        !self.is_observed && self.states.iter().any(is_ignored)
    }

    /// Whether the file's first content is still at its start.
    pub(super) fn has_only_grown(&self) -> bool {
        let mut later = self.states[1..].iter().filter(|it| it.why_unpatched().is_none());
        later.all(|it| it.omission() == Some(Omission::Grown))
    }
}

impl Net {
    /// Adds changes that were made after all those added so far.
    pub fn then(&mut self, changes: Vec<Change>, doubt: Option<Doubt>) {
        self.add(changes, doubt, false);
    }

    /// Adds changes that the change log has seen, or that an undo has made.
    pub fn then_observed(&mut self, changes: Vec<Change>, doubt: Option<Doubt>) {
        self.add(changes, doubt, true);
    }

    fn add(&mut self, changes: Vec<Change>, doubt: Option<Doubt>, is_observed: bool) {
        for Change { path, before, after } in changes {
            let fresh = || PathHistory {
                states: vec![before.clone()],
                doubt: None,
                is_observed,
                perhaps: Vec::new(),
            };
            let history = self.0.entry(path).or_insert_with(fresh);
            // Calls that overlap see the same change, so any earlier state is a sound start.
            let after_cut = !history.perhaps.is_empty() && before == PathState::Absent;
            let follows =
                history.states.iter().chain(&history.perhaps).any(|seen| seen.resembles(&before))
                    || after_cut
                    || before.is_folder()
                    || before.omission().is_some();
            let is_mixed = !follows || before == PathState::OVERWRITTEN;
            history.doubt = history.doubt.or(doubt).or(is_mixed.then_some(Doubt::Interleaved));
            history.states.push(after);
            history.perhaps.clear();
        }
    }

    /// Adds changes of which any may or may not have been made.
    pub fn then_perhaps(&mut self, changes: Vec<Change>) {
        for Change { path, before, after } in changes {
            let fresh = || PathHistory {
                states: vec![before],
                doubt: None,
                is_observed: true,
                perhaps: Vec::new(),
            };
            self.0.entry(path).or_insert_with(fresh).perhaps.push(after);
        }
    }

    /// Each path that did not end as it began, in order.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.0.iter().filter_map(|(path, history)| {
            let (before, after) = history.ends();
            (before != after).then(|| Change {
                path: path.clone(),
                before: before.clone(),
                after: after.clone(),
            })
        })
    }

    /// Why the last change of `path` belongs in no patch, though its content may be known.
    pub fn why_unpatched(&self, path: &Path) -> Option<Omission> {
        self.0.get(path)?.states.iter().nth_back(1)?.why_unpatched()
    }

    /// Whether the change log, and not two captures, has seen `path` change.
    pub(super) fn is_observed(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|history| history.is_observed)
    }

    /// Whether the change of `path` may not be the job's alone.
    pub fn is_in_doubt(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|history| history.doubt.is_some())
    }

    /// The paths that the job made, someone else changed, and the job removed. The job may have moved
    /// that work into a file which an undo would remove.
    pub(super) fn edited_and_removed(&self) -> impl Iterator<Item = &Path> {
        let is_gone = |it: &PathHistory| it.ends() == (&PathState::Absent, &PathState::Absent);
        let edited = self
            .0
            .iter()
            .filter(move |(_, it)| it.doubt == Some(Doubt::Interleaved) && is_gone(it));
        edited.map(|(path, _)| path.as_path())
    }

    /// The paths that a restore has to look at.
    pub(super) fn histories(&self) -> impl Iterator<Item = (&Path, &PathHistory)> {
        let moved =
            self.0.iter().filter(|(_, it)| it.ends().0 != it.ends().1 || !it.perhaps.is_empty());
        moved.map(|(path, history)| (path.as_path(), history))
    }
}
