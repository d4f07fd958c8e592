//! Projects whose build tool fetches what it needs by itself: Rust, Go, Java and `make`.

use flyball::Cache;

use super::mirrors;
use super::project::{ProjectFolder, is_program};

const MAVEN_CENTRAL: &[&str] = &["repo.maven.apache.org", "repo1.maven.org"];

pub(super) fn add_rust(folder: &mut ProjectFolder<'_>) {
    if !folder.has("Cargo.toml") {
        return;
    }
    folder.uses("Rust", &["index.crates.io", "static.crates.io"], &[Cache::Cargo]);
    mirrors::rust(folder);
    folder.needs("cargo");
    let is_workspace = folder.read("Cargo.toml").lines().any(|line| line.trim() == "[workspace]");
    folder.tests_with(if is_workspace { "cargo test --workspace" } else { "cargo test" });
    let subcommands = "test build check clippy fmt run doc nextest tree metadata fetch add update";
    folder.grants_each("cargo", subcommands);
}

pub(super) fn add_go(folder: &mut ProjectFolder<'_>) {
    if !folder.has("go.mod") {
        return;
    }
    // The proxy redirects to the last of these for large modules and for toolchains.
    let hosts = ["proxy.golang.org", "sum.golang.org", "storage.googleapis.com"];
    folder.uses("Go", &hosts, &[Cache::Go]);
    mirrors::go(folder);
    folder.needs("go");
    folder.tests_with("go test ./...");
    folder.grants_each("go", "test build vet run fmt generate list doc mod get version");
    folder.grants("gofmt");
}

pub(super) fn add_java(folder: &mut ProjectFolder<'_>) {
    let scripts = ["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"];
    if folder.has("pom.xml") {
        folder.uses("Maven", MAVEN_CENTRAL, &[Cache::Maven]);
        mirrors::maven(folder);
        let program = wrapper_or(folder, "mvnw", "mvn");
        folder.tests_with(&format!("{program} -B test"));
    } else if scripts.iter().any(|script| folder.has(script)) {
        folder.uses("Gradle", MAVEN_CENTRAL, &[Cache::Gradle]);
        // The plugin portal redirects to the second host.
        folder.project.hosts.add_public(&["plugins.gradle.org", "plugins-artifacts.gradle.org"]);
        if scripts.iter().any(|script| folder.read(script).contains("google()")) {
            folder.project.hosts.add_public(&["dl.google.com"]);
        }
        if folder.has("gradlew") {
            // The wrapper's download of Gradle is redirected to a release on GitHub.
            let hosts = ["services.gradle.org", "downloads.gradle.org", "github.com"];
            folder.project.hosts.add_public(&hosts);
        }
        mirrors::gradle(folder, &scripts);
        let program = wrapper_or(folder, "gradlew", "gradle");
        folder.tests_with(&format!("{program} test"));
    } else {
        return;
    }
    folder.needs("java");
    ["java", "javac"].into_iter().for_each(|program| folder.grants(program));
}

/// Grants `program` and the repository's wrapper for it, and gives the one to test with.
fn wrapper_or(folder: &mut ProjectFolder<'_>, wrapper: &str, program: &str) -> String {
    folder.grants(program);
    if !folder.has(wrapper) {
        folder.needs(program);
        return program.into();
    }
    let shell = if is_program(&folder.path.join(wrapper)) { "" } else { "sh " };
    let command = format!("{shell}./{wrapper}");
    folder.grants(&command);
    command
}

/// A Makefile gives the test command only if no toolchain has, since its targets often need more tools.
pub(super) fn add_make(folder: &mut ProjectFolder<'_>, has_tests: bool) {
    let Some(file) = ["GNUmakefile", "makefile", "Makefile"].into_iter().find(|it| folder.has(it))
    else {
        return;
    };
    folder.uses("make", &[], &[]);
    folder.grants("make");
    let text = folder.read(file);
    let rules = text.lines().filter(|line| !line.starts_with(['\t', '#']));
    let rules = rules.filter_map(|line| line.split_once(':'));
    let rules = rules.filter(|(targets, rest)| {
        !targets.contains('=') && !rest.trim_start_matches(':').starts_with('=')
    });
    let targets = Vec::from_iter(rules.flat_map(|(targets, _)| targets.split_whitespace()));
    let target = ["test", "check", "tests"].into_iter().find(|it| targets.contains(it));
    if let Some(target) = target.filter(|_| !has_tests) {
        folder.needs("make");
        folder.tests_with(&format!("make {target}"));
    }
}
