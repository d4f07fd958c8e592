//! What differs between two captures, and what several such sets come to.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::objects::{Hash, Objects};
use super::state::{Change, State};
use super::tree::{Item, Root};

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

    /// Keeps these changes, if there are any, and flushes.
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
        old: Item,
        new: Item,
        changes: &mut Vec<Change>,
    ) -> io::Result<()> {
        let closed = |item: &Item| matches!(item.state, State::Omitted { is_folder: true, .. });
        let mut pairs = BTreeMap::new();
        // What is in a folder that was not looked into has neither come nor gone.
        if !closed(&old) && !closed(&new) {
            for (side, (own, other)) in [(&old, &new), (&new, &old)].into_iter().enumerate() {
                for item in
                    self.items(own.pages.iter().filter(|page| !other.pages.contains(page)))?
                {
                    let pair = pairs
                        .entry(item.name.clone())
                        .or_insert_with(|| [Item::absent(""), Item::absent("")]);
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
    /// The path also changed between two of the job's calls.
    Interleaved,
    /// A call was cut short, and the change was only seen later.
    SeenLate,
}

/// What sets of changes come to, one after the other.
#[derive(Clone, Debug, Default)]
pub struct Net(BTreeMap<PathBuf, Course>);

#[derive(Clone, Debug)]
pub(super) struct Course {
    /// Each state that the path was seen in, from the first to the last.
    states: Vec<State>,
    pub(super) doubt: Option<Doubt>,
    /// What the path may still be, where an undo was cut short.
    pub(super) perhaps: Vec<State>,
}

impl Course {
    pub(super) fn ends(&self) -> (&State, &State) {
        (&self.states[0], &self.states[self.states.len() - 1])
    }
}

impl Net {
    /// Adds changes that were made after all so far.
    pub fn then(&mut self, changes: Vec<Change>, doubt: Option<Doubt>) {
        for Change { path, before, after } in changes {
            let fresh =
                || Course { states: vec![before.clone()], doubt: None, perhaps: Vec::new() };
            let course = self.0.entry(path).or_insert_with(fresh);
            // Calls that overlap see the same change, so any earlier state is a sound start.
            let after_cut = !course.perhaps.is_empty() && before == State::Absent;
            let follows = course.states.iter().chain(&course.perhaps).any(|seen| *seen == before)
                || after_cut
                || before.is_folder()
                || before.omission().is_some();
            course.doubt = course.doubt.or(doubt).or((!follows).then_some(Doubt::Interleaved));
            course.states.push(after);
            course.perhaps.clear();
        }
    }

    /// Adds changes of which any may or may not have been made.
    pub fn then_perhaps(&mut self, changes: Vec<Change>) {
        for Change { path, before, after } in changes {
            let fresh = || Course { states: vec![before], doubt: None, perhaps: Vec::new() };
            self.0.entry(path).or_insert_with(fresh).perhaps.push(after);
        }
    }

    /// Each path that did not end as it began, in order.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.0.iter().filter_map(|(path, course)| {
            let (before, after) = course.ends();
            (before != after).then(|| Change {
                path: path.clone(),
                before: before.clone(),
                after: after.clone(),
            })
        })
    }

    /// Whether the change of `path` may not be the job's alone.
    pub fn is_in_doubt(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|course| course.doubt.is_some())
    }

    /// The paths that a restore has to look at.
    pub(super) fn courses(&self) -> impl Iterator<Item = (&Path, &Course)> {
        let moved =
            self.0.iter().filter(|(_, it)| it.ends().0 != it.ends().1 || !it.perhaps.is_empty());
        moved.map(|(path, course)| (path.as_path(), course))
    }
}
