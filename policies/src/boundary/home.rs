//! The places in the home folder that hold credentials or run at login.
//!
//! Every system has all the lists, since one system can mount another's home folder.

use std::path::Path;

use crate::spelling::Spelling;

/// Sensitive in the home folder. A project's file of the same name holds its build settings.
#[rustfmt::skip]
pub(super) const SECRET_AT_HOME: &[&str] = &[
    ".npmrc", ".yarnrc.yml", ".m2/settings.xml", ".gradle/gradle.properties", ".config/git/credentials",
    ".cache/huggingface/token", ".local/share/keyrings", ".mozilla", ".config/chromium", ".config/google-chrome",
    ".bash_history", ".zsh_history",
    // macOS
    ".bash_sessions", ".zsh_sessions", "Library/Keychains", "Library/Cookies", "Library/Safari",
    "Library/Containers/com.apple.Safari", "Library/Application Support/Google/Chrome",
    "Library/Application Support/Chromium", "Library/Application Support/Microsoft Edge",
    "Library/Application Support/BraveSoftware", "Library/Application Support/Firefox",
    "Library/Application Support/doctl", "Library/Application Support/glab-cli", "Library/Application Support/sops",
    // Windows
    "AppData/Local/Microsoft/Credentials", "AppData/Local/Microsoft/Vault", "AppData/Roaming/Microsoft/Credentials",
    "AppData/Roaming/Microsoft/Vault", "AppData/Roaming/Microsoft/Protect", "AppData/Roaming/Microsoft/Crypto",
    "AppData/Roaming/Microsoft/Windows/PowerShell/PSReadLine", "AppData/Local/Google/Chrome/User Data",
    "AppData/Local/Chromium/User Data", "AppData/Local/Microsoft/Edge/User Data", "AppData/Local/BraveSoftware",
    "AppData/Roaming/Mozilla", "AppData/Roaming/gcloud", "AppData/Roaming/GitHub CLI", "AppData/Roaming/gnupg",
    "AppData/Roaming/doctl", "AppData/Roaming/rclone", "AppData/Roaming/sops", "AppData/Roaming/terraform.rc",
    "AppData/Roaming/postgresql/pgpass.conf", "AppData/Roaming/NuGet/NuGet.Config", "NTUSER.DAT",
];

#[rustfmt::skip]
pub(super) const RUN_AT_LOGIN: &[&str] = &[
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".zshrc", ".zshenv", ".zprofile",
    ".zlogin", ".config/fish", ".config/autostart", ".config/systemd", ".gitconfig", ".config/git",
    ".config/powershell",
    // macOS
    "Library/LaunchAgents", "Library/Preferences/com.apple.loginwindow.plist",
    // Windows
    "AppData/Roaming/Microsoft/Windows/Start Menu/Programs/Startup", "Documents/PowerShell",
    "Documents/WindowsPowerShell", "OneDrive/Documents/PowerShell", "OneDrive/Documents/WindowsPowerShell",
];

/// Where macOS and Windows keep what Linux keeps in dot folders.
const SETTINGS_FOLDERS: &[&str] = &["Library", "AppData"];
const TEMPORARY_FOLDERS: &[&str] = &["AppData/Local/Temp"];

/// The user's home folder, if it is known.
#[derive(Clone, Copy, Default)]
pub(super) struct Home<'a> {
    pub(super) folder: Option<&'a Path>,
    pub(super) spelling: Spelling,
}

impl Home<'_> {
    /// Whether this path is itself a place where credentials are kept.
    pub(super) fn keeps_secrets_at(self, path: &Path) -> bool {
        self.holds(path, |rest| self.depths(rest, SECRET_AT_HOME).any(|below| below == 0))
    }

    /// Whether the user's shell, desktop or git takes commands from this path.
    pub(super) fn runs_at_login(self, path: &Path) -> bool {
        self.holds(path, |rest| self.is_in(rest, RUN_AT_LOGIN))
    }

    /// Whether this path lies among the settings in the home folder, and not in a workspace there.
    pub(super) fn is_setting(self, path: &Path, workspace: &Path) -> bool {
        let is_setting = |rest: &Path| {
            rest.as_os_str().as_encoded_bytes().starts_with(b".")
                || (self.is_in(rest, SETTINGS_FOLDERS) && !self.is_in(rest, TEMPORARY_FOLDERS))
                || self.is_in(rest, SECRET_AT_HOME)
        };
        let is_home = |folder| self.holds(folder, |rest| rest.as_os_str().is_empty());
        self.holds(path, is_setting)
            && (is_home(workspace) || !path.starts_with(workspace) || workspace.parent().is_none())
    }

    /// Whether `path` lies in the home folder, and its folded rest passes `test`.
    fn holds(self, path: &Path, test: impl Fn(&Path) -> bool) -> bool {
        self.folder.is_some_and(|home| {
            self.spelling.fold(path).strip_prefix(self.spelling.fold(home)).is_ok_and(test)
        })
    }

    fn is_in(self, rest: &Path, places: &[&str]) -> bool {
        self.depths(rest, places).next().is_some()
    }

    /// For each of `places` that holds `rest`, how many levels below it `rest` lies.
    fn depths(self, rest: &Path, places: &[&str]) -> impl Iterator<Item = usize> {
        let first = rest.iter().next().unwrap_or_default().as_encoded_bytes();
        // This rules out most places before any is split into its parts.
        let may_hold = move |place: &&&str| {
            place.as_bytes().get(..first.len()).is_some_and(|it| it.eq_ignore_ascii_case(first))
        };
        places.iter().filter(may_hold).filter_map(move |place| {
            Some(rest.strip_prefix(self.spelling.fold(Path::new(place))).ok()?.iter().count())
        })
    }
}
