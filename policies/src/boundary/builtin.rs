//! The locations that every job treats with care, known by their names.
//!
//! Names are compared in any letter case and Unicode form, since some file systems do so.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::git::CONTROLS as GIT_CONTROLS;
use super::home::{Home, RUN_AT_LOGIN, SECRET_AT_HOME};
use crate::privacy::{Naming, VARIABLES_ENDINGS, is_template, is_variables_file};
use crate::spelling::folded_unless_ascii;

#[rustfmt::skip]
const SECRET_NAMES: &[&str] = &[
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".oci", ".password-store",
    ".netrc", "_netrc", ".git-credentials", ".pgpass", ".my.cnf", ".pypirc", ".htpasswd",
    ".secrets", ".vault-token", ".s3cfg", ".boto", ".dockercfg", ".terraformrc",
    ".dev.vars", ".vault_pass", ".vault_pass.txt", ".vault_password", "kubeconfig",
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

const KEY_ENDINGS: &[&str] =
    &[".pem", ".key", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".kdbx", ".kubeconfig"];

/// Lists of public root certificates, without which pip and others cannot use TLS.
const PUBLIC_BUNDLES: &[&str] = &["cacert.pem", "ca-bundle.pem", "tls-ca-bundle.pem", "roots.pem"];

/// The endings of files that hold data and no code.
#[rustfmt::skip]
const DATA_ENDINGS: &[&str] = &[
    "yaml", "yml", "json", "jsonc", "json5", "toml", "ini", "cfg", "conf", "config", "properties", "xml",
    "plist", "txt", "csv", "tsv",
];

/// The endings that editors and programs add to a copy of a file.
const BACKUP_ENDINGS: &[&str] = &[".backup", ".bak", ".old", ".orig", "~"];

/// Folders that programs generate. Databases in them belong to the program, which would break without them. Only
/// the folder's name counts, since a job could put a marker file anywhere.
#[rustfmt::skip]
pub const GENERATED_FOLDERS: &[&str] = &[
    ".git", ".hg", ".svn", ".jj", "node_modules", "target", "__pycache__", ".venv", "venv", ".tox",
    "site-packages", ".mypy_cache", ".gradle", ".cargo", ".rustup",
];

/// The folders of the machine's own programs and settings. A job may name them to run a program, and no file in
/// them has an automatic class.
pub const SYSTEM_FOLDERS: &[&str] =
    &["/usr", "/bin", "/lib", "/etc", "/nix", "/proc", "/sys", "/dev"];

/// `.env.ts` is a program that reads the settings, not the settings.
const SOURCE_ENDINGS: &[&str] = &[".ts", ".mts", ".cts", ".tsx", ".jsx", ".rs", ".go", ".md"];

/// Folders that a package manager fills with published packages.
#[rustfmt::skip]
const DEPENDENCY_FOLDERS: &[&str] = &[
    "node_modules", "bower_components", "site-packages", "dist-packages", "__pypackages__", ".pnpm-store",
    ".venv/lib", "venv/lib", "vendor/bundle", "vendor/github.com", "vendor/golang.org", ".yarn/unplugged",
    "go/pkg/mod", ".cargo/registry", ".cargo/git", "flyball/caches",
];

/// What the names of the rules that are code, and not a list, have in them.
const NAME_PARTS: &[&str] = &[".env", ".tfstate", "secret", "credentials", ".git"];

/// Whether no built-in rule knows this name, in any folder. Given a relative path, it tells that of every
/// name in it. A walk asks this first, since it is many times quicker than the rules; `false` proves nothing.
pub fn is_ordinary_name(name: &OsStr) -> bool {
    static PARTS: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
        let lists = [SECRET_NAMES, SECRET_AT_HOME, RUN_AT_LOGIN, GIT_CONTROLS, NAME_PARTS];
        let lists = lists.into_iter().chain([KEY_ENDINGS, VARIABLES_ENDINGS]);
        let places = lists.flatten().chain(SECRET_PAIRS.iter().map(|(_, name)| name));
        let names = places.filter_map(|it| it.rsplit('/').next()).map(str::to_owned);
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::DFA)).prefilter(false);
        builder.build(names.chain(Naming::name_parts())).ok()
    });
    PARTS
        .as_ref()
        .is_some_and(|parts| !in_any_form(name, |it| parts.is_match(it.as_encoded_bytes())))
}

/// Whether this path lies in a folder of installed packages, whose keys and `.env` files are test data.
pub fn is_dependency(path: &Path) -> bool {
    path.ancestors().skip(1).any(|above| DEPENDENCY_FOLDERS.iter().any(|it| above.ends_with(it)))
}

/// Whether `path` is part of a Python virtual environment at `folder`, which people often call `.env`.
pub(super) fn is_in_python_environment(folder: &Path, path: &Path) -> bool {
    const PARTS: &[&str] =
        &["bin", "lib", "lib64", "include", "share", "Scripts", "pyvenv.cfg", ".gitignore"];
    let part = path.strip_prefix(folder).ok().and_then(|it| it.iter().next());
    ends_with(folder.as_os_str(), ".env") && part.is_some_and(|it| is_one_of(it, PARTS))
}

/// Whether a file of this name holds credentials, wherever it lies.
pub fn is_credential_name(name: &OsStr) -> bool {
    is_sensitive(Path::new(name), Home::default())
}

/// Whether the last part of this path is a place where credentials are kept.
pub(super) fn is_sensitive(path: &Path, home: Home<'_>) -> bool {
    let Some(name) = path.file_name() else { return false };
    let folder = || path.parent().and_then(Path::file_name).unwrap_or_default();
    let is_secret = |name: &OsStr| {
        is_one_of(name, SECRET_NAMES)
            || is_env_file(name)
            // A workflow such as `detect-secrets.yml` is named for what it does.
            || (is_made_for_secrets(name) && !folder().eq_ignore_ascii_case("workflows"))
            || (KEY_ENDINGS.iter().any(|ending| ends_with(name, ending))
                && !is_one_of(name, PUBLIC_BUNDLES))
            || SECRET_PAIRS
                .iter()
                .any(|(above, file)| name.eq_ignore_ascii_case(file) && spells(folder(), &[above]))
    };
    in_any_form(name, is_secret) || (!is_ordinary_name(name) && home.keeps_secrets_at(path))
}

pub(super) fn is_git_entry(path: &Path) -> bool {
    path.file_name().is_some_and(|name| spells(name, &[".git"]))
}

/// Whether the last part of this path could begin a repository, or its hooks or settings.
pub(super) fn has_git_name(path: &Path) -> bool {
    is_git_entry(path) || path.file_name().is_some_and(|name| spells(name, GIT_CONTROLS))
}

/// Whether this is, or lies in, the hooks or settings of a repository, submodule or linked worktree.
pub(super) fn controls_git(path: &Path) -> bool {
    let mut parts = path.iter();
    while parts.any(|part| spells(part, &[".git"])) {
        let mut inside = parts.clone();
        let Some(first) = inside.next() else { break };
        if spells(first, GIT_CONTROLS) {
            return true;
        }
        if spells(first, &["modules", "worktrees"]) {
            // A submodule's name may have several parts, and a branch may be called `config`.
            let rest: Vec<_> = inside.skip(1).collect();
            let is_ref = |pair: &[&OsStr]| {
                pair[0] == "refs" && is_one_of(pair[1], &["heads", "tags", "remotes"])
            };
            let end = rest.windows(2).position(is_ref).unwrap_or(rest.len());
            if rest[..end].iter().any(|part| spells(part, GIT_CONTROLS)) {
                return true;
            }
        }
    }
    false
}

/// `.env`, `.envrc`, `.env.local`, `.env-prod` or `.env2`, but not `.environment.ts` or a template.
fn is_env_file(name: &OsStr) -> bool {
    let Some((start, rest)) = name.as_encoded_bytes().split_at_checked(4) else { return false };
    let mut words = rest.split(|byte| !byte.is_ascii_alphabetic());
    start.eq_ignore_ascii_case(b".env")
        && !SOURCE_ENDINGS.iter().any(|ending| ends_with(name, ending))
        && !rest.get(..4).is_some_and(|it| it.eq_ignore_ascii_case(b"iron") && rest.contains(&b'.'))
        && !words.any(|word| str::from_utf8(word).is_ok_and(|it| is_template(it.as_ref())))
}

/// `prod.env`, Terraform's state or variables, or a data file such as `secrets.yaml`, but not `secrets.py` or a template.
fn is_made_for_secrets(name: &OsStr) -> bool {
    let whole = name.as_encoded_bytes();
    let backup = BACKUP_ENDINGS.iter().find(|it| ends_with(name, it)).map_or(0, |it| it.len());
    let is = |part: &[u8], word: &str| part.eq_ignore_ascii_case(word.as_bytes());
    let mut parts = whole[..whole.len() - backup].rsplit(|byte| *byte == b'.');
    let (Some(ending), true) = (parts.next(), parts.clone().next().is_some()) else { return false };
    let names_secrets = |part: &[u8]| {
        let mut words = part.split(|byte| b"-_".contains(byte));
        let (first, second) = (words.next().unwrap_or_default(), words.clone().next());
        ["secret", "secrets", "credentials"].iter().any(|it| is(part, it))
            || is(first, "secrets")
            || words.next_back().is_some_and(|last| is(last, "secrets"))
            || (is(first, "client") && second.is_some_and(|it| is(it, "secret")))
    };
    let is_state = is(ending, "tfstate")
        || (ending.iter().all(u8::is_ascii_digit) && parts.clone().any(|it| is(it, "tfstate")));
    let is_data = || DATA_ENDINGS.iter().any(|it| is(ending, it));
    let is_variables = is_variables_file(&whole[..whole.len() - backup]);
    (is(ending, "env") || is_state || is_variables || (is_data() && parts.any(names_secrets)))
        && !is_template(name)
}

/// Whether `test`, which ignores the case of ASCII letters, holds for `name` or for its folded form.
fn in_any_form(name: &OsStr, test: impl Fn(&OsStr) -> bool) -> bool {
    test(name) || folded_unless_ascii(name).is_some_and(|it| test(it.as_os_str()))
}

/// Whether `name` is some spelling of one of `names`.
fn spells(name: &OsStr, names: &[&str]) -> bool {
    in_any_form(name, |it| is_one_of(it, names))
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
