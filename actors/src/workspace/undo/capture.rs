//! Makes one job's captures, each from the one before.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::Boundary;
use tokio_util::sync::CancellationToken;

use super::objects::Objects;
use super::tree::{CaptureLimits, CaptureSettings, ListingItem, Root};
use super::walk::{CaptureWalk, Node};
use crate::record::hash::Hash;

/// Captures one job's workspace, and remembers what it saw.
///
/// A name is judged by the boundary and the ignore files when it is first seen. So a job that
/// changes an ignore file does not make files seem to come or go.
pub struct Capturer {
    boundary: Boundary,
    limits: CaptureLimits,
    /// The last whole capture, with its hash if it was made here.
    last: Option<(Option<Hash>, Node)>,
}

impl Capturer {
    pub fn new(boundary: Boundary, limits: CaptureLimits) -> Self {
        Self { boundary, limits, last: None }
    }

    /// Takes up an earlier capture of this workspace, so that what is unchanged is not read again.
    pub fn start_from(&mut self, objects: &Objects, capture: Hash) -> io::Result<()> {
        self.last = Some((None, Node::load(objects, objects.capture(capture)?.0)?));
        Ok(())
    }

    /// Whether it remembers a capture.
    pub fn is_warm(&self) -> bool {
        self.last.is_some()
    }

    /// Captures the whole workspace, and flushes `objects`.
    pub fn whole(&mut self, objects: &mut Objects, cancel: &CancellationToken) -> io::Result<Hash> {
        // After a failure it would remember objects that were never kept, so it is put back last.
        let (known, mut root) = self.last.take().unwrap_or((None, Node::new(".")));
        let mut walk = CaptureWalk::new(objects, Some(&self.boundary), self.limits);
        walk.cancel = Some(cancel);
        walk.root(self.boundary.workspace(), &mut root, None)?;
        let hash = objects.save_root(&self.root(root.item.clone(), None)?, known.as_slice())?;
        objects.flush()?;
        self.last = Some((Some(hash), root));
        Ok(hash)
    }

    /// Captures only these resolved paths and the folders above them, if they are in the workspace.
    pub fn only(&self, objects: &mut Objects, paths: &[PathBuf]) -> io::Result<Hash> {
        let workspace = self.boundary.workspace();
        let inside: Vec<_> =
            paths.iter().filter_map(|path| path.strip_prefix(workspace).ok()).collect();
        let mut root = Node::new(".");
        CaptureWalk::new(objects, Some(&self.boundary), self.limits).root(
            workspace,
            &mut root,
            Some(&inside),
        )?;
        objects.save_root(&self.root(root.item, Some(paths))?, &[])
    }

    /// One that works as the maker of this capture did.
    pub fn like(objects: &Objects, capture: Hash) -> io::Result<Self> {
        let settings = objects.capture(capture)?.1;
        Ok(Self::new(serde_json::from_str(&settings.boundary)?, settings.limits))
    }

    /// Captures the same paths as an earlier capture, under the same rules.
    pub fn again(objects: &mut Objects, capture: Hash) -> io::Result<Hash> {
        let mut capturer = Self::like(objects, capture)?;
        if let Some(paths) = objects.capture(capture)?.1.only {
            return capturer.only(objects, &Vec::from_iter(paths.into_iter().map(PathBuf::from)));
        }
        capturer.start_from(objects, capture)?;
        capturer.whole(objects, &CancellationToken::new())
    }

    pub fn workspace(&self) -> &Path {
        self.boundary.workspace()
    }

    pub fn limits(&self) -> CaptureLimits {
        self.limits
    }

    fn root(&self, item: ListingItem, only: Option<&[PathBuf]>) -> io::Result<Root> {
        let only = only.map(|paths| paths.iter().map(OsString::from).collect());
        let boundary = serde_json::to_string(&self.boundary)?;
        Ok(Root::Capture(item, CaptureSettings { boundary, limits: self.limits, only }))
    }
}
