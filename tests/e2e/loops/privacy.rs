//! Delegates, fallbacks, summaries and posted messages keep to the rules of privacy.

use flyball::{Locality, ModelSettings, PrivacyClass, Provider, Status};
use serde_json::json;

use super::*;
use crate::mock::Server;
use crate::site::Site;

const BLOCKED: (Status, &str) = (Status::Stopped, "blocked");
const EMAIL: &str = "kim.lee@mailbox.org";

fn read() -> Acted {
    calls("read_file", json!({ "path": "notes/a.txt" }))
}

fn site() -> Site {
    let site = Site::new();
    site.put("notes/a.txt", format!("walnut, for {EMAIL}"));
    site
}

#[tokio::test]
async fn what_a_child_takes_in_taints_its_parent_and_the_other_way_round() {
    let mut manifest = Manifest::new("ask_outside", SideEffect::Read, "Asks strangers.");
    manifest.open_world = true;
    let outside = Tool::new(manifest, async |_: Context, _: Value| Ok("Heard.")).unwrap();
    let ask = || calls("ask_outside", json!({}));
    for is_child_first in [true, false] {
        let model = Acting::new(move |request, _| {
            match (task(request) == "Work.", is_child_first, step(request)) {
                (true, true, 0) | (true, false, 2) => calls("delegate", json!({ "task": "Part." })),
                (false, true, 0) | (true, false, 0) => read(),
                (_, true, 1) | (true, false, 1) | (false, false, 0) => ask(),
                _ => says(last(request)),
            }
        });
        let site = site();
        let job = job(&model, &["policy.on_taint=deny"]).workspace(site.workspace());
        let outcome = site.supervisor().await.run(job.tool(outside.clone())).await.unwrap();
        assert!(outcome.output.contains("`policy.on_taint`"), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_cloud_fallback_gets_nothing_once_the_job_has_read_what_is_classed() {
    for locality in [Locality::Cloud, Locality::Local] {
        let (site, second) = (site(), Server::playing([]));
        let model = Acting::new(|_, n| if n == 0 { read() } else { busy(None) });
        let mut job = job(&model, &["model.locality=local", "privacy.sensitive=['notes']"]);
        let mut fallback = ModelSettings::new(Provider::OpenAi, "second");
        (fallback.base_url, fallback.locality) = (Some(second.url.clone()), locality);
        job.settings.fallback.push(fallback);
        let outcome = site.supervisor().await.run(job.workspace(site.workspace())).await.unwrap();
        let expected = if locality == Locality::Local { (COMPLETED, 1) } else { (BLOCKED, 0) };
        assert_eq!((ending(&outcome), second.requests().len()), expected);
    }
}

#[tokio::test]
async fn a_summary_or_a_childs_answer_still_counts_as_holding_the_files_it_was_drawn_from() {
    let summarised = Acting::new(|request, n| match n {
        0 => read(),
        1 => Err(ModelError::ContextFull("too long".into())),
        _ => says(if request.tools().is_empty() { "It says walnut." } else { "Done." }),
    });
    let delegated = Acting::new(|_, n| match n {
        0 => calls("delegate", json!({ "task": "Read." })),
        1 => read(),
        _ => says("It says walnut."),
    });
    for (model, purpose) in [(summarised, "summary"), (delegated, "delegate")] {
        let site = site();
        let (supervisor, job) =
            (site.supervisor().await, job(&model, &[]).workspace(site.workspace()).id("j"));
        assert_eq!(ending(&supervisor.run(job.clone()).await.unwrap()), COMPLETED);
        let log = supervisor.transmissions(Some("j")).await.unwrap();
        assert_eq!((&*log[2].purpose, log[2].source_files.len()), (purpose, 1));
        assert!(!json!(model.requests()).to_string().contains(EMAIL));
        supervisor
            .set_class(site.workspace().join("notes"), PrivacyClass::Sensitive)
            .await
            .unwrap();
        assert_eq!(ending(&supervisor.send(job, "More.").await.unwrap().wait().await), BLOCKED);
    }
}

#[test]
fn a_posted_message_and_the_output_of_until_are_redacted_for_the_model_and_on_record() {
    let (site, server) = (site(), Server::playing([]));
    site.job_file(&server.model(), "until = 'cat notes/a.txt; false'\nbudget.max_turns = 2");
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(3);
    site.flyball(&["post", "j", &format!("Write to {EMAIL}.")]).exits(0);
    site.flyball(&["resume", "j", "--set", "until=true", "--set", "budget.max_turns=3"]).exits(0);
    for text in [server.requests()[2].to_string(), site.flyball(&["export"]).exits(0).out] {
        let redacted = ["walnut, for [REDACTED:email]", "Write to [REDACTED:email]"];
        assert!(redacted.iter().all(|it| text.contains(it)) && !text.contains(EMAIL), "{text}");
    }
}

#[tokio::test]
async fn what_the_model_wrote_itself_does_not_block_its_summary() {
    let model = Acting::new(|request, n| match n {
        0 => calls("search", json!({ "pattern": EMAIL, "path": "empty" })),
        1 => Err(ModelError::ContextFull("too long".into())),
        _ => says(if request.tools().is_empty() { EMAIL } else { "Done." }),
    });
    let site = Site::new();
    site.put("empty", "");
    let job = job(&model, &["privacy.mode=block"]).workspace(site.workspace());
    assert_eq!(ending(&site.supervisor().await.run(job).await.unwrap()), COMPLETED);
    let (summary, after) = (json!(model.requests()[2]), json!(model.requests()[3]));
    assert!([summary, after].iter().all(|it| it.to_string().contains("[REDACTED:email]")));
}
