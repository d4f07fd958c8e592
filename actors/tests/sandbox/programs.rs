//! Ordinary programs work inside.

use std::path::Path;

use flyball_actors::sandbox::SandboxLevel;

use crate::site::{Site, succeeds};

pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
    let lists = [
        trials![devices_and_links_between_folders_work],
        trials![needs "cargo": cargo_builds_and_tests_a_project],
        trials![needs "python3": python_has_its_pools_threads_terminals_and_a_loopback],
        trials![needs "npm": npm_installs_and_runs_a_package],
        trials![needs "zsh": zsh_has_its_here_documents],
    ];
    lists.into_iter().flatten().collect()
}

/// Runs a line with the user's real home, where the toolchains are.
async fn output(mut site: Site, line: &str) -> String {
    site.rules.home = std::env::home_dir().and_then(|home| Path::canonicalize(&home).ok());
    succeeds(&site.worker(SandboxLevel::Full).await, line).await
}

async fn devices_and_links_between_folders_work() {
    let line = "ls > /dev/null && mkdir a b && head -qc 2 /dev/zero /dev/urandom > a/f && \
                ln a/f b/f && mv b/f /tmp/ && wc -c < /tmp/f";
    assert_eq!(output(Site::new(), line).await, "4\n");
}

async fn cargo_builds_and_tests_a_project() {
    let site = Site::new();
    site.put("Cargo.toml", "[package]\nname = 'sum'\nversion = '0.1.0'\nedition = '2021'");
    site.put("build.rs", r#"fn main() { println!("cargo:rustc-env=TWO=2") }"#);
    site.put("src/main.rs", r#"fn main() {} #[test] fn built() { assert_eq!(env!("TWO"), "2") }"#);
    let output = output(site, "cargo build && cargo test && cargo clean").await;
    assert!(output.contains("1 passed"), "{output}");
}

async fn python_has_its_pools_threads_terminals_and_a_loopback() {
    let site = Site::new();
    let script = "\
import asyncio, multiprocessing, os, socket
if __name__ == '__main__':
    for way in ('fork', 'spawn', 'forkserver'):
        with multiprocessing.get_context(way).Pool(2) as pool:
            print(pool.map(abs, [-4]))
    print(asyncio.run(asyncio.to_thread(abs, -5)), os.isatty(os.openpty()[1]))
    server = socket.create_server(('localhost', 0))
    socket.create_connection(server.getsockname())
";
    site.put("all.py", script);
    assert_eq!(output(site, "python3 all.py").await, "[4]\n[4]\n[4]\n5 True\n");
}

async fn npm_installs_and_runs_a_package() {
    let site = Site::new();
    site.put("package.json", r#"{"scripts": {"test": "node -p \"require('dep')\""}}"#);
    site.put("dep/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
    site.put("dep/index.js", "module.exports = 6 * 7");
    let line = "export npm_config_offline=true npm_config_update_notifier=false; \
                npm install -s --install-links ./dep && npm test -s";
    assert_eq!(output(site, line).await, "42\n");
}

async fn zsh_has_its_here_documents() {
    assert_eq!(output(Site::new(), "zsh -c 'wc -c <<< hi'").await, "3\n");
}
