//! A seeded job with tools of every kind, which note each effect outside the store.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use flyball::{
    Answer, ApprovalRequest, AuditFilter, CallStatus, Context, EventKind, Job, Manifest, Script,
    SideEffect, Status, Supervisor, Tier, Tool,
};
use serde_json::{Value, json};

use crate::mock::{Watched, part};

/// `look` reads and `store` is idempotent. `send` writes. `pay` and `wreck` are asked about, and
/// only `pay` is granted. `relay` is idempotent, and calls `send`.
const TOOLS: [&str; 6] = ["look", "store", "send", "pay", "wreck", "relay"];

/// The idempotency key of each run, by tool and number.
type Effects = BTreeMap<(String, u64), Vec<String>>;

pub(super) struct World {
    pub(super) id: String,
    /// The tool of each of the model's calls, indexed by the number in its arguments.
    calls: Vec<&'static str>,
    model: Watched,
    effects: Arc<Mutex<Effects>>,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let (mut dice, mut calls) = (fastrand::Rng::with_seed(seed), TOOLS.to_vec());
        calls.extend([TOOLS[dice.usize(..6)], TOOLS[dice.usize(..6)]]);
        dice.shuffle(&mut calls);
        let (mut script, mut numbered) = (Script::new(), calls.iter().enumerate());
        while numbered.len() > 0 {
            let step = numbered.by_ref().take(dice.usize(1..=3));
            script = script.then(step.map(|(n, tool)| part(tool, json!({ "n": n }))));
        }
        let model = Watched::new(script.say("Done."));
        Self { id: format!("job-{seed}"), calls, model, effects: Arc::default() }
    }

    pub(super) fn job(&self) -> Job {
        let approver = async |request: ApprovalRequest| match request.tool.as_str() {
            "pay" => Answer::grant(),
            _ => Answer::deny("not that"),
        };
        let job = Job::new("Work.").id(&self.id).tier(Tier::Automation).approver(approver);
        let job = job.set(&["rate_limit.tools={ max = 1000, window = '1h' }"]).unwrap();
        TOOLS.iter().fold(job.custom_model(self.model.clone()), |job, it| job.tool(self.tool(it)))
    }

    fn tool(&self, name: &'static str) -> Tool {
        let side_effect = match name {
            "look" => SideEffect::Read,
            "pay" | "wreck" => SideEffect::Destructive,
            _ => SideEffect::Write,
        };
        let mut manifest = Manifest::new(name, side_effect, "For a test.");
        manifest.idempotent = matches!(name, "store" | "relay");
        manifest.depends_on.extend((name == "relay").then(|| "send".into()));
        let effects = Arc::clone(&self.effects);
        let run = move |context: Context, arguments: Value| {
            let call = (name.to_owned(), arguments["n"].as_u64().unwrap());
            effects.lock().unwrap().entry(call).or_default().push(context.key());
            async move {
                tokio::task::yield_now().await;
                match name {
                    "relay" => Ok(context.call("send", arguments).await.text),
                    _ => Ok("It is done.".to_owned()),
                }
            }
        };
        Tool::new(manifest, run).unwrap()
    }

    pub(super) fn effects(&self) -> usize {
        self.effects.lock().unwrap().values().map(Vec::len).sum()
    }

    /// Starts the job if the store does not know it, and resumes it otherwise.
    pub(super) async fn carry_on(&self, supervisor: &Supervisor) -> Result<Status, flyball::Error> {
        let running = match supervisor.job(&self.id).await {
            Err(flyball::Error::NoSuchJob(_)) => supervisor.start(self.job()).await?,
            _ => supervisor.resume(self.job()).await?,
        };
        Ok(running.wait().await.status)
    }

    /// Checks the durability guarantees on a completed job, and returns how each of the model's
    /// calls ended.
    pub(super) async fn check(&self, supervisor: &Supervisor, case: &str) -> Vec<CallStatus> {
        let (told, effects) = (self.model.results(), self.effects.lock().unwrap().clone());
        assert_eq!(told.len(), self.calls.len(), "{case}: {told:?}");
        let runs = |tool: &str, n| effects.get(&(tool.to_owned(), n)).map_or(0, Vec::len);
        for ((tool, n), keys) in &effects {
            let may_repeat = matches!(tool.as_str(), "look" | "store" | "relay");
            assert!(may_repeat || keys.len() == 1, "{case}: {tool} {n} was repeated");
            assert!(keys.iter().all(|key| *key == keys[0]), "{case}: {keys:?}");
            assert_ne!(tool, "wreck", "{case}: a call ran that was denied");
        }
        for ((n, tool), told) in (0..).zip(&self.calls).zip(&told) {
            let ran = runs(if *tool == "relay" { "send" } else { tool }, n) > 0;
            let possible: &[&str] = match ran {
                true if *tool == "look" => &["It is done.", "interrupted"],
                true => &["It is done.", "unknown"],
                false => &["unknown", "changed nothing", "not that"],
            };
            assert!(possible.iter().any(|it| told.contains(it)), "{case}: {tool} {n}: {told}");
        }
        supervisor.verify(None).await.unwrap();
        assert_eq!(supervisor.approvals().await.unwrap(), [], "{case}");
        self.check_journal(supervisor, case).await
    }

    async fn check_journal(&self, supervisor: &Supervisor, case: &str) -> Vec<CallStatus> {
        let (mut requested, mut asked, mut results) = (Vec::new(), Vec::new(), BTreeMap::new());
        for event in supervisor.history(&self.id).await.unwrap() {
            match event.kind {
                EventKind::CallRequested { call, .. } => requested.push(call),
                EventKind::ApprovalRequested { request, .. } => {
                    assert!(!asked.contains(&request.call), "{case}: {request:?} was asked twice");
                    asked.push(request.call);
                }
                EventKind::CallFinished { call, status, .. } => {
                    let earlier = results.insert(call.clone(), status);
                    assert_eq!(earlier, None, "{case}: {call} has two results");
                }
                _ => {}
            }
        }
        let job = supervisor.job(&self.id).await.unwrap();
        assert_eq!((job.status, job.spent.turns), (Status::Completed, 1), "{case}");
        assert_eq!(job.spent.tool_calls, requested.len() as u64, "{case}");
        requested.sort();
        assert!(requested.windows(2).all(|it| it[0] != it[1]), "{case}: a call counted twice");
        assert!(requested.iter().all(|it| results.contains_key(it)), "{case}: {results:?}");
        results.retain(|call, _| call.position().is_some());
        assert_eq!(results.len(), self.calls.len(), "{case}");
        results.into_values().collect()
    }

    /// How each call ends if nothing goes wrong.
    pub(super) fn undisturbed(&self) -> Vec<CallStatus> {
        let status =
            |tool: &&str| if *tool == "wreck" { CallStatus::Denied } else { CallStatus::Ok };
        self.calls.iter().map(status).collect()
    }

    pub(super) fn calls(&self) -> &[&'static str] {
        &self.calls
    }
}

pub(super) async fn entries_of_type(supervisor: &Supervisor, kind: &str) -> Vec<Value> {
    let mut filter = AuditFilter::default();
    filter.kinds = vec![kind.into()];
    supervisor.audit(filter).all().await.unwrap().into_iter().map(|entry| entry.data).collect()
}
