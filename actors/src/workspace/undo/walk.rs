//! Walks a workspace, and reads only what has changed since the last walk.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::objects::Objects;
use super::open_folder::OpenFolder;
use super::selection::{Selection, Selector, Take, stats_below};
use super::stamp::EntryStamp;
use super::state::{FileRef, Omission, PathState};
use super::tree::{CaptureLimits, ListingItem};
use crate::os::{Kind, Stat};
use crate::record::hash::Hash;
use crate::workspace::generated::has_generated_name;
use crate::workspace::handle;

/// Bounds the recursion of every walk of a capture.
const MAX_DEPTH: usize = 128;

/// A number that changes whenever one of the first `most` entries in or below a folder does.
fn deep_mark(folder: &Path, most: usize) -> i64 {
    stats_below(folder).take(most).fold(0, |mark, it| mark.wrapping_add(it.changed))
}

pub(super) struct Node {
    pub(super) item: ListingItem,
    below: Vec<Node>,
    /// Whether it was a folder when it was judged.
    judged_as: Option<bool>,
    selection: Selection,
    /// The size and hash that an ignored file first had, while it has done nothing but grow.
    first: Option<(u64, Hash)>,
}

impl Node {
    pub(super) fn new(name: impl Into<OsString>) -> Self {
        Self {
            item: ListingItem::absent(name),
            below: Vec::new(),
            judged_as: None,
            selection: Selection::Ordinary,
            first: None,
        }
    }

    pub(super) fn load(objects: &Objects, item: ListingItem) -> io::Result<Self> {
        let below = objects.items(&item.pages)?.into_iter().map(|item| Self::load(objects, item));
        Ok(Self { below: below.collect::<io::Result<_>>()?, item, ..Self::new("") })
    }

    /// Has the ignored entries on the way to `path`, which starts here, judged again.
    pub(super) fn judge_again(&mut self, path: &Path) {
        let mut parts = path.iter();
        let next =
            parts.next().and_then(|name| self.below.iter_mut().find(|it| it.item.name == name));
        if let Some(node) = next {
            if node.selection != Selection::Ordinary {
                node.judged_as = None;
            }
            node.judge_again(parts.as_path());
        }
    }

    /// Makes its entries those of `names`, which are sorted, and keeps what is known of each.
    fn relist(&mut self, names: Vec<OsString>) {
        let mut known = std::mem::take(&mut self.below).into_iter().peekable();
        let nodes = names.into_iter().map(|name| {
            while known.next_if(|node| node.item.name < name).is_some() {}
            known.next_if(|node| node.item.name == name).unwrap_or_else(|| Self::new(name))
        });
        self.below = nodes.collect();
    }
}

/// The paths to look at, from the entry in hand. `None` is everything.
pub(super) type Only<'a> = Option<&'a [&'a Path]>;

/// Which of a run's captures a walk makes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Round {
    /// It takes the ignored entries that are small enough.
    First,
    /// It takes no ignored entry that is new.
    Later,
    /// It repeats the capture that it starts from, and so takes the ignored entries which that one took.
    Repeat,
}

pub(super) struct CaptureWalk<'a> {
    objects: &'a mut Objects,
    selector: &'a mut Selector,
    /// What is left of them.
    limits: CaptureLimits,
    round: Round,
    started: i64,
    pub(super) cancel: Option<&'a CancellationToken>,
}

impl<'a> CaptureWalk<'a> {
    pub(super) fn new(
        objects: &'a mut Objects,
        selector: &'a mut Selector,
        limits: CaptureLimits,
        round: Round,
    ) -> Self {
        let started = Timestamp::now().as_nanosecond() as i64;
        Self { objects, selector, limits, round, started, cancel: None }
    }

    pub(super) fn root(&mut self, root: &mut Node, only: Only<'_>) -> io::Result<()> {
        let workspace = &self.selector.boundary.workspace().to_owned();
        let level = OpenFolder::new(
            handle::workspace(workspace)?,
            workspace.to_owned(),
            Selection::Ordinary,
            None,
        );
        root.judged_as = Some(true);
        self.refresh(&level, root, only)?;
        match root.item.state.omission() {
            Some(why) => {
                Err(io::Error::other(format!("cannot capture `{}`: {why}", workspace.display())))
            }
            None => Ok(()),
        }
    }

    /// Brings a node up to date. Tells whether its item has changed.
    fn refresh(
        &mut self,
        at: &OpenFolder<'_>,
        node: &mut Node,
        only: Only<'_>,
    ) -> io::Result<bool> {
        let stat = match at.dir.stat(&node.item.name) {
            Ok(stat) => stat,
            Err(error) => {
                let is_folder = node.item.state.is_folder();
                *node = Node::new(std::mem::take(&mut node.item.name));
                if error.kind() != io::ErrorKind::NotFound {
                    node.item.state =
                        PathState::Omitted { why: Omission::Unreadable, is_folder, mark: 0 };
                }
                return Ok(true);
            }
        };
        let (stamp, is_folder) = (EntryStamp::of(&stat), stat.kind == Kind::Folder);
        let (same, judged) = (node.item.stamp == Some(stamp), node.judged_as == Some(is_folder));
        if same && (judged || self.round == Round::Repeat) && !is_folder {
            return Ok(false);
        } else if self.cancel.is_some_and(CancellationToken::is_cancelled) {
            return Err(io::Error::new(io::ErrorKind::Interrupted, "the capture was cancelled"));
        }
        if !judged {
            node.selection = self.judge(at, &node.item, is_folder, only);
            node.judged_as = Some(is_folder);
        }
        let was = node.item.clone();
        // The way to a named file leads through folders that are left out, as the file then is.
        let on_the_way =
            only.is_some_and(|paths| paths.iter().any(|it| !it.as_os_str().is_empty()));
        let found = match (node.selection, stat.kind) {
            (Selection::LeftOut(why), _) if !(is_folder && on_the_way) => Err(why),
            (_, Kind::Folder) => {
                self.folder(at, node, same, only)?.map(|()| PathState::Folder { mode: stat.mode })
            }
            (Selection::Ignored, Kind::File) => self.ignored_file(at, node, &stat, same)?,
            // It can be restored if it was only moved, or if the gate has kept it for a file tool.
            (_, Kind::File) if stat.size > self.limits.file_bytes => {
                Ok(PathState::Unread(FileRef::of(&stat)))
            }
            (_, Kind::File) => self.file(at, &node.item, &stat, same)?,
            (_, Kind::Link) => at
                .dir
                .read_link(&node.item.name)
                .map(|target| PathState::Link { target })
                .or(Err(Omission::Unreadable)),
            _ => Err(Omission::Special),
        };
        node.item.state = found.unwrap_or_else(|why| {
            // Flyball's state folder may lie here, and changes all the time.
            let path = at.path.join(&node.item.name);
            let mark = match why {
                Omission::Hidden if is_folder => 0,
                Omission::Ignored
                    if is_folder && !path.ancestors().take(at.depth).any(has_generated_name) =>
                {
                    deep_mark(&path, self.limits.items)
                }
                _ => stamp.changed,
            };
            PathState::Omitted { why, is_folder, mark }
        });
        if !matches!(node.item.state, PathState::Folder { .. }) {
            (node.below, node.item.pages) = (Vec::new(), Vec::new());
        }
        node.item.stamp = stamp.is_settled(self.started).then_some(stamp);
        Ok(node.item != was)
    }

    fn judge(
        &mut self,
        at: &OpenFolder<'_>,
        item: &ListingItem,
        is_folder: bool,
        only: Only<'_>,
    ) -> Selection {
        let path = at.path.join(&item.name);
        let is_judged = self.round == Round::Repeat && item.state != PathState::Absent;
        if let Selection::LeftOut(_) = at.selection {
            at.selection
        } else if let Some(why) = self.selector.refusal(&path, is_folder) {
            Selection::LeftOut(why)
        } else if is_judged && item.state.omission() == Some(Omission::Ignored) {
            Selection::LeftOut(Omission::Ignored)
        } else if only.is_some() || !at.ignores(&path, is_folder) {
            Selection::Ordinary
        } else {
            let take = match self.round {
                Round::First if at.selection == Selection::Ignored => Take::Always,
                Round::First => Take::IfSmall(self.limits.items),
                _ if is_judged => Take::Always,
                _ => Take::IfTakenBefore,
            };
            self.selector.of_ignored(&path, is_folder, take)
        }
    }

    fn file(
        &mut self,
        at: &OpenFolder<'_>,
        item: &ListingItem,
        stat: &Stat,
        same: bool,
    ) -> io::Result<Result<PathState, Omission>> {
        let known = match item.state {
            PathState::File { .. } if same => return Ok(Ok(item.state.clone())),
            PathState::File { content, .. } => Some(content),
            _ if stat.size > self.limits.read_bytes => return Ok(Err(Omission::OverLimit)),
            _ => None,
        };
        let bytes = match at.dir.read(&item.name, self.limits.file_bytes) {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Ok(Err(Omission::TooLarge)),
            Err(_) => return Ok(Err(Omission::Unreadable)),
        };
        let size = bytes.len() as u64;
        self.limits.read_bytes = self.limits.read_bytes.saturating_sub(size);
        let content = self.objects.put(bytes, known.as_slice())?;
        Ok(Ok(PathState::File { mode: stat.mode, size, content }))
    }

    /// Stores an ignored file as the run finds it, and after that only if it is rewritten as text.
    /// One that grows or is binary may be the log or the database of a program that is still running.
    fn ignored_file(
        &mut self,
        at: &OpenFolder<'_>,
        node: &mut Node,
        stat: &Stat,
        same: bool,
    ) -> io::Result<Result<PathState, Omission>> {
        let known = match node.item.state {
            PathState::File { size, content, .. } => Some((size, content)),
            _ => None,
        };
        if self.round != Round::Later {
            node.first = known;
        }
        if same && known.is_some() {
            return Ok(Ok(node.item.state.clone()));
        }
        let Ok(Some(bytes)) = at.dir.read(&node.item.name, self.limits.file_bytes) else {
            return Ok(Err(Omission::Ignored));
        };
        let (size, content) = (bytes.len() as u64, Hash::of(&bytes));
        let state = PathState::File { mode: stat.mode, size, content };
        if known == Some((size, content)) {
            return Ok(Ok(state));
        }
        let is_new = self.round == Round::First;
        let is_start = |(length, hash): (u64, Hash)| {
            length < size && Hash::of(&bytes[..length as usize]) == hash
        };
        if !is_new && node.first.is_some_and(is_start) {
            return Ok(Err(Omission::Grown));
        }
        node.first = None;
        if size > self.selector.ignored_bytes || !is_new && bytes.contains(&0) {
            node.selection = Selection::LeftOut(Omission::Ignored);
            return Ok(Err(Omission::Ignored));
        }
        self.selector.ignored_bytes -= size;
        self.objects.put(bytes, known.map(|(_, content)| content).as_slice())?;
        node.first = is_new.then_some((size, content));
        Ok(Ok(state))
    }

    fn folder(
        &mut self,
        at: &OpenFolder<'_>,
        node: &mut Node,
        same: bool,
        only: Only<'_>,
    ) -> io::Result<Result<(), Omission>> {
        if at.depth >= MAX_DEPTH {
            return Ok(Err(Omission::OverLimit));
        }
        let Ok(dir) = at.dir.enter(&node.item.name) else {
            return Ok(Err(Omission::Unreadable));
        };
        let path = if at.depth == 0 { at.path.clone() } else { at.path.join(&node.item.name) };
        let level = OpenFolder::new(dir, path, node.selection, Some(at));
        if let Some(paths) = only {
            self.named(&level, node, paths)?;
        } else {
            // A folder's stamp changes with the names in it, so its listing can be kept as well.
            let listed = same && matches!(node.item.state, PathState::Folder { .. });
            if !listed {
                match level.dir.names(self.limits.items.saturating_add(1)) {
                    Ok(names) => node.relist(names),
                    Err(_) => return Ok(Err(Omission::Unreadable)),
                }
            }
            let Some(left) = self.limits.items.checked_sub(node.below.len()) else {
                return Ok(Err(Omission::OverLimit));
            };
            self.limits.items = left;
            let mut changed = !listed;
            for below in &mut node.below {
                changed |= self.refresh(&level, below, None)?;
            }
            if !changed {
                return Ok(Ok(()));
            }
        }
        node.below.retain(|below| below.item.state != PathState::Absent);
        let pages = node.below.split_inclusive(|below| below.item.ends_page()).map(|page| {
            self.objects.save(&page.iter().map(|it| &it.item).collect::<Vec<_>>(), &node.item.pages)
        });
        node.item.pages = pages.collect::<io::Result<_>>()?;
        Ok(Ok(()))
    }

    /// Looks at those entries of a folder with which `paths` start.
    fn named(
        &mut self,
        level: &OpenFolder<'_>,
        node: &mut Node,
        paths: &[&Path],
    ) -> io::Result<()> {
        let mut split: Vec<_> = paths
            .iter()
            .map(|path| path.iter())
            .filter_map(|mut parts| Some((parts.next()?, parts.as_path())))
            .collect();
        split.sort_unstable_by_key(|(name, _)| *name);
        for group in split.chunk_by(|a, b| a.0 == b.0) {
            let mut below = Node::new(group[0].0);
            self.refresh(
                level,
                &mut below,
                Some(&group.iter().map(|(_, rest)| *rest).collect::<Vec<_>>()),
            )?;
            node.below.push(below);
        }
        Ok(())
    }
}
