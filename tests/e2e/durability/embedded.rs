//! A job with hooks, an edited approval, an outside call and a hand-off, whose effects are noted outside the store.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flyball::{
    Action, Agent, Answer, ApprovalRequest, Context, Error, EventKind, Hook, HookContext,
    HookResult, Job, Manifest, Message, Script, SideEffect, Status, Supervisor, Tier, Tool,
    ToolCall,
};
use serde_json::{Value, json};

use crate::mock::Watched;

/// It rewrites otherwise each time that it is asked.
#[derive(Clone, Default)]
struct Stamp(Arc<AtomicU64>);

#[flyball::async_trait]
impl Hook for Stamp {
    async fn before_request(
        &self,
        _: &HookContext,
        text: &str,
        _: &[Arc<Message>],
    ) -> HookResult<String> {
        Ok(if text == "Raw." { Action::Rewrite("Clean.".into()) } else { Action::Continue })
    }

    async fn before_call(&self, _: &HookContext, call: &ToolCall) -> HookResult<Value> {
        let stamp = json!({ "stamp": self.0.fetch_add(1, Ordering::SeqCst) });
        Ok(if call.tool == "store" { Action::Rewrite(stamp) } else { Action::Continue })
    }

    async fn on_answer(&self, _: &HookContext, answer: &str) -> HookResult<String> {
        Ok(if answer == "Rude." { Action::Refuse("be kind".into()) } else { Action::Continue })
    }
}

pub(super) struct Embedded {
    job: Job,
    model: Watched,
    effects: Arc<Mutex<Vec<(&'static str, Value)>>>,
    /// The ids under which the outside call was listed, and how many replies were accepted.
    listed: Mutex<(BTreeSet<String>, usize)>,
}

impl Embedded {
    pub(super) fn new() -> Self {
        let script = ["store", "pay", "ship"]
            .iter()
            .fold(Script::new(), |it, tool| it.call(*tool, json!({})));
        let script = script
            .call("hand_off", json!({ "agent": "desk" }))
            .call("store", json!({}))
            .say("Rude.")
            .say("Done.");
        let (model, effects) = (Watched::new(script), Arc::<Mutex<Vec<_>>>::default());
        let tool = |name: &'static str, side_effect| {
            let (mut manifest, effects) =
                (Manifest::new(name, side_effect, "For a test."), Arc::clone(&effects));
            manifest.idempotent = name == "store";
            let run = move |_: Context, arguments: Value| {
                effects.lock().unwrap().push((name, arguments));
                async { Ok("It is done.") }
            };
            Tool::new(manifest, run).unwrap()
        };
        let ship =
            Tool::external(Manifest::new("ship", SideEffect::Write, "For a test."), Duration::ZERO)
                .unwrap();
        let job = Job::new("Raw.")
            .id("j")
            .tier(Tier::Automation)
            .custom_model(model.clone())
            .hook(Stamp::default());
        let job = job
            .tool(tool("store", SideEffect::Write))
            .tool(tool("pay", SideEffect::Destructive))
            .tool(ship);
        let job = job.approver(async |_: ApprovalRequest| Answer::grant_with(json!({ "sum": 1 })));
        let job = job.agent("desk", Agent::new("Talks.").system("Desk.").tools([""; 0]));
        Self { job, model, effects, listed: Mutex::default() }
    }

    /// Starts or resumes the job, and replies to its call.
    pub(super) async fn carry_on(&self, supervisor: &Supervisor) -> Result<Status, Error> {
        loop {
            let running = match supervisor.job("j").await {
                Err(Error::NoSuchJob(_)) => supervisor.start(self.job.clone()).await?,
                _ => supervisor.resume(self.job.clone()).await?,
            };
            let outcome = running.wait().await;
            if outcome.status != Status::Parked {
                return Ok(outcome.status);
            }
            let call = supervisor.waiting_calls(None).await?.remove(0);
            self.listed.lock().unwrap().0.insert(call.id.clone());
            supervisor.reply(&call.id, "Shipped.").await?;
            self.listed.lock().unwrap().1 += 1;
        }
    }

    pub(super) async fn check(&self, supervisor: &Supervisor, case: &str) {
        let mut changes = Vec::new();
        for event in supervisor.history("j").await.unwrap() {
            if let EventKind::CallChanged { call, arguments, .. } = event.kind {
                changes.extend((call.step() < 3).then_some(arguments));
            }
        }
        let effects = self.effects.lock().unwrap().clone();
        assert!(
            changes.len() == 2 && effects.iter().all(|it| changes.contains(&it.1)),
            "{case}: {changes:?} {effects:?}"
        );
        assert!(effects.iter().filter(|it| it.0 == "pay").count() <= 1, "{case}: {effects:?}");
        let (ids, accepted) = self.listed.lock().unwrap().clone();
        assert!(ids.len() == 1 && accepted <= 1, "{case}: {ids:?}, {accepted}");

        let (requests, told) = (self.model.requests(), self.model.results());
        assert!(requests.iter().all(|it| it.messages()[0].text() == "Clean."), "{case}");
        assert!(told[2] == "Shipped." && told[4].contains("agent.desk"), "{case}: {told:?}");
        let last = json!(requests.last().unwrap());
        assert!(
            last["system"] == "Desk." && last.to_string().contains("be kind"),
            "{case}: {last}"
        );
        supervisor.verify(None).await.unwrap();
    }
}
