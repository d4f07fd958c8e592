//! Stored conversations, their events, and the ways in which a run ends.

use flyball::{
    Error, EventKind, Job, Manifest, Model, ModelError, Reply, Request, Role, Script, SideEffect,
    Status, Supervisor, TextStream, Tool,
};
use serde_json::{Value, json};

use crate::mock::{Watched, part};
use crate::site::{Site, until};

#[tokio::test]
async fn a_conversation_goes_on_in_another_supervisor() {
    let (site, model) = (Site::new(), Watched::new(Script::new().say("One.").say("Two.")));
    let job = Job::new("first").id("talk").custom_model(model.clone());
    let earlier = site.supervisor().await;
    earlier.run(job.clone()).await.unwrap();
    earlier.shutdown().await.unwrap();

    let later = site.supervisor().await;
    let mut running = later.send(job, "second").await.unwrap();
    let text = until(&mut running, |it| match it {
        EventKind::TextDelta { text, .. } => Some(text),
        _ => None,
    });
    assert_eq!(text.await, "Two.");
    assert_eq!(running.wait().await.spent.turns, 2);
    let texts: Vec<_> = later.messages("talk").await.unwrap().iter().map(|it| it.text()).collect();
    assert_eq!(texts, ["first", "One.", "second", "Two."]);
    assert_eq!(model.requests()[1].messages().len(), 3);
}

fn hanging_job(model: Watched) -> Job {
    let manifest = Manifest::new("hang", SideEffect::Read, "Hangs.");
    let hang = Tool::new(manifest, |_, _: Value| std::future::pending::<Result<(), _>>());
    Job::new("t").id("j").tool(hang.unwrap()).custom_model(model)
}

#[tokio::test]
async fn a_cancel_gives_each_open_call_a_result_and_the_conversation_can_continue() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let model =
        Watched::new(Script::new().then([0, 1].map(|_| part("hang", json!({})))).say("Fine."));
    let mut running = supervisor.start(hanging_job(model.clone())).await.unwrap();
    until(&mut running, |it| matches!(it, EventKind::CallStarted { .. }).then_some(())).await;
    let twice = supervisor.resume(hanging_job(model.clone())).await;
    assert!(matches!(twice, Err(Error::Running(_))));
    running.control().unwrap().cancel();
    assert_eq!(running.wait().await.reason, "cancelled");

    let outcome = supervisor.send(hanging_job(model.clone()), "go on").await.unwrap().wait().await;
    assert_eq!((outcome.output.as_str(), model.results().len()), ("Fine.", 2));
    let roles: Vec<_> = model.requests()[1].messages().iter().map(|it| it.role).collect();
    assert_eq!(roles, [Role::User, Role::Assistant, Role::Tool, Role::User]);
}

#[tokio::test]
async fn a_job_past_the_supervisors_limit_is_refused() {
    let supervisor = Supervisor::builder().max_jobs(1).start().await.unwrap();
    let job = hanging_job(Watched::new(Script::new().call("hang", json!({}))));
    let first = supervisor.start(job.clone()).await.unwrap();
    assert_eq!(supervisor.start(job.clone().id("k")).await.unwrap_err(), Error::TooManyJobs(1));
    assert_eq!(supervisor.cancel(first.id()).await.unwrap().status, Status::Stopped);
    supervisor.start(job.id("k")).await.unwrap();
}

struct Broken;

#[flyball::async_trait]
impl Model for Broken {
    async fn reply(&self, _: &Request, _: &mut dyn TextStream) -> Result<Reply, ModelError> {
        panic!("broken")
    }
}

#[tokio::test]
async fn a_model_that_panics_fails_its_own_job_and_no_other() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let broken = supervisor.run(Job::new("t").custom_model(Broken)).await.unwrap();
    assert_eq!(supervisor.job(&broken.job).await.unwrap().status, Status::Failed);
    let next =
        supervisor.run(Job::new("t").custom_model(Script::new().say("Done."))).await.unwrap();
    assert_eq!(next.status, Status::Completed);
}
