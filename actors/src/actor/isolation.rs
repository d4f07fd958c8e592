//! The IsolationActor: runs permitted calls under their limits, and owns the workers.
//!
//! If it crashes, its calls are dropped and its workers killed. The gate then reports them as unknown.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use flyball_policies::network::Domains;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use serde_json::Value;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::bus::address::answer;
use crate::record::call::{CallResult, CallStatus};
use crate::run::permit::Permit;
use crate::run::tool::{CheckedCall, Context, Resumable};
use crate::run::{Run, RunId, WorkerSlot};
use crate::sandbox::StartError;

/// How long a tool in this process may take to end by itself once it is cancelled.
const GRACE: Duration = Duration::from_millis(500);
/// The extra time for a call in a worker. The worker enforces the timeout itself and returns the
/// output so far, and this covers starting it and killing the call.
const WORKER_GRACE: Duration = Duration::from_secs(60);

pub(crate) enum IsolationMessage {
    Run {
        permit: Permit,
        reply: RpcReplyPort<CallResult>,
    },
    /// Starts the run's worker. The reply comes when the worker and its services are ready.
    Start {
        run: Arc<Run>,
        reply: RpcReplyPort<Result<(), StartError>>,
    },
    /// Limits what runs in the run's worker to these hosts.
    Narrow {
        run: RunId,
        domains: Domains,
        reply: RpcReplyPort<()>,
    },
    /// Stops the run's worker. The reply comes when no process that the run started is left.
    Stop {
        run: RunId,
        reply: RpcReplyPort<()>,
    },
    Close(RunId),
}

#[derive(Default)]
pub(crate) struct Workers {
    slots: HashMap<RunId, Arc<WorkerSlot>>,
    tasks: JoinSet<()>,
}

async fn execute(context: Context) -> CallResult {
    let (call, run, cancel) =
        (Arc::clone(&context.call), Arc::clone(&context.run), context.cancel.clone());
    let (tool, manifest) = (&call.tool, call.tool.manifest());
    // The worker's network is narrowed for any call, since a file tool can steer a program that an
    // earlier command left running.
    if let Some(domains) = call.narrowed.get() {
        run.unless_halted(context.workers.narrow(domains)).await.unwrap_or_default();
    }
    let _ends_with_the_call = cancel.drop_guard_ref();
    let (executor, arguments) = (Arc::clone(&tool.tool.executor), call.real_arguments().clone());
    // In a task of its own, neither a panic nor a tool that blocks can keep the call from its result.
    let mut task = AbortOnDropHandle::new(tokio::spawn(
        async move { executor.run(context, arguments).await }.in_current_span(),
    ));
    // A call that the driver serves ends only after its own calls have, so it gets a worker's
    // grace.
    let is_resumable = tool.tool.executor.resumable().is_some();
    let allowed = call.timeout(run.config.max_timeout);
    let (limit, grace) = if manifest.in_process && !is_resumable {
        (allowed, GRACE)
    } else {
        (allowed.saturating_add(WORKER_GRACE), WORKER_GRACE)
    };

    let halt = tokio::select! {
        biased;
        halt = run.halted() => Some(halt),
        ended = &mut task => return conclude(&call, ended),
        () = sleep(limit) => None,
    };
    cancel.cancel();
    let mut cut = match halt {
        Some(halt)
            if manifest.side_effect.changes()
                || tool.tool.executor.resumable() == Some(Resumable::Together) =>
        {
            CallResult::unknown(&manifest.name, format!("it was cut short because {halt}"))
        }
        Some(halt) => CallResult::not_run(&manifest.name, halt),
        None if manifest.side_effect.changes() => {
            CallResult::unknown(&manifest.name, format!("it timed out after {allowed:?}"))
        }
        None => CallResult::new(
            CallStatus::Failed,
            format!("`{}` timed out after {allowed:?}.", manifest.name),
        ),
    };
    match timeout(grace, task).await {
        Ok(Ok(Ok(output))) => return conclude(&call, Ok(Ok(output))),
        Ok(Ok(Err(partial))) if !partial.text.is_empty() => {
            cut.text = format!("{}\n{}", cut.text, partial.text)
        }
        _ => {}
    }
    cut
}

fn conclude(call: &CheckedCall, ended: Result<Result<Value, CallResult>, JoinError>) -> CallResult {
    let name = &call.subject.tool;
    let failed = |text| CallResult::new(CallStatus::Failed, text);
    match ended.map_err(JoinError::try_into_panic) {
        Ok(Ok(output)) => match (call.tool.tool.contract.check_output(&output), output) {
            (Err(why), _) => {
                failed(format!("`{name}` ran, but its output does not fit its schema: {why}"))
            }
            (Ok(()), Value::String(text)) => CallResult::new(CallStatus::Ok, text),
            (Ok(()), output) => CallResult::new(CallStatus::Ok, output.to_string()),
        },
        Ok(Err(result)) => result,
        Err(Ok(panic)) => failed(format!("`{name}` crashed: {}", panic_text(&*panic))),
        Err(Err(_)) => CallResult::unknown(name, "the program is shutting down"),
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked")
}

#[derive(Clone)]
pub(crate) struct IsolationActor;

impl Actor for IsolationActor {
    type Msg = IsolationMessage;
    type State = Workers;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        (): (),
    ) -> Result<Workers, ActorProcessingErr> {
        Ok(Workers::default())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: Self::Msg,
        workers: &mut Workers,
    ) -> Result<(), ActorProcessingErr> {
        while let Some(ended) = workers.tasks.try_join_next() {
            ended?;
        }
        match message {
            IsolationMessage::Run { permit, reply } => {
                let slot = Arc::clone(workers.slots.entry(permit.run().id).or_default());
                let call = async move { answer(reply, execute(permit.into_context(slot)).await) };
                workers.tasks.spawn(call.in_current_span());
            }
            IsolationMessage::Start { run, reply } => {
                let slot = Arc::clone(workers.slots.entry(run.id).or_default());
                workers
                    .tasks
                    .spawn(async move { answer(reply, slot.worker(&run).await.map(drop)) });
            }
            IsolationMessage::Narrow { run, domains, reply } => {
                let slot = Arc::clone(workers.slots.entry(run).or_default());
                workers.tasks.spawn(async move {
                    slot.narrow(&domains).await;
                    answer(reply, ());
                });
            }
            IsolationMessage::Stop { run, reply } => {
                let slot = workers.slots.remove(&run).unwrap_or_default();
                workers.tasks.spawn(async move {
                    slot.stop().await;
                    answer(reply, ());
                });
            }
            IsolationMessage::Close(run) => drop(workers.slots.remove(&run)),
        }
        Ok(())
    }
}
