//! The variables that a worker starts with.

use std::ffi::OsString;

/// Where programs and certificates are, and how to show text. None of these holds a secret.
#[rustfmt::skip]
const PASSED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
    "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "PYENV_ROOT", "PYENV_VERSION", "VIRTUAL_ENV",
    "NVM_DIR", "GOROOT", "JAVA_HOME",
];

/// No one is there to page, edit or type a password.
#[rustfmt::skip]
const UNATTENDED: &[(&str, &str)] = &[
    ("TERM", "dumb"), ("NO_COLOR", "1"), ("PAGER", "cat"), ("GIT_PAGER", "cat"), ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"), ("DEBIAN_FRONTEND", "noninteractive"), ("PYTHONUNBUFFERED", "1"),
];

/// The environment of a worker whose job passes `named` through. A later entry beats an earlier.
pub(super) fn filtered(named: &[String]) -> Vec<(OsString, OsString)> {
    let wanted = |name: &OsString| {
        PASSED.iter().any(|it| name == it) || named.iter().any(|it| name == it.as_str())
    };
    let fixed = UNATTENDED.iter().map(|(name, value)| (name.into(), value.into()));
    fixed.chain(std::env::vars_os().filter(|(name, _)| wanted(name))).collect()
}
