//! Leaves the ignored files that another program may be writing.
//!
//! Captures of the whole workspace do not show who made a change. Ignored files are where servers and
//! editors write while a job runs, and putting an old log or database in their place would damage them.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use super::{ConflictCause, Histories, Leftover, Restore, States, conflict};
use crate::workspace::generated::has_generated_name;
use crate::workspace::undo::changes::{Net, PathHistory};
use crate::workspace::undo::objects::Objects;
use crate::workspace::undo::state::{Omission, PathState};

/// Whether leaving this ignored entry as it is loses something that was there before the job.
pub(super) fn is_loss(path: &Path, history: &PathHistory) -> bool {
    let first = history.ends().0;
    *first != PathState::Absent
        && !history.has_only_grown()
        && !path.ancestors().skip(usize::from(!first.is_folder())).any(has_generated_name)
}

impl Restore {
    /// Takes such files out of `wanted`, and notes them as left.
    pub(super) fn leave_ignored(
        &mut self,
        objects: &Objects,
        net: &Net,
        wanted: &mut Histories<'_>,
        now: &States,
    ) -> io::Result<()> {
        let is_unread = |it: &PathHistory| {
            matches!(
                it.ends().1,
                PathState::Omitted { why: Omission::Ignored, is_folder: false, .. }
            ) && *it.ends().0 != PathState::Absent
        };
        let with_unread: HashSet<_> = net
            .histories()
            .filter(|(_, it)| is_unread(it))
            .map(|(path, _)| path.parent())
            .collect();
        for (path, history) in wanted.clone() {
            let ((first, last), state) = (history.ends(), &now[path]);
            if !history.is_ignored_in_captures() || state == first {
                continue;
            }
            let why = match (first, last, conflict(history, state)) {
                (_, PathState::Omitted { why, is_folder: false, .. }, _) => {
                    Leftover::NotCaptured(*why)
                }
                (.., Some(ConflictCause::ChangedSince | ConflictCause::ChangedMeanwhile)) => {
                    Leftover::MayBeInUse
                }
                // A database removes its write-ahead log when it has copied that into its main file.
                (PathState::File { content, .. }, PathState::Absent, _)
                    if with_unread.contains(&path.parent())
                        && objects.get(*content)?.contains(&0) =>
                {
                    Leftover::MayBeInUse
                }
                _ => continue,
            };
            self.is_incomplete |= is_loss(path, history);
            self.left.insert(path.to_owned(), why);
            wanted.remove(path);
        }
        Ok(())
    }
}
