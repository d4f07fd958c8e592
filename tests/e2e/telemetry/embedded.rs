//! The library emits into the program's own subscriber and recorder. Each test has one thread.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use flyball::{Context, EventKind, Job, Manifest, Script, SideEffect, Status, Supervisor, Tool};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use serde_json::{Value, json};
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Event, Instrument, Subscriber};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::site::{Site, until};

/// Captures each event from Flyball or the test, prefixed with the spans that it is in.
#[derive(Clone, Default)]
struct Captured(Arc<Mutex<Vec<String>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Captured {
    fn on_event(&self, event: &Event<'_>, context: layer::Context<'_, S>) {
        let spans = context.event_scope(event).into_iter().flat_map(|scope| scope.from_root());
        let names = spans.map(|span| span.name()).chain([event.metadata().name()]);
        self.0.lock().unwrap().push(Vec::from_iter(names).join(" > "));
    }
}

impl Captured {
    fn listen() -> (Self, DefaultGuard) {
        // With a single subscriber, `tracing` lets a thread that has none turn a call site off for all.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        let captured = Self::default();
        let subscriber = tracing_subscriber::registry().with(captured.clone());
        (captured, tracing::subscriber::set_default(subscriber))
    }

    #[track_caller]
    fn has(&self, line: &str) {
        let lines = self.0.lock().unwrap();
        assert!(lines.iter().any(|it| it == line), "no `{line}` among {lines:#?}");
    }
}

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().with_recommended_naming(true).build_recorder()
}

#[track_caller]
fn assert_shows(recorder: &PrometheusRecorder, line: &str) {
    let text = recorder.handle().render();
    assert!(text.lines().any(|it| it == line), "no `{line}` in\n{text}");
}

#[tokio::test]
async fn a_job_is_inside_the_programs_span_and_a_tool_inside_its_call() {
    let ((captured, _listening), recorder) = (Captured::listen(), recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);
    let inner = Tool::new(Manifest::new("inner", SideEffect::Read, "-"), async |_, _: Value| {
        tracing::info!(name: "working", "-");
        Ok(1)
    });
    let mut manifest = Manifest::new("outer", SideEffect::Read, "-");
    manifest.depends_on.push("inner".into());
    let outer = Tool::new(manifest, async |context: Context, _: Value| {
        // The nested call is made from a task that has no span, and must still be placed correctly.
        Ok(tokio::spawn(async move { context.call("inner", json!({})).await.text }).await.unwrap())
    });
    let script = Script::new().call("outer", json!({})).say("Done.");
    let job = Job::new("Work.").tool(inner.unwrap()).tool(outer.unwrap()).custom_model(script);
    let supervisor = Supervisor::temporary().await.unwrap();
    let outcome = supervisor.run(job).instrument(tracing::info_span!("ticket")).await.unwrap();

    assert_eq!(outcome.status, Status::Completed);
    captured.has("ticket > invoke_agent > execute_tool > execute_tool > working");
    captured.has("ticket > invoke_agent > flyball.job.ended");
    assert_shows(
        &recorder,
        r#"flyball_jobs_total{flyball_status="completed",flyball_reason="none"} 1"#,
    );
    assert!(is_only_local());
}

/// Whether a thread other than the test's has no subscriber, as when none is global.
fn is_only_local() -> bool {
    std::thread::spawn(|| tracing::dispatcher::get_default(|it| it.is::<NoSubscriber>()))
        .join()
        .unwrap()
}

fn stalling() -> Tool {
    let mut manifest = Manifest::new("stall", SideEffect::Read, "-");
    manifest.timeout = Some(Duration::from_secs(3600));
    Tool::new(manifest, async |context: Context, _: Value| {
        context.cancelled().await;
        Ok(0)
    })
    .unwrap()
}

#[tokio::test]
async fn an_actors_crash_is_counted_and_shown_in_the_call_that_it_cut() {
    let ((captured, _listening), recorder) = (Captured::listen(), recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);
    let script = Script::new().call("stall", json!({})).say("Done.");
    let supervisor = Supervisor::temporary().await.unwrap();
    let mut all = supervisor.events();
    let job = Job::new("Work.").tool(stalling()).custom_model(script);
    let mut running = supervisor.start(job).await.unwrap();
    until(&mut running, |kind| matches!(kind, EventKind::CallStarted { .. }).then_some(())).await;
    supervisor.bus().kill("isolation");
    assert_eq!(running.wait().await.status, Status::Completed);
    while !matches!(all.next().await.unwrap().kind, EventKind::ActorRestarted { .. }) {}

    captured.has("invoke_agent > execute_tool > flyball.actor.crashed");
    captured.has("flyball.actor.restarted > flyball.actor.restarted");
    assert_shows(&recorder, r#"flyball_actor_restarts_total{flyball_actor="isolation"} 1"#);
}

#[tokio::test]
async fn a_job_that_records_nothing_is_shown_as_quiet_with_what_it_waits_for() {
    let ((captured, _listening), recorder) = (Captured::listen(), recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (site, script) = (Site::new(), Script::new().call("stall", json!({})));
    let supervisor = site.supervisor().await;
    let job = site.job().tool(stalling()).custom_model(script);
    let mut running = supervisor.start(job).await.unwrap();
    until(&mut running, |kind| matches!(kind, EventKind::CallStarted { .. }).then_some(())).await;
    // The journal is synced first, so that advancing the clock does not trip the store's own
    // timeouts.
    supervisor.bus().journal.sync().await.unwrap();
    for _ in 0..70 {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(1)).await;
        tokio::time::resume();
        supervisor.job(running.id()).await.unwrap();
    }
    captured.has("invoke_agent > mark > flyball.job.quiet");
    assert_shows(&recorder, r#"flyball_jobs_quiet{flyball_reason="tool"} 1"#);
    running.control().unwrap().cancel();
    running.wait().await;
    assert_shows(&recorder, r#"flyball_jobs_quiet{flyball_reason="tool"} 0"#);
}
