//! Puts the user's git settings where git in the sandbox finds them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::layout::{Layout, Visibility};
use crate::sandbox::environment::Variables;
use crate::sandbox::git_settings::{GitSettings, written};

/// Installs `settings` for the processes that get `env`, which has the job's `HOME`.
///
/// There is a `layout` where the job has a file tree of its own. Without an `ignore_file` that the
/// sandbox keeps, git gets a copy of the user's.
pub(in crate::sandbox) fn install_git(
    settings: &GitSettings,
    layout: Option<&Layout>,
    ignore_file: Option<&Path>,
    env: &mut Variables,
) -> io::Result<()> {
    let home = PathBuf::from(env.get(OsStr::new("HOME")).ok_or(io::ErrorKind::NotFound)?);
    let mut set = |name: &str, value: &Path| drop(env.insert(name.into(), value.into()));
    let folder = layout.map_or(Ok(&*home), |it| it.spare())?.join(".git-settings");
    fs::create_dir_all(folder.join("hooks"))?;

    let mut text = settings.text.clone();
    let mut name = |key: &str, path: &Path| text += &written(key, &path.to_string_lossy());
    for (key, content) in &settings.files {
        fs::write(folder.join(key), content)?;
        name(key, &folder.join(key));
    }
    for (hook, content) in &settings.hooks {
        let mut options = File::options();
        options.write(true).create_new(true).mode(0o755);
        options.open(folder.join("hooks").join(hook))?.write_all(content)?;
    }
    if !settings.hooks.is_empty() {
        name("core.hookspath", &folder.join("hooks"));
    }
    if let Some(file) = ignore_file {
        name("core.excludesfile", file);
    } else {
        fs::write(folder.join("ignore"), &settings.ignore)?;
        name("core.excludesfile", &folder.join("ignore"));
    }
    settings.variables.iter().for_each(|(name, value)| set(name, value.as_ref()));

    let file = folder.join("config");
    match layout.and_then(|it| it.visibility(&home)) {
        None | Some(Visibility::Private) => fs::write(home.join(".gitconfig"), text),
        // The user's own settings are in sight, and the system's give way to them.
        Some(Visibility::Write) => {
            set("GIT_CONFIG_SYSTEM", &file);
            fs::write(file, written("include.path", "/etc/gitconfig") + &text)
        }
        Some(_) => {
            set("GIT_CONFIG_GLOBAL", &file);
            fs::write(file, text)
        }
    }
}

/// The lines of an ignore file that name `path` in each repository from `root` down.
pub(in crate::sandbox) fn ignore_patterns(
    path: &Path,
    root: &Path,
) -> impl Iterator<Item = Vec<u8>> {
    let is_top =
        move |above: &&Path| *above == root || fs::exists(above.join(".git")).unwrap_or(false);
    path.ancestors().skip(1).filter(is_top).map(|top| {
        let mut pattern = vec![b'/'];
        for byte in path.strip_prefix(top).unwrap_or(path).as_os_str().as_encoded_bytes() {
            match byte {
                b'\n' | b'\r' => pattern.push(b'?'),
                b'*' | b'?' | b'[' | b'\\' | b' ' => pattern.extend([b'\\', *byte]),
                _ => pattern.push(*byte),
            }
        }
        pattern
    })
}
