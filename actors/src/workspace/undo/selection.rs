//! Decides which entries a capture of the whole workspace takes.

use std::collections::{BTreeSet, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Boundary, Exposure};

use super::state::Omission;
use super::tree::CaptureLimits;
use crate::os::{Kind, Stat};
use crate::workspace::Repository;
use crate::workspace::generated::is_generated;

/// Ignored files may take this part of the bytes that a capture reads, so that they never crowd out the others.
const IGNORED_SHARE: u64 = 8;

/// One ignored folder may take this part of the entries that are left.
const IGNORED_FOLDER_SHARE: usize = 20;

/// How a capture treats an entry.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Selection {
    Ordinary,
    /// An ignored folder with a file that git tracks or a file tool has named. Each of its entries is judged apart.
    Partly,
    /// An ignored entry that is small enough to be taken, or one inside such a folder.
    Ignored,
    LeftOut(Omission),
}

/// When an ignored entry is taken.
#[derive(Clone, Copy)]
pub(super) enum Take {
    Always,
    /// The number is that of the entries which the capture may still hold.
    IfSmall(usize),
    IfTakenBefore,
}

/// What one run's captures have decided so far. Its paths are absolute.
pub(super) struct Selector {
    pub(super) boundary: Boundary,
    /// The files that git tracked at the first capture of the whole workspace.
    tracked: Option<BTreeSet<PathBuf>>,
    /// The paths that file tools have named.
    pub(super) named: BTreeSet<PathBuf>,
    /// The ignored entries that were taken.
    taken: HashSet<PathBuf>,
    /// The bytes that may still be stored of ignored files.
    pub(super) ignored_bytes: u64,
}

impl Selector {
    pub(super) fn new(boundary: Boundary, limits: CaptureLimits) -> Self {
        let (named, taken) = Default::default();
        let ignored_bytes = limits.read_bytes / IGNORED_SHARE;
        Self { boundary, tracked: None, named, taken, ignored_bytes }
    }

    /// Reads git's index, unless that has been done.
    pub(super) fn read_index(&mut self) {
        self.tracked.get_or_insert_with(|| {
            let repository = Repository::find(self.boundary.workspace());
            repository.iter().flat_map(|it| it.tracked_files(|_| true)).collect()
        });
    }

    /// Why no capture may take this entry, whatever the ignore files say.
    pub(super) fn refusal(&self, path: &Path, is_folder: bool) -> Option<Omission> {
        if path.file_name().is_some_and(|it| it.eq_ignore_ascii_case(".git")) {
            return Some(Omission::Repository);
        }
        (self.boundary.exposure(path, is_folder) > Exposure::ReadOnly).then_some(Omission::Hidden)
    }

    /// Judges an entry that an ignore file lists.
    pub(super) fn of_ignored(&mut self, path: &Path, is_folder: bool, take: Take) -> Selection {
        let leads_to_one = |paths: &BTreeSet<PathBuf>| {
            let mut from_here = paths.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
            from_here.next().is_some_and(|it| it.starts_with(path))
        };
        let is_taken = || match take {
            Take::Always => true,
            // Half stays free, so that a small file fits after a large folder.
            Take::IfSmall(items) => {
                fits(path, self.ignored_bytes / 2, items / IGNORED_FOLDER_SHARE)
            }
            Take::IfTakenBefore => self.was_taken(path),
        };
        if self.tracked.iter().chain([&self.named]).any(leads_to_one) {
            if is_folder { Selection::Partly } else { Selection::Ordinary }
        } else if is_folder && is_generated(path) || !is_taken() {
            Selection::LeftOut(Omission::Ignored)
        } else {
            self.taken.insert(path.to_owned());
            Selection::Ignored
        }
    }

    pub(super) fn was_tracked(&self, path: &Path) -> bool {
        self.tracked.as_ref().is_some_and(|it| it.contains(path))
    }

    /// Whether an entry was taken as an ignored one.
    pub(super) fn was_taken(&self, path: &Path) -> bool {
        self.taken.contains(path)
    }
}

/// Whether the entry at `path`, with all below it, has no more than this.
fn fits(path: &Path, most_bytes: u64, most_items: usize) -> bool {
    let (mut bytes, mut items) = (0_u64, 0);
    stats_below(path).all(|stat| {
        bytes = bytes.saturating_add(if stat.kind == Kind::File { stat.size } else { 0 });
        items += 1;
        bytes <= most_bytes && items <= most_items
    })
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
