//! What a job's processes may use, and what they may do to each other.

use flyball_actors::sandbox::{Confinement, Exit, ResourceLimit, SandboxLevel, Worker};
use flyball_policies::boundary::{Rule, Scope};

use crate::site::{Site, Sleeper, fails, sh, succeeds};

pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
    let mut trials = trials![
        a_call_over_a_limit_fails_alone_and_is_told_which,
        a_background_process_over_a_limit_is_reported_with_a_later_call,
        temporary_files_are_bounded,
        the_machine_s_processes_are_out_of_sight,
        a_call_cannot_look_into_another_or_into_the_worker,
    ];
    trials.extend(trials![needs "unshare": a_command_cannot_make_namespaces_or_mounts]);
    trials
}

/// Holds 300 MB, since `tail` keeps a whole line.
const EAT: &str = "(head -c 300000000 /dev/zero; sleep 60) | tail";

async fn small(site: &Site) -> Worker {
    let (memory, max_processes, max_file_size) = (64 << 20, 40, 1 << 20);
    site.start(&Confinement {
        memory,
        max_processes,
        max_file_size,
        ..site.confinement(SandboxLevel::Full)
    })
    .await
}

async fn a_call_over_a_limit_fails_alone_and_is_told_which() {
    let (site, bystander) = (Site::new(), Sleeper::new());
    let worker = small(&site).await;
    succeeds(&worker, &format!("{bystander} &")).await;
    let table = [
        (EAT, ResourceLimit::Memory),
        ("for n in $(seq 100); do sleep 60 & done; wait", ResourceLimit::Processes),
        ("head -c 2000000 /dev/zero > big", ResourceLimit::FileSize),
    ];
    for (line, limit) in table {
        let done = sh(&worker, line).await;
        assert_eq!(done.exit, Exit::OverLimit(limit), "{done:?}");
        assert!(done.hint.unwrap().contains(&format!("sandbox.{limit}")));
        assert_eq!(site.violations(), [(Scope::Execute, Rule::Limit)]);
        assert_eq!((&*succeeds(&worker, "echo on").await, bystander.count()), ("on\n", 1));
    }
}

async fn a_background_process_over_a_limit_is_reported_with_a_later_call() {
    let site = Site::new();
    let worker = small(&site).await;
    succeeds(&worker, &format!("(until test -e go; do sleep 0.01; done; {EAT}) & echo $! > pid"))
        .await;
    let done = sh(&worker, "touch go; while kill -0 $(cat pid); do sleep 0.01; done").await;
    assert_eq!(done.exit, Exit::Code(0));
    assert!(
        done.hint
            .unwrap()
            .contains("background process was killed for going over `sandbox.memory`")
    );
}

async fn temporary_files_are_bounded() {
    let site = Site::new();
    let line = "for n in $(seq 100); do head -c 1000000 /dev/zero > /tmp/$n || exit; done";
    assert!(sh(&small(&site).await, line).await.hint.unwrap().contains("sandbox.memory"));
}

async fn the_machine_s_processes_are_out_of_sight() {
    let (site, sleeper) = (Site::new(), Sleeper::new());
    let outside = site.worker(SandboxLevel::Process).await;
    succeeds(&outside, &format!("{sleeper} &")).await;
    sleeper.reaches(1).await;
    let list = "cat /proc/[0-9]*/cmdline | tr '\\0' ' '";
    assert!(sh(&outside, list).await.output.contains(&sleeper.to_string()));
    assert!(
        !sh(&site.worker(SandboxLevel::Full).await, list)
            .await
            .output
            .contains(&sleeper.to_string())
    );
}

async fn a_call_cannot_look_into_another_or_into_the_worker() {
    let (site, sleeper) = (Site::new(), Sleeper::new());
    let worker = site.worker(SandboxLevel::Full).await;
    succeeds(&worker, &format!("KEY=walnut {sleeper} & echo $! > pid")).await;
    sleeper.reaches(1).await;
    for path in ["$(cat pid)/environ", "1/environ", "$PPID/environ", "$PPID/fd/0"] {
        fails(&worker, &format!("cat /proc/{path}")).await;
    }
}

async fn a_command_cannot_make_namespaces_or_mounts() {
    let site = Site::new();
    let worker = site.worker(SandboxLevel::Full).await;
    for line in ["unshare --user true", "unshare --mount true"] {
        assert!(sh(&worker, line).await.hint.unwrap().contains("sandbox.level"), "{line}");
        assert_eq!(site.violations(), [(Scope::Execute, Rule::SystemCall)]);
    }
    fails(&worker, "mkdir a; mount -t tmpfs none a").await;
}
