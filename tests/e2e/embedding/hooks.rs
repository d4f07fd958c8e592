use std::time::Duration;

use flyball::{Action, CallResult, Hook, HookContext, HookResult, Message, ToolCall};

use super::*;

/// Acts at one point, about texts that hold `plum`, and about each call.
struct At(&'static str, fn() -> HookResult<String>);

impl At {
    async fn act(&self, point: &str, text: &str) -> HookResult<String> {
        match self.0.split_once(' ') {
            Some((own, "hangs")) if own == point => std::future::pending().await,
            _ if self.0 == point && text.contains("plum") => self.1(),
            _ => Ok(Action::Continue),
        }
    }
}

#[flyball::async_trait]
impl Hook for At {
    async fn before_request(
        &self,
        _: &HookContext,
        text: &str,
        _: &[Arc<Message>],
    ) -> HookResult<String> {
        self.act("request", text).await
    }

    async fn after_request(&self, _: &HookContext, reply: &Message) -> HookResult<String> {
        self.act("reply", &reply.text()).await
    }

    async fn before_call(&self, _: &HookContext, _: &ToolCall) -> HookResult<Value> {
        Ok(match self.act("call", "plum").await? {
            Action::Continue => Action::Continue,
            Action::Rewrite(json) => Action::Rewrite(json.parse()?),
            Action::Refuse(why) => Action::Refuse(why),
            Action::Stop(why) => Action::Stop(why),
        })
    }

    async fn after_call(
        &self,
        _: &HookContext,
        _: &ToolCall,
        result: &CallResult,
    ) -> HookResult<String> {
        self.act("result", &result.text).await
    }

    async fn on_answer(&self, _: &HookContext, answer: &str) -> HookResult<String> {
        self.act("answer", answer).await
    }

    fn holds_text(&self) -> bool {
        self.0 == "answer"
    }

    fn timeout(&self) -> Duration {
        if self.0.ends_with("hangs") { Duration::from_millis(20) } else { Duration::from_secs(60) }
    }
}

fn pay_once() -> Script {
    Script::new().call("pay", json!({ "sum": 9 })).say("Done.")
}

#[tokio::test]
async fn what_a_hook_rewrites_passes_the_door_and_is_all_that_the_model_sees() {
    for (point, script) in [
        ("request", Script::new().say("Done.")),
        ("result", pay_once()),
        ("reply", Script::new().say("A plum.")),
    ] {
        let (mut job, model, _) = paying(script.say("Again."));
        job.settings.task = if point == "request" { "Buy a plum." } else { "Work." }.into();
        let (supervisor, job) = (
            Supervisor::temporary().await.unwrap(),
            job.hook(At(point, || Ok(Action::Rewrite(format!("A pear. {TOKEN}"))))),
        );
        assert!(!supervisor.run(job.clone()).await.unwrap().output.contains(TOKEN));
        // This run reads the rewrite from the journal.
        let job = if point == "request" {
            paying(Script::new()).0.custom_model(model.clone())
        } else {
            job
        };
        supervisor.send(job, "More.").await.unwrap().wait().await;
        let sent = last_request(&model);
        assert!(
            sent.contains("A pear. [REDACTED") && !sent.contains("plum") && !sent.contains(TOKEN),
            "{point}: {sent}"
        );
    }
}

#[tokio::test]
async fn rewritten_arguments_are_checked_and_judged() {
    let rewrites: [(fn() -> _, _); 3] = [
        (|| Ok(Action::Rewrite(r#"{"sum":1}"#.into())), Some(json!({ "sum": 1 }))),
        (|| Ok(Action::Rewrite(r#"{"sum":"much"}"#.into())), None),
        (|| Ok(Action::Rewrite(r#"{"path":"/etc/passwd"}"#.into())), None),
    ];
    for (rewrite, ran) in rewrites {
        let (job, _, paid) = paying(pay_once());
        Supervisor::temporary().await.unwrap().run(job.hook(At("call", rewrite))).await.unwrap();
        assert_eq!(*paid.lock().unwrap(), Vec::from_iter(ran));
    }
}

#[tokio::test]
async fn a_hook_that_refuses_fails_panics_or_hangs_withholds_what_it_was_shown() {
    let failures: [fn() -> _; 3] =
        [|| Ok(Action::Refuse("no".into())), || Err("broken".into()), || panic!("broken")];
    let hooks = failures.iter().flat_map(|it| [At("call", *it), At("result", *it)]);
    for hook in hooks.chain([At("call hangs", failures[0]), At("result hangs", failures[0])]) {
        let ((job, model, paid), runs) =
            (paying(pay_once()), usize::from(hook.0.starts_with("result")));
        let outcome = Supervisor::temporary().await.unwrap().run(job.hook(hook)).await.unwrap();
        assert_eq!((outcome.status, paid.lock().unwrap().len()), (Status::Completed, runs));
        assert!(!last_request(&model).contains("plum"));
    }
}

#[tokio::test]
async fn a_refused_answer_is_never_shown_or_stored_and_the_model_learns_why() {
    let (job, model, _) = paying(Script::new().say("A plum.").say("A pear."));
    let supervisor = Supervisor::temporary().await.unwrap();
    let job = job.hook(At("answer", || Ok(Action::Refuse("no stone fruit".into()))));
    let (events, outcome) = follow(supervisor.start(job).await.unwrap()).await;
    assert_eq!([texts(&events, "text_delta"), outcome.output], ["A pear."; 2]);
    assert!(last_request(&model).contains("no stone fruit"));
    assert!(!json!((events, supervisor.history("j").await.unwrap())).to_string().contains("plum"));
}

#[tokio::test]
async fn a_job_stops_for_a_hook_or_for_replies_that_are_refused_again_and_again() {
    let stop: fn() -> _ = || Ok(Action::Stop("enough".into()));
    let plums = || (0..9).fold(Script::new(), |script, _| script.say("A plum."));
    for (hook, script, requests) in [
        (At("request", stop), pay_once(), 0),
        (At("call", stop), pay_once(), 1),
        (At("result", stop), pay_once(), 1),
        (At("answer", stop), plums(), 1),
        (At("reply", || Ok(Action::Refuse("no".into()))), plums(), 4),
    ] {
        let ((mut job, model, paid), point) = (paying(script), hook.0);
        job.settings.task = "Buy a plum.".into();
        let outcome = Supervisor::temporary().await.unwrap().run(job.hook(hook)).await.unwrap();
        assert_eq!(
            (outcome.status, &outcome.reason[..], &outcome.output[..]),
            (Status::Stopped, "hook", ""),
            "{point}"
        );
        assert_eq!(
            (model.requests().len(), paid.lock().unwrap().len()),
            (requests, usize::from(point == "result")),
            "{point}"
        );
    }
}

#[tokio::test]
async fn a_stored_job_does_not_go_on_without_its_programs_hook_and_tool() {
    let (job, model, _) = paying(Script::new().say("One.").say("Two."));
    let (supervisor, hook) =
        (Supervisor::temporary().await.unwrap(), || At("none", || Ok(Action::Continue)));
    supervisor.run(job.hook(hook())).await.unwrap();
    let loaded = supervisor.load("j").await.unwrap().custom_model(model);
    for (job, part) in [(loaded.clone(), "hook 1"), (loaded.clone().hook(hook()), "tool pay")] {
        let error = supervisor.send(job, "More.").await.unwrap_err().to_string();
        assert!(error.contains(part), "{error}");
    }
    let running = supervisor.send(loaded.set(&["needs=[]"]).unwrap(), "More.").await.unwrap();
    assert_eq!(running.wait().await.output, "Two.");
}
