mod capturing;
mod ignoring;
mod logging;
mod random;
mod restoring;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use flyball_policies::boundary::{Boundary, PathRules};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::record::hash::Hash;

/// A workspace with a folder beside it, and the changes that a job has made.
struct Site {
    _top: tempfile::TempDir,
    workspace: PathBuf,
    store: MemoryStore,
    objects: Objects,
    capturer: Capturer,
    net: Net,
    started: std::time::SystemTime,
}

const LIMITS: CaptureLimits =
    CaptureLimits { file_bytes: 10_000, read_bytes: 1 << 20, items: 2000 };

impl Site {
    fn new(script: &str) -> Self {
        let top = tempfile::tempdir().unwrap();
        let workspace = top.path().canonicalize().unwrap().join("work");
        fs::create_dir(&workspace).unwrap();
        let capturer = Capturer::new(Boundary::new(PathRules::new(&workspace)).unwrap(), LIMITS);
        let store = MemoryStore::default();
        let objects = Objects::new(store.clone());
        let site = Self {
            _top: top,
            workspace,
            store,
            objects,
            capturer,
            net: Net::default(),
            started: std::time::UNIX_EPOCH,
        };
        site.sh(script);
        site
    }

    /// Runs a script, as a person would, and gives its output.
    fn sh(&self, script: &str) -> String {
        let run =
            Command::new("sh").args(["-ec", script]).current_dir(&self.workspace).output().unwrap();
        assert!(run.status.success(), "{script}: {}", String::from_utf8_lossy(&run.stderr));
        String::from_utf8(run.stdout).unwrap()
    }

    fn capture(&mut self) -> Hash {
        self.capturer.whole(&mut self.objects, &CancellationToken::new()).unwrap()
    }

    /// Does `work` as a call of the job, and gives the paths that it changed.
    fn around(&mut self, work: impl FnOnce(&Self)) -> Vec<String> {
        let before = self.capture();
        work(self);
        let after = self.capture();
        let found = self.capturer.keep_differences(&mut self.objects, before, after).unwrap();
        self.add(found)
    }

    fn add(&mut self, found: Differences) -> Vec<String> {
        let changes = found.changes.map(|it| self.objects.changes(it).unwrap()).unwrap_or_default();
        let mut paths: Vec<_> = changes.iter().map(|it| it.path.display().to_string()).collect();
        paths.dedup();
        self.net.then(changes, None);
        paths
    }

    fn call(&mut self, script: &str) -> Vec<String> {
        self.around(|site| drop(site.sh(script)))
    }

    fn plan(&mut self) -> Restore {
        self.try_plan().unwrap()
    }

    fn try_plan(&mut self) -> io::Result<Restore> {
        let log =
            ChangeLog::new(&self.workspace.with_file_name("state"), "key", &self.workspace, LIMITS);
        let boundary = Boundary::new(PathRules::new(&self.workspace)).unwrap();
        let scope =
            RestoreScope { log: &log, boundary: &boundary, started: self.started, is_redo: false };
        Restore::plan(&mut self.objects, &scope, &self.net)
    }

    fn undo(&mut self) -> Restore {
        let mut plan = self.plan();
        plan.apply(&self.objects, &mut || true).unwrap();
        plan
    }

    fn holds(&self, text: &str) -> bool {
        self.store.get(Hash::of(text.as_bytes())).unwrap().is_some()
    }
}

/// Each changed path, with the reason why it has no patch.
fn unpatched(site: &Site) -> Vec<String> {
    let why = |it: &Change| site.net.why_unpatched(&it.path).or(it.omission());
    let described = site.net.changes().map(|it| match why(&it) {
        Some(why) => format!("{} {why:?}", it.path.display()),
        None => it.path.display().to_string(),
    });
    described.collect()
}

/// Each path under `root` with its whole mode and its content, read with no code of the product.
fn picture(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut seen = BTreeMap::new();
    let mut ahead = vec![root.to_owned()];
    while let Some(path) = ahead.pop() {
        let about = path.symlink_metadata().unwrap();
        let content = if about.is_dir() {
            ahead.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            Vec::new()
        } else if about.is_symlink() {
            path.read_link().unwrap().into_os_string().into_encoded_bytes()
        } else {
            fs::read(&path).unwrap()
        };
        seen.insert(
            path.strip_prefix(root).unwrap().to_owned(),
            (about.permissions().mode(), content),
        );
    }
    seen
}

#[derive(Clone, Default)]
struct MemoryStore(Arc<Mutex<BTreeMap<Hash, Vec<u8>>>>);

impl ObjectStore for MemoryStore {
    fn keep(&self, objects: BTreeMap<Hash, Vec<u8>>, _: &[Hash]) -> io::Result<()> {
        self.0.lock().unwrap().extend(objects);
        Ok(())
    }

    fn get(&self, hash: Hash) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().unwrap().get(&hash).cloned())
    }
}
