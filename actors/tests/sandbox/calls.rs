//! What holds for a call at every level.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flyball_actors::sandbox::{CallLimits, Confinement, Exit, Program, SandboxLevel, Task, check};
use tokio_util::sync::CancellationToken;

use crate::site::{Site, Sleeper, command, run, runtime, sh};

pub(crate) fn trials(level: SandboxLevel) -> Vec<libtest_mimic::Trial> {
    trials![
        a_command_runs_in_the_workspace_and_gives_its_status(level),
        a_command_has_no_input_and_no_terminal(level),
        a_line_that_cannot_start_is_a_result(level),
        endless_output_keeps_its_head_and_tail(level),
        only_named_variables_are_passed_through(level),
        a_background_process_lasts_for_the_job_and_no_longer(level),
        a_timeout_kills_its_own_call_whole_and_keeps_the_output(level),
        cancelling_or_dropping_a_call_kills_it(level),
        nothing_outlives_a_killed_runtime(level),
        a_command_that_kills_its_monitor_loses_the_worker(level),
        a_tool_gives_its_result_error_or_panic(level),
        a_missing_workspace_or_entry_point_is_named(level),
    ]
}

async fn a_command_runs_in_the_workspace_and_gives_its_status(level: SandboxLevel) {
    let site = Site::new();
    site.put("in", "plum\n");
    let worker = site.worker(level).await;
    let active = AtomicBool::new(false);
    let task = Task::Command {
        line: "cat in; echo $WORD > /dev/stderr; echo made > out; exit 7".to_owned(),
        env: vec![("WORD".to_owned(), "$(fig)".to_owned())],
    };
    let (cancel, note) = (CancellationToken::new(), || active.store(true, Ordering::Relaxed));
    let done = worker.run(task, CallLimits::default(), &cancel, &note).await.unwrap();
    assert_eq!((done.exit, &*done.output, done.hint), (Exit::Code(7), "plum\n$(fig)\n", None));
    assert_eq!(site.read("out").unwrap(), "made\n");
    assert!(active.into_inner());
    assert_eq!(sh(&worker, "kill 0").await.exit, Exit::Signal(15));
}

async fn a_command_has_no_input_and_no_terminal(level: SandboxLevel) {
    let site = Site::new();
    let line =
        "cat; readlink /proc/self/fd/0; ls /proc/self/fd; (: < /dev/tty) 2>/dev/null || echo none";
    assert_eq!(sh(&site.worker(level).await, line).await.output, "/dev/null\n0\n1\n2\n3\nnone\n");
}

async fn a_line_that_cannot_start_is_a_result(level: SandboxLevel) {
    let site = Site::new();
    let worker = site.worker(level).await;
    for line in ["echo \0", &"x".repeat(4 << 20)] {
        let done = sh(&worker, line).await;
        assert_eq!(done.exit, Exit::Code(126));
        assert!(done.output.contains("could not be started"), "{done:?}");
    }
}

async fn endless_output_keeps_its_head_and_tail(level: SandboxLevel) {
    let site = Site::new();
    let output = sh(&site.worker(level).await, "seq 3000000").await.output;
    assert!(output.starts_with("1\n2\n") && output.ends_with("\n3000000\n"));
    assert!(output.len() <= 50_000 && output.contains("bytes cut"));
}

async fn only_named_variables_are_passed_through(level: SandboxLevel) {
    let site = Site::new();
    let confinement = Confinement { env: vec!["SHARED".to_owned()], ..site.confinement(level) };
    let mut runtime = runtime(&confinement, "echo $SHARED-$KEPT-${PATH:+path}");
    let output = runtime.envs([("SHARED", "plum"), ("KEPT", "fig")]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "plum--path\n");
}

async fn a_background_process_lasts_for_the_job_and_no_longer(level: SandboxLevel) {
    let (site, sleeper) = (Site::new(), Sleeper::new());
    let worker = site.worker(level).await;
    let writer = "(until test -e go; do sleep 0.01; done; seq 50000 && touch wrote) &";
    let done = sh(&worker, &format!("{sleeper} & setsid {sleeper} & {writer} echo up")).await;
    assert_eq!((done.exit, &*done.output), (Exit::Code(0), "up\n"));
    let wait = "touch go; until test -e wrote; do sleep 0.01; done";
    assert_eq!(sh(&worker, wait).await.exit, Exit::Code(0));
    sleeper.reaches(2).await;
    drop(worker);
    sleeper.reaches(0).await;
}

async fn a_timeout_kills_its_own_call_whole_and_keeps_the_output(level: SandboxLevel) {
    let (site, earlier, sleeper) = (Site::new(), Sleeper::new(), Sleeper::new());
    let worker = site.worker(level).await;
    sh(&worker, &format!("{earlier} &")).await;
    let line = format!("trap '' TERM; (setsid {sleeper} &); echo begun; {sleeper}; true");
    let limits = CallLimits { timeout: Duration::from_secs(2), ..CallLimits::default() };
    let done = run(&worker, command(&line), limits).await;
    assert_eq!(done.exit, Exit::TimedOut);
    assert!(done.output.starts_with("begun\n"), "{done:?}");
    assert_eq!((earlier.count(), sleeper.count()), (1, 0));
    worker.stop().await;
    assert_eq!(earlier.count(), 0);
}

async fn cancelling_or_dropping_a_call_kills_it(level: SandboxLevel) {
    let (site, sleeper) = (Site::new(), Sleeper::new());
    let worker = site.worker(level).await;
    let task = command(&format!("(setsid {sleeper} &); {sleeper}"));
    tokio::select! {
        done = run(&worker, task.clone(), CallLimits::default()) => panic!("{done:?}"),
        () = sleeper.reaches(2) => {}
    }
    sleeper.reaches(0).await;

    let cancel = CancellationToken::new();
    let (done, ()) =
        tokio::join!(worker.run(task, CallLimits::default(), &cancel, &|| ()), async {
            sleeper.reaches(2).await;
            cancel.cancel();
        });
    assert_eq!((done.unwrap().exit, sleeper.count()), (Exit::Cancelled, 0));
}

async fn nothing_outlives_a_killed_runtime(level: SandboxLevel) {
    let (site, sleeper) = (Site::new(), Sleeper::new());
    let line = format!("(setsid {sleeper} &); {sleeper}");
    let mut runtime = runtime(&site.confinement(level), &line).spawn().unwrap();
    sleeper.reaches(2).await;
    runtime.kill().unwrap();
    runtime.wait().unwrap();
    sleeper.reaches(0).await;
}

async fn a_command_that_kills_its_monitor_loses_the_worker(level: SandboxLevel) {
    let (site, sleeper) = (Site::new(), Sleeper::new());
    let worker = site.worker(level).await;
    sh(&worker, &format!("setsid {sleeper} &")).await;
    sleeper.reaches(1).await;
    let task = command(&format!("kill -9 $PPID; {sleeper}"));
    assert!(
        worker.run(task, CallLimits::default(), &CancellationToken::new(), &|| ()).await.is_err()
    );
    sleeper.reaches(0).await;
}

async fn a_tool_gives_its_result_error_or_panic(level: SandboxLevel) {
    let site = Site::new();
    let worker = site.worker(level).await;
    let table = [
        ("count", "x".repeat(3 << 20), 0, "3145728"),
        ("read", "absent".to_owned(), 1, "No such file"),
        ("async", "plum".to_owned(), 0, "plum"),
        ("other", String::new(), 101, "panicked: no tool is called other"),
    ];
    for (name, input, code, text) in table {
        let task = Task::Tool { name: name.to_owned(), input: input.into() };
        let done = run(&worker, task, CallLimits::default()).await;
        assert!(done.exit == Exit::Code(code) && done.output.contains(text), "{done:?}");
    }
}

async fn a_missing_workspace_or_entry_point_is_named(level: SandboxLevel) {
    let mut site = Site::new();
    let error = check(&Program { path: "/bin/true".into() }, &site.confinement(level)).await;
    assert!(error.unwrap_err().to_string().contains("worker_main"));
    site.rules.workspace = site.root.join("absent");
    let error = check(&Program::current().unwrap(), &site.confinement(level)).await.unwrap_err();
    assert!(error.to_string().contains("absent: No such file"), "{error}");
}
