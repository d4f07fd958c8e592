//! Runs one conversation step by step: either the job's own, or a delegate's.

use std::sync::Arc;

use flyball_actors::bus::event::EventKind;
use flyball_actors::gate::{Advice, Deferrals, Repeat, RunGate};
use flyball_actors::journal::Inbox;
use flyball_actors::record::Record;
use flyball_actors::record::attempt::Sender;
use flyball_actors::record::call::{CallId, CallStatus};
use flyball_actors::record::conversation::{Message, Part, Role, ToolCall};
use flyball_actors::record::ending::{Halt, ParkReason};
use flyball_actors::run::hook::HookContext;
use flyball_policies::budget::{Limit, RequestForecast};
use flyball_policies::reservation::WorstCase;
use flyball_policies::tier::Tier;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::agents::{self, HAND_OFF};
use super::context::{DELEGATE, DriverContext, Turn, depth};
use super::model_caller::{ModelCaller, ModelQuery, Purpose};
use super::state::{Cut, JobState, MAX_LOST, Next, RequestOverhead, Situation, TurnPolicy};
use super::{hooks, prompts, summary, tool_search};
use crate::door::{ModelReply, ModelTarget, ToolSchema};

/// The tool name under which the journal records the `until` command.
pub(crate) const UNTIL: &str = "until";

pub(super) struct Conversation {
    pub(super) state: JobState,
    driver: Arc<DriverContext>,
    caller: ModelCaller,
    /// Only the job's own conversation takes messages from outside.
    inbox: Option<Inbox>,
    /// The agent that `caller` and `system` are those of.
    agent: Option<String>,
    system: Arc<str>,
    /// The tools offered to the model. They change only with a new turn, a compaction or a search, so that a
    /// provider's prompt cache keeps hitting.
    offered: Arc<[ToolSchema]>,
    opening_bytes: u64,
    opening_hash: u64,
    tier: Tier,
}

impl Conversation {
    pub(super) fn new(driver: Arc<DriverContext>, mut state: JobState) -> Self {
        let (caller, system) = seat_agent(&driver, &mut state);
        Self {
            inbox: state.delegate.is_none().then(|| Inbox::of(&driver.gate.run().log)),
            agent: state.agent.clone(),
            caller,
            state,
            driver,
            system,
            offered: Arc::default(),
            opening_bytes: 0,
            opening_hash: 0,
            tier: Tier::default(),
        }
    }

    pub(super) fn first_model(&self) -> &ModelTarget {
        &self.caller.likely().target
    }

    /// Takes steps until the conversation is complete. Its answer is then the state's `output`.
    pub(super) async fn run_to_end(&mut self, policy: &TurnPolicy) -> Result<(), Halt> {
        let gate = Arc::clone(&self.driver.gate);
        self.offer_tools().await?;
        let (mut has_services, mut lost) = (self.inbox.is_none(), 0);
        loop {
            if self.agent != self.state.agent {
                (self.caller, self.system) = seat_agent(&self.driver, &mut self.state);
                self.agent.clone_from(&self.state.agent);
                self.offer_tools().await?;
            }
            self.look_for_messages().await?;
            let deferrals =
                if self.state.has_answered() { gate.deferrals().await? } else { Deferrals::None };
            let model = self.caller.likely();
            let overhead = RequestOverhead {
                model: &model.target.name,
                room: model.room(),
                max_bytes: summary::max_request_bytes(gate.run()),
                opening_bytes: self.opening_bytes,
                opening_hash: self.opening_hash,
            };
            let now = Situation {
                overhead,
                offered: &self.offered,
                has_more_room: self.caller.has_more_room,
                deferrals,
                has_hooks: !gate.run().config.hooks.is_empty(),
            };
            let next = self.state.next(policy, now);
            let is_work = !matches!(
                next,
                Next::RunCommand { .. }
                    | Next::CutShort
                    | Next::NoRoom(_)
                    | Next::Fail(_)
                    | Next::Stop(_)
                    | Next::Complete(_)
            );
            if is_work && !std::mem::replace(&mut has_services, true) {
                gate.start_services().await?;
            }
            match next {
                Next::RunCommand { call, command } => {
                    // The model's background processes must not change files while the job's own
                    // commands run.
                    gate.stop_worker().await?;
                    has_services = false;
                    let result = gate.command(call, &command).await?;
                    let is_lost = result.status == CallStatus::Unknown;
                    lost = if is_lost { lost + 1 } else { 0 };
                    if lost > MAX_LOST {
                        return Err(Halt::failed(result.text));
                    }
                    self.state.command_ended(&command.tool, result);
                }
                Next::StartTurn { turn, message, by } => {
                    gate.budgets().admit_turn(by).await.map_err(|halt| {
                        // A stop would withdraw the requests, whose answers may be all that is missing.
                        let is_spent = halt == Limit::Turns.into() || halt == Halt::stuck();
                        match is_spent && by == Sender::Until && deferrals == Deferrals::Open {
                            true => Halt::parked(ParkReason::Approval, None)
                                .with_detail(prompts::UNTIL_AWAITS_APPROVAL),
                            false => halt,
                        }
                    })?;
                    if let Some(name) = policy.speaker(turn) {
                        self.choose_agent(agents::chosen(name));
                    }
                    self.record(Record::TurnStarted { turn, message, by }).await?;
                    self.offer_tools().await?;
                }
                Next::AddMessage { message, by } => self.add(message, by, None).await?,
                Next::ReviewRequest => {
                    let (record, halt) =
                        hooks::review_request(&self.hook_context(), &self.state).await?;
                    self.state.apply(&record);
                    gate.run().log.append(record);
                    halt.map_or(Ok(()), Err)?;
                }
                Next::Stop(halt) => return Err(halt),
                Next::Compact(cut) => self.compact(cut).await?,
                Next::DropReasoning { format } => {
                    let delegate = self.state.delegate.clone();
                    self.record(Record::ReasoningDropped { delegate, format: format.into() })
                        .await?;
                }
                Next::AskModel { step } => {
                    if let Some(instructions) = self.due_instructions() {
                        self.add(Arc::new(instructions), Sender::Project, None).await?;
                    } else if !self.advise(policy).await? {
                        self.ask(step).await?;
                    }
                }
                Next::RunCalls { step, reply } => {
                    let (calls, delegate) =
                        (Vec::from_iter(reply.calls()), self.state.delegate.as_ref());
                    let caller = if delegate.is_some() { DELEGATE } else { "model" };
                    let results = gate.step(delegate, step, caller, &calls, None).await?;
                    if self.inbox.is_some() {
                        self.driver.handed.lock().take().iter().for_each(|it| self.state.apply(it));
                    }
                    let loaded = self.state.loaded.clone();
                    (0..).zip(results).for_each(|(at, result)| self.state.answer(at, result));
                    if loaded != self.state.loaded
                        && self.offered.iter().any(|it| it.name == tool_search::NAME)
                    {
                        self.offer_tools().await?;
                    }
                }
                Next::RunUntil { call, command } => {
                    let position = call.position().unwrap_or_default();
                    let command = ToolCall::new(UNTIL, json!({ "command": command }));
                    self.state.answer(position, gate.command(call, &command).await?);
                }
                Next::Decide { turn } => self.decide(turn).await?,
                Next::RepeatDeferred { call } => self.repeat_deferred(call).await?,
                Next::CutShort => match self.advice(policy).await?.noticed {
                    Some(limit) => return Err(self.cut_short(limit).await?),
                    None => self.add(Arc::new(prompts::GO_ON.into()), Sender::Budget, None).await?,
                },
                Next::NoRoom(error) => return Err(summary::no_room(gate.run(), &error)),
                Next::Fail(cause) => return Err(Halt::failed(cause)),
                Next::Complete(output) => {
                    // A commit also fetches the messages that other processes have posted.
                    if self.inbox.is_some() {
                        gate.run().log.journal().sync().await?;
                        self.look_for_messages().await?;
                    }
                    if self.state.posted.is_empty() {
                        self.state.complete_with(output);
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
        self.driver.gate.budgets().spend(&record).await?;
        self.state.apply(&record);
        Ok(())
    }

    fn choose_agent(&mut self, record: Record) {
        self.state.apply(&record);
        self.driver.gate.run().log.append(record);
    }

    fn hook_context(&self) -> HookContext {
        HookContext::new(
            self.driver.gate.run(),
            self.state.delegate.clone(),
            self.state.agent.clone(),
        )
    }

    async fn look_for_messages(&mut self) -> Result<(), Halt> {
        if let Some(inbox) = &mut self.inbox
            && let Some(waiting) = inbox.look(&self.driver.gate.run().log).await?
        {
            self.state.posted = waiting;
        }
        Ok(())
    }

    async fn offer_tools(&mut self) -> Result<(), Halt> {
        let is_deepest = self.state.delegate.as_ref().map(depth) >= Some(self.driver.max_depth);
        let is_at_hand = |name: &str| {
            !((is_deepest && name == DELEGATE) || (self.inbox.is_none() && name == HAND_OFF))
        };
        let usable = self.driver.gate.usable(self.state.delegate.as_ref()).await?;
        self.offered = (self.state.loaded.offered(usable))
            .into_iter()
            .filter(|it| is_at_hand(&it.manifest().name))
            .map(ToolSchema::of)
            .collect();
        let opening = serde_json::to_vec(&(&self.system, &self.offered)).map_err(Halt::failed)?;
        // Six bytes make a number that JSON holds exactly.
        self.opening_hash =
            Sha256::digest(&opening)[..6].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        self.opening_bytes = opening.len() as u64;
        self.tier = self.driver.gate.rules().await?.policy().tier;
        Ok(())
    }

    /// The project's instructions for the folders that the last step was the first to work in.
    fn due_instructions(&self) -> Option<Message> {
        let reply = self.state.history.messages().iter().rfind(|it| it.role == Role::Assistant)?;
        let is_given = |file: &std::path::Path| self.state.instructed.contains(file);
        self.driver
            .gate
            .run()
            .log
            .redacting(|it| self.driver.opening.due(reply.calls(), is_given, it))
    }

    fn worst_case(&self) -> WorstCase {
        let model = self.caller.likely();
        let input = self.state.history.size(&model.target.name, self.opening_bytes).at_most();
        model.worst_case(input, model.output_limit)
    }

    async fn cut_short(&self, limit: Limit) -> Result<Halt, Halt> {
        let (gate, mut detail) = (&self.driver.gate, prompts::CUT_SHORT.to_owned());
        if matches!(limit, Limit::Cost | Limit::Tokens) {
            let (limits, used) = (gate.run().config.budget.limits(), gate.budgets().spent().await?);
            detail =
                format!("{detail} {}", self.worst_case().shortfall(limit, limits, used.amount()));
        }
        Ok(Halt::from(limit).with_detail(detail))
    }

    async fn advice(&self, policy: &TurnPolicy) -> Result<Advice, Halt> {
        let outlook = RequestForecast {
            tier: self.tier,
            last: self.state.history.last_step(),
            needed: self.worst_case().least(),
            goes_on: policy.goes_on(),
        };
        self.driver.gate.budgets().review(self.state.delegate.as_ref(), outlook).await
    }

    /// Adds the LoopGuard's warnings to the conversation. Returns whether there were any.
    async fn advise(&mut self, policy: &TurnPolicy) -> Result<bool, Halt> {
        let advice = self.advice(policy).await?;
        let is_lifted =
            self.state.is_wrapping_up() && advice.noticed.is_none() && advice.nearing.is_empty();
        if is_lifted {
            self.add(Arc::new(prompts::GO_ON.into()), Sender::Budget, None).await?;
        }
        if let Some(loop_kind) = advice.looping {
            self.add(Arc::new(prompts::stuck_warning(loop_kind).into()), Sender::Stuck, None)
                .await?;
        }
        for limit in &advice.nearing {
            self.add(Arc::new(prompts::wrap_up(*limit).into()), Sender::Budget, Some(*limit))
                .await?;
        }
        Ok(is_lifted || advice.looping.is_some() || !advice.nearing.is_empty())
    }

    async fn ask(&mut self, step: u64) -> Result<(), Halt> {
        let purpose = if self.state.delegate.is_some() { Purpose::Delegate } else { Purpose::Step };
        let query = ModelQuery {
            purpose,
            system: &self.system,
            tools: &self.offered,
            opening_bytes: self.opening_bytes,
            opening_hash: self.opening_hash,
            only: None,
        };
        match self.caller.ask(&mut self.state, query).await? {
            Ok((mut reply, mut attempt)) => {
                let halt = match self.driver.gate.run().config.hooks.is_empty() {
                    true => None,
                    false => {
                        hooks::review_reply(
                            &self.hook_context(),
                            &self.state,
                            &mut reply,
                            &mut attempt,
                        )
                        .await
                    }
                };
                let ModelReply { message, usage, cut_off } = reply;
                let is_redone =
                    self.caller.has_more_room && cut_off && message.calls().next().is_none();
                self.record(Record::ModelReplied { step, message, usage, cut_off, attempt })
                    .await?;
                if is_redone {
                    let log = &self.driver.gate.run().log;
                    if purpose == Purpose::Step {
                        log.publish(EventKind::text_discarded());
                    }
                    log.publish(EventKind::warning(prompts::MORE_ROOM.into()));
                }
                halt.map_or(Ok(()), Err)
            }
            // The state has recorded the overflow, and chooses the next step from it.
            Err(_context_full) => Ok(()),
        }
    }

    async fn repeat_deferred(&mut self, call: CallId) -> Result<(), Halt> {
        let (gate, position) = (Arc::clone(&self.driver.gate), call.position().unwrap_or_default());
        let repeated = match gate.repeat_deferred(call).await? {
            Repeat::Made(result) => {
                self.state.answer(position, result);
                return Ok(());
            }
            Repeat::Done(repeated) => repeated,
        };
        let mut message = Message::new(Role::User, Vec::new());
        for (request, result) in repeated {
            let arguments = summary::unblocked(gate.run(), request.arguments.to_string());
            message.parts.push(Part::Text(prompts::repeated_call(
                &request.tool,
                &arguments,
                &result.text,
            )));
            message.parts.extend(result.images.into_iter().map(Part::Image));
            message.drawn_from.extend(result.provenance.iter().flat_map(|it| it.files.clone()));
        }
        message.parts.push(Part::Text(prompts::AFTER_REPEATS.into()));
        self.add(Arc::new(message), Sender::Approval, None).await
    }

    async fn compact(&mut self, cut: Cut) -> Result<(), Halt> {
        let record =
            summary::write(self.driver.gate.run(), &mut self.caller, &mut self.state, cut).await?;
        self.record(record).await?;
        self.caller.forget_history();
        self.offer_tools().await
    }

    async fn decide(&mut self, number: u64) -> Result<(), Halt> {
        let DriverContext { gate, decider, .. } = &*self.driver;
        let turn = Turn {
            number,
            answer: gate.run().log.redacting(|it| it.final_answer(self.state.output()).delivered),
            spent: gate.budgets().spent().await?,
        };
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

/// Binds a conversation to the rules of its agent, and gives that agent's models and system prompt.
fn seat_agent(driver: &Arc<DriverContext>, state: &mut JobState) -> (ModelCaller, Arc<str>) {
    let (log, is_delegate) = (&driver.gate.run().log, state.delegate.is_some());
    if let Some(name) = state.agent.take_if(|it| !driver.agents.contains_key(it)) {
        log.publish(EventKind::warning(format!(
            "the job no longer has the agent `{name}`, so its own prompt leads"
        )));
    }
    let rules = state.agent.as_ref().and_then(|it| driver.agents.get(it));
    driver.gate.set_agent(state.delegate.clone(), rules.cloned());
    let usual = if is_delegate { &driver.models.delegated } else { &driver.models.own };
    let models = state.agent.as_ref().and_then(|it| driver.models.agents.get(it)).unwrap_or(usual);
    let system = log.redacting(|it| driver.opening.system(&state.agent, is_delegate, it));
    (ModelCaller::new(Arc::clone(driver), Arc::clone(models)), system.into())
}

/// Returns the tools to offer: those that the current policy does not always deny.
pub(crate) async fn offered(gate: &RunGate) -> Result<Arc<[ToolSchema]>, Halt> {
    Ok(gate.usable(None).await?.into_iter().map(ToolSchema::of).collect())
}
