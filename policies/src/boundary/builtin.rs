//! The locations that every job treats with care, known by their names.
//!
//! Names are compared in any letter case, since some file systems do so.

use std::ffi::OsStr;
use std::path::Path;

use super::git::CONTROLS as GIT_CONTROLS;

#[rustfmt::skip]
const SECRET_NAMES: &[&str] = &[
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".oci", ".password-store",
    ".netrc", "_netrc", ".git-credentials", ".pgpass", ".my.cnf", ".pypirc", ".htpasswd",
    ".vault-token", ".s3cfg", ".boto", ".dockercfg", ".terraformrc",
    "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk",
    "application_default_credentials.json", "credentials.tfrc.json",
];

/// Names that are sensitive only in a certain folder.
#[rustfmt::skip]
const SECRET_PAIRS: &[(&str, &str)] = &[
    (".config", "gcloud"), (".config", "gh"), (".config", "glab-cli"), (".config", "doctl"),
    (".config", "op"), (".config", "rclone"), (".config", "sops"),
    (".cargo", "credentials"), (".cargo", "credentials.toml"),
    (".docker", "config.json"), (".gem", "credentials"),
];

/// Sensitive in the home folder. A project's file of the same name holds its build settings.
#[rustfmt::skip]
const SECRET_AT_HOME: &[&str] = &[
    ".npmrc", ".yarnrc.yml", ".m2/settings.xml", ".gradle/gradle.properties", ".config/git/credentials",
    ".cache/huggingface/token", ".local/share/keyrings", ".mozilla", ".config/chromium", ".config/google-chrome",
    ".bash_history", ".zsh_history",
];

#[rustfmt::skip]
const RUN_AT_LOGIN: &[&str] = &[
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".zshrc", ".zshenv", ".zprofile",
    ".zlogin", ".config/fish", ".config/autostart", ".config/systemd", ".gitconfig", ".config/git",
];

const KEY_ENDINGS: &[&str] =
    &[".pem", ".key", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".kdbx"];

/// Lists of public root certificates, without which pip and others cannot use TLS.
const PUBLIC_BUNDLES: &[&str] = &["cacert.pem", "ca-bundle.pem", "tls-ca-bundle.pem", "roots.pem"];

const TEMPLATE_WORDS: &[&str] = &["example", "sample", "template", "tmpl", "tpl", "dist"];

/// Whether the last part of this path is a place where credentials are kept.
pub(super) fn is_sensitive(path: &Path, home: Option<&Path>) -> bool {
    let Some(name) = path.file_name() else { return false };
    let in_folder = |folder| {
        path.parent().and_then(Path::file_name).is_some_and(|it| it.eq_ignore_ascii_case(folder))
    };
    is_one_of(name, SECRET_NAMES)
        || is_env_file(name.as_encoded_bytes())
        || (KEY_ENDINGS.iter().any(|ending| ends_with(name, ending))
            && !is_one_of(name, PUBLIC_BUNDLES))
        || SECRET_PAIRS
            .iter()
            .any(|(folder, file)| name.eq_ignore_ascii_case(file) && in_folder(folder))
        || (SECRET_AT_HOME.iter().any(|it| ends_with(path.as_os_str(), it))
            && is_at_home(path, home, SECRET_AT_HOME))
}

/// Whether the user's shell, desktop or git takes commands from this path.
pub(super) fn runs_at_login(path: &Path, home: Option<&Path>) -> bool {
    is_at_home(path, home, RUN_AT_LOGIN)
}

pub(super) fn is_git_entry(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}

/// Whether the last part of this path could begin a repository, or its hooks or settings.
pub(super) fn has_git_name(path: &Path) -> bool {
    is_git_entry(path) || path.file_name().is_some_and(|name| is_one_of(name, GIT_CONTROLS))
}

/// Whether this is, or lies in, the hooks or settings of a repository, submodule or linked worktree.
pub(super) fn steers_git(path: &Path) -> bool {
    let mut parts = path.iter();
    while parts.any(|part| part.eq_ignore_ascii_case(".git")) {
        let mut inside = parts.clone();
        let Some(first) = inside.next() else { break };
        if is_one_of(first, GIT_CONTROLS) {
            return true;
        }
        if is_one_of(first, &["modules", "worktrees"]) {
            // A submodule's name may have several parts, and a branch may be called `config`.
            let rest: Vec<_> = inside.skip(1).collect();
            let is_ref = |pair: &[&OsStr]| {
                pair[0] == "refs" && is_one_of(pair[1], &["heads", "tags", "remotes"])
            };
            let end = rest.windows(2).position(is_ref).unwrap_or(rest.len());
            if rest[..end].iter().any(|part| is_one_of(part, GIT_CONTROLS)) {
                return true;
            }
        }
    }
    false
}

fn is_at_home(path: &Path, home: Option<&Path>, places: &[&str]) -> bool {
    let rest = home.and_then(|home| path.strip_prefix(home).ok());
    rest.is_some_and(|rest| {
        rest.as_os_str().as_encoded_bytes().starts_with(b".")
            && places.iter().any(|it| rest.starts_with(it))
    })
}

fn is_env_file(name: &[u8]) -> bool {
    let is_template =
        |word: &[u8]| TEMPLATE_WORDS.iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes()));
    name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b".env"))
        && !name.split(|byte| b".-_".contains(byte)).any(is_template)
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|it| name.eq_ignore_ascii_case(it))
}

fn ends_with(name: &OsStr, ending: &str) -> bool {
    let name = name.as_encoded_bytes();
    name.len()
        .checked_sub(ending.len())
        .is_some_and(|at| name[at..].eq_ignore_ascii_case(ending.as_bytes()))
}
