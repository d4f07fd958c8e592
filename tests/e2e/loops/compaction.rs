//! Histories that outgrow their context.

use std::sync::atomic::{AtomicUsize, Ordering};

use flyball::{EventKind, ModelError, Part, Reply, Status, Supervisor};
use serde_json::json;

use super::*;

const SMALL: &str = "model={ context_tokens = 4500, max_output_tokens = 500 }";

fn tokens(request: &Request) -> u64 {
    json!(request).to_string().len() as u64 / 4
}

/// A model that makes `rounds` rounds of two calls, refuses more than 4,000 tokens, and signs its
/// reasoning.
fn reader(rounds: usize, summary: &'static str) -> Acting {
    let round = AtomicUsize::new(0);
    Acting::new(move |request, _| {
        let reply = match () {
            () if tokens(request) > 4000 => Err(ModelError::ContextFull("too long".into())),
            () if request.tools().is_empty() => says(summary),
            () if round.load(Ordering::Relaxed) == rounds => says("Done."),
            () => {
                let n = round.fetch_add(1, Ordering::Relaxed);
                let call =
                    |k| part("echo", json!({ "text": format!("round {n}.{k} ").repeat(30) }));
                let signed = |format: &str| Part::Opaque { format: format.into(), data: n.into() };
                Ok(Reply::new(vec![signed("anthropic"), signed("deepseek"), call(0), call(1)]))
            }
        };
        using(tokens(request), 200, reply)
    })
}

fn reasoning(request: &Request, wanted: &str) -> usize {
    let parts = request.messages().iter().flat_map(|it| &it.parts);
    parts.filter(|it| matches!(it, Part::Opaque { format, .. } if format == wanted)).count()
}

#[tokio::test]
async fn a_result_that_nearly_fills_the_context_is_still_seen() {
    let model = Acting::new(|_, n| if n == 0 { calls("large", json!({})) } else { says("Done.") });
    let manifest = Manifest::new("large", SideEffect::Read, "Gives much.");
    let large = Tool::new(manifest, async |_: Context, _: Value| Ok("word ".repeat(2000))).unwrap();
    assert_eq!(ending(&run(job(&model, &[SMALL]).tool(large)).await), COMPLETED);
    assert_eq!((model.count(), model.requests()[1].messages().len()), (2, 3));
}

#[tokio::test]
async fn older_rounds_are_summarised_before_the_context_fills() {
    let (supervisor, model) =
        (Supervisor::temporary().await.unwrap(), reader(30, "All fine so far."));
    let outcome = supervisor.run(job(&model, &[SMALL]).system("Be exact.").id("j")).await.unwrap();
    assert_eq!(ending(&outcome), COMPLETED);
    let requests = model.requests();
    assert!(requests.iter().all(|it| tokens(it) <= 4000));
    let summaries =
        Vec::from_iter((0..requests.len()).filter(|at| requests[*at].tools().is_empty()));
    assert!((3..10).contains(&summaries.len()), "{summaries:?}");
    for at in &summaries {
        let (before, after) = (&requests[at - 1], &requests[at + 1]);
        assert_eq!((&**after.system(), task(after)), ("Be exact.", "Work.".into()));
        assert!(after.messages()[1].text().contains("All fine so far."));
        assert!(
            last(after).len() >= last(before).len()
                && last(&requests[*at]).contains("[call of echo]")
        );
        assert_eq!((reasoning(after, "anthropic"), reasoning(after, "deepseek")), (0, step(after)));
        assert!(requests.get(at + 2).is_none_or(|next| reasoning(next, "anthropic") == 1));
    }
    let events = events(&supervisor, "j").await;
    assert_eq!(events.iter().filter(|it| matches!(it, EventKind::CallFinished { .. })).count(), 60);
    assert_eq!(outcome.spent.output_tokens, 200 * requests.len() as u64);
}

#[tokio::test]
async fn a_providers_context_full_error_starts_a_compaction() {
    let model = reader(30, "All fine so far.");
    assert_eq!(ending(&run(job(&model, &[])).await), COMPLETED);
    assert!(model.requests().iter().any(|it| tokens(it) > 4000));
}

#[tokio::test]
async fn a_summary_that_is_missing_or_endless_does_not_stop_the_job() {
    for summary in ["", "blah ".repeat(9000).leak()] {
        let model = reader(20, summary);
        assert_eq!(ending(&run(job(&model, &[SMALL])).await), COMPLETED);
        assert!(model.requests().iter().all(|it| tokens(it) <= 4000));
    }
}

#[tokio::test]
async fn one_result_that_is_larger_than_the_context_is_summarised_in_a_request_that_fits() {
    for settings in [&[SMALL][..], &[]] {
        let model = Acting::new(|request, n| match n {
            0 => using(50, 10, calls("large", json!({}))),
            _ if tokens(request) > 4000 => Err(ModelError::ContextFull("too long".into())),
            _ => says(last(request)),
        });
        let manifest = Manifest::new("large", SideEffect::Read, "Gives much.");
        let large =
            Tool::new(manifest, async |_: Context, _: Value| Ok("word ".repeat(9000))).unwrap();
        let outcome = run(job(&model, settings).tool(large)).await;
        assert!(outcome.output.contains("Ask for smaller parts"), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_task_that_cannot_fit_fails_at_once_with_the_providers_message() {
    let model = Acting::new(|_, _| Err(ModelError::ContextFull("9001 tokens is too many".into())));
    let outcome = run(job(&model, &[])).await;
    assert_eq!((outcome.status, model.count()), (Status::Failed, 1));
    assert!(outcome.reason.starts_with("9001 tokens is too many"), "{outcome:?}");
}

#[tokio::test]
async fn a_resume_sends_what_the_run_would_have_and_a_persons_last_message_stays() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let first = job(&Acting::new(|_, _| says("Hello.")), &[SMALL]).id("j");
    supervisor.run(first).await.unwrap();
    let model = reader(30, "All fine so far.");
    let running = supervisor.send(job(&model, &[SMALL]).id("j"), "Now read.").await.unwrap();
    assert_eq!(ending(&running.wait().await), COMPLETED);
    let sent = model.requests().pop().unwrap();
    assert_eq!((task(&sent), sent.messages()[1].text()), ("Work.".into(), "Now read.".into()));
    let folded = supervisor.messages("j").await.unwrap();
    assert_eq!(json!(folded[..folded.len() - 1]), json!(sent.messages()));
}

#[tokio::test]
async fn signed_reasoning_is_dropped_only_if_the_prompt_before_it_changes() {
    let (supervisor, model) = (Supervisor::temporary().await.unwrap(), reader(2, ""));
    supervisor.run(job(&model, &[]).id("j")).await.unwrap();
    for (system, kept) in [("", 2), ("Be brief.", 0)] {
        let job = job(&model, &[]).id("j").system(system);
        supervisor.send(job, "More.").await.unwrap().wait().await;
        assert_eq!(reasoning(&model.requests().pop().unwrap(), "anthropic"), kept);
    }
}
