//! One call's way through the gate.

mod admission;
mod handed;
mod review;

use std::borrow::Cow;
use std::sync::Arc;

use flyball_policies::budget::Limit;
use flyball_policies::manifest::MAX_OUTPUT_BYTES;
use flyball_policies::privacy::Screened;
use flyball_policies::tier::Tier;
use flyball_policies::verdict::Decision;
use tracing::Instrument;

use super::RunGate;
use super::approval::PendingApprovalRequest;
use super::caller::{Caller, StepStop};
use super::capture::CapturedCall;
use super::file_views::Reader;
use super::output::{keep_overflow, limited, presented};
use super::recovery::CallProgress;
use super::refusal::CallRefusal;
use super::taint::has_run;
use crate::actor::isolation::IsolationMessage;
use crate::actor::loop_guard::GuardMessage;
use crate::actor::policy::{Admission, Judgement};
use crate::bus::address::Down;
use crate::record::Record;
use crate::record::call::{CallId, CallResult, CallStatus, Subject};
use crate::record::conversation::ToolCall;
use crate::record::ending::{Halt, ParkReason};
use crate::run::loop_detector::ResultFingerprint;
use crate::run::permit::Permit;
use crate::run::tool::{BoundTool, CheckedCall, Resumable};
use crate::telemetry::observer::RunObserver;

pub(super) struct PendingCall<'a> {
    gate: &'a Arc<RunGate>,
    caller: Caller<'a>,
    /// The call, with the changes of hooks and approvers.
    asked: Cow<'a, ToolCall>,
    is_reviewed: bool,
    /// The rule of the approval that has changed the arguments, and the note that tells the model.
    edit: Option<(String, String)>,
    subject: Subject,
    tool: Option<&'a Arc<BoundTool>>,
    /// How far the call came in an earlier run.
    earlier: Option<&'a CallProgress>,
    approval: PendingApprovalRequest<'a>,
    /// A refusal that is known before the call is examined.
    refusal: Option<CallRefusal>,
    /// The capture from before the call. It is set until the capture after the call is taken.
    capture: Option<CapturedCall>,
    /// The call, once it may run.
    admitted: Option<(Arc<CheckedCall>, Admission)>,
    /// Whether the call is a command of the job's author, to which no policy or budget applies.
    is_command: bool,
    /// Whether another agent runs the call.
    is_handed: bool,
    /// Whether the call counts against the budget.
    is_counted: bool,
    /// Whether the end of the run cut the call short in a way that the next run can resume.
    pub(super) is_suspended: bool,
    pub(super) over_budget: Option<Limit>,
    pub(super) result: Option<CallResult>,
}

impl<'a> PendingCall<'a> {
    pub(super) fn new(
        gate: &'a Arc<RunGate>,
        caller: Caller<'a>,
        id: CallId,
        asked: &'a ToolCall,
    ) -> Self {
        let (tool, earlier) = (gate.tools.get(&asked.tool), gate.recovery.0.get(&id));
        let labels = tool.map(|tool| tool.manifest().audit_labels.clone()).unwrap_or_default();
        let reader = Reader::of(&id, caller.nested);
        let mut pending = Self {
            gate,
            caller,
            asked: Cow::Borrowed(asked),
            is_reviewed: false,
            edit: None,
            subject: Subject { call: id, tool: asked.tool.clone(), labels },
            tool,
            earlier,
            approval: PendingApprovalRequest::new(
                gate,
                reader,
                earlier.and_then(|earlier| earlier.asked.clone()),
            ),
            refusal: None,
            capture: None,
            admitted: None,
            is_command: false,
            is_handed: false,
            is_counted: true,
            is_suspended: false,
            over_budget: None,
            result: earlier.and_then(|earlier| earlier.result.clone()),
        };
        earlier.iter().flat_map(|it| &it.reviews).for_each(|it| pending.take_review(it));
        pending
    }

    /// Denies the call in advance, if `refusal` gives a rule and a reason.
    pub(super) fn refused(self, refusal: Option<(&str, String)>) -> Self {
        let refusal = refusal.map(|(rule, why)| CallRefusal::denied(&self.asked.tool, rule, &why));
        Self { refusal: refusal.or(self.refusal), ..self }
    }

    /// Marks the call as a command of the job's author.
    pub(super) fn commanded(self) -> Self {
        let subject = Subject { labels: Vec::new(), ..self.subject.clone() };
        Self {
            tool: self.gate.commands.get(&self.asked.tool),
            subject,
            is_command: true,
            ..self.uncounted()
        }
    }

    /// Exempts the call from the limits on calls.
    pub(super) fn uncounted(self) -> Self {
        Self { is_counted: false, ..self }
    }

    /// Whether the call may run at the same time as its neighbours in the step.
    pub(super) fn is_parallel_safe(&self) -> bool {
        self.only_reads() && self.resumable() != Some(Resumable::Alone)
    }

    fn resumable(&self) -> Option<Resumable> {
        self.tool?.tool.executor.resumable()
    }

    fn outside_wait(&self) -> Option<std::time::Duration> {
        self.tool?.outside_wait()
    }

    fn only_reads(&self) -> bool {
        self.tool.is_none_or(|tool| !tool.manifest().side_effect.changes())
    }

    pub(super) fn can_exfiltrate(&self) -> bool {
        self.tool.is_some_and(|tool| tool.can_exfiltrate(&self.asked.arguments))
    }

    /// Counts the call. That comes before all other checks, since a refused call counts too.
    pub(super) async fn enter(&mut self, tier: Tier) -> Result<(), Halt> {
        let (name, manifest) = (&self.subject.tool.clone(), self.tool.map(|tool| tool.manifest()));
        if self.result.is_some() {
            return Ok(());
        }
        if self.earlier.is_some_and(|earlier| earlier.started)
            && !manifest.is_some_and(|it| it.is_repeatable())
            && self.outside_wait().is_none()
        {
            self.conclude(CallResult::unknown(name, "it had started when the job's process died"));
            return Ok(());
        }
        if !self.is_counted {
            if self.earlier.is_none() {
                let (subject, arguments) = (self.subject.clone(), self.asked.arguments.clone());
                self.gate.run.log.append(Record::CommandRequested { subject, arguments });
            }
            return Ok(());
        }
        self.tool.into_iter().for_each(|tool| tool.declare(&self.gate.run.log));
        let most = manifest.map_or(0, |manifest| manifest.max_calls_per_turn);
        match self.gate.budgets.count_call(&self.subject, &self.asked.arguments, tier).await? {
            Err(limit) => {
                let why = format!("the job has used up its budget ({limit})");
                (self.over_budget, self.refusal) = (
                    Some(limit),
                    Some(CallRefusal::denied(name, &format!("budget:{limit}"), &why)),
                );
            }
            Ok(number) if most > 0 && number > most => {
                let why = format!("it may be called at most {most} times in a turn");
                self.refusal = Some(CallRefusal::denied(name, "max_calls_per_turn", &why));
            }
            Ok(_) => {}
        }
        Ok(())
    }

    /// Opens the call's approval request now if it will need one, and tells whether it does.
    pub(super) async fn ask_ahead(&mut self) -> Result<bool, Halt> {
        if self.result.is_none()
            && self.refusal.is_none()
            && self.edit.is_none()
            && let Ok((call, verdict)) = self.examine().await?
            && verdict.decision == Decision::Ask
        {
            let span = self.traced();
            self.approval.open(&call, &verdict).instrument(span).await?;
            return Ok(true);
        }
        Ok(false)
    }

    /// Takes the call the rest of the way, to its result.
    pub(super) async fn finish(&mut self) -> Result<(), StepStop> {
        if self.result.is_some() {
            return Ok(());
        }
        let (gate, run) = (self.gate, &self.gate.run);
        let _alone = match self.caller.is_delegated && !self.only_reads() {
            true => Some(run.unless_halted(gate.changing.lock()).await?),
            false => None,
        };
        run.check()?;
        let span = self.traced();
        self.pass().instrument(span).await
    }

    /// Returns the call's tracing span, which begins the first time that it is asked for.
    fn traced(&self) -> tracing::Span {
        let passing =
            |it: &dyn RunObserver| it.call_span(&self.subject, &self.asked, self.tool.is_some());
        self.gate.run.log.observer().map_or_else(tracing::Span::none, passing)
    }

    async fn pass(&mut self) -> Result<(), StepStop> {
        let run = &self.gate.run;
        let result = match self.admit().await? {
            Ok(_) if self.outside_wait().is_some() => {
                let result = self.await_reply().await?;
                self.after_hooks(result).await
            }
            Ok(permit) => {
                let result = self.execute(permit).await;
                if self.resumable().is_some()
                    && self.caller.may_park
                    && matches!(result.status, CallStatus::Interrupted | CallStatus::Unknown)
                    && let Err(halt) = run.check()
                    && halt != Halt::cancelled()
                {
                    self.is_suspended = true;
                    return Err(StepStop::Waiting(halt));
                }
                if has_run(&result) { self.after_hooks(result).await } else { result }
            }
            Err(refusal) => self.refuse(refusal).await?,
        };
        Ok(self.settle(result).await?)
    }

    /// Records a refusal, and returns the call's result.
    async fn refuse(&mut self, refusal: CallRefusal) -> Result<CallResult, Halt> {
        let CallRefusal { judgement: Judgement { verdict, violation }, result } = refusal;
        let (log, subject) = (&self.gate.run.log, self.subject.clone());
        violation.into_iter().for_each(|violation| {
            log.append(Record::BoundaryViolated { subject: subject.clone(), violation })
        });
        log.append(Record::CallDecided { subject, verdict });
        self.approval.withdraw().await?;
        // A refusal now says nothing about whether the call had its effect in an earlier run.
        Ok(self.earlier.filter(|it| it.started).map_or(result, |earlier| earlier.given_up("")))
    }

    /// Records what the call has changed and brought in, and then its result.
    async fn settle(&mut self, result: CallResult) -> Result<(), Halt> {
        let captured = self.finish_capture().await;
        if let Some((call, admission)) = &self.admitted
            && let Err(halt) = self.gate.absorb_result(call, admission, &result).await
        {
            self.conclude(CallResult::unknown(&self.asked.tool, &halt));
            return Err(halt);
        }
        self.conclude(result);
        captured
    }

    /// Waits for the result of a call that is answered from outside. Without one, the call stays open.
    async fn await_reply(&mut self) -> Result<CallResult, StepStop> {
        if let Some(reply) = self.earlier.and_then(|it| it.reply.clone()) {
            return Ok(reply);
        }
        let (call, _) = self.admitted.as_ref().ok_or_else(Halt::interrupted)?;
        let halt = match self.gate.await_reply(call, self.outside_wait().unwrap_or_default()).await
        {
            Ok(Some(result)) => return Ok(result),
            Ok(None) => Halt::parked(ParkReason::Reply, None),
            Err(halt) if halt == Halt::cancelled() => {
                return Ok(CallResult::unknown(
                    &self.asked.tool,
                    format!("it still had no reply when {halt}"),
                ));
            }
            Err(halt) => halt,
        };
        self.is_suspended = true;
        Err(StepStop::Waiting(halt))
    }

    async fn finish_capture(&mut self) -> Result<(), Halt> {
        match self.capture.take() {
            Some(capture) => self.gate.capture_after(capture).await,
            None => Ok(()),
        }
    }

    /// Leaves the call and its request as they stand, for the next run.
    pub(super) async fn leave_open(&mut self) {
        if let Err(halt) = self.finish_capture().await {
            tracing::debug!(%halt, "what a call changed is left to be seen later");
        }
    }

    /// Gives the call a result if it has none, since the run is over.
    pub(super) async fn give_up(&mut self, halt: &Halt) {
        if self.result.is_none() {
            self.leave_open().await;
            if let Err(halt) = self.approval.withdraw().await {
                tracing::debug!(%halt, "a request was left open");
            }
            let why = halt.to_string();
            self.conclude(self.earlier.map_or_else(
                || CallResult::not_run(&self.asked.tool, &why),
                |it| it.given_up(&why),
            ));
        }
    }

    async fn execute(&self, permit: Permit) -> CallResult {
        // A call's timeout bounds it, so it is not idleness. A delegate's own steps may be.
        let _not_idle = self.resumable().is_none().then(|| self.gate.run.clock.hold());
        let ran = self
            .gate
            .actors
            .isolation
            .ask_once(|reply| IsolationMessage::Run { permit, reply })
            .await;
        ran.unwrap_or_else(|down: Down| match self.only_reads() {
            true => CallResult::not_run(&self.asked.tool, down),
            false => CallResult::unknown(&self.asked.tool, down),
        })
    }

    fn reader(&self) -> Reader {
        Reader::of(&self.subject.call, self.caller.nested)
    }

    /// Records what a file tool has shown or changed, for the conversation's later writes.
    fn record_file_use(&self) -> Option<()> {
        let (call, _) = self.admitted.as_ref()?;
        let used = call.attachments().file_use.clone()?;
        let record = self.reader().record(call.paths.first()?, used);
        self.gate.file_views.lock().apply(&record);
        self.gate.run.log.append(record);
        Some(())
    }

    fn conclude(&mut self, mut result: CallResult) {
        let _traced = self.traced().entered();
        if result.is_ok() {
            self.record_file_use();
        }
        let limit = self.tool.map_or(MAX_OUTPUT_BYTES, |tool| tool.manifest().max_output_bytes);
        let (log, call) = (&self.gate.run.log, self.admitted.as_ref().map(|(call, _)| &**call));
        let mut marked = Screened::default();
        if let Some(fields) =
            self.tool.map(|it| &it.manifest().personal_fields).filter(|it| !it.is_empty())
        {
            // A tool that made the call gets the values, which the redactor knows from here on.
            let hidden = log.redacting(|it| it.hide_fields(&result.text, fields, &mut marked));
            result.text = hidden.filter(|_| !self.caller.nested).unwrap_or(result.text);
        }
        if let Some((_, note)) = self.edit.as_ref().filter(|_| !self.caller.nested) {
            result.text.insert_str(0, note);
        }
        // If a manifest sets its own output limit, the model must not read past it.
        let offers_read_output = self.gate.offers_read_output
            && limit == MAX_OUTPUT_BYTES
            && !self.caller.nested
            && !self.is_handed;
        let note = call
            .filter(|_| offers_read_output)
            .and_then(|it| keep_overflow(&self.gate.run, it, &result));
        let (note, limit) =
            note.map_or((String::new(), limit), |note| (note.clone(), limit - note.len()));
        let (mut result, screened) = log.redacting(|redactor| match self.caller.nested {
            true => {
                (CallResult::new(result.status, limited(redactor, result.text, limit).0), false)
            }
            false => (
                presented(
                    redactor,
                    (&self.asked.tool, call),
                    &self.gate.run.config.instruction_digests,
                    (result, marked),
                    limit,
                ),
                redactor.sends_what_it_stores(),
            ),
        });
        result.text += &note;
        self.gate.run.clock.touch();
        let finished =
            Record::CallFinished { subject: self.subject.clone(), result: result.clone() };
        self.gate.file_views.lock().apply(&finished);
        self.gate.deferred.lock().apply(&finished);
        log.append_screened(finished, screened);
        if !self.only_reads() {
            // The result is committed early, since a crash before it is on disk makes the outcome
            // unknown.
            self.gate.run.log.journal().commit_soon();
        }
        let (run, call) = (self.gate.run.id, self.subject.call.clone());
        self.gate.actors.guard.tell(GuardMessage::Finished(
            run,
            call,
            ResultFingerprint::of(&result),
        ));
        self.result = Some(result);
    }
}
