//! The git repositories that a job's folders belong to or hold, and the way to ask one a question.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use flyball_actors::os::path_of;
use flyball_actors::workspace::{IndexFile, git_command, real_path};
use flyball_policies::boundary::{Access, Boundary};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::error::Elapsed;
use tokio::time::timeout;

/// How long one run of git may take.
const GIT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_OUTPUT_BYTES: u64 = 512 << 20;
/// How many folders deep the repository of a submodule may lie below `modules`.
const MAX_MODULE_DEPTH: usize = 16;

/// A repository, with or without working files.
#[derive(Clone, Debug)]
pub(super) struct RepositoryReader {
    /// The folder of its working files, or its own folder if it has none.
    pub(super) top: PathBuf,
    /// The folder with its `HEAD` and index.
    own: PathBuf,
    /// The folder with its objects, which linked worktrees share.
    pub(super) common: PathBuf,
}

impl RepositoryReader {
    /// The repository whose working files start at `top`.
    pub(super) fn checked_out_at(top: &Path) -> Option<Self> {
        let entry = top.join(".git");
        // In a submodule or a linked worktree, a file says where the repository is.
        let named =
            small_text(&entry).and_then(|it| Some(top.join(it.strip_prefix("gitdir:")?.trim())));
        Some(Self { top: top.to_owned(), ..Self::bare_at(&named.unwrap_or(entry))? })
    }

    /// The repository whose own folder this is.
    pub(super) fn bare_at(folder: &Path) -> Option<Self> {
        let own = real_path(folder).ok().filter(|it| it.join("HEAD").exists())?;
        let common =
            small_text(&own.join("commondir")).map_or(own.clone(), |it| own.join(it.trim()));
        let common = real_path(&common).ok().filter(|it| it.join("objects").is_dir())?;
        Some(Self { top: own.clone(), own, common })
    }

    /// Returns each of `found` once, those with working files first, followed by the repositories of their
    /// submodules.
    pub(super) fn with_modules(mut found: Vec<Self>) -> Vec<Self> {
        found.sort_by_key(|it| (!it.is_checked_out(), it.top.clone()));
        let mut folders: Vec<_> = found.iter().map(|it| (it.own.join("modules"), 0)).collect();
        while let Some((folder, depth)) = folders.pop() {
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            for entry in entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
                let module = Self::bare_at(&entry.path());
                let below = module.as_ref().map_or(entry.path(), |it| it.own.join("modules"));
                folders.extend((depth < MAX_MODULE_DEPTH).then_some((below, depth + 1)));
                found.extend(module);
            }
        }
        let mut seen = HashSet::new();
        found.retain(|it| seen.insert(it.own.clone()));
        found
    }

    pub(super) fn is_checked_out(&self) -> bool {
        self.top != self.own
    }

    /// Whether the job's commands can read its history.
    pub(super) fn is_readable(&self, boundary: &Boundary) -> bool {
        [&self.own, &self.common].iter().any(|it| boundary.check(it, Access::Read).is_ok())
    }

    /// What git prints for `arguments` and `input`. It is an error if git fails.
    pub(super) async fn git(
        &self,
        boundary: &Boundary,
        arguments: &[impl AsRef<OsStr>],
        input: &str,
    ) -> io::Result<Vec<u8>> {
        let git = self.command(boundary, arguments)?;
        let output = timeout(GIT_TIMEOUT, output_of(git, input)).await.map_err(slow)??;
        if !output.status.success() {
            return Err(io::Error::other(
                String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            ));
        }
        Ok(output.stdout)
    }

    /// The mode, blob and path of each entry of the index whose path is `wanted`.
    pub(super) async fn staged(
        &self,
        boundary: &Boundary,
        wanted: impl Fn(&Path) -> bool,
    ) -> io::Result<Vec<(String, String, PathBuf)>> {
        let (own, common) = (self.own.clone(), self.common.clone());
        let index = tokio::task::spawn_blocking(move || IndexFile::read(&own, &common)).await?;
        if let Some(entries) = index.and_then(|it| it.entries(&wanted)) {
            return Ok(entries);
        }
        // Only git can list a split or sparse index.
        let index = self.git(boundary, &["ls-files", "-sz"], "").await?;
        let entries = listed(&index).filter_map(|(words, path)| match words[..] {
            [mode, blob, _stage] if wanted(path) => Some((mode.into(), blob.into(), path.into())),
            _ => None,
        });
        Ok(entries.collect())
    }

    /// The first few thousand bytes of a blob.
    pub(super) async fn start_of(&self, boundary: &Boundary, blob: &str) -> io::Result<Vec<u8>> {
        let mut git = self.command(boundary, &["cat-file", "blob", blob])?.spawn()?;
        let mut start = Vec::new();
        if let Some(output) = git.stdout.take() {
            timeout(GIT_TIMEOUT, output.take(8192).read_to_end(&mut start))
                .await
                .map_err(slow)??;
        }
        git.kill().await?;
        Ok(start)
    }

    fn command(&self, boundary: &Boundary, arguments: &[impl AsRef<OsStr>]) -> io::Result<Command> {
        let mut git = Command::from(git_command(boundary, &self.top)?);
        git.envs([("GIT_ALLOW_PROTOCOL", ""), ("GIT_LITERAL_PATHSPECS", "1")]);
        git.arg("--no-replace-objects").arg("--git-dir").arg(&self.own).arg("--work-tree=.");
        git.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        git.kill_on_drop(true);
        Ok(git)
    }
}

fn slow(_: Elapsed) -> io::Error {
    io::Error::other("git took longer than two minutes")
}

async fn output_of(mut git: Command, input: &str) -> io::Result<Output> {
    let mut child = git.spawn()?;
    let stdin = child.stdin.take();
    let write = async move {
        let Some(mut stdin) = stdin else { return Ok(()) };
        match stdin.write_all(input.as_bytes()).await {
            // Git has stopped reading, and its exit status says why.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    };
    let (stdout, stderr) = (bounded(child.stdout.take()), bounded(child.stderr.take()));
    let ((), stdout, stderr) = tokio::try_join!(write, stdout, stderr)?;
    Ok(Output { status: child.wait().await?, stdout, stderr })
}

async fn bounded(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await? as u64 == MAX_OUTPUT_BYTES
    {
        return Err(io::Error::other("git printed more than 512 MiB"));
    }
    Ok(bytes)
}

/// The entries of `ls-tree -z` or `ls-files -sz`: the words that describe each file, and its path.
pub(super) fn listed(output: &[u8]) -> impl Iterator<Item = (Vec<&str>, &Path)> {
    output.split(|byte| *byte == 0).filter_map(|entry| {
        let (words, path) = entry.split_at(memchr::memchr(b'\t', entry)?);
        Some((str::from_utf8(words).ok()?.split(' ').collect(), path_of(&path[1..])))
    })
}

fn small_text(file: &Path) -> Option<String> {
    let mut text = String::new();
    let opened = file.is_file().then(|| std::fs::File::open(file).ok())??;
    opened.take(8192).read_to_string(&mut text).ok().map(|_| text)
}
