//! Runs git outside the sandbox, in a repository that a job may have written to.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, io};

use flyball_policies::boundary::{Access, Boundary};

use crate::os::{self, Resolve};

/// A git hook that starts Flyball has these point at its own repository.
#[rustfmt::skip]
const REPOSITORY_VARIABLES: &[&str] = &[
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_PREFIX", "GIT_NAMESPACE",
];

/// A command for the user's git in `folder`, with the user's settings and no input.
///
/// It takes no program from a folder that the job can write, starts no monitor or hook, and fetches
/// no missing object. Fails with `NotFound` where there is no git.
pub fn git_command(boundary: &Boundary, folder: &Path) -> io::Result<Command> {
    let is_trusted = |path: &Path| {
        let is_writable =
            |it: &Path| boundary.roots(Access::Write).any(|root| it.starts_with(root));
        path.is_absolute()
            && !is_writable(path)
            && path.resolved().is_ok_and(|it| !is_writable(&it))
    };
    let path = env::var_os("PATH").unwrap_or_default();
    let trusted: Vec<_> = env::split_paths(&path).filter(|it| is_trusted(it)).collect();
    let program = trusted
        .iter()
        .filter_map(|it| os::find_program([it.clone()], "git"))
        .find(|it| is_trusted(it));
    let missing = || io::Error::new(io::ErrorKind::NotFound, "git is not on PATH");
    let mut git = Command::new(program.ok_or_else(missing)?);
    git.current_dir(folder).stdin(Stdio::null());
    git.env("PATH", env::join_paths(&trusted).map_err(io::Error::other)?);
    git.envs([
        ("GIT_NO_LAZY_FETCH", "1"),
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_OPTIONAL_LOCKS", "0"),
    ]);
    git.envs(boundary.rules().home.iter().map(|home| ("HOME", home)));
    REPOSITORY_VARIABLES.iter().for_each(|name| _ = git.env_remove(name));
    git.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]);
    Ok(git)
}
