//! The gate, used alone.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use flyball::{
    Answer, ApprovalRequest, CallStatus, Confirmation, Error, Grant, Job, Manifest, Policy,
    SideEffect, Supervisor, Tier, Tool, ToolCall,
};
use serde_json::{Value, json};

use crate::site::Site;

/// A tool that counts its runs.
pub(crate) fn counter(manifest: Manifest) -> (Tool, impl Fn() -> usize) {
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&runs);
    let run = move |_, _: Value| std::future::ready(Ok(counted.fetch_add(1, Ordering::SeqCst)));
    (Tool::new(manifest, run).unwrap(), move || runs.load(Ordering::SeqCst))
}

#[derive(Debug)]
struct Case {
    tier: Tier,
    effect: SideEffect,
    confirmation: Confirmation,
    denied: bool,
    left_out: bool,
    granted: bool,
    approves: bool,
    fits: bool,
}

impl Case {
    /// A naive model of the gate. It returns whether a person is asked, and whether the tool runs.
    fn naive(&self) -> (bool, bool) {
        let row = match self.tier {
            Tier::Companion => "DDDD",
            Tier::Assistant => "AADD",
            Tier::Operator => "AA?D",
            Tier::Automation => "AAA?",
        };
        let cell = row.chars().nth(self.effect as usize).unwrap();
        if !self.fits || self.denied || self.left_out || cell == 'D' {
            return (false, false);
        }
        let asks = match self.confirmation {
            _ if self.granted => false,
            Confirmation::Never => false,
            Confirmation::AutonomyGated => cell == '?',
            Confirmation::Always | Confirmation::FirstTime => true,
        };
        (asks, !asks || self.approves)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn whether_a_call_asks_and_runs_agrees_with_a_naive_table() {
    let (supervisor, mut random) =
        (Supervisor::temporary().await.unwrap(), fastrand::Rng::with_seed(1));
    let mut seen = std::collections::BTreeSet::new();
    for number in 0..400 {
        let case = Case {
            tier: *random.choice(Tier::ALL).unwrap(),
            effect: *random.choice(SideEffect::ALL).unwrap(),
            confirmation: *random.choice(Confirmation::ALL).unwrap(),
            denied: random.u8(..8) == 0,
            left_out: random.u8(..8) == 0,
            granted: random.u8(..3) == 0,
            approves: random.bool(),
            fits: random.u8(..8) != 0,
        };
        let mut manifest = Manifest::new("probe", case.effect, "Counts.");
        manifest.confirmation = case.confirmation;
        manifest.input_schema = json!({ "type": "object", "required": ["n"] });
        let ((tool, runs), asked) = (counter(manifest), Arc::new(AtomicUsize::new(0)));
        let (asks, answer) = (
            Arc::clone(&asked),
            [Answer::deny(""), Answer::grant()][usize::from(case.approves)].clone(),
        );
        let mut job =
            Job::new("").scope(number.to_string()).tier(case.tier).tool(tool).approver(move |_| {
                asks.fetch_add(1, Ordering::SeqCst);
                std::future::ready(answer.clone())
            });
        let policy = &mut job.settings.policy;
        policy.deny_tools.extend(case.denied.then(|| "pro*".into()));
        policy.allow_tools.extend(case.left_out.then(|| "shell".into()));
        policy.grants.extend(case.granted.then(|| Grant::tool("probe")));

        let gate = supervisor.gate(job).await.unwrap();
        let arguments = if case.fits { json!({ "n": 1 }) } else { json!({}) };
        let result = gate.call("probe", arguments).await.unwrap();
        assert_eq!((asked.load(Ordering::SeqCst) == 1, runs() == 1), case.naive(), "{case:?}");
        assert_eq!(
            (result.is_ok(), gate.close().await.spent.tool_calls),
            (runs() == 1, 1),
            "{case:?}"
        );
        seen.insert(case.naive());
    }
    assert_eq!(seen.len(), 4);
}

#[tokio::test]
async fn a_policy_that_is_changed_binds_the_next_call_and_the_stored_job() {
    let (tool, runs) = counter(Manifest::new("probe", SideEffect::Read, "Counts."));
    let supervisor = Supervisor::temporary().await.unwrap();
    let gate = supervisor.gate(Job::new("").id("g").tool(tool)).await.unwrap();
    assert!(gate.call("probe", json!({})).await.unwrap().is_ok());
    gate.control().set_policy(Policy::default()).await.unwrap();
    assert_eq!(gate.call("probe", json!({})).await.unwrap().status, CallStatus::Denied);
    assert_eq!((runs(), gate.tools().await.unwrap().len()), (1, 0));
    assert_eq!(supervisor.load("g").await.unwrap().settings.policy.tier, Tier::Companion);
}

#[tokio::test]
async fn calls_that_read_run_together_and_the_rest_in_order() {
    let (meeting, log) =
        (Arc::new(tokio::sync::Barrier::new(2)), Arc::<Mutex<Vec<Value>>>::default());
    let (reads, writes) = (Arc::clone(&log), Arc::clone(&log));
    let meet = Tool::new(
        Manifest::new("meet", SideEffect::Read, "Waits for another."),
        move |_, _: Value| {
            let (meeting, log) = (Arc::clone(&meeting), Arc::clone(&reads));
            async move {
                meeting.wait().await;
                log.lock().unwrap().push("met".into());
                Ok("")
            }
        },
    );
    let note =
        Tool::new(Manifest::new("note", SideEffect::Write, "Notes."), move |_, it: Value| {
            let log = Arc::clone(&writes);
            async move {
                log.lock().unwrap().push(it["n"].clone());
                tokio::task::yield_now().await;
                log.lock().unwrap().push(it["n"].clone());
                Ok("")
            }
        });
    let site = Site::new();
    let job = site.job().tool(meet.unwrap()).tool(note.unwrap());
    let gate = site.supervisor().await.gate(job).await.unwrap();
    let calls = [("note", 1), ("note", 2), ("meet", 0), ("meet", 0), ("note", 3)];
    gate.step(calls.map(|(tool, n)| ToolCall::new(tool, json!({ "n": n }))).into()).await.unwrap();
    assert_eq!(json!(*log.lock().unwrap()), json!([1, 1, 2, 2, "met", "met", 3, 3]));
}

#[tokio::test]
async fn a_request_has_the_whole_call_and_a_diff_and_a_denial_reaches_the_caller() {
    let (site, seen) = (Site::new(), Arc::<Mutex<Vec<ApprovalRequest>>>::default());
    site.put("a.txt", "old\n");
    let requests = Arc::clone(&seen);
    let job = site.job().tier(Tier::Operator).approver(move |request| {
        requests.lock().unwrap().push(request);
        async { Answer::deny("not today") }
    });
    let gate = site.supervisor().await.gate(job).await.unwrap();
    let arguments = json!({ "path": "a.txt", "content": "new\n" });
    let result = gate.call("write_file", arguments.clone()).await.unwrap();
    assert!(result.status == CallStatus::Denied && result.text.contains("not today"), "{result:?}");
    let request = seen.lock().unwrap().pop().unwrap();
    assert_eq!((request.arguments, request.caller.as_str()), (arguments, "program"));
    assert!(request.preview.unwrap().contains("-old\n+new\n"));
    assert_eq!(site.read("a.txt").unwrap(), "old\n");
}

#[tokio::test]
async fn a_grant_is_matched_against_the_resolved_path_and_silence_denies() {
    let site = Site::new();
    site.put("docs/keep", "");
    std::os::unix::fs::symlink("..", site.workspace().join("docs/up")).unwrap();
    let job = site.job().tier(Tier::Operator).grant(Grant::tool("write_file").path("docs/**"));
    let job = job.set(&["approval.timeout=0"]).unwrap();
    let gate = site.supervisor().await.gate(job).await.unwrap();
    for (path, runs) in [("docs/a", true), ("docs/../b", false), ("docs/up/c", false)] {
        let result = gate.call("write_file", json!({ "path": path, "content": "" })).await.unwrap();
        assert_eq!((result.is_ok(), site.read(path).is_some()), (runs, runs), "{path}");
    }
}

#[tokio::test]
async fn a_remembered_answer_does_not_cross_scopes() {
    let mut manifest = Manifest::new("probe", SideEffect::Read, "Counts.");
    manifest.confirmation = Confirmation::FirstTime;
    let ((tool, runs), supervisor) = (counter(manifest), Supervisor::temporary().await.unwrap());
    let job = |scope: &str| Job::new("").tool(tool.clone()).scope(scope);
    for (scope, answer, runs_so_far) in
        [("a", Answer::grant(), 1), ("a", Answer::deny(""), 2), ("b", Answer::deny(""), 2)]
    {
        let job = job(scope).approver(move |_| std::future::ready(answer.clone()));
        supervisor.gate(job).await.unwrap().call("probe", json!({})).await.unwrap();
        assert_eq!(runs(), runs_so_far, "{scope}");
    }
}

#[tokio::test]
async fn nothing_runs_after_a_shutdown() {
    let (tool, runs) = counter(Manifest::new("probe", SideEffect::Read, "Counts."));
    let supervisor = Supervisor::temporary().await.unwrap();
    let gate = supervisor.gate(Job::new("").tool(tool)).await.unwrap();
    supervisor.shutdown().await.unwrap();
    assert!(matches!(gate.call("probe", json!({})).await, Err(Error::Ended { .. })));
    assert!(matches!(supervisor.gate(Job::new("")).await, Err(Error::Store(_))));
    assert_eq!(runs(), 0);
}
