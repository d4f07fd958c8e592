//! One call's way through the gate.

mod admission;

use std::sync::Arc;

use flyball_policies::budget::Limit;
use flyball_policies::manifest::MAX_OUTPUT_BYTES;
use flyball_policies::tier::Tier;
use flyball_policies::verdict::Decision;
use tracing::Instrument;

use super::Gate;
use super::asking::Asking;
use super::capturing::Span;
use super::origin::{Origin, Stop};
use super::output::{keep_overflow, limited, presented};
use super::recovery::Progress;
use super::refusal::Refusal;
use crate::actor::isolation::IsolationMessage;
use crate::actor::loop_guard::GuardMessage;
use crate::actor::policy::{Admission, Judgement};
use crate::address::Down;
use crate::call::{CallId, CallResult, CallStatus, Subject};
use crate::conversation::ToolCall;
use crate::ending::Halt;
use crate::permit::Permit;
use crate::record::Record;
use crate::ruts::Mark;
use crate::tool::{Call, Held, Lasting};
use crate::witness::Witness;

pub(super) struct Passage<'a> {
    gate: &'a Arc<Gate>,
    origin: Origin<'a>,
    asked: &'a ToolCall,
    subject: Subject,
    tool: Option<&'a Arc<Held>>,
    /// How far it came in an earlier run.
    earlier: Option<&'a Progress>,
    asking: Asking<'a>,
    /// A refusal that is known before the call is examined.
    refusal: Option<Refusal>,
    /// Open from the capture before the call until the one after it.
    span: Option<Span>,
    /// The call, once it may run.
    admitted: Option<(Arc<Call>, Admission)>,
    /// Whether the job's author gave it, so that no policy or budget has a say.
    is_command: bool,
    /// Whether the end of the run has cut it short, and the next can go on with it.
    pub(super) is_suspended: bool,
    pub(super) over_budget: Option<Limit>,
    pub(super) result: Option<CallResult>,
}

impl<'a> Passage<'a> {
    pub(super) fn new(
        gate: &'a Arc<Gate>,
        origin: Origin<'a>,
        id: CallId,
        asked: &'a ToolCall,
    ) -> Self {
        let (tool, earlier) = (gate.tools.get(&asked.tool), gate.recovery.0.get(&id));
        let labels = tool.map(|tool| tool.manifest().audit_labels.clone()).unwrap_or_default();
        Self {
            gate,
            origin,
            asked,
            subject: Subject { call: id, tool: asked.tool.clone(), labels },
            tool,
            earlier,
            asking: Asking::new(gate, earlier.and_then(|earlier| earlier.asked.clone())),
            refusal: None,
            span: None,
            admitted: None,
            is_command: false,
            is_suspended: false,
            over_budget: None,
            result: earlier.and_then(|earlier| earlier.result.clone()),
        }
    }

    /// Has the call denied by a rule of the caller's, for a reason.
    pub(super) fn refused(self, refusal: Option<(&str, String)>) -> Self {
        Self {
            refusal: refusal.map(|(rule, why)| Refusal::denied(&self.asked.tool, rule, &why)),
            ..self
        }
    }

    /// Makes it a command of the job's author.
    pub(super) fn commanded(self) -> Self {
        let subject = Subject { labels: Vec::new(), ..self.subject };
        Self { tool: self.gate.commands.get(&self.asked.tool), subject, is_command: true, ..self }
    }

    /// Whether it may run at the same time as its neighbours.
    pub(super) fn is_sociable(&self) -> bool {
        self.only_reads() && self.lasting() != Some(Lasting::Alone)
    }

    fn lasting(&self) -> Option<Lasting> {
        self.tool?.tool.executor.lasting()
    }

    fn only_reads(&self) -> bool {
        self.tool.is_none_or(|tool| !tool.manifest().side_effect.changes())
    }

    pub(super) fn is_outlet(&self) -> bool {
        self.tool.is_some_and(|tool| tool.is_outlet(&self.asked.arguments))
    }

    /// Counts the call. That comes before all other checks, since a refused call counts too.
    pub(super) async fn enter(&mut self, tier: Tier) -> Result<(), Halt> {
        let (name, manifest) = (&self.asked.tool, self.tool.map(|tool| tool.manifest()));
        if self.result.is_some() {
            return Ok(());
        }
        if self.earlier.is_some_and(|earlier| earlier.started)
            && !manifest.is_some_and(|it| it.is_repeatable())
        {
            self.conclude(CallResult::unknown(name, "it had started when the job's process died"));
            return Ok(());
        }
        if self.is_command {
            if self.earlier.is_none() {
                let (subject, arguments) = (self.subject.clone(), self.asked.arguments.clone());
                self.gate.run.log.append(Record::CommandRequested { subject, arguments });
            }
            return Ok(());
        }
        self.tool.into_iter().for_each(|tool| tool.declare(&self.gate.run.log));
        let most = manifest.map_or(0, |manifest| manifest.max_calls_per_turn);
        match self.gate.count(&self.subject, &self.asked.arguments, tier).await? {
            Err(limit) => {
                let why = format!("the job has used up its budget ({limit})");
                (self.over_budget, self.refusal) =
                    (Some(limit), Some(Refusal::denied(name, &format!("budget:{limit}"), &why)));
            }
            Ok(number) if most > 0 && number > most => {
                let why = format!("it may be called at most {most} times in a turn");
                self.refusal = Some(Refusal::denied(name, "max_calls_per_turn", &why));
            }
            Ok(_) => {}
        }
        Ok(())
    }

    /// Opens the call's approval request now if it will need one, and tells whether it does.
    pub(super) async fn ask_ahead(&mut self) -> Result<bool, Halt> {
        if self.result.is_none()
            && self.refusal.is_none()
            && let Ok((call, verdict)) = self.examine().await?
            && verdict.decision == Decision::Ask
        {
            let span = self.traced();
            self.asking.open(&call, &verdict).instrument(span).await?;
            return Ok(true);
        }
        Ok(false)
    }

    /// Takes the call the rest of the way, to its result.
    pub(super) async fn finish(&mut self) -> Result<(), Stop> {
        if self.result.is_some() {
            return Ok(());
        }
        let (gate, run) = (self.gate, &self.gate.run);
        let _alone = match self.origin.is_delegated && !self.only_reads() {
            true => Some(run.unless_halted(gate.changing.lock()).await?),
            false => None,
        };
        run.check()?;
        let span = self.traced();
        self.pass().instrument(span).await
    }

    /// The call's span, which begins when this is first asked for.
    fn traced(&self) -> tracing::Span {
        let passing = |it: &dyn Witness| it.passing(&self.subject, self.asked, self.tool.is_some());
        self.gate.run.log.witness().map_or_else(tracing::Span::none, passing)
    }

    async fn pass(&mut self) -> Result<(), Stop> {
        let run = &self.gate.run;
        let result = match self.admit().await? {
            Ok(permit) => {
                let result = self.execute(permit).await;
                if self.lasting().is_some()
                    && self.origin.may_park
                    && matches!(result.status, CallStatus::Interrupted | CallStatus::Unknown)
                    && let Err(halt) = run.check()
                    && halt != Halt::cancelled()
                {
                    self.is_suspended = true;
                    return Err(Stop::Waiting(halt));
                }
                result
            }
            Err(Refusal { judgement: Judgement { verdict, violation }, result }) => {
                let (log, subject) = (&self.gate.run.log, self.subject.clone());
                violation.into_iter().for_each(|violation| {
                    log.append(Record::BoundaryViolated { subject: subject.clone(), violation })
                });
                log.append(Record::CallDecided { subject, verdict });
                self.asking.withdraw().await?;
                // That a second run was refused says nothing about the first.
                self.earlier
                    .filter(|earlier| earlier.started)
                    .map_or(result, |earlier| earlier.given_up(""))
            }
        };
        let captured = self.close_span().await;
        if let Some((call, admission)) = &self.admitted
            && let Err(halt) = self.gate.take_in_result(call, admission, &result).await
        {
            self.conclude(CallResult::unknown(&self.asked.tool, &halt));
            return Err(halt.into());
        }
        self.conclude(result);
        Ok(captured?)
    }

    async fn close_span(&mut self) -> Result<(), Halt> {
        match self.span.take() {
            Some(span) => self.gate.capture_after(span).await,
            None => Ok(()),
        }
    }

    /// Leaves the call and its request as they stand, for the next run.
    pub(super) async fn leave_open(&mut self) {
        if let Err(halt) = self.close_span().await {
            tracing::debug!(%halt, "what a call changed is left to be seen later");
        }
    }

    /// Gives the call a result if it has none, since the run is over.
    pub(super) async fn give_up(&mut self, halt: &Halt) {
        if self.result.is_none() {
            self.leave_open().await;
            if let Err(halt) = self.asking.withdraw().await {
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
        self.gate.run.clock.touch();
        let ran =
            self.gate.bus.isolation.ask_once(|reply| IsolationMessage::Run { permit, reply }).await;
        ran.unwrap_or_else(|down: Down| match self.only_reads() {
            true => CallResult::not_run(&self.asked.tool, down),
            false => CallResult::unknown(&self.asked.tool, down),
        })
    }

    fn conclude(&mut self, result: CallResult) {
        let _traced = self.traced().entered();
        let limit = self.tool.map_or(MAX_OUTPUT_BYTES, |tool| tool.manifest().max_output_bytes);
        let (log, call) = (&self.gate.run.log, self.admitted.as_ref().map(|(call, _)| &**call));
        // A manifest's own limit is meant to be one.
        let reads_on = self.gate.reads_on && limit == MAX_OUTPUT_BYTES && !self.origin.nested;
        let note =
            call.filter(|_| reads_on).and_then(|it| keep_overflow(&self.gate.run, it, &result));
        let (note, limit) =
            note.map_or((String::new(), limit), |note| (note.clone(), limit - note.len()));
        let (mut result, screened) = log.redacting(|redactor| match self.origin.nested {
            true => {
                (CallResult::new(result.status, limited(redactor, result.text, limit).0), false)
            }
            false => (
                presented(redactor, (&self.asked.tool, call), result, limit),
                redactor.sends_what_it_stores(),
            ),
        });
        result.text += &note;
        self.gate.run.clock.touch();
        let finished =
            Record::CallFinished { subject: self.subject.clone(), result: result.clone() };
        log.append_screened(finished, screened);
        if !self.only_reads() {
            // A crash before this is on disk makes the outcome unknown.
            self.gate.run.log.journal().hurry();
        }
        let (run, call) = (self.gate.run.id, self.subject.call.clone());
        self.gate.bus.guard.tell(GuardMessage::Finished(run, call, Mark::of(&result)));
        self.result = Some(result);
    }
}
