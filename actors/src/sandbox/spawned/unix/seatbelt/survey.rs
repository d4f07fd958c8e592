//! Finds the entries of a job's folders that are exposed otherwise than the folders that hold them.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary, Exposure, Rule, Violation, git};

use crate::os::{self, Stat};
use crate::workspace::{handle, is_bare_repository};

#[derive(Default)]
pub(super) struct Survey {
    /// The job's roots, and each entry that differs from its folder.
    pub marks: BTreeMap<PathBuf, Exposure>,
    /// The entries that git or a shell would obey outside the sandbox, each with the rule that protects it.
    pub controls: BTreeMap<PathBuf, Violation>,
}

/// A folder that is yet to be read.
struct Folder {
    path: PathBuf,
    exposure: Exposure,
    /// Whether its entries are exposed as it is, except those that a rule names.
    is_plain: bool,
    /// Whether it is, or lies in, the hooks of a bare repository.
    controls_git: bool,
}

impl Survey {
    pub(super) fn of(boundary: &Boundary) -> io::Result<Self> {
        let mut survey = Self::default();
        survey.walk(boundary, &HashMap::new())?;
        // A rule holds by path, so a file's other names need rules of their own.
        let mut linked = HashMap::new();
        for (path, exposure) in &survey.marks {
            if let Some(file) =
                Stat::of_entry(path).ok().filter(|it| it.kind == os::Kind::File && it.links > 1)
            {
                let known = linked.entry(file.inode).or_insert(*exposure);
                *known = (*known).max(*exposure);
            }
        }
        if !linked.is_empty() {
            survey.walk(boundary, &linked)?;
        }
        // A profile can protect a name that does not exist yet.
        let absent = boundary.rules().protected.iter().filter(|it| it.symlink_metadata().is_err());
        survey.marks.extend(absent.map(|it| (it.clone(), boundary.exposure(it, false))));
        Ok(survey)
    }

    fn walk(&mut self, boundary: &Boundary, linked: &HashMap<u64, Exposure>) -> io::Result<()> {
        let mut pending = Vec::new();
        for root in boundary.roots(Access::Read) {
            let exposure = boundary.exposure(root, root.is_dir());
            self.marks.insert(root.into(), exposure);
            pending
                .extend(root.is_dir().then(|| Folder::new(boundary, root.into(), exposure, false)));
        }
        while let Some(folder) = pending.pop() {
            if folder.exposure == Exposure::Hidden {
                continue;
            }
            let read = fs::read_dir(&folder.path).and_then(|mut entries| {
                entries.try_for_each(|entry| {
                    self.judge(boundary, &folder, &entry?, linked)
                        .map(|inner| pending.extend(inner))
                })
            });
            match read {
                // A folder that cannot be listed may still give a file to one who knows its name.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::PermissionDenied | ErrorKind::InvalidFilename
                    ) =>
                {
                    self.marks.insert(folder.path, Exposure::Hidden);
                }
                Err(error) if !handle::is_gone(&error) => {
                    return Err(io::Error::new(
                        error.kind(),
                        format!("{}: {error}", folder.path.display()),
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Notes what one entry needs, and gives it back if it is a folder to enter.
    fn judge(
        &mut self,
        boundary: &Boundary,
        folder: &Folder,
        entry: &DirEntry,
        linked: &HashMap<u64, Exposure>,
    ) -> io::Result<Option<Folder>> {
        let path = entry.path();
        let kind = match entry.file_type() {
            Err(error) if handle::is_gone(&error) => return Ok(None),
            kind => kind?,
        };
        if boundary.roots(Access::Read).any(|root| root.as_os_str() == path.as_os_str()) {
            return Ok(None);
        }
        let controls_git = folder.controls_git
            || folder.exposure == Exposure::Open
                && git::CONTROLS.iter().any(|it| entry.file_name().eq_ignore_ascii_case(it))
                && is_bare_repository(&folder.path);
        let is_plain = folder.is_plain && !controls_git && !boundary.singles_out(&path);
        let mut exposure =
            if is_plain { folder.exposure } else { boundary.exposure(&path, kind.is_dir()) };
        if controls_git {
            exposure = exposure.max(Exposure::ReadOnly);
            self.controls.insert(path.clone(), Violation::git_control(&path));
        } else if !is_plain && exposure == Exposure::ReadOnly {
            self.controls.extend(control(boundary, &path).map(|it| (path.clone(), it)));
        }
        if kind.is_file() {
            let other_name = os::inode_of(entry).and_then(|inode| linked.get(&inode));
            exposure = exposure.max(other_name.copied().unwrap_or(exposure));
        }
        // As for file tools, a link is judged by where it leads.
        let is_hidden_link = kind.is_symlink() && exposure > Exposure::ReadOnly;
        if exposure != folder.exposure && !is_hidden_link {
            self.marks.insert(path.clone(), exposure);
        }
        Ok(kind.is_dir().then(|| match is_plain {
            true => Folder { path, ..*folder },
            false => Folder::new(boundary, path, exposure, controls_git),
        }))
    }
}

impl Folder {
    fn new(boundary: &Boundary, path: PathBuf, exposure: Exposure, controls_git: bool) -> Self {
        let is_whole = match exposure {
            Exposure::Open => true,
            _ => boundary.check(&path, Access::Write).is_err_and(|it| it.rule == Rule::ReadOnly),
        };
        // A folder such as `.aws` may hold a person's files beside the open ones.
        let is_plain =
            is_whole && boundary.rules().allowed.is_empty() && !boundary.has_credential_name(&path);
        Self { path, exposure, is_plain, controls_git }
    }
}

fn control(boundary: &Boundary, path: &Path) -> Option<Violation> {
    boundary
        .check(path, Access::Write)
        .err()
        .filter(|it| matches!(it.rule, Rule::Git | Rule::Protected))
}
