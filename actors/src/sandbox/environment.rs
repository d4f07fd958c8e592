//! The variables that a worker starts with.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use super::mirrors::Mirrors;

pub(super) type Variables = BTreeMap<OsString, OsString>;

/// Every Java program takes options from this variable.
pub(super) const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// Where programs are, and how to show text. None of these holds a secret.
#[rustfmt::skip]
const PASSED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH",
    "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "PYENV_ROOT", "PYENV_VERSION", "VIRTUAL_ENV",
    "NVM_DIR", "GOROOT", "JAVA_HOME", "MAVEN_HOME", "M2_HOME", "GRADLE_HOME", "CONDA_PREFIX", "DOTNET_ROOT",
];

/// Without these, few programs start on Windows.
#[rustfmt::skip]
const PASSED_ON_WINDOWS: &[&str] = &[
    "SystemRoot", "SystemDrive", "windir", "ComSpec", "PATHEXT", "OS", "TEMP", "TMP", "USERNAME", "USERPROFILE",
    "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "ProgramData", "ProgramFiles", "ProgramFiles(x86)",
    "ProgramW6432", "NUMBER_OF_PROCESSORS", "PROCESSOR_ARCHITECTURE",
];

/// Variables that keep programs from waiting for a pager, an editor or a password.
#[rustfmt::skip]
const UNATTENDED: &[(&str, &str)] = &[
    ("TERM", "dumb"), ("NO_COLOR", "1"), ("PAGER", "cat"), ("GIT_PAGER", "cat"), ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"), ("DEBIAN_FRONTEND", "noninteractive"), ("PYTHONUNBUFFERED", "1"),
];

/// The value that a call's variable gets in a worker that has the `earlier` one. Java's options add to those.
pub(super) fn merged(name: &str, value: &str, earlier: Option<OsString>) -> io::Result<OsString> {
    if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
        return Err(io::Error::other(format!("{name:?} cannot be set as a variable")));
    }
    let earlier = earlier.filter(|_| name == JAVA_OPTIONS);
    Ok(earlier
        .map_or(value.into(), |it| [&*it, " ".as_ref(), value.as_ref()].into_iter().collect()))
}

/// The variables of a worker, with those of one of its calls.
#[cfg(any(not(target_os = "linux"), feature = "unix-switch"))]
pub(super) fn for_call(worker: &Variables, own: &[(String, String)]) -> io::Result<Variables> {
    own.iter().try_fold(worker.clone(), |mut all, (name, value)| {
        let value = merged(name, value, all.remove(std::ffi::OsStr::new(name)))?;
        all.insert(name.into(), value);
        Ok(all)
    })
}

/// The environment of a worker whose job passes `named` through.
pub(super) fn filtered(named: &[String], mirrors: &Mirrors) -> Variables {
    let on_windows = PASSED_ON_WINDOWS.iter().filter(|_| cfg!(windows));
    let in_tests = cfg!(feature = "unix-switch").then_some(&crate::os::SWITCH);
    let names = PASSED
        .iter()
        .chain(on_windows)
        .chain(in_tests)
        .copied()
        .chain(named.iter().map(String::as_str));
    let passed = names.filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
    let fixed = UNATTENDED.iter().map(|(name, value)| (name.into(), value.into()));
    let carried = mirrors.variables.iter().map(|(name, value)| (name.into(), value.into()));
    fixed.chain(carried).chain(passed).collect()
}

/// `PATH` with `folders` at its end, if there are any.
pub(super) fn path_with(folders: &[PathBuf]) -> Option<(OsString, OsString)> {
    let own = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(std::env::split_paths(&own).chain(folders.iter().cloned()));
    folders.first().and(path.ok()).map(|path| ("PATH".into(), path))
}
