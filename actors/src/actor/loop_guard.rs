//! The LoopGuardActor: what each job has spent, whether its next action fits, and whether it is stuck.
//!
//! It appends the records that spend, in the handler that counts them, so its ledger and the journal
//! cannot differ. A request that is sent again is known by its position, and counts once.

use std::sync::Arc;

use flyball_policies::budget::{self, Amount, Limit, RequestForecast, Spent};
use flyball_policies::reservation::WorstCase;
use flyball_policies::stuck::{LoopFinding, LoopKind};
use flyball_policies::tier::Tier;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use serde_json::Value;

use super::per_run::{PerRun, Recall};
use crate::bus::address::answer;
use crate::journal::TimedRecord;
use crate::record::Record;
use crate::record::attempt::{Attempt, Sender};
use crate::record::call::{CallId, Subject};
use crate::record::ending::Halt;
use crate::run::ledger::Ledger;
use crate::run::loop_detector::{LoopDetector, ResultFingerprint};
use crate::run::{Run, RunId};

type GuardReply<T> = RpcReplyPort<Result<T, Halt>>;

pub(crate) enum GuardMessage {
    Open(RunId, Box<GuardState>),
    Close(RunId),
    /// Asks whether another turn fits the budget.
    Turn {
        run: Arc<Run>,
        by: Sender,
        reply: GuardReply<()>,
    },
    /// Asks what a conversation should be told before its next request. Fails if it is stuck.
    Review {
        run: Arc<Run>,
        delegate: Option<CallId>,
        outlook: RequestForecast,
        reply: GuardReply<Advice>,
    },
    /// Reserves the most that a request can use, with its output lowered to what is left. `None`
    /// means that it fits only once other requests are settled.
    Reserve {
        run: Arc<Run>,
        attempt: Attempt,
        worst: WorstCase,
        reply: GuardReply<Option<WorstCase>>,
    },
    /// Counts and appends a record of the loop, such as a turn's start or a model's reply, or a reset.
    Spend {
        run: Arc<Run>,
        record: Box<Record>,
        reply: GuardReply<()>,
    },
    /// Counts a call that has come to the gate. The answer is its number among its tool's in this turn.
    Enter {
        run: Arc<Run>,
        subject: Subject,
        arguments: Value,
        tier: Tier,
        reply: GuardReply<Result<u64, Limit>>,
    },
    /// Reports a call's result, which is already in the journal.
    Finished(RunId, CallId, ResultFingerprint),
    Spent {
        run: Arc<Run>,
        reply: GuardReply<Spent>,
    },
}

/// What the LoopGuard has to say to a conversation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Advice {
    pub looping: Option<LoopKind>,
    /// The limits that are near, and of which the conversation has not been told.
    pub nearing: Vec<Limit>,
    /// A limit that the conversation was told of, unless there has been more room since.
    pub noticed: Option<Limit>,
}

pub(crate) struct GuardState {
    ledger: Ledger,
    loops: LoopDetector,
    /// The last record that was appended for each conversation, by which a resent one is
    /// recognized.
    last: Vec<(Option<CallId>, Record)>,
}

impl Recall for GuardState {
    fn recall(run: &Run, past: &[TimedRecord]) -> Result<Self, Halt> {
        Ok(Self::new(Ledger::of(past), run, past))
    }
}

impl GuardState {
    pub(crate) fn new(ledger: Ledger, run: &Run, past: &[TimedRecord]) -> Self {
        let loops = LoopDetector::new(run.config.budget.stuck.clone());
        let mut state = Self { ledger, loops, last: Vec::new() };
        // Nothing from before a person's last turn bears on a loop, and no call of then is open.
        let is_persons = |it: &TimedRecord| matches!(&it.record, Record::TurnStarted { by, .. } if by.is_person());
        let start = past.iter().rposition(is_persons).unwrap_or(0);
        past[start..].iter().for_each(|timed| state.observe(&timed.record));
        state
    }

    fn observe(&mut self, record: &Record) {
        self.loops.apply(record);
        match record {
            Record::MessageAdded { delegate, .. }
            | Record::CostReserved(Attempt { delegate, .. }) => {
                self.last.retain(|(of, _)| of != delegate);
                self.last.push((delegate.clone(), record.clone()));
            }
            Record::JobResumed { .. } => self.last.clear(),
            Record::ModelReplied { attempt, .. } => {
                self.last.retain(|(of, _)| *of != attempt.delegate)
            }
            _ => {}
        }
    }

    fn admit_turn(&self, run: &Run, by: Sender) -> Result<(), Halt> {
        if !by.is_person() {
            self.looping(&None)?;
        } else if run.config.per_task.turns {
            return Ok(());
        }
        Ok(budget::admit_turn(&run.config.budget, &self.counted(run))?)
    }

    fn looping(&self, delegate: &Option<CallId>) -> Result<Option<LoopKind>, Halt> {
        match self.loops.finding(delegate) {
            Some(LoopFinding::Stop(_)) => Err(Halt::stuck()),
            Some(LoopFinding::Warn(looping)) => Ok(Some(looping)),
            None => Ok(None),
        }
    }

    fn review(
        &self,
        run: &Run,
        delegate: Option<CallId>,
        ahead: RequestForecast,
    ) -> Result<Advice, Halt> {
        let spent = self.counted(run);
        let mut nearing = Vec::from_iter(budget::nearing(&run.config.budget, &spent, ahead));
        if delegate.is_none() {
            let others = self.ledger.noticed_by_delegates.iter().filter(|it| !nearing.contains(it));
            nearing.extend(Vec::from_iter(others));
        }
        nearing.retain(|limit| !self.ledger.noticed.contains(&(delegate.clone(), *limit)));
        let noticed = self.ledger.noticed.iter().rfind(|(of, _)| *of == delegate).map(|it| it.1);
        Ok(Advice { nearing, noticed, looping: self.looping(&delegate)? })
    }

    fn reserve(
        &mut self,
        run: &Run,
        attempt: Attempt,
        worst: WorstCase,
    ) -> Result<Option<WorstCase>, Halt> {
        let (limits, spent) = (run.config.budget.limits(), self.ledger.spent.amount());
        let worst = worst.lowered(limits, spent).map_err(|limit| {
            Halt::from(limit).with_detail(worst.shortfall(limit, limits, spent))
        })?;
        let others = self.ledger.reserved_by_others(&attempt.series());
        if (spent + others + worst.amount()).within(limits).is_err() {
            return Ok(None);
        } else if limits != Amount::default() {
            let reserved_tokens =
                (limits.tokens > 0).then_some((worst.input_tokens, worst.output_tokens));
            let attempt = Attempt { cost_usd: worst.amount().usd, reserved_tokens, ..attempt };
            self.spend(run, Record::CostReserved(attempt));
        }
        Ok(Some(worst))
    }

    fn spend(&mut self, run: &Run, record: Record) {
        let ledger = &self.ledger;
        let is_known = match &record {
            Record::TurnStarted { turn, .. } => *turn <= ledger.turn,
            Record::ModelReplied { step, attempt: Attempt { delegate: None, .. }, .. } => {
                *step <= ledger.step
            }
            Record::ModelReplied { attempt, .. }
            | Record::AttemptFailed { attempt, .. }
            | Record::HistoryCompacted { attempt, .. } => ledger.has_settled(attempt),
            _ => self.last.iter().any(|(_, last)| *last == record),
        };
        if is_known {
            return;
        } else if matches!(record, Record::BudgetReset {}) {
            run.clock.reset();
        } else if run.config.per_task.duration && Ledger::begins_task(&record) {
            run.clock.begin_task();
            self.ledger.spent.running_ms = run.clock.running_ms();
        }
        self.ledger.apply(&record);
        self.observe(&record);
        run.log.append(record);
    }

    fn enter(
        &mut self,
        run: &Run,
        subject: Subject,
        arguments: Value,
        tier: Tier,
    ) -> Result<u64, Limit> {
        let call = subject.call.clone();
        if !self.ledger.counted.contains_key(&call) {
            let admitted = budget::admit_call(&run.config.budget, &self.counted(run), tier);
            self.spend(
                run,
                Record::CallRequested { subject, arguments, over_budget: admitted.err() },
            );
            admitted?;
        }
        Ok(self.ledger.counted.get(&call).copied().unwrap_or(u64::MAX))
    }

    /// Returns what the job has spent. After a halt this includes open reservations, since their
    /// requests will never be settled.
    fn spent(&self, run: &Run) -> Spent {
        let is_over = run.halting.is_cancelled();
        let mut spent =
            if is_over { self.ledger.spent_at_most() } else { self.ledger.spent.clone() };
        spent.running_ms = run.clock.running_ms();
        spent
    }

    /// Returns the part of what the job has spent that counts against its limits.
    fn counted(&self, run: &Run) -> Spent {
        run.config.per_task.counted(&self.spent(run), &self.ledger.task_start)
    }
}

#[derive(Clone)]
pub(crate) struct LoopGuardActor;

impl Actor for LoopGuardActor {
    type Msg = GuardMessage;
    type State = PerRun<GuardState>;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(PerRun::new())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: Self::Msg,
        runs: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            GuardMessage::Open(run, state) => runs.open(run, *state),
            GuardMessage::Close(run) => runs.close(run),
            GuardMessage::Turn { run, by, reply } => {
                answer(reply, runs.of(&run).await.and_then(|it| it.admit_turn(&run, by)));
            }
            GuardMessage::Review { run, delegate, outlook, reply } => {
                answer(
                    reply,
                    runs.of(&run).await.and_then(|it| it.review(&run, delegate, outlook)),
                );
            }
            GuardMessage::Reserve { run, attempt, worst, reply } => {
                let state = runs.of(&run).await;
                answer(reply, state.and_then(|it| it.reserve(&run, attempt, worst)));
            }
            GuardMessage::Spend { run, record, reply } => {
                answer(reply, runs.of(&run).await.map(|it| it.spend(&run, *record)));
            }
            GuardMessage::Enter { run, subject, arguments, tier, reply } => {
                answer(
                    reply,
                    runs.of(&run).await.map(|it| it.enter(&run, subject, arguments, tier)),
                );
            }
            GuardMessage::Finished(run, call, mark) => {
                if let Some(state) = runs.known(run) {
                    state.ledger.forget(&call);
                    state.loops.finished(&call, mark);
                }
            }
            GuardMessage::Spent { run, reply } => {
                answer(reply, runs.of(&run).await.map(|it| it.spent(&run)))
            }
        }
        Ok(())
    }
}
