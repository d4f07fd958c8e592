//! Runs the programs that make a fresh copy, outside the sandbox and with a time limit.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use flyball_actors::os::path_of;
use flyball_actors::workspace::git_command;
use flyball_policies::boundary::Boundary;
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Runs `command` to its end, whatever its status. Errors call it `name`.
pub(super) async fn run(name: &str, mut command: Command) -> Result<Output, String> {
    command.stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(TIMEOUT, command.output()).await;
    let output = output.map_err(|_| format!("`{name}` took longer than 30 minutes"))?;
    output.map_err(|error| format!("cannot run `{name}`: {error}"))
}

/// The standard output of a program, if it succeeded.
pub(super) fn succeeded(name: &str, output: Output) -> Result<Vec<u8>, String> {
    match output.status.success() {
        true => Ok(output.stdout),
        false => {
            Err(format!("`{name}` failed: {}", String::from_utf8_lossy(&output.stderr).trim()))
        }
    }
}

/// A checkout to run git in.
#[derive(Clone, Copy)]
pub(super) struct Checkout<'a> {
    /// The job's boundary. Git takes no program from a folder that the job can write.
    pub(super) boundary: &'a Boundary,
    pub(super) folder: &'a Path,
}

impl Checkout<'_> {
    async fn output(self, arguments: &[impl AsRef<OsStr>]) -> Result<Output, String> {
        let git = git_command(self.boundary, self.folder);
        let mut git = Command::from(git.map_err(|error| format!("cannot run `git`: {error}"))?);
        // LFS content is taken from the original's store afterwards, and never from a server.
        git.args(arguments).env("GIT_LFS_SKIP_SMUDGE", "1");
        run("git", git).await
    }

    pub(super) async fn git(self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>, String> {
        succeeded("git", self.output(arguments).await?)
    }

    /// The NUL-ended items of a search by `git config` or `git grep`, which exit 1 if they find
    /// none.
    pub(super) async fn search(self, arguments: &[&str]) -> Result<Vec<String>, String> {
        let output = self.output(arguments).await?;
        if output.status.code() == Some(1) {
            return Ok(Vec::new());
        }
        let found = succeeded("git", output)?;
        Ok(String::from_utf8_lossy(&found).split_terminator('\0').map(str::to_owned).collect())
    }

    /// The settings whose keys match `pattern`, from `file` or else from all of git's files. Of two
    /// values for one key, the later holds.
    pub(super) async fn settings(
        self,
        file: Option<&str>,
        pattern: &str,
    ) -> Result<Vec<(String, String)>, String> {
        let mut arguments = vec!["config", "-z"];
        arguments.extend(file.into_iter().flat_map(|file| ["--file", file]));
        arguments.extend(["--get-regexp", pattern]);
        let split = |item: &String| {
            let (key, value) = item.split_once('\n').unwrap_or((item, "true"));
            (key.to_owned(), value.to_owned())
        };
        Ok(self.search(&arguments).await?.iter().map(split).collect())
    }

    /// Makes `values` the only ones of `key` in the repository's own settings.
    pub(super) async fn set(self, key: &str, values: &[impl AsRef<str>]) -> Result<(), String> {
        for (index, value) in values.iter().enumerate() {
            let how = if index == 0 { "--replace-all" } else { "--add" };
            self.git(&["config", "--file", ".git/config", how, "--", key, value.as_ref()]).await?;
        }
        Ok(())
    }

    /// The folder that holds the repository's objects, which linked worktrees share.
    pub(super) async fn common_folder(self) -> Result<PathBuf, String> {
        let path = self.git(&["rev-parse", "--git-common-dir"]).await?;
        Ok(self.folder.join(path_of(path.strip_suffix(b"\n").unwrap_or(&path))))
    }
}
