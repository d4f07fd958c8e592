//! Decides which entries a capture of the whole workspace takes.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Boundary, Exposure};

use super::state::Omission;
use crate::os::{Kind, Stat};
use crate::workspace::Repository;
use crate::workspace::generated::is_generated;

/// How a capture treats an entry.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Selection {
    Ordinary,
    /// An ignored folder in which git tracks a file. Each of its entries is judged apart.
    HoldsTracked,
    /// An ignored entry that is small enough to be taken, or one inside such a folder.
    Ignored,
    LeftOut(Omission),
}

/// The most that an ignored file or folder may hold, if it is to be taken.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub(super) bytes: u64,
    pub(super) items: usize,
}

pub(super) struct Selector {
    pub(super) boundary: Boundary,
    /// The files that git tracked when the first ignored entry was met.
    tracked: OnceCell<BTreeSet<PathBuf>>,
}

impl Selector {
    pub(super) fn new(boundary: Boundary) -> Self {
        Self { boundary, tracked: OnceCell::new() }
    }

    /// Why no capture may take this entry, whatever the ignore files say.
    pub(super) fn refusal(&self, path: &Path, is_folder: bool) -> Option<Omission> {
        if path.file_name().is_some_and(|it| it.eq_ignore_ascii_case(".git")) {
            return Some(Omission::Repository);
        }
        (self.boundary.exposure(path, is_folder) > Exposure::ReadOnly).then_some(Omission::Hidden)
    }

    /// Judges an entry that an ignore file lists. Without `room`, its size does not matter.
    pub(super) fn of_ignored(&self, path: &Path, is_folder: bool, room: Option<Room>) -> Selection {
        let tracked = self.tracked.get_or_init(|| {
            let repository = Repository::find(self.boundary.workspace());
            repository.iter().flat_map(|it| it.tracked_files(|_| true)).collect()
        });
        let next = tracked.range::<Path, _>((Bound::Included(path), Bound::Unbounded)).next();
        if next.is_some_and(|it| it.starts_with(path)) {
            if is_folder { Selection::HoldsTracked } else { Selection::Ordinary }
        } else if is_folder && is_generated(path) || room.is_some_and(|it| !it.holds(path)) {
            Selection::LeftOut(Omission::Ignored)
        } else {
            Selection::Ignored
        }
    }

    /// Whether a file was taken as a tracked one, though an ignore file may list it.
    pub(super) fn was_tracked(&self, path: &Path) -> bool {
        self.tracked.get().is_some_and(|it| it.contains(path))
    }
}

impl Room {
    fn holds(self, path: &Path) -> bool {
        let (mut bytes, mut items) = (0_u64, 0);
        stats_below(path).all(|stat| {
            bytes = bytes.saturating_add(if stat.kind == Kind::File { stat.size } else { 0 });
            items += 1;
            bytes <= self.bytes && items <= self.items
        })
    }
}

/// The entry at `path`, and all below it if it is a folder.
pub(super) fn stats_below(path: &Path) -> impl Iterator<Item = Stat> {
    // The walker would follow a link at its start.
    let own = Stat::of_entry(path).ok();
    let is_folder = own.as_ref().is_some_and(|it| it.kind == Kind::Folder);
    let below = is_folder.then(|| ignore::WalkBuilder::new(path).standard_filters(false).build());
    let below = below.into_iter().flatten().skip(1).flatten();
    own.into_iter().chain(below.filter_map(|it| Stat::of_entry(it.path()).ok()))
}
