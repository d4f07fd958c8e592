//! The rows of a state folder that cannot be written, read without sled.

use std::io;
use std::path::Path;

use super::blocks::Blocks;
use super::disk::check_state;
use super::pages::Pages;
use super::values::{ValueChanges, Values, VisitValue, chunk_key, join_chunks};
use crate::store::storage::{RowChanges, Storage};

impl Values for Pages {
    fn get(&mut self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let mut found = None;
        let mut keep = |_, value| {
            found = Some(value);
            Ok(false)
        };
        join_chunks(
            |each| self.chunks(&chunk_key(key, 0), each),
            &format!("{key}\0"),
            true,
            &mut keep,
        )?;
        Ok(found)
    }

    fn scan(&mut self, prefix: &str, from: &str, visit: VisitValue<'_>) -> io::Result<()> {
        join_chunks(|each| self.chunks(from.max(prefix).as_bytes(), each), prefix, true, visit)
    }

    fn apply(&mut self, _: &ValueChanges) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
}

/// Stored rows, under changes that last only as long as this value. A check or an export must add
/// the heads of unfinished jobs to the store's chain, and those entries are kept here.
pub(in crate::store) struct ReadOnly {
    stored: Blocks<Pages>,
    changes: RowChanges,
}

impl ReadOnly {
    pub(in crate::store) fn open(state: &Path, is_format_1: bool) -> io::Result<Self> {
        let stored = Blocks::new(check_state(state, is_format_1)?.pages);
        Ok(Self { stored, changes: RowChanges::new() })
    }
}

impl Storage for ReadOnly {
    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        self.changes.get(key).cloned().map_or_else(|| self.stored.get(key), Ok)
    }

    fn scan(
        &mut self,
        prefix: &str,
        after: &str,
        visit: &mut dyn FnMut(String, String) -> bool,
    ) -> io::Result<()> {
        let changed =
            self.changes.iter().filter(|(key, _)| key.starts_with(prefix) && key.as_str() > after);
        let mut added = changed.filter_map(|(key, it)| Some((key.clone(), it.clone()?))).peekable();
        let mut goes_on = true;
        self.stored.scan(prefix, after, &mut |key, value| {
            let mut earlier = std::iter::from_fn(|| added.next_if(|(it, _)| *it < key));
            goes_on = earlier.all(|(key, value)| visit(key, value))
                && (self.changes.contains_key(&key) || visit(key, value));
            goes_on
        })?;
        _ = goes_on && added.all(|(key, value)| visit(key, value));
        Ok(())
    }

    fn apply(&mut self, changes: RowChanges) -> io::Result<()> {
        self.changes.extend(changes);
        Ok(())
    }
}
