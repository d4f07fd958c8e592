//! Decides which mask one entry of a job's folders needs.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary, Exposure, OwnFiles, git};
use rustix::fs::FileType;

use crate::workspace::is_bare_repository;

/// A folder with a longer path is hidden whole, since its entries could not be named.
const MAX_FOLDER_BYTES: usize = 4096 - 257;

/// The kind of mask that an entry needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sandbox::linux::files) enum MaskNeed {
    Hide,
    Keep,
    /// The entry holds the hooks or settings of a bare repository.
    GitControl,
    /// The entry is a socket, which is hidden unless the job made it.
    Socket,
}

/// How many names a file with several has, and its change time, which moves with each new name.
type Links = (u64, i64, i64);

/// What a folder's place means for the entries in it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct FolderRules {
    pub(super) writable: bool,
    /// Whether the folder's entries are exposed like its root, except those that a rule names.
    plain: bool,
    /// Whether the folder is, or lies in, the hooks of a bare repository.
    controls_git: bool,
}

/// An entry, as its folder lists it.
pub(super) struct Entry<'a> {
    pub(super) path: &'a Path,
    pub(super) name: &'a [u8],
    pub(super) kind: FileType,
    /// Its folder's device, and its own inode.
    pub(super) identity: (u64, u64),
}

pub(super) struct Needs {
    boundary: Boundary,
    /// The boundary as it would be if the job had made no file.
    by_rules: Boundary,
    /// The walk does not enter these places: each has its own walk, or needs none.
    stops: Vec<PathBuf>,
    /// The masked files by device and inode, to know their other names.
    masked: HashMap<(u64, u64), (MaskNeed, Option<Links>)>,
    /// Whether a newly masked file has another name, which may be in a folder that was already read.
    pub(super) found_link: bool,
    /// The credentials that are open only as the job's own. A person's edit closes one, and no watch
    /// reports an edit that is made through another name or a memory map.
    pub(super) own_credentials: BTreeSet<PathBuf>,
    pub(super) findings: Vec<(PathBuf, MaskNeed)>,
}

impl Needs {
    pub(super) fn new(boundary: Boundary, stops: Vec<PathBuf>) -> Self {
        Self {
            by_rules: boundary.with_own(OwnFiles::default()),
            boundary,
            stops,
            masked: HashMap::new(),
            found_link: false,
            own_credentials: BTreeSet::new(),
            findings: Vec::new(),
        }
    }

    /// Notes what one of the job's roots needs. Gives its rules if it is a folder to enter.
    pub(super) fn of_top(&mut self, top: &Path, writable: bool) -> Option<FolderRules> {
        let plain = self.judge(top, top.is_dir(), writable).1?;
        Some(FolderRules { writable, plain, controls_git: false })
    }

    /// Notes what an entry of a folder with these rules needs. Gives its own if it is a folder to enter.
    pub(super) fn of_entry(&mut self, entry: &Entry, rules: FolderRules) -> Option<FolderRules> {
        let (path, is_dir) = (entry.path, entry.kind == FileType::Directory);
        if self.stops.iter().any(|stop| stop.as_os_str() == path.as_os_str()) {
            return None;
        }
        let controls_git = rules.controls_git
            || rules.writable
                && git::CONTROLS.iter().any(|it| entry.name == it.as_bytes())
                && path.parent().is_some_and(is_bare_repository);
        if controls_git {
            self.findings.push((path.to_owned(), MaskNeed::GitControl));
        }
        let (need, plain) = if is_dir && path.as_os_str().len() > MAX_FOLDER_BYTES {
            self.findings.push((path.to_owned(), MaskNeed::Hide));
            return None;
        } else if rules.plain && !self.boundary.singles_out(path) {
            (None, is_dir.then_some(true))
        } else if entry.kind == FileType::Symlink
            && self.boundary.exposure(path, false) > Exposure::ReadOnly
        {
            // As for file tools, a link is judged by where it leads.
            return None;
        } else {
            let judged = self.judge(path, is_dir, rules.writable);
            if judged.0.is_none() && self.by_rules.exposure(path, is_dir) > Exposure::ReadOnly {
                self.own_credentials.insert(path.to_owned());
            }
            judged
        };
        if entry.kind == FileType::RegularFile {
            self.follow_links(entry, need);
        } else if entry.kind == FileType::Socket
            && !self.boundary.roots(Access::Read).any(|it| it == path)
        {
            self.findings.push((path.to_owned(), MaskNeed::Socket));
        }
        plain.map(|plain| FolderRules { plain, controls_git, ..rules })
    }

    /// Notes what an entry needs. For a folder to be entered, also gives whether it is plain.
    fn judge(
        &mut self,
        path: &Path,
        is_dir: bool,
        writable: bool,
    ) -> (Option<MaskNeed>, Option<bool>) {
        let holds =
            |access| self.boundary.roots(access).any(|it| it != path && it.starts_with(path));
        let (need, plain) = match self.boundary.exposure(path, is_dir) {
            // A folder such as `.aws` may hold a person's files beside the open ones.
            Exposure::Open => (None, Some(!self.boundary.has_credential_name(path))),
            Exposure::ReadOnly if !writable => {
                (None, Some(!self.boundary.has_credential_name(path)))
            }
            // The job has named something in here, so the rest is masked entry by entry.
            _ if is_dir && holds(Access::Write) => (None, Some(false)),
            Exposure::ReadOnly => (Some(MaskNeed::Keep), Some(false)),
            Exposure::NamesOnly if is_dir => (Some(MaskNeed::Keep), Some(false)),
            Exposure::Hidden if is_dir && holds(Access::Read) => {
                (Some(MaskNeed::Keep), Some(false))
            }
            Exposure::NamesOnly | Exposure::Hidden => (Some(MaskNeed::Hide), None),
        };
        self.findings.extend(need.map(|need| (path.to_owned(), need)));
        (need, plain.filter(|_| is_dir))
    }

    /// Gives a hard link the mask that the file has under its other name.
    fn follow_links(&mut self, entry: &Entry, need: Option<MaskNeed>) {
        let links = || {
            let file = entry.path.symlink_metadata().ok().filter(|it| it.nlink() > 1)?;
            Some((file.nlink(), file.ctime(), file.ctime_nsec()))
        };
        match (need, self.masked.get(&entry.identity).copied()) {
            (Some(MaskNeed::Keep), Some((MaskNeed::Hide, _))) | (None, None) => {}
            (Some(need), known) => {
                // A known inode may have been reused, so what counts is whether the names have changed.
                let masked = (need, links());
                self.found_link |= masked.1.is_some() && known != Some(masked);
                self.masked.insert(entry.identity, masked);
            }
            // A file with a single link is a new file that reuses the inode.
            (None, Some((need, _))) => {
                self.findings.extend(links().map(|_| (entry.path.to_owned(), need)));
            }
        }
    }
}
