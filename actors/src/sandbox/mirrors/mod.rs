//! The user's package mirrors and certificate settings, without their credentials.
//!
//! The runtime reads them as each worker starts, and the worker puts the copies in the job's home folder.

mod address;
mod formats;
mod maven;
mod variables;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flyball_policies::boundary::Boundary;
use flyball_policies::isolation::SandboxLevel;
use serde::{Deserialize, Serialize};

use self::formats::Copied;
use crate::os::Resolve;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Where the copies of these settings go, from the home folder.
pub(super) const CARGO_SETTINGS: &str = ".cargo/config.toml";
pub(super) const NPM_SETTINGS: &str = ".npmrc";

/// What a worker gets of the user's settings for package managers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mirrors {
    pub(super) variables: Vec<(String, String)>,
    /// The text of each settings file, after its path from the home folder.
    pub(super) files: Vec<(String, String)>,
    /// The files and folders of certificates that the settings name.
    pub(super) certificates: Vec<String>,
}

type SettingsFilter = fn(&str, &mut Vec<String>) -> Copied;

impl Mirrors {
    /// Reads this process's variables, and the settings files that the boundary does not conceal.
    pub(super) fn read(boundary: &Boundary, level: SandboxLevel) -> Self {
        let mut mirrors = Self::default();
        for (name, value) in std::env::vars_os() {
            let Some((name, value)) = name.to_str().zip(value.to_str()) else { continue };
            let mut value = variables::carried(name, value, &mut mirrors.certificates);
            if level == SandboxLevel::Full {
                value = value.map(|value| variables::behind_proxy(name, value));
            }
            mirrors.variables.extend(value.map(|value| (name.to_owned(), value)));
        }
        let Some(home) = boundary.rules().home.clone().or_else(|| path_in("HOME")) else {
            return mirrors;
        };
        for (place, source, format) in settings_files(&home) {
            let Some(source) = source.resolved().ok().filter(|it| !boundary.conceals(it)) else {
                continue;
            };
            let text = read_small(&source).map_err(|error| error.to_string());
            match text.and_then(|text| format(&text, &mut mirrors.certificates)) {
                Ok(copy) if copy.is_empty() => {}
                Ok(copy) => mirrors.files.push((place.to_owned(), copy)),
                Err(why) => {
                    tracing::warn!(file = %source.display(), why, "commands do not get these settings");
                }
            }
        }
        mirrors
    }
}

/// The addresses of the mirrors that the user has set for npm, pip and uv.
pub fn package_mirrors(boundary: &Boundary) -> Vec<url::Url> {
    let Mirrors { variables, files, .. } = Mirrors::read(boundary, SandboxLevel::Process);
    let is_wanted =
        |name: &str| ["npm", "pip", "uv"].iter().any(|it| name.to_lowercase().contains(it));
    let texts = variables.into_iter().chain(files).filter(|(name, _)| is_wanted(name));
    let addresses = |text: &str| {
        let words = text.split(|it: char| it.is_whitespace() || "\"',=".contains(it));
        Vec::from_iter(words.filter(|it| it.starts_with("http")).filter_map(|it| it.parse().ok()))
    };
    texts.flat_map(|(_, text)| addresses(&text)).collect()
}

/// Where each copy goes, where its program reads the original, and how that is copied.
fn settings_files(home: &Path) -> Vec<(&'static str, PathBuf, SettingsFilter)> {
    let or = |variable, default: PathBuf| path_in(variable).unwrap_or(default);
    let config = or("XDG_CONFIG_HOME", home.join(".config"));
    let npm = or("npm_config_userconfig", or("NPM_CONFIG_USERCONFIG", home.join(NPM_SETTINGS)));
    // Cargo prefers the older name if both files exist.
    let cargo = or("CARGO_HOME", home.join(".cargo")).join("config");
    let cargo = if cargo.is_file() { cargo } else { cargo.with_extension("toml") };
    let gradle = or("GRADLE_USER_HOME", home.join(".gradle")).join("gradle.properties");
    let mut files: Vec<(_, _, SettingsFilter)> = vec![
        (".config/uv/uv.toml", or("UV_CONFIG_FILE", config.join("uv/uv.toml")), formats::uv),
        (NPM_SETTINGS, npm, formats::npm),
        (".config/pnpm/rc", config.join("pnpm/rc"), formats::npm),
        (".config/pnpm/auth.ini", config.join("pnpm/auth.ini"), formats::npm),
        (".yarnrc", home.join(".yarnrc"), formats::yarn_classic),
        (".yarnrc.yml", home.join(".yarnrc.yml"), formats::yarn),
        (CARGO_SETTINGS, cargo, formats::cargo),
        (".config/go/env", or("GOENV", config.join("go/env")), formats::go),
        (".m2/settings.xml", home.join(".m2/settings.xml"), maven::maven),
        (".gradle/gradle.properties", gradle, formats::gradle),
    ];
    // pip reads none of the user's files if this variable names one that exists.
    match path_in("PIP_CONFIG_FILE").filter(|it| it.exists()) {
        Some(named) => files.push((".config/pip/pip.conf", named, formats::pip)),
        None => {
            files.push((".pip/pip.conf", home.join(".pip/pip.conf"), formats::pip));
            files.push((".config/pip/pip.conf", config.join("pip/pip.conf"), formats::pip));
        }
    }
    files
}

fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The text of a regular file of up to 1 MiB. Anything else, such as `/dev/null`, counts as empty.
pub(super) fn read_small(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if path.metadata()?.is_file() {
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether this is a toolchain's own settings file, such as a conda environment's, with a credential in it.
pub(super) fn holds_credentials(path: &Path) -> bool {
    let Ok(text) = read_small(path) else { return false };
    if path.ends_with("settings.xml") {
        return maven::holds_credentials(&text);
    }
    let is_secret = |line: &str| {
        let lower = line.to_lowercase();
        let words = ["token", "password", "secret", "_auth", "_key", "/t/"];
        words.iter().any(|it| lower.contains(it))
            || address::without_credentials(line).is_none_or(|it| it != line)
    };
    text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])).any(is_secret)
}
