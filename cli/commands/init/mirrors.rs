//! Finds the registries that the user's settings and the repository's files name.

use std::env;
use std::path::{Path, PathBuf};

use super::hosts::HostSource;
use super::hosts::HostSource::{Repository, User};
use super::project::{ProjectFolder, names_in};

/// The path in `variable`, or else `default` in the home folder.
fn user_path(variable: &str, default: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).filter(|it| !it.is_empty());
    named.map(PathBuf::from).or_else(|| at_home(default))
}

fn at_home(path: &str) -> Option<PathBuf> {
    Some(env::home_dir()?.join(path))
}

fn in_config(path: &str) -> Option<PathBuf> {
    Some(user_path("XDG_CONFIG_HOME", ".config")?.join(path))
}

/// Adds the hosts in each variable whose name, in capitals, `is_wanted`.
fn from_variables(folder: &mut ProjectFolder<'_>, is_wanted: impl Fn(&str) -> bool) {
    for (name, value) in env::vars_os() {
        if is_wanted(&name.to_string_lossy().to_uppercase()) {
            folder.project.hosts.add_urls(&value.to_string_lossy(), User);
        }
    }
}

/// Adds the hosts on each line that has one of `keys`, in lower case, before its first address. A
/// line that starts with an address continues the line before it.
fn from_lines(
    folder: &mut ProjectFolder<'_>,
    files: impl IntoIterator<Item = impl AsRef<Path>>,
    keys: &[&str],
    source: HostSource,
) {
    for file in files {
        let (text, mut is_wanted) = (folder.read(file).replace("\\:", ":"), false);
        let is_comment = |line: &&str| line.starts_with(['#', ';']) || line.starts_with("//");
        for line in text.lines().map(str::trim).filter(|line| !is_comment(line)) {
            let line = line.split(" #").next().unwrap_or(line);
            let start = ["https://", "http://"].iter().filter_map(|it| line.find(it)).min();
            let key = line[..start.unwrap_or(line.len())].to_lowercase();
            if !key.trim_matches(['"', '\'']).is_empty() {
                is_wanted = keys.iter().any(|it| key.contains(it)) && !key.contains("publish");
            }
            if is_wanted {
                folder.project.hosts.add_urls(line, source);
            }
        }
    }
}

/// Adds the `<url>` of each mirror and repository in a file of Maven's.
fn from_maven_file(folder: &mut ProjectFolder<'_>, file: &Path, source: HostSource) {
    let without = |text: &str, open: &str, close: &str| {
        let mut parts = text.split(open);
        let first = parts.next().unwrap_or_default();
        let rest = parts.filter_map(|part| Some(part.split_once(close)?.1));
        [first].into_iter().chain(rest).collect::<String>()
    };
    let text = without(&folder.read(file), "<!--", "-->");
    let text = without(&text, "<distributionManagement>", "</distributionManagement>");
    for element in ["mirror", "repository", "pluginRepository"] {
        for part in text.split(&format!("<{element}>")).skip(1) {
            let inside = part.split(&format!("</{element}>")).next().unwrap_or_default();
            let url = inside.split_once("<url>").and_then(|(_, rest)| rest.split_once("</url>"));
            if let Some((url, _)) = url.filter(|_| !inside.contains("<blocked>true")) {
                folder.project.hosts.add_urls(url, source);
            }
        }
    }
}

pub(super) fn python(
    folder: &mut ProjectFolder<'_>,
    pyproject: &toml::Value,
    requirements: &[String],
) {
    from_variables(folder, |name| {
        (name.starts_with("PIP_") || name.starts_with("UV_"))
            && ["INDEX", "INDEX_URL", "FIND_LINKS"].iter().any(|end| name.ends_with(end))
    });
    let own = [
        user_path("PIP_CONFIG_FILE", ".pip/pip.conf"),
        user_path("UV_CONFIG_FILE", ".config/uv/uv.toml"),
        in_config("pip/pip.conf"),
        in_config("uv/uv.toml"),
    ];
    let system = ["/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/uv/uv.toml"].map(PathBuf::from);
    let keys = ["index", "url", "find-links", "find_links"];
    from_lines(folder, own.into_iter().flatten().chain(system), &keys, User);
    from_lines(
        folder,
        ["uv.toml", "uv.lock", "poetry.lock"],
        &["url", "registry", "git"],
        Repository,
    );
    from_lines(folder, requirements, &["-", "@", "git+"], Repository);
    for (tool, key) in
        [("uv", "index"), ("uv", "index-url"), ("uv", "extra-index-url"), ("poetry", "source")]
    {
        if let Some(named) = pyproject.get("tool").and_then(|it| it.get(tool)?.get(key)) {
            folder.project.hosts.add_urls(&named.to_string(), Repository);
        }
    }
}

pub(super) fn node(folder: &mut ProjectFolder<'_>) {
    from_variables(folder, |name| {
        ["NPM_CONFIG_", "YARN_", "COREPACK_", "PNPM_"].iter().any(|start| name.starts_with(start))
            && name.contains("REGISTRY")
    });
    let own = [
        user_path("NPM_CONFIG_USERCONFIG", ".npmrc"),
        user_path("npm_config_userconfig", ".npmrc"),
        at_home(".yarnrc"),
        at_home(".yarnrc.yml"),
        in_config("pnpm/rc"),
    ];
    from_lines(folder, own.into_iter().flatten(), &["registry"], User);
    from_lines(folder, [".npmrc", ".yarnrc", ".yarnrc.yml"], &["registry"], Repository);
    let locks = ["package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml"];
    from_lines(folder, locks, &["resolved", "resolution"], Repository);
}

pub(super) fn rust(folder: &mut ProjectFolder<'_>) {
    from_variables(folder, |name| {
        name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX")
    });
    let keys = ["registry", "index"];
    if let Some(home) = user_path("CARGO_HOME", ".cargo") {
        from_lines(folder, [home.join("config.toml"), home.join("config")], &keys, User);
        // An index says where its crates are downloaded from, and cargo keeps that answer.
        let indexes = home.join("registry/index");
        for name in names_in(&indexes) {
            let text = folder.read(indexes.join(name).join("config.json"));
            let config: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
            let downloads = config["dl"].as_str().filter(|it| !it.contains("//static.crates.io/"));
            folder.project.hosts.add_urls(downloads.unwrap_or_default(), User);
        }
    }
    from_lines(folder, [".cargo/config.toml", ".cargo/config"], &keys, Repository);
    // The lock file names crates.io by its old index on GitHub, which cargo does not fetch.
    let lock = folder.read("Cargo.lock");
    for line in
        lock.lines().filter(|it| it.starts_with("source") && !it.contains("crates.io-index"))
    {
        folder.project.hosts.add_urls(line, Repository);
    }
    from_lines(folder, ["Cargo.toml"], &["git =", "git="], Repository);
}

pub(super) fn go(folder: &mut ProjectFolder<'_>) {
    from_variables(folder, |name| matches!(name, "GOPROXY" | "GOSUMDB"));
    let file = env::var_os("GOENV").map(PathBuf::from).or_else(|| in_config("go/env"));
    from_lines(folder, file, &["goproxy", "gosumdb"], User);
}

pub(super) fn maven(folder: &mut ProjectFolder<'_>) {
    from_variables(folder, |name| name == "MVNW_REPOURL");
    if let Some(settings) = at_home(".m2/settings.xml") {
        from_maven_file(folder, &settings, User);
    }
    from_maven_file(folder, "pom.xml".as_ref(), Repository);
    from_lines(folder, [".mvn/wrapper/maven-wrapper.properties"], &["url"], Repository);
}

pub(super) fn gradle(folder: &mut ProjectFolder<'_>, scripts: &[&str]) {
    if let Some(home) = user_path("GRADLE_USER_HOME", ".gradle") {
        let more = names_in(&home.join("init.d")).into_iter().map(|it| format!("init.d/{it}"));
        let names = ["init.gradle".into(), "init.gradle.kts".into()].into_iter().chain(more);
        from_lines(folder, names.map(|name| home.join(name)), &["url", "maven"], User);
    }
    for script in scripts {
        // Only a `maven` block or call names a repository. Other addresses are licences and home pages.
        for part in folder.read(script).split("maven").skip(1).map(str::trim_start) {
            let close = if part.starts_with('{') { '}' } else { ')' };
            if part.starts_with(['{', '(']) {
                let inside = part.split(close).next().unwrap_or_default();
                folder.project.hosts.add_urls(inside, Repository);
            }
        }
    }
    from_lines(folder, ["gradle/wrapper/gradle-wrapper.properties"], &["url"], Repository);
}
