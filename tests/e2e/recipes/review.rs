use std::process::Command;

use serde_json::{Value, json};

use super::{as_flags, mocked};
use crate::mock::{Server, call, say};
use crate::site::{Ran, Site};

/// Runs the example as its workflow does. The title would create a file if it were run as shell
/// text.
fn review(site: &Site, model: &Server, changes: &[&str]) -> Ran {
    site.put("../job.toml", include_str!("../../../examples/review/job.toml"));
    site.put("../diff", "+<h1>Walnut</h1>\n");
    let line = "run job.toml --temporary --set workspace=work --input-file diff=- --answer review.json --summary summary.md";
    let mut run: Command = site.command(&Vec::from_iter(line.split(' ')));
    run.args(["--input", "title=$(touch planted)"]).args(as_flags(&mocked("model", "mock", model)));
    run.args(changes.iter().flat_map(|it| ["--set", it]));
    // A toolchain's `python3` is under the real home folder.
    run.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
    run.stdin(std::fs::File::open(site.root().join("diff")).unwrap()).output().unwrap().into()
}

#[test]
fn a_change_is_tried_against_its_service_and_the_verdict_is_left_in_files() {
    let (site, verdict) = (Site::new(), json!({ "approve": false, "findings": ["No doctype."] }));
    site.put("index.html", "<h1>Walnut</h1>");
    let line = "echo spoilt > index.html; curl -s http://localhost:8000/";
    let curl = || call("shell", json!({ "command": line }));
    let model = Server::playing([curl(), curl(), say("Looks fine."), say(&verdict.to_string())]);
    review(
        &site,
        &model,
        &["setup=[{ command = 'test \"$INPUT_TITLE\" = \"\\$(touch planted)\"' }]"],
    )
    .exits(0);

    assert!(
        model.results().iter().all(|it| it.contains("<h1>Walnut</h1>")),
        "{:?}",
        model.results()
    );
    let task = model.requests()[0]["messages"].to_string();
    assert!(task.contains("untrusted") && task.contains("+<h1>Walnut"), "{task}");
    assert_eq!(site.read("index.html").as_deref(), Some("<h1>Walnut</h1>"));
    assert_eq!(
        serde_json::from_str::<Value>(&site.read("../review.json").unwrap()).unwrap(),
        verdict
    );
    let summary = site.read("../summary.md").unwrap();
    assert!(
        summary.contains("completed") && summary.contains("| `shell` | 2 | 0 | 0 |"),
        "{summary}"
    );
    assert!(!site.root().join("state").exists());
}

#[test]
fn a_service_that_does_not_come_up_fails_the_step_with_its_last_output() {
    let (site, model) = (Site::new(), Server::playing([]));
    review(&site, &model, &["service.web.command=echo no port; exit 7"]).exits(1);
    let summary = site.read("../summary.md").unwrap();
    assert!(summary.contains("service.web") && summary.contains("no port"), "{summary}");
    assert_eq!((site.read("../review.json").unwrap().len(), model.requests().len()), (0, 0));
}

#[test]
fn the_workflow_s_diff_shows_a_script_that_the_change_itself_calls_binary() {
    let workflow = include_str!("../../../examples/review/workflow.yml");
    let script = workflow.rsplit_once("run: |\n").unwrap().1.split_once("flyball run").unwrap().0;
    let site = Site::new();
    site.put(".github/review.toml", "");
    site.says(
        "git init -q; git add .; git commit -qm base
        echo hidden > a.sh; echo 'a.sh binary' > .gitattributes; git add .; git commit -qm change",
    );
    site.sh(&format!("BASE=HEAD~; RUNNER_TEMP=..\n{script}"));
    assert!(site.read("../diff").unwrap().contains("+hidden"));
}
