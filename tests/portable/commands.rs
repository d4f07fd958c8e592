//! A job's commands: their results, their grants and their end.

use serde_json::json;

use crate::host::{ALL, Host, System, Witness, assert_ends, role, shell};
use crate::mock::call;

crate::tests! {
    the_demo_runs_and_is_undone: ALL,
    a_command_gets_its_words_and_few_variables_and_gives_its_status: ALL,
    a_grant_covers_its_command_and_no_second_one: ALL,
    a_process_that_is_left_behind_ends_with_its_job: ALL,
    a_command_that_times_out_is_killed_with_what_it_started: ALL,
    a_killed_job_leaves_no_process_and_resumes_without_a_repeat: ALL,
    cmd_refuses_a_second_line_and_is_told_not_to_search_the_workspace: &[System::Windows],
}

const ANY_COMMAND: &str = "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }";

fn the_demo_runs_and_is_undone(host: &Host) {
    let ran = host.flyball(&["demo"]).exits(0);
    assert!(ran.out.contains("[REDACTED") && !ran.out.contains("m4de-Up"), "{}", ran.out);
    let has_sandbox = matches!(host.system, System::Linux | System::MacOs);
    assert_eq!(ran.err.contains("without the kernel's sandbox"), !has_sandbox, "{}", ran.err);
    let id = ran.out.split("flyball undo ").nth(1).unwrap().split(' ').next().unwrap();
    let patch = host.flyball(&["diff", id]).exits(0).out;
    assert!(
        patch.lines().any(|it| it.starts_with('+') && it.contains("100 - DISCOUNT")),
        "{patch}"
    );
    host.flyball(&["undo", id]).exits(0);
    let folder = ran.out.split("its files are in ").nth(1).unwrap().lines().next().unwrap();
    let script = if host.system == System::Windows { "price.cmd" } else { "price.sh" };
    let text = std::fs::read_to_string(format!("{folder}/shop/{script}")).unwrap();
    std::fs::remove_dir_all(folder).unwrap();
    assert!(text.contains("100 + DISCOUNT"), "{text}");
}

fn a_command_gets_its_words_and_few_variables_and_gives_its_status(host: &Host) {
    let lines = ["echo \"a b\" c", "variables", "fail 3"].map(|it| shell(&role(it)));
    let model = host.job(&format!("sandbox.env = ['NAMED']\n{ANY_COMMAND}"), lines);
    let mut run = host.command(&["run", "job.toml"]);
    crate::site::Ran::from(run.envs([("NAMED", "yes"), ("UNNAMED", "no")]).output().unwrap())
        .exits(0);
    let results = model.results();
    assert_eq!(results[0], "a b|c\n[exit status 0]");
    assert!(results[1].contains("NAMED=yes") && !results[1].contains("UNNAMED"), "{}", results[1]);
    assert!(results[2].ends_with("it went wrong\n[exit status 3]"), "{}", results[2]);
    let name = if host.system == System::Windows { "Shell: cmd.exe." } else { "Shell: bash." };
    assert!(model.requests()[0]["messages"][0].to_string().contains(name));
}

fn a_grant_covers_its_command_and_no_second_one(host: &Host) {
    // Each shell reads as two commands what the other takes for one.
    let hidden = if host.system == System::Windows {
        "mkdir 'a & echo b> second'"
    } else {
        "mkdir a ; touch second"
    };
    let lines = ["mkdir first", "mkdir b && echo b> second", hidden].map(shell);
    let policy =
        "policy = { tier = 'automation', grants = [{ tool = 'shell', command = 'mkdir' }] }";
    let _model = host
        .job(&format!("{policy}\napproval = {{ timeout = '1ms', on_timeout = 'deny' }}"), lines);
    host.flyball(&["run", "job.toml"]);
    let names: Vec<_> =
        host.site.workspace().read_dir().unwrap().map(|it| it.unwrap().file_name()).collect();
    assert_eq!(names, ["first"]);
}

fn a_process_that_is_left_behind_ends_with_its_job(host: &Host) {
    let (left, waiting) = (Witness::new(), Witness::new());
    let lines = [format!("leave {}", left.port()), format!("hold {}", waiting.port())];
    let _model = host.job(ANY_COMMAND, lines.map(|it| shell(&role(&it))));
    let run = host.command(&["run", "job.toml"]).spawn().unwrap();
    let (process, second_call) = (left.next(), waiting.next());
    process.set_nonblocking(true).unwrap();
    assert_eq!(process.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    process.set_nonblocking(false).unwrap();
    drop(second_call);
    assert_ends(process);
    crate::site::Ran::from(run.wait_with_output().unwrap()).exits(0);
}

fn a_command_that_times_out_is_killed_with_what_it_started(host: &Host) {
    let (witness, waiting) = (Witness::new(), Witness::new());
    let line = ["leave", "hold"].map(|it| role(&format!("{it} {}", witness.port()))).join(" && ");
    let replies = [
        call("shell", json!({ "command": line, "timeout": 5 })),
        shell(&role(&format!("hold {}", waiting.port()))),
    ];
    let model = host.job(ANY_COMMAND, replies);
    let run = host.command(&["run", "job.toml"]).spawn().unwrap();
    let (processes, second_call) = ([witness.next(), witness.next()], waiting.next());
    processes.into_iter().for_each(assert_ends);
    drop(second_call);
    crate::site::Ran::from(run.wait_with_output().unwrap()).exits(0);
    assert!(model.results()[0].contains("timed out"), "{:?}", model.results());
}

fn a_killed_job_leaves_no_process_and_resumes_without_a_repeat(host: &Host) {
    let witness = Witness::new();
    let steps = [
        "append effects".to_owned(),
        format!("leave {}", witness.port()),
        format!("hold {}", witness.port()),
    ];
    let model = host.job(ANY_COMMAND, [shell(&steps.map(|it| role(&it)).join(" && "))]);
    let mut run = host.command(&["run", "job.toml", "--id", "a"]).spawn().unwrap();
    let processes = [witness.next(), witness.next()];
    run.kill().unwrap();
    run.wait().unwrap();
    processes.into_iter().for_each(assert_ends);

    host.flyball(&["resume", "a"]).exits(0);
    assert_eq!(host.site.read("effects").unwrap(), "once\n");
    assert!(model.results()[0].contains("unknown"), "{:?}", model.results());
    host.flyball(&["audit", "verify"]).exits(0);
}

fn cmd_refuses_a_second_line_and_is_told_not_to_search_the_workspace(host: &Host) {
    let model = host.job(ANY_COMMAND, [shell("mkdir a\nmkdir b"), shell(&role("variables"))]);
    host.run();
    assert!(
        model.results()[0].contains("takes a single line")
            && !host.site.workspace().join("a").exists()
    );
    assert!(model.results()[1].contains("NoDefaultCurrentDirectoryInExePath=1"));
}
