//! The calls of one step: counted and asked about together, then run in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::RunGate;
use super::caller::{Caller, StepStop};
use super::pending_call::PendingCall;
use crate::record::call::{CallId, CallResult, CallStatus};
use crate::record::conversation::ToolCall;
use crate::record::ending::{Halt, Status};
use crate::run::tool::{CheckedCall, Reentry};

/// The most calls of one step that run at once. They all only read.
const MAX_TOGETHER: usize = 16;
/// The most approval requests that one step opens ahead of their turn.
const MAX_ASKED_AHEAD: usize = 100;
/// The longest chain of tools that call tools.
const MAX_DEPTH: usize = 8;

impl RunGate {
    /// Takes the calls of `step` through the gate, and gives their results in the same order.
    ///
    /// If the run halts, each call still gets its result on record, unless it waits for an answer.
    /// If the store or the runtime fails, those that have not started are left for a resume.
    ///
    /// `delegate` is the call within whose conversation they are made. Those that have not started by `cancel` are denied.
    pub async fn step(
        self: &Arc<Self>,
        delegate: Option<&CallId>,
        step: u64,
        caller: &str,
        calls: &[&ToolCall],
        cancel: Option<&CancellationToken>,
    ) -> Result<Vec<CallResult>, Halt> {
        let (unanswered, is_delegated) = (AtomicBool::new(false), delegate.is_some());
        let caller = Caller {
            name: caller,
            nested: false,
            may_park: true,
            is_delegated,
            unanswered: &unanswered,
            cancel,
        };
        let ids = (0..).map(|position| CallId::within(delegate, step, position));
        let calls = Vec::from_iter(calls.iter().map(|call| self.coerced(call)));
        self.run_calls(
            ids.zip(&calls).map(|(id, call)| PendingCall::new(self, caller, id, call)).collect(),
        )
        .await
    }

    /// The call as its tool's schema means it. This is what is judged, recorded and run.
    fn coerced(&self, call: &ToolCall) -> ToolCall {
        let mut call = call.clone();
        if let Some(bound) = self.tools.get(&call.tool) {
            bound.tool.contract.coerce(&mut call.arguments);
        }
        call
    }

    /// Runs a command of the job's author. It is sandboxed, captured and recorded as a call is, but
    /// needs no approval and counts against no budget but time.
    pub async fn command(
        self: &Arc<Self>,
        id: CallId,
        call: &ToolCall,
    ) -> Result<CallResult, Halt> {
        let (unanswered, _never_idle) = (AtomicBool::new(false), self.run.clock.hold());
        let caller = Caller {
            name: "author",
            nested: false,
            may_park: false,
            is_delegated: false,
            unanswered: &unanswered,
            cancel: None,
        };
        let results =
            self.run_calls(vec![PendingCall::new(self, caller, id, call).commanded()]).await?;
        results.into_iter().next().ok_or_else(Halt::interrupted)
    }

    pub(super) async fn run_calls(
        &self,
        mut calls: Vec<PendingCall<'_>>,
    ) -> Result<Vec<CallResult>, Halt> {
        match self.pass_all(&mut calls).await {
            Ok(()) => {}
            Err(StepStop::Waiting(halt)) => return Err(self.park(halt).await),
            Err(StepStop::Halted(halt)) if calls.iter().any(|it| it.is_suspended) => {
                return Err(self.run.halt(halt));
            }
            Err(StepStop::Halted(halt)) => {
                let halt = self.run.halt(halt);
                for pending in &mut calls {
                    match halt.status {
                        Status::Failed => pending.leave_open().await,
                        _ => pending.give_up(&halt).await,
                    }
                }
                return Err(halt);
            }
        }
        match calls.iter().find_map(|pending| pending.over_budget) {
            Some(limit) => Err(self.run.halt(limit.into())),
            None => Ok(calls.into_iter().filter_map(|pending| pending.result).collect()),
        }
    }

    /// Counts the calls, and asks the hooks about them.
    pub(super) async fn enter_all(&self, calls: &mut [PendingCall<'_>]) -> Result<(), Halt> {
        let tier = self.rules().await?.policy().tier;
        for pending in &mut *calls {
            pending.enter(tier).await?;
        }
        for pending in calls {
            pending.ask_hooks().await?;
        }
        Ok(())
    }

    async fn pass_all(&self, calls: &mut [PendingCall<'_>]) -> Result<(), StepStop> {
        self.enter_all(calls).await?;
        ask_ahead(calls).await?;
        // Whether a fetch is tainted must not depend on a race with a read beside it.
        let together = |a: &PendingCall, b: &PendingCall| {
            a.is_parallel_safe() && b.is_parallel_safe() && a.can_exfiltrate() == b.can_exfiltrate()
        };
        for group in calls.chunk_by_mut(together) {
            let finishing: Vec<_> = group.iter_mut().map(PendingCall::finish).collect();
            let ended: Vec<_> =
                stream::iter(finishing).buffer_unordered(MAX_TOGETHER).collect().await;
            ended.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(self.run.check()?)
    }

    pub(super) fn reentry(self: &Arc<Self>, parent: Arc<CheckedCall>) -> Arc<dyn Reentry> {
        Arc::new(Nested {
            gate: Arc::clone(self),
            parent,
            made: AtomicUsize::new(0),
            span: Span::current(),
        })
    }
}

/// Opens the approval requests of a step together.
pub(super) async fn ask_ahead(calls: &mut [PendingCall<'_>]) -> Result<(), Halt> {
    if calls.len() > 1 {
        let mut asked = 0;
        for pending in calls {
            asked += usize::from(asked < MAX_ASKED_AHEAD && pending.ask_ahead().await?);
        }
    }
    Ok(())
}

/// The calls that one call makes.
struct Nested {
    gate: Arc<RunGate>,
    parent: Arc<CheckedCall>,
    made: AtomicUsize,
    span: Span,
}

impl Nested {
    /// Returns the id for the tool's next call. After a crash, the id of an earlier call is used
    /// again, and with it that call's result, only if the tool repeats the call exactly.
    fn next_id(&self, call: &ToolCall) -> CallId {
        loop {
            let id = self.parent.subject.call.child(self.made.fetch_add(1, Ordering::Relaxed));
            let earlier = self.gate.recovery.0.get(&id);
            if earlier
                .is_none_or(|it| it.subject.tool == call.tool && it.arguments == call.arguments)
            {
                return id;
            }
        }
    }
}

async fn pass_nested(
    gate: Arc<RunGate>,
    parent: Arc<CheckedCall>,
    id: CallId,
    call: ToolCall,
) -> CallResult {
    let (unanswered, manifest) = (AtomicBool::new(false), parent.tool.manifest());
    let caller = Caller {
        name: &manifest.name,
        nested: true,
        may_park: false,
        is_delegated: false,
        unanswered: &unanswered,
        cancel: None,
    };
    let refusal = if !manifest.depends_on.contains(&call.tool) {
        Some(("depends_on", format!("`{}` did not declare it in `depends_on`", manifest.name)))
    } else {
        (id.depth() > MAX_DEPTH)
            .then(|| ("max_depth", format!("tools may call tools only {MAX_DEPTH} deep")))
    };
    let mut calls = [PendingCall::new(&gate, caller, id, &call).refused(refusal)];
    let passed = gate.pass_all(&mut calls).await;
    let [mut pending] = calls;
    if let Err(StepStop::Halted(halt) | StepStop::Waiting(halt)) = passed {
        pending.give_up(&gate.run.halt(halt)).await;
    }
    pending.over_budget.into_iter().for_each(|limit| drop(gate.run.halt(limit.into())));
    pending.result.unwrap_or_else(|| CallResult::not_run(&call.tool, "the job has ended"))
}

#[async_trait]
impl Reentry for Nested {
    async fn call(&self, tool: String, arguments: Value) -> CallResult {
        let call = ToolCall::new(tool.clone(), arguments);
        let passing = pass_nested(
            Arc::clone(&self.gate),
            Arc::clone(&self.parent),
            self.next_id(&call),
            call,
        );
        // In a task of its own, the call gets its result even if the tool that made it is dropped.
        let passed = self.gate.nested.spawn(passing.instrument(self.span.clone())).await;
        passed.unwrap_or_else(|error| {
            CallResult::new(CallStatus::Failed, format!("`{tool}` crashed: {error}"))
        })
    }
}
