//! Loops that make no progress, and loops that only appear to make none.

use flyball::{Reply, Status, Supervisor};
use serde_json::json;

use super::*;
use crate::site::Site;

const STUCK: (Status, &str) = (Status::Stopped, "stuck");
const WARNING: &str = "you seem to be stuck";

#[tokio::test]
async fn a_cycle_earns_a_warning_at_its_third_round_and_a_stop_at_its_sixth() {
    for length in 1..=5 {
        let model = Acting::new(move |_, n| calls("echo", json!({ "text": n % length })));
        assert_eq!(ending(&run(job(&model, &[])).await), STUCK);
        assert_eq!((model.told(WARNING), model.count()), (vec![3 * length], 6 * length));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_run_together_are_judged_in_the_order_in_which_they_were_asked() {
    let round = || (0..4).map(|n| part("echo", json!({ "text": n }))).collect();
    let model = Acting::new(move |_, _| Ok(Reply::new(round())));
    assert_eq!((ending(&run(job(&model, &[])).await), model.count()), (STUCK, 6));
}

#[tokio::test]
async fn a_model_that_repeats_itself_within_one_step_is_warned_before_it_is_stopped() {
    let model = Acting::new(|_, _| Ok(Reply::new(vec![part("echo", json!({})); 8])));
    assert_eq!(ending(&run(job(&model, &[])).await), STUCK);
    assert_eq!((model.told(WARNING), model.count()), (vec![1], 2));
}

#[tokio::test]
async fn the_same_answer_turn_after_turn_is_stuck_unless_a_person_asks() {
    let model = Acting::new(|_, _| says("Nothing to add."));
    assert_eq!(ending(&run(job(&model, &["auto_chat={}"])).await), STUCK);
    assert_eq!((model.told(WARNING), model.count()), (vec![3], 6));
    let supervisor = Supervisor::temporary().await.unwrap();
    for _ in 0..8 {
        let running = supervisor.send(job(&model, &[]).id("chat"), "More?").await.unwrap();
        assert_eq!(ending(&running.wait().await), COMPLETED);
    }
    assert_eq!(model.told(WARNING), [3]);
}

#[tokio::test]
async fn ten_refused_or_invalid_calls_in_a_row_are_stuck() {
    let model = Acting::new(|_, n| calls(["echo", "nothing"][n % 2], json!({ "text": n })));
    assert_eq!(ending(&run(job(&model, &["policy.deny_tools=['echo']"])).await), STUCK);
    assert_eq!((model.told(WARNING), model.count()), (vec![5], 10));
}

#[tokio::test]
async fn polling_whose_results_change_is_progress() {
    let polls = std::sync::atomic::AtomicU32::new(0);
    let status = Tool::new(
        Manifest::new("status", SideEffect::Read, "Polls."),
        move |_: Context, _: Value| {
            std::future::ready(Ok(polls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) / 2))
        },
    );
    let model = Acting::new(|_, n| if n < 30 { calls("status", json!({})) } else { says("Done.") });
    assert_eq!(ending(&run(job(&model, &[]).tool(status.unwrap())).await), COMPLETED);
    assert!(model.told(WARNING).is_empty());
}

#[tokio::test]
async fn a_round_that_waits_may_repeat_more_often_and_the_limits_can_be_set() {
    let site = Site::new();
    let model = Acting::new(|_, n| match n % 2 {
        0 => calls("echo", json!({ "text": "not yet" })),
        _ => calls("wait", json!({ "duration": "1ms" })),
    });
    let job = job(&model, &["budget.stuck={ warn_at = 2, stop_at = 3, wait_factor = 4 }"]);
    let outcome = site.supervisor().await.run(job.workspace(site.workspace())).await.unwrap();
    assert_eq!((ending(&outcome), model.told(WARNING), model.count()), (STUCK, vec![16], 24));
}

#[tokio::test]
async fn the_count_outlasts_a_restart_and_starts_afresh_once_it_has_stopped_the_job() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let model = Acting::new(|_, n| match n {
        4 => busy(Some(Duration::from_hours(9))),
        _ => calls("echo", json!({})),
    });
    let job = job(&model, &[]).id("j");
    assert_eq!(supervisor.run(job.clone()).await.unwrap().status, Status::Parked);
    assert_eq!((ending(&resume(&supervisor, &job, &[]).await), model.count()), (STUCK, 7));
    assert_eq!((ending(&resume(&supervisor, &job, &[]).await), model.count()), (STUCK, 13));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loop_guard_that_crashes_forgets_neither_the_rounds_nor_the_cost() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let killer = supervisor.clone();
    let model = Acting::new(move |_, n| {
        if [2, 4].contains(&n) {
            killer.bus().kill("loop_guard");
        }
        using(0, 10, calls("echo", json!({})))
    });
    let price = "model={ price = { input = 0.0, output = 1e5 }, max_output_tokens = 20 }";
    let outcome = supervisor.run(job(&model, &[price, "budget.max_cost_usd=99"])).await.unwrap();
    assert_eq!((ending(&outcome), model.told(WARNING), model.count()), (STUCK, vec![3], 6));
    assert_eq!((outcome.spent.cost_usd, outcome.spent.estimated), (6.0, false));
    let restarts = supervisor.bus().journal.entries(None, 0).await.unwrap();
    assert_eq!(restarts.iter().filter(|it| it.kind == "actor_restarted").count(), 2);
}
