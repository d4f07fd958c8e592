//! The way of a call that another agent runs: it is admitted now, and gets its result later.

use std::sync::Arc;

use serde_json::Value;
use tracing::Instrument;

use super::PendingCall;
use crate::actor::isolation::IsolationMessage;
use crate::gate::caller::StepStop;
use crate::record::Record;
use crate::record::call::{CallResult, CallStatus};
use crate::record::ending::Halt;
use crate::run::tool::BoundTool;

impl<'a> PendingCall<'a> {
    /// Marks the call as one that another agent runs, with `foreign` if it is none of the job's tools.
    pub(in crate::gate) fn handed(self, foreign: Option<&'a Arc<BoundTool>>) -> Self {
        Self { tool: foreign.or(self.tool), is_handed: true, ..self }
    }

    /// Gives the call its result if it is refused without a question.
    pub(in crate::gate) async fn refuse_early(&mut self) -> Result<(), Halt> {
        let refusal = match self.refusal.take() {
            None => self.examine().await?.err(),
            known => known,
        };
        if let Some(refusal) = refusal {
            let result = self.refuse(refusal).await?;
            self.conclude(result);
        }
        Ok(())
    }

    /// Returns the arguments that the agent may run the call with. Without them, the call has its result.
    pub(in crate::gate) async fn admit_for_agent(&mut self) -> Result<Option<Value>, StepStop> {
        let span = self.traced();
        if let Err(refusal) = self.admit().instrument(span).await? {
            let result = self.refuse(refusal).await?;
            self.settle(result).await?;
            return Ok(None);
        }
        let (call, _) = self.admitted.as_ref().ok_or_else(Halt::interrupted)?;
        if let Some(domains) = call.narrowed.get() {
            let run = self.gate.run.id;
            let narrow = |reply| IsolationMessage::Narrow { run, domains: domains.clone(), reply };
            self.gate.actors.isolation.ask(narrow).await?;
        }
        Ok(Some(call.real_arguments().clone()))
    }

    /// Ends a call that the agent never gets, since another one of its reply was refused.
    pub(in crate::gate) async fn hold_back(&mut self) -> Result<(), Halt> {
        if self.result.is_none() {
            self.take_back();
            self.finish_capture().await?;
            self.approval.withdraw().await?;
            let text = format!(
                "`{}` did not run, since another call of the same reply was refused. Make it again if you still need it.",
                self.asked.tool
            );
            self.conclude(CallResult::new(CallStatus::Interrupted, text));
        }
        Ok(())
    }

    /// Records that the call has not started after all.
    pub(in crate::gate) fn take_back(&mut self) {
        if self.result.is_none() && self.admitted.take().is_some() {
            self.gate.run.log.append(Record::CallPostponed { subject: self.subject.clone() });
        }
    }

    /// Takes the result that the agent has reported, or `None` if it never will.
    pub(in crate::gate) async fn take_result(
        &mut self,
        reported: Option<CallResult>,
    ) -> Result<(), Halt> {
        let result = match reported {
            Some(result) => self.after_hooks(result).await,
            None => CallResult::unknown(&self.asked.tool, "the agent never reported its result"),
        };
        self.settle(result).await
    }
}
