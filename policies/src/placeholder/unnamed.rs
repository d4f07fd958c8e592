//! Finds the secrets that an output shows without the names by which their own files give them away.

use std::collections::{BTreeMap, HashSet};

use super::watch::{MAX_WATCHED, is_watchable};
use crate::scan::{Category, FindingKind, Scanner};

/// A value is searched for only if the output has its last bytes. No watched secret is shorter.
const END_BYTES: usize = 6;

/// The secrets of `files` that stand in `outputs`, where a scan would miss them. If there are too many,
/// those of the earlier outputs are taken.
pub fn unnamed_secrets(
    scanner: &Scanner,
    files: impl Iterator<Item = String>,
    outputs: &[String],
) -> Vec<(FindingKind, String)> {
    let mut secrets = BTreeMap::new();
    for file in files {
        for found in scanner.find(&file) {
            let (kind, value) = (found.kind, &file[found.range()]);
            // The scanner already knows where the values of a credential file are private.
            if kind.category() == Category::Secret
                && kind != FindingKind::Credential
                && is_watchable(kind, value)
            {
                secrets.insert(value.to_owned(), kind);
            }
        }
    }
    let mut unnamed = Vec::new();
    for output in outputs {
        if secrets.is_empty() {
            break;
        }
        for found in scanner.find(output) {
            secrets.remove(&output[found.range()]);
        }
        let ends: HashSet<_> = output.as_bytes().windows(END_BYTES).collect();
        let shown = secrets.extract_if(.., |value, _| {
            let end = value.as_bytes().rchunks(END_BYTES).next().unwrap_or_default();
            ends.contains(end) && output.contains(value.as_str())
        });
        let room = MAX_WATCHED - unnamed.len();
        unnamed.extend(shown.take(room).map(|(value, kind)| (kind, value)));
    }
    unnamed
}
