//! Programs on `PATH`, outside the system's folders.

use std::os::unix::fs::symlink;

use super::{put_program, results, shell};
use crate::site::Site;

/// Runs `line` with these folders of the home folder on `PATH`.
fn output(site: &Site, folders: &[&str], line: &str) -> String {
    let own = folders.iter().map(|it| format!("{}/home/{it}:", site.root().display()));
    let path = own.collect::<String>() + "/usr/bin:/bin";
    results(site, "", &[("PATH", &path)], &[shell(line)]).remove(0)
}

fn link(site: &Site, path: &str, target: &str) {
    let path = site.root().join("home").join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(target, path).unwrap();
}

/// Creates a program that prints the file `data`, relative to the program's real location.
fn reader(site: &Site, program: &str, data: &str) {
    let text = format!("#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/{data}\"");
    put_program(site, &format!("../home/{program}"), &text);
    let (folder, name) = program.rsplit_once('/').unwrap();
    site.put(&format!("../home/{folder}/{data}"), format!("{name} "));
}

#[test]
fn a_program_runs_with_the_files_beside_it_and_behind_its_links() {
    let site = Site::new();
    reader(&site, ".conda/envs/dev/bin/a", "../etc/data");
    site.put("../home/.conda/envs/dev/conda-meta/history", "");
    reader(&site, "sdk/go/bin/b", "../src/data");
    site.put("../home/sdk/go/pkg/tool/compile", "");
    reader(&site, "tools/gradle-8/bin/c", "../lib/data");
    link(&site, "tools/current", "gradle-8");
    reader(&site, "apps/d/d", "data/more");
    link(&site, "alternatives/d", "../apps/d/d");
    link(&site, "bin/d", "../alternatives/d");
    reader(&site, "js/node_modules/e/bin/e", "../../dependency/data");
    link(&site, ".local/bin/e", "../../js/node_modules/e/bin/e");
    reader(&site, "scripts/f", "data");
    link(&site, "venvs/g/bin/sh", "/bin/sh");
    site.put("../home/venvs/g/pyvenv.cfg", "g");
    let script =
        format!("#!{}/home/venvs/g/bin/sh\ncat ~/venvs/g/pyvenv.cfg", site.root().display());
    put_program(&site, "../home/bin/g", &script);

    let folders =
        [".conda/envs/dev/bin", "sdk/go/bin", "tools/current/bin", "bin", ".local/bin", "scripts"];
    let said = output(&site, &folders, "a; b; c; d; e; f; g");
    assert!(said.contains("a b c d e f g\n[exit status 0]"), "{said}");
}

#[test]
fn nothing_private_is_opened_with_a_program() {
    let site = Site::new();
    #[rustfmt::skip]
    let private = [
        "notes", "share/notes", "Downloads/tax", ".local/share/app/data", ".fly/config.yml", ".own/token",
        "project/plan", "project/bin/.env", "src/tool/deep/er/id_rsa", "src/tool/.git/config", "go/src/own.go",
        "env/.condarc", ".ssh/config", "diary/today",
    ];
    private.iter().for_each(|it| site.put(&format!("../home/{it}"), "token: walnut"));
    site.put("../home/src/tool/server.pem", "-----BEGIN CERTIFICATE-----\nPRIVATE KEY walnut");
    site.put("../home/env/conda-meta/history", "");
    let programs = [
        "a",
        "bin/b",
        "Downloads/c",
        ".local/bin/d",
        ".fly/bin/e",
        ".own/f",
        "project/bin/g",
        "src/tool/h",
        "go/bin/i",
        "env/bin/j",
        ".ssh/k",
    ];
    for program in programs {
        put_program(&site, &format!("../home/{program}"), "#!/bin/sh\nprintf %s \"${0##*/}\"");
    }
    link(&site, "bin/h", "../src/tool/h");
    link(&site, "bin/k", "../.ssh/k");
    link(&site, "bin/today", "../diary/today");
    let folders = [
        "",
        "bin",
        "Downloads",
        ".local/bin",
        ".fly/bin",
        ".own",
        "project/bin",
        "go/bin",
        "env/bin",
    ];
    let said = output(
        &site,
        &folders,
        "a; b; c; d; e; f; g; h; i; j; k 2>&-; echo; grep -Rls walnu[t] ~; echo end",
    );
    assert!(said.contains("abcdefghij\nend\n"), "{said}");
}

#[test]
fn a_link_that_the_job_can_write_opens_nothing() {
    let site = Site::new();
    reader(&site, "private/run", "data");
    std::fs::create_dir(site.workspace().join("bin")).unwrap();
    symlink("../../home/private/run", site.workspace().join("bin/run")).unwrap();
    link(&site, "bin/run", "../../work/bin/run");
    let said = output(&site, &["../work/bin", "bin"], "cat ~/private/data");
    assert!(said.contains("No such file"), "{said}");
}
