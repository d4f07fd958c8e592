//! The `give_up` tool.

use serde_json::json;

use super::*;
use crate::site::Site;

fn gives_up() -> Acted {
    calls("give_up", json!({ "reason": "The registry is closed." }))
}

#[tokio::test]
async fn giving_up_fails_the_job_under_until_and_a_resume_asks_the_model_again() {
    let (site, model) =
        (Site::new(), Acting::new(|_, n| if n == 0 { gives_up() } else { says("Done.") }));
    let (supervisor, job) = (
        site.supervisor().await,
        job(&model, &["until=test -e open"]).workspace(site.workspace()).id("j"),
    );
    let outcome = supervisor.run(job.clone()).await.unwrap();
    assert_eq!(
        (ending(&outcome), model.count()),
        ((Status::Failed, "the model gave up: The registry is closed."), 1)
    );
    site.put("open", "");
    assert_eq!((ending(&resume(&supervisor, &job, &[]).await), model.count()), (COMPLETED, 2));
}

#[tokio::test]
async fn a_delegate_that_gives_up_fails_only_its_call() {
    let model = Acting::new(|request, n| match n {
        0 => calls("delegate", json!({ "task": "Part." })),
        1 => gives_up(),
        _ => says(last(request)),
    });
    let site = Site::new();
    let outcome =
        site.supervisor().await.run(job(&model, &[]).workspace(site.workspace())).await.unwrap();
    assert!(
        ending(&outcome) == COMPLETED && outcome.output.contains("registry is closed"),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn a_programs_own_tool_of_that_name_stays_its_own() {
    let (site, model) = (
        Site::new(),
        Acting::new(|request, n| if n == 0 { gives_up() } else { says(last(request)) }),
    );
    let own = Tool::new(
        Manifest::new("give_up", SideEffect::None, "Own."),
        async |_: Context, _: Value| Ok("own"),
    );
    let outcome = site
        .supervisor()
        .await
        .run(job(&model, &[]).workspace(site.workspace()).tool(own.unwrap()))
        .await;
    assert_eq!(outcome.unwrap().output, "own\n");
}
