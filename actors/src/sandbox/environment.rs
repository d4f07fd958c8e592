//! The variables that a worker starts with.

use std::ffi::OsString;
use std::path::PathBuf;

use super::mirrors::Mirrors;

/// Every Java program takes options from this variable.
pub(super) const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// Where programs are, and how to show text. None of these holds a secret.
#[rustfmt::skip]
const PASSED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH",
    "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "PYENV_ROOT", "PYENV_VERSION", "VIRTUAL_ENV",
    "NVM_DIR", "GOROOT", "JAVA_HOME", "MAVEN_HOME", "M2_HOME", "GRADLE_HOME", "CONDA_PREFIX", "DOTNET_ROOT",
];

/// Variables that keep programs from waiting for a pager, an editor or a password.
#[rustfmt::skip]
const UNATTENDED: &[(&str, &str)] = &[
    ("TERM", "dumb"), ("NO_COLOR", "1"), ("PAGER", "cat"), ("GIT_PAGER", "cat"), ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"), ("DEBIAN_FRONTEND", "noninteractive"), ("PYTHONUNBUFFERED", "1"),
];

/// The value that a call's variable gets in a worker. Java's options add to those that it has.
pub(super) fn merged(name: &str, value: String) -> String {
    match std::env::var(name) {
        Ok(earlier) if name == JAVA_OPTIONS => format!("{earlier} {value}"),
        _ => value,
    }
}

/// The environment of a worker whose job passes `named` through. A later entry beats an earlier.
pub(super) fn filtered(named: &[String], mirrors: &Mirrors) -> Vec<(OsString, OsString)> {
    let wanted = |name: &OsString| {
        PASSED.iter().any(|it| name == it) || named.iter().any(|it| name == it.as_str())
    };
    let fixed = UNATTENDED.iter().map(|(name, value)| (name.into(), value.into()));
    let carried = mirrors.variables.iter().map(|(name, value)| (name.into(), value.into()));
    fixed.chain(carried).chain(std::env::vars_os().filter(|(name, _)| wanted(name))).collect()
}

/// `PATH` with `folders` at its end, if there are any.
pub(super) fn path_with(folders: &[PathBuf]) -> Option<(OsString, OsString)> {
    let own = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(std::env::split_paths(&own).chain(folders.iter().cloned()));
    folders.first().and(path.ok()).map(|path| ("PATH".into(), path))
}
