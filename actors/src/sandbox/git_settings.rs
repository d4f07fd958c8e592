//! The user's git settings as a job gets them: resolved by git itself, and without credentials.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::scan::{Category, Scanner};
use serde::{Deserialize, Serialize};

use crate::os::Resolve;
use crate::workspace::git_command;

/// Sections that say how git works. Those that are left out hold logins or belong to other programs.
#[rustfmt::skip]
const SECTIONS: &[&str] = &[
    "add", "advice", "alias", "am", "apply", "author", "blame", "branch", "checkout", "clean", "clone", "commit",
    "committer", "core", "diff", "feature", "fetch", "filter", "format", "gc", "grep", "http", "i18n", "index",
    "init", "lfs", "log", "mailmap", "merge", "notes", "pack", "pretty", "protocol", "pull", "push", "rebase",
    "remote", "rerere", "revert", "safe", "stash", "status", "submodule", "tag", "transfer", "url", "user",
];

/// Keys that need a private key, a person, a daemon or a file that the job does not have.
#[rustfmt::skip]
const DROPPED_KEYS: &[&str] = &[
    "gpgsign", "forcesignannotated", "signingkey", "showsignature", "askpass", "sshcommand", "gitproxy", "proxy",
    "editor", "pager", "fsmonitor", "templatedir", "external", "splitindex", "storage",
];

/// The other keys of `http` hold headers, cookies and client certificates.
const HTTP_KEYS: &[&str] =
    &["sslcainfo", "sslcapath", "sslverify", "sslbackend", "version", "postbuffer"];

const IDENTITY_VARIABLES: &[&str] =
    &["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"];

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_HOOKS: usize = 64;

/// What stands in for the user's own git settings inside the sandbox.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GitSettings {
    /// A settings file with every include resolved.
    pub(super) text: String,
    /// The user's own ignore patterns.
    pub(super) ignore: Vec<u8>,
    /// Copies of the files that settings name, each with its key.
    pub(super) files: Vec<(String, Vec<u8>)>,
    /// Copies of the hooks in the user's `core.hooksPath`, by name.
    pub(super) hooks: Vec<(String, Vec<u8>)>,
    pub(super) variables: Vec<(String, String)>,
}

impl GitSettings {
    /// Asks git for the settings that hold in the workspace. Where there is no git, there are none.
    ///
    /// For a fresh copy, the user's and the system's settings are those that hold in its `original`,
    /// since an `includeIf "gitdir:..."` does not match the copy's path.
    pub(super) async fn read(boundary: &Boundary, original: Option<&Path>) -> io::Result<Self> {
        let mut listed = match list(boundary, boundary.workspace()).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            listed => listed?,
        };
        if let Some(original) = original.filter(|it| it.is_dir()) {
            let is_shared = |[scope, ..]: &Listed| scope == b"system" || scope == b"global";
            let shared = list(boundary, original).await?.into_iter().filter(is_shared);
            listed = shared.chain(listed.into_iter().filter(|it| !is_shared(it))).collect();
        }
        let mut settings = Self::from_listing(&listed, boundary);
        let value = |name: &&str| Some(((*name).to_owned(), env::var(name).ok()?));
        settings.variables = IDENTITY_VARIABLES.iter().filter_map(value).collect();
        Ok(settings)
    }

    fn from_listing(listing: &[Listed], boundary: &Boundary) -> Self {
        let home = boundary.rules().home.clone().unwrap_or_default();
        let config_home =
            env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
        let mut ignore = config_home.join("git/ignore");
        let mut files = vec![("core.attributesfile", config_home.join("git/attributes"))];
        let (mut settings, mut hooks, scanner) = (Self::default(), None, Scanner::default());

        for [scope, origin, entry] in listing {
            let entry = String::from_utf8_lossy(entry);
            let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
            let origin = origin.strip_prefix(b"file:").map(crate::os::path_of);
            // Git in the sandbox reads such a file by itself.
            let is_visible = |file: &Path| {
                let real = boundary.workspace().join(file).resolved();
                let is_readable = |it: PathBuf| boundary.check(&it, Access::Read).is_ok();
                file.is_relative() && !file.iter().any(|it| it == "..")
                    || file.starts_with("/etc")
                    || real.is_ok_and(is_readable)
            };
            // `git_command` sets the hooks' path on the command line.
            let is_ours = scope == b"command" && key == "core.hookspath";
            if is_ours || (scope != b"global" && origin.is_some_and(is_visible)) {
                continue;
            }
            let path = value.strip_prefix("~/").map_or(value.into(), |rest| home.join(rest));
            let is_elsewhere = path.is_absolute() && !path.starts_with(boundary.workspace());
            match key {
                "core.excludesfile" => ignore = boundary.workspace().join(path),
                "core.hookspath" if is_elsewhere => hooks = Some(path),
                "core.attributesfile" if is_elsewhere => files.push(("core.attributesfile", path)),
                "commit.template" if is_elsewhere => files.push(("commit.template", path)),
                _ if is_carried(key, value, &scanner) => settings.text += &written(key, value),
                _ => {}
            }
        }

        let copy = |path: &Path| {
            let real = path.resolved().ok()?;
            let is_small =
                real.metadata().is_ok_and(|it| it.is_file() && it.len() < MAX_FILE_BYTES);
            let is_private =
                boundary.conceals(&real) || real.ancestors().any(|it| boundary.is_sensitive(it));
            (is_small && !is_private).then(|| fs::read(real).ok())?
        };
        settings.ignore = copy(&ignore).unwrap_or_default();
        settings.files =
            files.iter().filter_map(|(key, it)| Some(((*key).to_owned(), copy(it)?))).collect();
        let hooks = hooks.iter().flat_map(fs::read_dir).flatten().flatten().take(MAX_HOOKS);
        let hook = |it: fs::DirEntry| Some((it.file_name().into_string().ok()?, copy(&it.path())?));
        settings.hooks = hooks.filter_map(hook).collect();
        settings
    }
}

/// The scope of one setting, the file that it comes from, and its key with its value.
type Listed = [Vec<u8>; 3];

/// Lists the settings that hold in `folder`, in the order in which git applies them.
async fn list(boundary: &Boundary, folder: &Path) -> io::Result<Vec<Listed>> {
    let mut git = tokio::process::Command::from(git_command(boundary, folder)?);
    git.args(["config", "--list", "--null", "--show-scope", "--show-origin"]).kill_on_drop(true);
    let listed = git.output().await?;
    if !listed.status.success() {
        // The job may have broken its repository, and must still be able to repair it.
        tracing::warn!(cause = %String::from_utf8_lossy(&listed.stderr), "git cannot read its settings");
    }
    let fields = Vec::from_iter(listed.stdout.split(|byte| *byte == 0).map(<[u8]>::to_vec));
    Ok(fields.as_chunks().0.to_vec())
}

fn is_carried(key: &str, value: &str, scanner: &Scanner) -> bool {
    let Some(((section, _), (start, name))) = key.split_once('.').zip(key.rsplit_once('.')) else {
        return false;
    };
    let subsection = start.split_once('.').map_or("", |it| it.1);
    let has_login = |text: &str| {
        let is_login = |url: url::Url| {
            url.password().is_some()
                || url.scheme().starts_with("http") && !url.username().is_empty()
        };
        text.split_whitespace().any(|word| url::Url::parse(word).is_ok_and(is_login))
    };
    // The sandbox has no ssh keys, so an address that works must not be turned into one for ssh.
    let needs_ssh = section == "url"
        && (subsection.starts_with("ssh:")
            || subsection.contains(':') && !subsection.contains("://"));
    let holds_secret = || {
        let text = format!("{subsection} {name} = {value}");
        scanner.find(&text).iter().any(|it| it.kind.category() == Category::Secret)
    };
    SECTIONS.contains(&section)
        && !DROPPED_KEYS.contains(&name)
        && (section != "http" || HTTP_KEYS.contains(&name))
        && !(needs_ssh || has_login(subsection) || has_login(value) || holds_secret())
}

/// One setting as a settings file has it.
pub(super) fn written(key: &str, value: &str) -> String {
    let quoted = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let (start, name) = key.rsplit_once('.').unwrap_or_default();
    let heading = match start.split_once('.') {
        Some((section, subsection)) => format!("{section} \"{}\"", quoted(subsection)),
        None => start.to_owned(),
    };
    format!("[{heading}]\n\t{name} = \"{}\"\n", quoted(value))
}
