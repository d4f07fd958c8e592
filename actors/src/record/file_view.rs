//! How much of a file a conversation has seen, and which version of it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::hash::Hash;

/// What one call of a file tool did with a file. Each `hash` is that of the file's bytes after the
/// call, and each range counts the bytes of its text in UTF-8.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum FileUse {
    /// The call showed the part `shown` of a text that has `length` bytes.
    Read { hash: Hash, shown: Range<usize>, length: usize },
    /// The call put `added` bytes in the place of `removed`, and then made the `further` replacements in order.
    Edited {
        #[serde(rename = "digest")]
        before: Hash,
        hash: Hash,
        removed: Range<usize>,
        added: usize,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        further: Vec<(Range<usize>, usize)>,
    },
    /// The call supplied the whole content.
    Replaced { hash: Hash },
    /// The call removed the file.
    Deleted {},
}

/// The version of a file that a conversation knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileView {
    /// The hash of that version's bytes.
    pub hash: Hash,
    /// The parts of its text that no read has shown, in order.
    pub unseen: Vec<Range<usize>>,
}

impl FileView {
    /// The view that follows from `earlier` after a call. Only a read begins a view.
    pub fn after(earlier: Option<Self>, used: &FileUse) -> Option<Self> {
        let (hash, mut unseen) = match (used, earlier) {
            (FileUse::Read { hash, shown, length }, earlier) => {
                let same = earlier.filter(|it| it.hash == *hash);
                let unseen = same.map_or_else(|| Vec::from_iter(Some(0..*length)), |it| it.unseen);
                let around = |part: Range<usize>| {
                    let end = part.end.min(*length);
                    [part.start..end.min(shown.start), part.start.max(shown.end)..end]
                };
                (*hash, unseen.into_iter().flat_map(around).collect())
            }
            (FileUse::Edited { before, hash, removed, added, further }, Some(it))
                if it.hash == *before =>
            {
                let shift = |at: usize, (removed, added): &(Range<usize>, usize)| {
                    at.checked_sub(removed.end)
                        .map_or(at.min(removed.start), |past| removed.start + added + past)
                };
                let moved = |at| further.iter().fold(shift(at, &(removed.clone(), *added)), shift);
                (*hash, it.unseen.iter().map(|it| moved(it.start)..moved(it.end)).collect())
            }
            // An edit shows nothing of what somebody else has changed, so the view stays out of date.
            (FileUse::Edited { .. }, earlier) => return earlier,
            (FileUse::Replaced { hash }, Some(_)) => (*hash, Vec::new()),
            (FileUse::Replaced { .. }, None) | (FileUse::Deleted {}, _) => return None,
        };
        unseen.retain(|part: &Range<usize>| !part.is_empty());
        Some(Self { hash, unseen })
    }
}

/// What a file must still be for a call to change it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExpectedFile {
    /// What the caller had seen of the file when it made the call, if it ever read the file.
    pub view: Option<FileView>,
    /// The file's fingerprint when the call's approval was last checked, if it needed one.
    pub approved: Option<Hash>,
}
