//! The calls of one step: counted and asked about together, then run in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tracing::{Instrument, Span};

use super::Gate;
use super::origin::{Origin, Stop};
use super::passage::Passage;
use crate::call::{CallId, CallResult, CallStatus};
use crate::conversation::ToolCall;
use crate::ending::{Halt, Status};
use crate::tool::{Call, Reentry};

/// The most calls of one step that run at once. They all only read.
const MAX_TOGETHER: usize = 16;
/// The most approval requests that one step opens ahead of their turn.
const MAX_ASKED_AHEAD: usize = 100;
/// The longest chain of tools that call tools.
const MAX_DEPTH: usize = 8;

impl Gate {
    /// Takes the calls of `step` through the gate, and gives their results in the same order.
    ///
    /// If the run halts, each call still gets its result on record, unless it waits for an answer.
    /// If the store or the runtime fails, those that have not started are left for a resume.
    pub async fn step(
        self: &Arc<Self>,
        step: u64,
        caller: &str,
        calls: &[&ToolCall],
    ) -> Result<Vec<CallResult>, Halt> {
        self.step_within(None, step, caller, calls).await
    }

    /// The same for a step of the job's own conversation, or of that of a `delegate` call.
    pub async fn step_within(
        self: &Arc<Self>,
        delegate: Option<&CallId>,
        step: u64,
        caller: &str,
        calls: &[&ToolCall],
    ) -> Result<Vec<CallResult>, Halt> {
        let (unanswered, is_delegated) = (AtomicBool::new(false), delegate.is_some());
        let origin =
            Origin { caller, nested: false, may_park: true, is_delegated, unanswered: &unanswered };
        let ids = (0..).map(|position| CallId::within(delegate, step, position));
        self.conduct(
            ids.zip(calls).map(|(id, call)| Passage::new(self, origin, id, call)).collect(),
        )
        .await
    }

    /// Runs a command of the job's author. It is sandboxed, captured and recorded as a call is, but
    /// needs no approval and counts against no budget but time.
    pub async fn command(
        self: &Arc<Self>,
        id: CallId,
        call: &ToolCall,
    ) -> Result<CallResult, Halt> {
        let (unanswered, _never_idle) = (AtomicBool::new(false), self.run.clock.hold());
        let origin = Origin {
            caller: "author",
            nested: false,
            may_park: false,
            is_delegated: false,
            unanswered: &unanswered,
        };
        let results = self.conduct(vec![Passage::new(self, origin, id, call).commanded()]).await?;
        results.into_iter().next().ok_or_else(Halt::interrupted)
    }

    async fn conduct(&self, mut passages: Vec<Passage<'_>>) -> Result<Vec<CallResult>, Halt> {
        match self.pass_all(&mut passages).await {
            Ok(()) => {}
            Err(Stop::Waiting(halt)) => return Err(self.park(halt).await),
            Err(Stop::Halted(halt)) if passages.iter().any(|it| it.is_suspended) => {
                return Err(self.run.halt(halt));
            }
            Err(Stop::Halted(halt)) => {
                let halt = self.run.halt(halt);
                for passage in &mut passages {
                    match halt.status {
                        Status::Failed => passage.leave_open().await,
                        _ => passage.give_up(&halt).await,
                    }
                }
                return Err(halt);
            }
        }
        match passages.iter().find_map(|passage| passage.over_budget) {
            Some(limit) => Err(self.run.halt(limit.into())),
            None => Ok(passages.into_iter().filter_map(|passage| passage.result).collect()),
        }
    }

    async fn pass_all(&self, passages: &mut [Passage<'_>]) -> Result<(), Stop> {
        let tier = self.rules().await?.policy().tier;
        for passage in &mut *passages {
            passage.enter(tier).await?;
        }
        if passages.len() > 1 {
            let mut asked = 0;
            for passage in &mut *passages {
                asked += usize::from(asked < MAX_ASKED_AHEAD && passage.ask_ahead().await?);
            }
        }
        // Whether a fetch is tainted must not depend on a race with a read beside it.
        let together = |a: &Passage, b: &Passage| {
            a.is_sociable() && b.is_sociable() && a.is_outlet() == b.is_outlet()
        };
        for group in passages.chunk_by_mut(together) {
            let finishing: Vec<_> = group.iter_mut().map(Passage::finish).collect();
            let ended: Vec<_> =
                stream::iter(finishing).buffer_unordered(MAX_TOGETHER).collect().await;
            ended.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(self.run.check()?)
    }

    pub(super) fn reentry(self: &Arc<Self>, parent: Arc<Call>) -> Arc<dyn Reentry> {
        Arc::new(Nested {
            gate: Arc::clone(self),
            parent,
            made: AtomicUsize::new(0),
            span: Span::current(),
        })
    }
}

/// The calls that one call makes.
struct Nested {
    gate: Arc<Gate>,
    parent: Arc<Call>,
    made: AtomicUsize,
    span: Span,
}

impl Nested {
    /// A tool that runs again after a crash meets its earlier calls, but only if it repeats them exactly.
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

async fn pass_nested(gate: Arc<Gate>, parent: Arc<Call>, id: CallId, call: ToolCall) -> CallResult {
    let (unanswered, manifest) = (AtomicBool::new(false), parent.tool.manifest());
    let origin = Origin {
        caller: &manifest.name,
        nested: true,
        may_park: false,
        is_delegated: false,
        unanswered: &unanswered,
    };
    let refusal = if !manifest.depends_on.contains(&call.tool) {
        Some(("depends_on", format!("`{}` did not declare it in `depends_on`", manifest.name)))
    } else {
        (id.depth() > MAX_DEPTH)
            .then(|| ("max_depth", format!("tools may call tools only {MAX_DEPTH} deep")))
    };
    let mut passages = [Passage::new(&gate, origin, id, &call).refused(refusal)];
    let passed = gate.pass_all(&mut passages).await;
    let [mut passage] = passages;
    if let Err(Stop::Halted(halt) | Stop::Waiting(halt)) = passed {
        passage.give_up(&gate.run.halt(halt)).await;
    }
    passage.over_budget.into_iter().for_each(|limit| drop(gate.run.halt(limit.into())));
    passage.result.unwrap_or_else(|| CallResult::not_run(&call.tool, "the job has ended"))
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
