//! The calls of a reply that another agent runs itself. It gets all of them, or none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::RunGate;
use super::caller::{Caller, StepStop};
use super::pending_call::PendingCall;
use super::step::ask_ahead;
use crate::record::call::{CallId, CallResult};
use crate::record::conversation::ToolCall;
use crate::record::ending::Halt;
use crate::run::tool::{BoundTool, Registered};
use crate::workspace::Workspace;

/// The most tools of another agent that a run keeps. A model can make up any number of names.
const MAX_FOREIGN: usize = 4096;

/// A call of another agent, as the gate judges it.
pub struct AgentCall {
    pub call: ToolCall,
    /// Its tool, if that is none of the job's own. The gate never runs its code.
    pub foreign: Option<Registered>,
}

/// The gate's answer to the calls of one reply, in their order.
pub enum HandOver {
    /// The intent of each call is on record.
    Granted(Vec<HandedCall>),
    /// No call may run.
    Refused {
        results: Vec<CallResult>,
        /// Whether an approval request has timed out.
        is_unanswered: bool,
    },
}

type Report = (CallResult, oneshot::Sender<CallResult>);

/// A call that the agent may run. If this is dropped, the call's outcome is unknown.
pub struct HandedCall {
    /// The arguments to run with, after hooks, approvers and placeholders.
    pub arguments: Value,
    report: oneshot::Sender<Report>,
}

impl HandedCall {
    /// Reports the call's result, and returns it as a model may get it. It is `None` once the run is over.
    pub async fn finish(self, result: CallResult) -> Option<CallResult> {
        let (reply, presented) = oneshot::channel();
        self.report.send((result, reply)).ok()?;
        presented.await.ok()
    }
}

impl RunGate {
    /// Judges the calls of `step`. Those that are not admitted by `cancel` are denied.
    pub async fn hand_over(
        self: &Arc<Self>,
        step: u64,
        calls: Vec<AgentCall>,
        cancel: CancellationToken,
    ) -> Result<HandOver, Halt> {
        let (gate, (answer, answered)) = (Arc::clone(self), oneshot::channel());
        let attending = async move { gate.attend(step, calls, &cancel, answer).await };
        self.nested.spawn(attending.in_current_span());
        answered.await.unwrap_or_else(|_| Err(self.run.halt(Halt::interrupted())))
    }

    /// Lasts until each call has its result.
    async fn attend(
        self: &Arc<Self>,
        step: u64,
        asked: Vec<AgentCall>,
        cancel: &CancellationToken,
        answer: oneshot::Sender<Result<HandOver, Halt>>,
    ) {
        let unanswered = AtomicBool::new(false);
        let caller = Caller {
            name: "model",
            nested: false,
            may_park: false,
            is_delegated: false,
            unanswered: &unanswered,
            cancel: Some(cancel),
        };
        let bind = |it: AgentCall| (it.call, it.foreign.map(|tool| self.bind_foreign(tool)));
        let asked = Vec::from_iter(asked.into_iter().map(bind));
        let mut calls = Vec::from_iter((0..).zip(&asked).map(|(position, (call, foreign))| {
            PendingCall::new(self, caller, CallId::new(step, position), call)
                .handed(foreign.as_ref())
        }));
        // If the answer cannot be sent, the calls in it are dropped, and end as unknown.
        match self.admit_all(&mut calls).await {
            Ok(Some(arguments)) => {
                let hand = |arguments| {
                    let (report, reported) = oneshot::channel();
                    (HandedCall { arguments, report }, reported)
                };
                let (handed, reports): (Vec<_>, Vec<_>) = arguments.into_iter().map(hand).unzip();
                _ = answer.send(Ok(HandOver::Granted(handed)));
                join_all(
                    calls.iter_mut().zip(reports).map(|(call, it)| self.await_result(call, it)),
                )
                .await;
            }
            Ok(None) => {
                let results = calls.into_iter().filter_map(|it| it.result).collect();
                let is_unanswered = unanswered.load(Ordering::Relaxed);
                _ = answer.send(Ok(HandOver::Refused { results, is_unanswered }));
            }
            Err(StepStop::Halted(halt) | StepStop::Waiting(halt)) => {
                let halt = self.run.halt(halt);
                for pending in &mut calls {
                    pending.take_back();
                    pending.give_up(&halt).await;
                }
                _ = answer.send(Err(halt));
            }
        }
    }

    /// Returns each call's arguments, or `None` if one was refused. Each call then has its result.
    async fn admit_all(
        &self,
        calls: &mut [PendingCall<'_>],
    ) -> Result<Option<Vec<Value>>, StepStop> {
        self.enter_all(calls).await?;
        // Nobody is asked about a reply that is refused anyway.
        for pending in &mut *calls {
            pending.refuse_early().await?;
        }
        if let Some(limit) = calls.iter().find_map(|it| it.over_budget) {
            return Err(limit.into());
        }
        let mut admitted = Vec::new();
        if calls.iter().all(|it| it.result.is_none()) {
            ask_ahead(calls).await?;
            for pending in &mut *calls {
                let Some(arguments) = pending.admit_for_agent().await? else { break };
                admitted.push(arguments);
            }
        }
        self.run.check()?;
        if admitted.len() == calls.len() {
            return Ok(Some(admitted));
        }
        for pending in calls {
            pending.hold_back().await?;
        }
        Ok(None)
    }

    async fn await_result(&self, call: &mut PendingCall<'_>, report: oneshot::Receiver<Report>) {
        let (result, reply) =
            self.run.unless_halted(report).await.ok().and_then(Result::ok).unzip();
        match call.take_result(result).await {
            Ok(()) => _ = reply.zip(call.result.clone()).map(|(reply, it)| reply.send(it)),
            Err(halt) => _ = self.run.halt(halt),
        }
    }

    fn bind_foreign(&self, tool: Registered) -> Arc<BoundTool> {
        let (config, mut bound) = (&self.run.config, self.foreign.lock());
        if bound.len() >= MAX_FOREIGN {
            bound.clear();
        }
        Arc::clone(bound.entry(tool.contract.manifest().name.clone()).or_insert_with(|| {
            Arc::new(BoundTool {
                tool,
                workspace: Workspace::new(config.confinement.boundary.clone()),
                domains: config.allowed_domains.clone(),
                timeout: config.timeout,
                declared: AtomicBool::default(),
            })
        }))
    }
}
