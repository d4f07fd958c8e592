//! Jobs that answer after the notice to wrap up.

use serde_json::json;

use super::*;
use crate::mock::{self, Server};
use crate::site::Site;

const CUT_SHORT: (Status, &str) = (Status::Stopped, "max_total_tool_calls");

/// Echoes until it is told to wrap up, and then gives `answer`.
fn obedient(answer: &'static str) -> Acting {
    Acting::new(move |request, n| match last(request).contains("Wrap up") {
        true => says(answer),
        false => calls("echo", json!({ "text": n })),
    })
}

#[test]
fn a_job_that_was_cut_short_runs_no_finish_until_it_is_resumed_with_more() {
    let server = Server::answering(|request| {
        let (done, last) = (
            mock::with_role(request, "tool").count(),
            request["messages"].as_array().unwrap().last(),
        );
        mock::completion(
            request,
            match done {
                _ if last.unwrap().to_string().contains("Wrap up") => mock::say("I did some."),
                8 => mock::say("All eight."),
                n => mock::call("write_file", json!({ "path": format!("f{n}"), "content": "" })),
            },
        )
    });
    let site = Site::new();
    let keys = "policy.tier = 'automation'\nbudget.max_total_tool_calls = 6\nfinish = [{ command = 'touch published' }]";
    site.job_file(&server.model(), keys);
    for words in [&["run", "job.toml", "--id", "j", "--json"][..], &["resume", "j", "--json"]] {
        let end = site.flyball(words).exits(3).last();
        assert_eq!([&end["reason"], &end["output"]], ["max_total_tool_calls", "I did some."]);
        assert!(
            end["explanation"].as_str().unwrap().contains("higher `budget.max_total_tool_calls`")
        );
        assert_eq!((server.requests().len(), site.read("published")), (5, None));
    }
    let ran = site.flyball(&["resume", "j", "--set", "budget.max_total_tool_calls=99"]).exits(0);
    assert!(ran.out == "All eight.\n" && site.read("published").is_some());
}

#[tokio::test]
async fn a_model_that_says_that_nothing_is_left_completes_without_those_words() {
    let model = obedient("{\"n\": 1}\n\nNothing is left to do.");
    let outcome = run(job(&model, &["budget.max_total_tool_calls=4", "output.schema={}"])).await;
    assert_eq!((ending(&outcome), &*outcome.output), (COMPLETED, "{\"n\": 1}"));
    let outcome =
        run(job(&obedient("{}"), &["budget.max_total_tool_calls=4", "output.schema={}"])).await;
    assert_eq!(ending(&outcome), CUT_SHORT);
}

#[tokio::test]
async fn a_passing_until_completes_a_job_that_was_told_to_wrap_up() {
    let site = Site::new();
    let job = job(&obedient("Some."), &["budget.max_total_tool_calls=4", "until=true"]);
    let outcome = site.supervisor().await.run(job.workspace(site.workspace())).await.unwrap();
    assert_eq!(ending(&outcome), COMPLETED);
}

#[tokio::test]
async fn the_default_limits_start_anew_with_each_message_and_set_ones_do_not() {
    for (settings, answered) in
        [(&[][..], 22), (&["budget.max_turns=20"], 20), (&["budget.max_total_tool_calls=1000"], 18)]
    {
        let model = Acting::new(|request, n| match request.messages().last().unwrap().role {
            Role::User if last(request) == "Next." => {
                Ok(Reply::new((0..49).map(|k| part("echo", json!({ "text": [n, k] }))).collect()))
            }
            _ => says(format!("Answer {n}.")),
        });
        let (supervisor, job) =
            (Supervisor::temporary().await.unwrap(), job(&model, settings).id("j"));
        let mut count = 0;
        while count < 22
            && supervisor.send(job.clone(), "Next.").await.unwrap().wait().await.status
                == Status::Completed
        {
            count += 1;
        }
        assert_eq!(count, answered, "{settings:?}");
    }
}

#[tokio::test]
async fn a_delegate_that_was_told_to_wrap_up_cuts_its_job_short() {
    // The delegate's requests are large, and its parent's small, so only the delegate is near the limit.
    let model = Acting::new(|request, n| match (task(request) == "Work.", step(request)) {
        (true, 0) => using(10, 10, calls("delegate", json!({ "task": "Part." }))),
        (true, _) => using(10, 10, says("Done.")),
        _ if last(request).contains("Wrap up") => using(10, 10, says("I did some.")),
        _ => using(10, 8000, calls("echo", json!({ "text": n }))),
    });
    let site = Site::new();
    let job = job(&model, &["budget.max_tokens=50000"]).workspace(site.workspace());
    let outcome = site.supervisor().await.run(job).await.unwrap();
    assert_eq!(ending(&outcome), (Status::Stopped, "max_tokens"));
    assert!(outcome.explanation.contains("of 50000 tokens"), "{}", outcome.explanation);
}
