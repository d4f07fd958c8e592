//! Takes one conversation from step to step: the job's own, or a delegate's.

use std::sync::Arc;

use flyball_actors::attempt::Sender;
use flyball_actors::call::CallStatus;
use flyball_actors::conversation::{Message, ToolCall};
use flyball_actors::ending::Halt;
use flyball_actors::gate::Gate;
use flyball_actors::journal::Inbox;
use flyball_actors::record::Record;
use flyball_policies::budget::{Limit, Outlook};
use flyball_policies::tier::Tier;
use serde_json::json;

use super::asking::{Asker, Purpose, Question};
use super::crew::{Choice, Crew, DELEGATE, Turn, depth};
use super::state::{Course, Cut, Frame, JobState, Next, weigh};
use super::{summary, words};
use crate::door::{Heard, ToolSchema};

/// What the command of that key is called in the journal.
pub(crate) const UNTIL: &str = "until";

/// How often in a row an idempotent command of the author's is run again after it was cut short.
const MAX_LOST: u32 = 2;

pub(super) struct Conversation {
    pub(super) state: JobState,
    crew: Arc<Crew>,
    asker: Asker,
    /// Only the job's own conversation takes messages from outside.
    inbox: Option<Inbox>,
    system: Arc<str>,
    /// They change only with a new turn or a compaction, so that a provider's prompt cache keeps hitting.
    offered: Arc<[ToolSchema]>,
    opening_bytes: u64,
    tier: Tier,
}

impl Conversation {
    pub(super) fn new(
        crew: Arc<Crew>,
        models: Arc<[Choice]>,
        system: Arc<str>,
        state: JobState,
    ) -> Self {
        Self {
            inbox: state.delegate.is_none().then(|| Inbox::of(&crew.gate.run().log)),
            asker: Asker::new(Arc::clone(&crew), models),
            state,
            crew,
            system,
            offered: Arc::default(),
            opening_bytes: 0,
            tier: Tier::default(),
        }
    }

    /// Takes steps until the conversation is complete. Its answer is then the state's `output`.
    pub(super) async fn go_on(&mut self, course: &Course) -> Result<(), Halt> {
        let gate = Arc::clone(&self.crew.gate);
        self.offer_tools().await?;
        let (mut has_services, mut lost) = (self.inbox.is_none(), 0);
        loop {
            self.look_for_messages().await?;
            let Choice { to, room, .. } = self.asker.likely();
            let frame = Frame { model: &to.name, room: *room, opening_bytes: self.opening_bytes };
            let next = self.state.next(course, frame);
            let is_work =
                !matches!(next, Next::RunChore { .. } | Next::Fail(_) | Next::Complete(_));
            if is_work && !std::mem::replace(&mut has_services, true) {
                gate.start_services().await?;
            }
            match next {
                Next::RunChore { call, command } => {
                    // Nothing that the model has left running may change files under the author's hands.
                    gate.stop_worker().await?;
                    has_services = false;
                    let result = gate.command(call, &command).await?;
                    let is_lost = result.status == CallStatus::Unknown;
                    lost = if is_lost { lost + 1 } else { 0 };
                    if lost > MAX_LOST {
                        return Err(Halt::failed(result.text));
                    }
                    self.state.chore_ended(&command.tool, result);
                }
                Next::StartTurn { turn, message, by } => {
                    gate.admit_turn(by).await?;
                    self.record(Record::TurnStarted { turn, message, by }).await?;
                    self.offer_tools().await?;
                }
                Next::AddMessage { message, by } => self.add(message, by, None).await?,
                Next::Compact(cut) => self.compact(cut).await?,
                Next::DropReasoning { format } => {
                    let delegate = self.state.delegate.clone();
                    self.record(Record::ReasoningDropped { delegate, format: format.into() })
                        .await?;
                }
                Next::AskModel { step } => {
                    if !self.advise(course).await? {
                        self.ask(step).await?;
                    }
                }
                Next::RunCalls { step, reply } => {
                    let (calls, delegate) =
                        (Vec::from_iter(reply.calls()), self.state.delegate.as_ref());
                    let caller = if delegate.is_some() { DELEGATE } else { "model" };
                    let results = gate.step_within(delegate, step, caller, &calls).await?;
                    (0..).zip(results).for_each(|(at, result)| self.state.answer(at, result));
                }
                Next::RunUntil { call, command } => {
                    let position = call.position().unwrap_or_default();
                    let command = ToolCall::new(UNTIL, json!({ "command": command }));
                    self.state.answer(position, gate.command(call, &command).await?);
                }
                Next::Decide { turn } => self.decide(turn).await?,
                Next::Fail(cause) => return Err(Halt::failed(cause)),
                Next::Complete(output) => {
                    // A commit also brings word of what other processes have posted.
                    if self.inbox.is_some() {
                        gate.run().log.journal().sync().await?;
                        self.look_for_messages().await?;
                    }
                    if self.state.posted.is_empty() {
                        self.state.output = output;
                        return Ok(());
                    }
                }
            }
        }
    }

    pub(super) async fn add(
        &mut self,
        message: Arc<Message>,
        by: Sender,
        limit: Option<Limit>,
    ) -> Result<(), Halt> {
        let (delegate, number) = (self.state.delegate.clone(), self.state.added + 1);
        self.record(Record::MessageAdded { delegate, number, message, by, limit }).await
    }

    async fn record(&mut self, record: Record) -> Result<(), Halt> {
        self.crew.gate.spend(&record).await?;
        self.state.apply(&record);
        Ok(())
    }

    async fn look_for_messages(&mut self) -> Result<(), Halt> {
        if let Some(inbox) = &mut self.inbox
            && let Some(waiting) = inbox.look(&self.crew.gate.run().log).await?
        {
            self.state.posted = waiting;
        }
        Ok(())
    }

    async fn offer_tools(&mut self) -> Result<(), Halt> {
        let is_deepest = self.state.delegate.as_ref().map(depth) >= Some(self.crew.max_depth);
        self.offered = offered(&self.crew.gate).await?;
        if is_deepest {
            self.offered = self.offered.iter().filter(|it| it.name != DELEGATE).cloned().collect();
        }
        self.opening_bytes = weigh(&(&self.system, &self.offered));
        self.tier = self.crew.gate.rules().await?.policy().tier;
        Ok(())
    }

    /// Passes on what the LoopGuard has to say, and tells whether there was anything.
    async fn advise(&mut self, course: &Course) -> Result<bool, Halt> {
        let (model, history) = (self.asker.likely(), &self.state.history);
        let worst_usd =
            model.worst_cost(history.size(&model.to.name, self.opening_bytes).at_most());
        let (tokens, last_usd) = history.last_step();
        let outlook =
            Outlook { tier: self.tier, tokens, last_usd, worst_usd, goes_on: course.goes_on() };
        let advice = self.crew.gate.review(self.state.delegate.as_ref(), outlook).await?;
        if let Some(rut) = advice.rut {
            self.add(Arc::new(words::rut(rut).into()), Sender::Stuck, None).await?;
        }
        for limit in &advice.nearing {
            self.add(Arc::new(words::wrap_up(*limit).into()), Sender::Budget, Some(*limit)).await?;
        }
        Ok(advice.rut.is_some() || !advice.nearing.is_empty())
    }

    async fn ask(&mut self, step: u64) -> Result<(), Halt> {
        let purpose = if self.state.delegate.is_some() { Purpose::Delegate } else { Purpose::Step };
        let question = Question {
            purpose,
            system: &self.system,
            tools: &self.offered,
            opening_bytes: self.opening_bytes,
            only: None,
        };
        match self.asker.ask(&mut self.state, question).await? {
            Ok((Heard { message, usage, cut_off, .. }, attempt)) => {
                self.record(Record::ModelReplied { step, message, usage, cut_off, attempt }).await
            }
            // The state has it on record, and says what follows.
            Err(_context_full) => Ok(()),
        }
    }

    async fn compact(&mut self, cut: Cut) -> Result<(), Halt> {
        let record =
            summary::write(self.crew.gate.run(), &mut self.asker, &mut self.state, cut).await?;
        self.record(record).await?;
        self.asker.forget_history();
        self.offer_tools().await
    }

    async fn decide(&mut self, number: u64) -> Result<(), Halt> {
        let Crew { gate, decider, .. } = &*self.crew;
        let turn = Turn { number, answer: self.state.output.clone(), spent: gate.spent().await? };
        let _deliberate = gate.run().clock.hold();
        let prompt = match decider {
            Some(decide) => gate.run().unless_halted(decide(turn)).await?,
            None => None,
        };
        if prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
            return Err(Halt::failed("the function given to `after_turn` gave an empty prompt"));
        }
        self.state.decide(prompt);
        Ok(())
    }
}

/// The tools that the present policy does not always deny.
pub(crate) async fn offered(gate: &Gate) -> Result<Arc<[ToolSchema]>, Halt> {
    let schemas = gate.usable().await?.into_iter().map(|tool| ToolSchema {
        name: tool.manifest().name.clone(),
        description: tool.manifest().description.clone(),
        parameters: Arc::clone(tool.input_schema()),
    });
    Ok(schemas.collect())
}
