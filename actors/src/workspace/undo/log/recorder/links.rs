//! Finds the other names of a file, which a change in place changes too.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::RecorderState;
use crate::os::{Kind, Stat};
use crate::workspace::undo::state::git_folder;

impl RecorderState {
    /// The paths of a file with several hard links. Finding them takes a walk, once for each part, and
    /// again for a name that is newer than that.
    pub(super) fn names_of(&mut self, path: &Path, file: &Stat) -> Vec<PathBuf> {
        let is_known = self.part.linked.as_ref().is_some_and(|linked| {
            let names = linked.get(&(file.device, file.inode));
            git_folder(path).is_some() || names.is_some_and(|it| it.iter().any(|it| it == path))
        });
        if !is_known {
            let (mut linked, mut pending) = (
                HashMap::<_, Vec<_>>::new(),
                Vec::from_iter(self.roots.iter().map(|it| it.0.clone())),
            );
            while let Some(folder) = pending.pop() {
                for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                    match entry.metadata().and_then(|it| Stat::of_listed(&entry.path(), &it)) {
                        Ok(it)
                            if it.kind == Kind::Folder
                                && entry.file_name() != ".git"
                                && !self.is_generated(&entry.path()) =>
                        {
                            pending.push(entry.path())
                        }
                        Ok(it) if it.kind == Kind::File && it.links > 1 => {
                            linked.entry((it.device, it.inode)).or_default().push(entry.path())
                        }
                        _ => {}
                    }
                }
            }
            self.part.linked = Some(linked);
        }
        self.part
            .linked
            .as_ref()
            .and_then(|it| it.get(&(file.device, file.inode)).cloned())
            .unwrap_or_default()
    }
}
