//! Projects with a `package.json`, under npm, pnpm or Yarn.

use flyball::Cache;
use serde_json::Value;

use super::mirrors;
use super::project::ProjectFolder;

pub(super) fn add(folder: &mut ProjectFolder<'_>) {
    if !folder.has("package.json") {
        return;
    }
    let package = serde_json::from_str(&folder.read("package.json")).unwrap_or_else(|error| {
        folder.note(format!("package.json was left out, since it is not JSON: {error}."));
        Value::Null
    });
    let declared = package["packageManager"].as_str().and_then(|it| it.split('@').next());
    let manager = match declared {
        Some(manager @ ("npm" | "pnpm" | "yarn")) => manager,
        _ if folder.has("pnpm-lock.yaml") => "pnpm",
        _ if folder.has("yarn.lock") => "yarn",
        _ => "npm",
    };
    // A package with native code downloads Node's headers from nodejs.org.
    folder.uses("Node", &["registry.npmjs.org", "nodejs.org"], &[Cache::Npm]);
    if manager == "yarn" {
        folder.project.hosts.add_public(&["registry.yarnpkg.com", "repo.yarnpkg.com"]);
    }
    mirrors::node(folder);
    folder.needs(manager);

    let kinds = ["dependencies", "devDependencies", "workspaces"];
    let is_filled = |it: &Value| it.as_object().map_or(it.is_array(), |it| !it.is_empty());
    if kinds.iter().any(|kind| is_filled(&package[kind])) || folder.has("pnpm-workspace.yaml") {
        let install = despite_git_hooks(install_command(folder, manager), &package["scripts"]);
        folder.sets_up_with(&format!("(test -d node_modules || {install})"));
    }
    // `npm init` writes a test script that only fails.
    let script = package["scripts"]["test"].as_str().filter(|it| !it.contains("no test specified"));
    if script.is_some() {
        folder.tests_with(&format!("{manager} test"));
    }
    folder.grants_each(manager, "test run install exec");
    folder.grants_each(manager, if manager == "npm" { "ci ls" } else { "add why" });
    ["node", "npx"].into_iter().for_each(|program| folder.grants(program));
}

/// Installs the dependencies, and neither changes a lock file nor makes one.
fn install_command(folder: &mut ProjectFolder<'_>, manager: &str) -> &'static str {
    match manager {
        "pnpm" if folder.has("pnpm-lock.yaml") => "pnpm install --frozen-lockfile",
        "pnpm" => "pnpm install --no-lockfile",
        // Only the lock files of Yarn 2 and later have this section.
        "yarn" if folder.read("yarn.lock").contains("\n__metadata:") => "yarn install --immutable",
        "yarn" if folder.has("yarn.lock") => "yarn install --frozen-lockfile",
        "yarn" => "yarn install",
        _ if folder.has("package-lock.json") || folder.has("npm-shrinkwrap.json") => "npm ci",
        _ => "npm install --no-package-lock",
    }
}

/// Makes `install` pass although one of the package's own scripts sets up git hooks, which the sandbox refuses.
fn despite_git_hooks(install: &str, scripts: &Value) -> String {
    let names = ["preinstall", "install", "postinstall", "prepare", "postprepare"];
    let scripts = Vec::from_iter(names.iter().filter_map(|name| scripts[name].as_str()));
    if scripts.is_empty() {
        return install.into();
    }
    // `git config` then writes to a scratch file, and the rest of the script still runs.
    let first = format!("GIT_CONFIG=$(mktemp) {install}");
    let scripts = scripts.join(" ").to_lowercase();
    if !["hook", "husky", "pre-commit"].iter().any(|word| scripts.contains(word)) {
        return first;
    }
    // A script that writes to `.git/hooks` still fails. It runs after the dependencies are built, so a
    // second install without scripts only confirms that they are there. `npm ci` would remove them.
    match install {
        "npm ci" => format!("{first} || npm install --no-save --ignore-scripts"),
        "yarn install --immutable" => format!("{first} || {install} --mode=skip-build"),
        _ => format!("{first} || {install} --ignore-scripts"),
    }
}
