//! The [`Hook`] trait, and how a run asks its hooks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::Run;
use crate::bus::event::EventKind;
use crate::record::Record;
use crate::record::call::{CallId, CallResult};
use crate::record::conversation::{Message, ToolCall, is_arguments};
use crate::record::ending::Halt;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// What a [`Hook`] does with what it was shown.
#[derive(Clone, Debug, PartialEq)]
pub enum Action<T> {
    /// Lets it go on as it is.
    Continue,
    /// Puts this in its place. That still passes the door or the gate.
    Rewrite(T),
    /// Withholds it. The model is told this reason, and goes on.
    Refuse(String),
    /// Withholds it, and ends the job as `stopped`.
    Stop(String),
}

/// A hook's action. An error refuses, and its text goes to the job's observers as a warning.
pub type HookResult<T> = Result<Action<T>, Box<dyn std::error::Error + Send + Sync>>;

/// A program's own code within the loop. Each method lets everything pass by default.
///
/// Hooks are asked in the order in which they were added, each about what the one before has left. One that fails,
/// panics or passes its [`timeout`](Self::timeout) refuses.
#[async_trait]
pub trait Hook: Send + Sync {
    /// Comes before a request. `text` is what the model was told since its last reply, beside results, and `history`
    /// is the whole conversation. A rewrite takes the place of `text`, and a refusal withholds the new results too.
    async fn before_request(
        &self,
        _job: &HookContext,
        _text: &str,
        _history: &[Arc<Message>],
    ) -> HookResult<String> {
        Ok(Action::Continue)
    }

    /// Comes after each reply, before any of its calls. A rewrite takes the place of the reply's text.
    async fn after_request(&self, _job: &HookContext, _reply: &Message) -> HookResult<String> {
        Ok(Action::Continue)
    }

    /// Comes before the gate judges a call that fits its schema. A rewrite takes the place of its arguments.
    async fn before_call(&self, _job: &HookContext, _call: &ToolCall) -> HookResult<Value> {
        Ok(Action::Continue)
    }

    /// Comes after a tool has run, before its result is redacted. A rewrite takes the place of the result's text.
    async fn after_call(
        &self,
        _job: &HookContext,
        _call: &ToolCall,
        _result: &CallResult,
    ) -> HookResult<String> {
        Ok(Action::Continue)
    }

    /// Comes after a reply of the job's own conversation that has no calls.
    async fn on_answer(&self, _job: &HookContext, _answer: &str) -> HookResult<String> {
        Ok(Action::Continue)
    }

    /// Whether nothing of a reply is shown until the hooks have seen it. Its text then comes in one piece, and
    /// [`on_answer`](Self::on_answer) is also asked about an answer that is still to be continued.
    fn holds_text(&self) -> bool {
        false
    }

    /// How long one of the methods may take.
    fn timeout(&self) -> Duration {
        DEFAULT_TIMEOUT
    }
}

/// What a hook knows about its job.
#[derive(Clone)]
pub struct HookContext {
    run: Arc<Run>,
    call: Option<CallId>,
    agent: Option<String>,
}

impl HookContext {
    /// The job's id.
    pub fn job(&self) -> &str {
        self.run.log.job()
    }

    /// The job's user or tenant.
    pub fn scope(&self) -> Option<&str> {
        self.run.config.scope.as_deref()
    }

    /// The call that the hook is asked about. For a request, it is the `delegate` call whose conversation makes it.
    pub fn call(&self) -> Option<&CallId> {
        self.call.as_ref()
    }

    /// The named agent that is at work, if one is.
    pub fn agent(&self) -> Option<&str> {
        self.agent.as_deref()
    }

    /// The value that the job was given as its data, if it is a `T`.
    pub fn data<T: 'static>(&self) -> Option<&T> {
        self.run.config.data.as_deref()?.downcast_ref()
    }

    #[doc(hidden)]
    pub fn new(run: &Arc<Run>, call: Option<CallId>, agent: Option<String>) -> Self {
        Self { run: Arc::clone(run), call, agent }
    }

    #[doc(hidden)]
    pub fn run(&self) -> &Arc<Run> {
        &self.run
    }
}

impl std::fmt::Debug for HookContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HookContext")
            .field("job", &self.job())
            .field("call", &self.call)
            .finish_non_exhaustive()
    }
}

/// What hooks are shown at one point of the loop.
#[async_trait]
pub trait Reviewed: Clone + Send + Sync + 'static {
    type Rewrite: Clone + Send + 'static;
    const POINT: &str;

    async fn show(&self, hook: &dyn Hook, job: &HookContext) -> HookResult<Self::Rewrite>;

    fn rewrite(&mut self, new: Self::Rewrite);
}

/// Asks each hook about `shown`, and gives what comes of them all. It fails only if the run halts meanwhile.
pub async fn consult<T: Reviewed>(
    job: &HookContext,
    mut shown: T,
) -> Result<Action<T::Rewrite>, Halt> {
    let (run, mut action) = (&job.run, Action::Continue);
    let _not_idle = run.clock.hold();
    for hook in &run.config.hooks {
        match run.unless_halted(ask(hook, job, shown.clone())).await? {
            Ok(Action::Continue) => {}
            Ok(Action::Rewrite(new)) => {
                shown.rewrite(new.clone());
                action = Action::Rewrite(new);
            }
            Ok(ending) => {
                action = ending;
                break;
            }
            Err(why) => {
                run.log
                    .publish(EventKind::warning(format!("a hook failed at `{}`: {why}", T::POINT)));
                action = Action::Refuse("a check on it failed".into());
                break;
            }
        }
    }
    let (name, reason) = match &action {
        Action::Continue => return Ok(action),
        Action::Rewrite(_) => ("rewrite", ""),
        Action::Refuse(reason) => ("refuse", &reason[..]),
        Action::Stop(reason) => ("stop", &reason[..]),
    };
    run.log.append(Record::HookActed {
        point: T::POINT.into(),
        action: name.into(),
        reason: reason.into(),
    });
    Ok(action)
}

/// In a task of its own, neither a panic nor a hook that blocks can hold the job up.
async fn ask<T: Reviewed>(
    hook: &Arc<dyn Hook>,
    job: &HookContext,
    shown: T,
) -> Result<Action<T::Rewrite>, String> {
    let (limit, hook, job) = (hook.timeout(), Arc::clone(hook), job.clone());
    let task =
        tokio::spawn(async move { shown.show(&*hook, &job).await.map_err(|it| it.to_string()) });
    let ended = tokio::time::timeout(limit, AbortOnDropHandle::new(task)).await;
    ended.map_err(|_| format!("it gave no answer in {limit:?}"))?.map_err(|it| it.to_string())?
}

#[async_trait]
impl Reviewed for ToolCall {
    type Rewrite = Value;
    const POINT: &str = "before_call";

    async fn show(&self, hook: &dyn Hook, job: &HookContext) -> HookResult<Value> {
        match hook.before_call(job, self).await? {
            Action::Rewrite(new) if !is_arguments(&new) => {
                Err("its arguments are no JSON object".into())
            }
            action => Ok(action),
        }
    }

    fn rewrite(&mut self, new: Value) {
        self.arguments = new;
    }
}

#[async_trait]
impl Reviewed for (ToolCall, CallResult) {
    type Rewrite = String;
    const POINT: &str = "after_call";

    async fn show(&self, hook: &dyn Hook, job: &HookContext) -> HookResult<String> {
        hook.after_call(job, &self.0, &self.1).await
    }

    fn rewrite(&mut self, new: String) {
        self.1.text = new;
    }
}
