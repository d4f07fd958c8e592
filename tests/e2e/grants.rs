//! What a grant of a command covers, what a refusal says, and what `suggest` makes of commands.

use crate::mock::Server;
use crate::site::Site;
use crate::undo::shell;

/// Runs `lines` as the job `j`, with nobody to approve any, and gives their results.
fn run(site: &Site, settings: &str, lines: &[&str]) -> Vec<String> {
    let server = Server::playing(Vec::from_iter(lines.iter().map(|line| shell(line))));
    site.job_file(
        &server.model(),
        &format!("approval = {{ timeout = '0s', on_timeout = 'deny' }}\n{settings}"),
    );
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    server.results()
}

fn granting(command: &str) -> String {
    format!(
        "policy = {{ tier = 'automation', grants = [{{ tool = 'shell', command = '{command}' }}] }}"
    )
}

const ANY: &str = "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }";

#[test]
fn companion_commands_run_and_a_refusal_names_the_part_and_the_grants() {
    let site = Site::new();
    site.put("web/walnut", "");
    let said = run(&site, &granting("ls"), &["cd web && ls 2>&1 | tail -20", "ls && touch made"]);
    assert!(said[0].contains("walnut"), "{said:?}");
    assert!(
        said[1].contains("No grant covers `touch made`") && said[1].contains("`ls`"),
        "{said:?}"
    );
    assert_eq!(site.read("made"), None);
}

#[test]
fn a_grant_to_remove_one_folder_removes_no_other_by_any_way() {
    let site = Site::new();
    site.sh("mkdir -p build src/build src/deep; touch build/a src/build/a; ln -s src/deep link");
    let lines = [
        "rm -r build src",
        "cd src && rm -r build",
        "cd link && rm -r ../build",
        "cd src && rm -r ../build",
    ];
    let said = run(&site, &granting("rm -r build"), &lines);
    assert!(said[..3].iter().all(|it| it.contains("No grant covers")), "{said:?}");
    assert_eq!((site.read("build/a"), site.read("src/build/a")), (None, Some(String::new())));
    std::fs::remove_file(site.workspace().join("link")).unwrap();
    assert_eq!(site.flyball(&["replay", "j", "--json"]).exits(0).out, "");
}

#[test]
fn a_suggestion_covers_the_commands_that_ran_and_no_wider_removal() {
    let lines = ["rm -f *.o", "cd web && rm -rf dist 2>&1 | tail -3", "ls web | xargs rm -f"];
    let site = Site::new();
    site.put("web/dist/a", "");
    run(&site, ANY, &lines);
    let suggested = site.flyball(&["suggest", "j"]).exits(0).out;

    let site = Site::new();
    ["web/dist/a", "dist/a", "a.c"].into_iter().for_each(|path| site.put(path, ""));
    let wider = ["rm -f a.c", "rm -f *.o a.c", "rm -rf dist", "ls | xargs rm -f a.c"];
    let said = run(&site, &suggested, &[&lines[..], &wider].concat());
    let refused = Vec::from_iter(said.iter().map(|it| it.contains("was denied")));
    assert_eq!(refused, [false, false, false, true, true, true, true], "{suggested}{said:?}");
}

#[test]
fn a_suggestion_names_no_path_in_a_fresh_copy() {
    let site = Site::new();
    site.sh("mkdir build out private; touch .env");
    let sandbox = format!(
        "sandbox = {{ read = ['.env'], write = ['out'], protect = ['kept'], deny = ['{}/private'] }}",
        site.workspace().display()
    );
    // The model learns the copy's path from `pwd`, and then uses it.
    let server = Server::answering(|request| {
        let results = Vec::from_iter(crate::mock::with_role(request, "tool"));
        let first = results.first().and_then(|it| it["content"].as_str()).unwrap_or_default();
        let copy = first.lines().find(|line| line.starts_with('/')).unwrap_or_default();
        let reply = match results.len() {
            0 => shell("pwd"),
            1 => shell(&format!("cd {copy} && rm -r {copy}/build")),
            2 => shell(&format!("true --in={copy}/out")),
            _ => crate::mock::say("Done."),
        };
        crate::mock::completion(request, reply)
    });
    let settings = format!("fresh = 'copy'\nfinish = [{{ command = 'true' }}]\n{ANY}\n{sandbox}");
    site.job_file(&server.model(), &settings);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    let suggested = site.flyball(&["suggest", "j"]).exits(0).out;
    assert!(!suggested.contains("/copies/"), "{suggested}");
    for part in
        ["\"rm -r build\"", "read = [\".env\"]", "work/private", "would name the fresh copy"]
    {
        assert!(suggested.contains(part), "{part}: {suggested}");
    }
}
