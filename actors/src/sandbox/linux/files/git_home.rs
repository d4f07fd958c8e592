//! Puts the user's git settings where git in the sandbox finds them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::layout::{Layout, Visibility};
use super::masks::{IGNORE_FILE, Masks};
use crate::sandbox::git_settings::{GitSettings, written};
use crate::sandbox::linux::sys;

/// Installs `settings` for this process and its children, after the job's `HOME` and `TMPDIR` are set.
///
/// There are no `masks` where there are no namespaces.
pub(in crate::sandbox::linux) fn install_git(
    settings: &GitSettings,
    layout: &Layout,
    masks: Option<&mut Masks>,
) -> io::Result<()> {
    let set = |name: &str, value: &Path| sys::set_env(name.as_ref(), value.as_os_str());
    let home = std::env::var_os("HOME").ok_or(io::ErrorKind::NotFound)?;
    let (home, is_enclosed) = (Path::new(&home), masks.is_some());
    let folder = if is_enclosed { layout.spare()? } else { home }.join(".git-settings");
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
    if let Some(masks) = masks {
        masks.add_ignored(settings.ignore.clone())?;
        name("core.excludesfile", Path::new(IGNORE_FILE));
    } else {
        fs::write(folder.join("ignore"), &settings.ignore)?;
        name("core.excludesfile", &folder.join("ignore"));
    }
    settings.variables.iter().for_each(|(name, value)| set(name, value.as_ref()));

    let file = folder.join("config");
    match layout.visibility(home).filter(|_| is_enclosed) {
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
