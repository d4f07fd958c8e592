//! Each of the six actors is killed in the middle of a job.

use flyball::{
    Answer, CallStatus, EventKind, Job, Manifest, Script, SideEffect, Status, Supervisor, Tier,
    Tool,
};
use flyball_actors::actor::handles::ACTORS;
use serde_json::{Value, json};

use super::world::{World, entries_of_type};
use crate::gate::counter;
use crate::site::until;

/// Kills `actor`, and waits for its successor.
async fn restart(supervisor: &Supervisor, actor: &'static str) {
    let mut events = supervisor.events();
    supervisor.bus().kill(actor);
    while !matches!(events.next().await.unwrap().kind, EventKind::ActorRestarted { .. }) {}
}

fn writing(name: &str) -> Manifest {
    Manifest::new(name, SideEffect::Write, "For a test.")
}

#[tokio::test]
async fn whichever_actor_dies_and_whenever_both_jobs_end_rightly() {
    for (first, actor) in ACTORS.into_iter().enumerate() {
        for moment in (first..36).step_by(6) {
            let case = format!("{actor} killed after {moment} events");
            let (worlds, supervisor) =
                ([1, 2].map(World::new), Supervisor::temporary().await.unwrap());
            let mut watched = supervisor.start(worlds[0].job()).await.unwrap();
            let other = supervisor.start(worlds[1].job()).await.unwrap();
            for _ in 0..moment {
                watched.next_event().await.unwrap();
            }
            restart(&supervisor, actor).await;
            for (world, running) in worlds.iter().zip([watched, other]) {
                let outcome = running.wait().await;
                assert_eq!(outcome.status, Status::Completed, "{case}: {}", outcome.reason);
                let ended = world.check(&supervisor, &case).await;
                assert!(actor == "isolation" || ended == world.undisturbed(), "{case}: {ended:?}");
            }
            assert_eq!(entries_of_type(&supervisor, "actor_restarted").await[0]["actor"], actor);
        }
    }
}

#[tokio::test]
async fn a_successor_knows_the_policy_the_budget_the_window_and_the_open_request() {
    for actor in ACTORS {
        let supervisor = Supervisor::temporary().await.unwrap();
        let ((send, sent), (post, posted)) = (counter(writing("send")), counter(writing("post")));
        let script = ["send", "post", "send", "send"]
            .iter()
            .fold(Script::new(), |script, tool| script.call(*tool, json!({})));
        let job = Job::new("t").tool(send).tool(post).custom_model(script).set(&[
            "budget.max_total_tool_calls=3",
            "rate_limit.tools={ max = 9, window = '1h' }",
            "policy.grants=[{ tool = 'post' }]",
        ]);
        let mut running = supervisor.start(job.unwrap()).await.unwrap();
        let control = running.control().unwrap().clone();
        let asked = |kind| match kind {
            EventKind::ApprovalRequested { request, .. } => Some(request.id),
            _ => None,
        };
        let first = until(&mut running, asked).await;
        let mut policy = control.policy().await.unwrap();
        policy.deny_tools.push("post".into());
        control.set_policy(policy).await.unwrap();
        supervisor.answer(&first, Answer::grant()).await.unwrap();
        let second = until(&mut running, asked).await;

        restart(&supervisor, actor).await;
        assert_eq!(control.policy().await.unwrap().deny_tools, ["post"], "{actor}");
        assert_eq!(control.rate_limits().await.unwrap()["tools"].remaining, 8, "{actor}");
        assert_eq!((sent(), supervisor.approvals().await.unwrap().len()), (1, 1), "{actor}");
        supervisor.answer(&second, Answer::grant()).await.unwrap();
        assert_eq!(running.wait().await.reason, "max_total_tool_calls", "{actor}");
        assert_eq!((sent(), posted()), (2, 0), "{actor}");
    }
}

fn hanging() -> Job {
    let hang = Tool::new(writing("hang"), async |_, _: Value| {
        std::future::pending::<Result<(), _>>().await
    });
    let script = Script::new().call("hang", json!({})).say("Done.");
    Job::new("t").tier(Tier::Automation).tool(hang.unwrap()).custom_model(script)
}

#[tokio::test]
async fn a_call_that_dies_with_the_isolation_actor_is_unknown_and_not_sent_again() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let bus = supervisor.clone();
    let fatal = Tool::new(writing("hang"), move |_, _: Value| {
        bus.bus().kill("isolation");
        std::future::pending::<Result<(), _>>()
    });
    let script = Script::new().call("hang", json!({})).say("Done.");
    let job = Job::new("t").tier(Tier::Automation).tool(fatal.unwrap()).custom_model(script);
    assert_eq!(supervisor.run(job).await.unwrap().status, Status::Completed);
    let results = entries_of_type(&supervisor, "call_finished").await;
    assert_eq!(results[0]["status"], CallStatus::Unknown.as_str());
    assert_eq!(entries_of_type(&supervisor, "actor_restarted").await.len(), 1);
}

#[tokio::test]
async fn too_many_restarts_stop_the_runtime_with_the_cause_on_record() {
    for actor in ACTORS {
        let folder = tempfile::tempdir().unwrap();
        let supervisor = Supervisor::open(folder.path()).await.unwrap();
        let mut running = supervisor.start(hanging().id("j")).await.unwrap();
        until(&mut running, |it| matches!(it, EventKind::CallStarted { .. }).then_some(())).await;
        for _ in 0..10 {
            restart(&supervisor, "policy").await;
        }
        supervisor.bus().kill(actor);
        let outcome = running.wait().await;
        let cause = format!("more than 10 times in 60s, last the {actor} actor");
        assert!(outcome.status == Status::Failed && outcome.reason.contains(&cause), "{outcome:?}");
        assert!(supervisor.start(hanging()).await.unwrap_err().to_string().contains(&cause));
        supervisor.shutdown().await.unwrap();

        let after = Supervisor::open(folder.path()).await.unwrap();
        assert!(entries_of_type(&after, "runtime_failed").await[0].to_string().contains(&cause));
        assert_eq!(after.job("j").await.unwrap().status, Status::Failed);
    }
}
