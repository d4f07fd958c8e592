//! The stored form of a capture, which is known by the hash of its root.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::objects::Objects;
use super::stamp::EntryStamp;
use super::state::{Change, Omission, PathState};
use crate::record::hash::Hash;

/// One name in a folder's listing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ListingItem {
    pub(super) name: OsString,
    pub(super) state: PathState,
    /// While the file system shows this stamp, `state` still holds.
    pub(super) stamp: Option<EntryStamp>,
    /// A folder's listing in the order of its names, in pages.
    pub(super) pages: Vec<Hash>,
}

impl ListingItem {
    pub(super) fn absent(name: impl Into<OsString>) -> Self {
        Self { name: name.into(), state: PathState::Absent, stamp: None, pages: Vec::new() }
    }

    /// Whether a page ends here. Since that goes by the name, a change in a large folder makes one
    /// new page and leaves the others as they were.
    pub(super) fn ends_page(&self) -> bool {
        let mix = |sum: u32, byte: &u8| (sum ^ u32::from(*byte)).wrapping_mul(0x9e37_79b1);
        self.name.as_encoded_bytes().iter().fold(1, mix) >> 24 == 0
    }
}

/// How a capture was made, so that another process can make its like.
#[derive(Serialize, Deserialize)]
pub(super) struct CaptureSettings {
    /// The boundary as JSON, which stays readable when it gains a field.
    pub(super) boundary: String,
    pub(super) limits: CaptureLimits,
    /// The paths that it is confined to.
    pub(super) only: Option<Vec<OsString>>,
}

/// How much a capture takes. What is past a limit is known to have changed, but not how.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CaptureLimits {
    /// The size of one file.
    pub file_bytes: u64,
    /// What one capture reads of files that it has not seen before.
    pub read_bytes: u64,
    /// How many files and folders it holds.
    pub items: usize,
}

impl Default for CaptureLimits {
    fn default() -> Self {
        Self { file_bytes: 10 << 20, read_bytes: 512 << 20, items: 500_000 }
    }
}

/// What a hash in the journal stands for.
#[derive(Serialize, Deserialize)]
pub(super) enum Root {
    Capture(ListingItem, CaptureSettings),
    Changes(Vec<Change>),
}

impl Objects {
    pub(super) fn capture(&self, root: Hash) -> io::Result<(ListingItem, CaptureSettings)> {
        match self.load(root)? {
            Root::Capture(item, settings) => Ok((item, settings)),
            Root::Changes(_) => Err(io::Error::other(format!("{root} is not a capture"))),
        }
    }

    pub(super) fn items<'a>(
        &self,
        pages: impl IntoIterator<Item = &'a Hash>,
    ) -> io::Result<Vec<ListingItem>> {
        let mut items = Vec::new();
        for page in pages {
            items.extend(self.load::<Vec<ListingItem>>(*page)?);
        }
        Ok(items)
    }
}

/// What was loaded, or `None` if the store has lost it.
fn unless_lost<T>(loaded: io::Result<T>) -> io::Result<Option<T>> {
    match loaded {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(None),
        loaded => loaded.map(Some),
    }
}

/// Every object that these captures and change sets need. What a repair could not save leads to nothing.
pub fn reachable(objects: &Objects, roots: &[Hash]) -> io::Result<HashSet<Hash>> {
    let content = |state: &PathState| match state {
        PathState::File { content, .. } => Some(*content),
        _ => None,
    };
    let mut needed: HashSet<Hash> = roots.iter().copied().collect();
    // Kept apart from `needed`, because a file may hold the very bytes of a page.
    let mut opened = HashSet::new();
    let mut ahead = Vec::new();
    for root in roots {
        match unless_lost(objects.load(*root))? {
            None => {}
            Some(Root::Capture(item, _)) => ahead.push(item),
            Some(Root::Changes(changes)) => {
                needed.extend(
                    changes.iter().flat_map(|it| [&it.before, &it.after]).filter_map(content),
                );
            }
        }
        while let Some(item) = ahead.pop() {
            needed.extend(content(&item.state));
            for page in item.pages.iter().filter(|page| opened.insert(**page)) {
                ahead.extend(unless_lost(objects.items([page]))?.into_iter().flatten());
            }
        }
    }
    needed.extend(opened);
    Ok(needed)
}

/// The folders that a capture did not look into because they are ignored.
pub fn ignored_folders(objects: &Objects, capture: Hash) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut ahead = vec![(PathBuf::new(), objects.capture(capture)?.0.pages)];
    while let Some((folder, pages)) = ahead.pop() {
        for item in objects.items(&pages)?.into_iter().filter(|item| item.state.is_folder()) {
            match item.state.omission() {
                Some(Omission::Ignored) => found.push(folder.join(item.name)),
                _ => ahead.push((folder.join(item.name), item.pages)),
            }
        }
    }
    found.sort();
    Ok(found)
}
