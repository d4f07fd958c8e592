//! Keeps git from taking the tracked files that a job cannot see for deleted.
//!
//! Such files lie outside a workspace that is part of a larger repository, or are hidden. Git in the
//! sandbox reads a copy of the index in which they are marked `skip-worktree`. The index that it
//! writes gets their real entries back, so a person never sees the marks. An index that git could not
//! bring the files into step with is refused.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary, Exposure, Violation};
use nix::fcntl::{AT_FDCWD, OFlag};

use super::mounts::{open_in, unless_gone};
use crate::sandbox::linux::wire::memory_file;
use crate::workspace::Repository;
use crate::workspace::git_index::{Index, IndexEntry, ObjectFormat};

/// The index of the workspace's repository.
pub(super) struct IndexMask {
    top: PathBuf,
    file: PathBuf,
    format: ObjectFormat,
    /// Whether the repository tracked a file that the job cannot see when the worker started.
    pub(super) has_unseen: bool,
    /// The entries of read-only files at that time.
    read_only: Vec<IndexEntry>,
}

impl IndexMask {
    /// Reads the index, unless the job may not. Call it in the job's own file tree.
    pub(super) fn new(repository: &Repository, boundary: &Boundary) -> io::Result<Option<Self>> {
        let (top, format) = (repository.top.clone(), repository.object_format());
        let file = repository.git_dir.join("index");
        if boundary.check(&file, Access::Read).is_err() {
            return Ok(None);
        }
        let mask = Self { top, file, format, has_unseen: false, read_only: Vec::new() };
        let [unseen, read_only] = mask.real_restricted(boundary)?;
        let has_unseen =
            !unseen.is_empty() || boundary.exposure(&mask.top, true) > Exposure::ReadOnly;
        Ok(Some(Self { has_unseen, read_only, ..mask }))
    }

    pub(super) fn is_index(&self, path: &Path) -> bool {
        path == self.file
    }

    /// The index as the job's git is to read it.
    pub(super) fn masked(&self, boundary: &Boundary) -> io::Result<File> {
        let (real, bytes) = read(&self.file, OFlag::O_RDONLY)?;
        let mut index = Index::parse(&bytes, self.format)?;
        let mut exposure = self.exposures(boundary);
        let unseen = index.entries.iter_mut().filter(|it| exposure(&it.name) > Exposure::ReadOnly);
        unseen.for_each(IndexEntry::skip_worktree);
        let copy = memory_file(&index.to_bytes())?;
        // Git compares this time with each file's to tell whether it must read the file.
        copy.set_modified(real.metadata()?.modified()?)?;
        Ok(copy)
    }

    /// Takes the marks out of the new index at `lock`, unless it changes a file that git could not write.
    /// That file would then differ from its entry, and the next commit would undo the change.
    pub(super) fn unmask(
        &self,
        lock: &Path,
        boundary: &Boundary,
    ) -> io::Result<Result<(), Violation>> {
        let (file, bytes) = read(lock, OFlag::O_RDWR)?;
        let [unseen, read_only] = self.real_restricted(boundary)?;
        let [new_unseen, new_read_only] = self.restricted(&bytes, boundary)?;

        // A read-only file can be staged as it is, and unstaged again.
        let is_true_to_disk = |name: &&[u8]| {
            let (entries, on_disk) =
                (named(&new_read_only, name), self.path(name).symlink_metadata().ok());
            differences(entries, named(&self.read_only, name)).next().is_none()
                || on_disk.map_or(entries.is_empty(), |file| {
                    entries.iter().any(|it| it.describes(&file.clone().into()))
                })
        };
        let untrue = differences(&read_only, &new_read_only).filter(|name| !is_true_to_disk(name));
        if let Some(name) = differences(&unseen, &new_unseen).chain(untrue).next() {
            let path = self.path(name);
            let refusal = boundary.check(&path, Access::Write).err();
            return Ok(Err(refusal.unwrap_or(Violation::git_control(&path))));
        }
        if !unseen.is_empty() {
            let mut index = Index::parse(&bytes, self.format)?;
            let mut exposure = self.exposures(boundary);
            let masked =
                index.entries.iter_mut().filter(|it| exposure(&it.name) > Exposure::ReadOnly);
            masked.zip(unseen).for_each(|(entry, real)| *entry = real);
            let bytes = index.to_bytes();
            file.write_all_at(&bytes, 0)?;
            file.set_len(bytes.len() as u64)?;
        }
        Ok(Ok(()))
    }

    fn path(&self, name: &[u8]) -> PathBuf {
        self.top.join(OsStr::from_bytes(name))
    }

    fn real_restricted(&self, boundary: &Boundary) -> io::Result<[Vec<IndexEntry>; 2]> {
        let real = unless_gone(read(&self.file, OFlag::O_RDONLY))?;
        real.map_or_else(|| Ok(Default::default()), |(_, bytes)| self.restricted(&bytes, boundary))
    }

    /// The entries of an index whose files commands cannot see, and those whose files they can only read.
    fn restricted(&self, index: &[u8], boundary: &Boundary) -> io::Result<[Vec<IndexEntry>; 2]> {
        let mut exposure = self.exposures(boundary);
        let index = Index::parse_some(index, self.format, |name| exposure(name) > Exposure::Open)?;
        let (unseen, read_only) =
            index.entries.into_iter().partition(|it| exposure(&it.name) > Exposure::ReadOnly);
        Ok([unseen, read_only])
    }

    /// Tells how much commands see of the file with this name in the index. An index is sorted, so a
    /// folder is judged once for all the files that follow each other in it.
    fn exposures<'a>(&self, boundary: &'a Boundary) -> impl FnMut(&[u8]) -> Exposure + use<'a> {
        let mut bytes = self.top.join("").into_os_string().into_encoded_bytes();
        let (start, mut folder, mut is_plain) = (bytes.len(), None::<Vec<u8>>, false);
        let is_open = |folder: &Path| {
            boundary.exposure(folder, true) == Exposure::Open
                && !boundary.has_credential_name(folder)
        };
        let is_top_open = is_open(&self.top);
        move |name| {
            bytes.truncate(start);
            bytes.extend(name);
            let path = Path::new(OsStr::from_bytes(&bytes));
            let above = &name[..memchr::memrchr(b'/', name).unwrap_or(0)];
            if folder.as_deref() != Some(above) {
                folder = Some(above.to_vec());
                let mut below_top = path
                    .ancestors()
                    .skip(1)
                    .take(Path::new(OsStr::from_bytes(above)).iter().count());
                is_plain = is_top_open && !below_top.any(|it| boundary.singles_out(it))
                    || path.parent().is_some_and(is_open);
            }
            if is_plain && !boundary.singles_out(path) {
                Exposure::Open
            } else {
                boundary.exposure(path, false)
            }
        }
    }
}

fn read(path: &Path, access: OFlag) -> io::Result<(File, Vec<u8>)> {
    let (file, mut bytes) = (open_in(AT_FDCWD, path, access | OFlag::O_NONBLOCK)?, Vec::new());
    bytes.reserve(file.metadata()?.len().min(Index::MAX_BYTES) as usize);
    (&file).take(Index::MAX_BYTES).read_to_end(&mut bytes)?;
    Ok((file, bytes))
}

/// The entries of one file in a sorted list. A file in conflict has several.
fn named<'a>(entries: &'a [IndexEntry], name: &[u8]) -> &'a [IndexEntry] {
    let rest = &entries[entries.partition_point(|it| *it.name < *name)..];
    &rest[..rest.partition_point(|it| it.name == name)]
}

/// The names of the files that two sorted lists would commit differently.
fn differences<'a>(old: &'a [IndexEntry], new: &'a [IndexEntry]) -> impl Iterator<Item = &'a [u8]> {
    old.iter().chain(new).map(|it| &it.name[..]).filter(|name| {
        let (old, new) = (named(old, name), named(new, name));
        old.len() != new.len() || !old.iter().zip(new).all(|(old, new)| old.has_content_of(new))
    })
}
