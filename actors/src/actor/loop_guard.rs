//! The LoopGuardActor: what each job has spent, whether its next action fits, and whether it is stuck.
//!
//! It appends the records that spend, in the handler that counts them, so its ledger and the journal
//! cannot differ. A request that is sent again is known by its position, and counts once.

use std::sync::Arc;

use flyball_policies::budget::{self, Limit, Outlook, Spent};
use flyball_policies::stuck::{Finding, Rut};
use flyball_policies::tier::Tier;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use serde_json::Value;

use super::per_run::{PerRun, Recall};
use crate::address::answer;
use crate::attempt::{Attempt, Sender};
use crate::call::{CallId, Subject};
use crate::ending::Halt;
use crate::journal::Fact;
use crate::ledger::Ledger;
use crate::record::Record;
use crate::run::{Run, RunId};
use crate::ruts::{Mark, Ruts};

type Reply<T> = RpcReplyPort<Result<T, Halt>>;

pub(crate) enum GuardMessage {
    Open(RunId, Box<Guarded>),
    Close(RunId),
    /// Whether another turn fits.
    Turn {
        run: Arc<Run>,
        by: Sender,
        reply: Reply<()>,
    },
    /// What a conversation should be told before its next request, unless it is stuck.
    Review {
        run: Arc<Run>,
        delegate: Option<CallId>,
        outlook: Outlook,
        reply: Reply<Advice>,
    },
    /// Sets the worst case of a request aside. `false` means that it fits only once others are settled.
    Reserve {
        run: Arc<Run>,
        attempt: Attempt,
        context_tokens: u64,
        reply: Reply<bool>,
    },
    /// Counts and appends a record of the loop, such as a turn's start or a model's reply, or a reset.
    Spend {
        run: Arc<Run>,
        record: Box<Record>,
        reply: Reply<()>,
    },
    /// Counts a call that has come to the gate. The answer is its number among its tool's in this turn.
    Enter {
        run: Arc<Run>,
        subject: Subject,
        arguments: Value,
        tier: Tier,
        reply: Reply<Result<u64, Limit>>,
    },
    /// A call has its result, which is in the journal by now.
    Finished(RunId, CallId, Mark),
    Spent {
        run: Arc<Run>,
        reply: Reply<Spent>,
    },
}

/// What the LoopGuard has to say to a conversation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Advice {
    pub rut: Option<Rut>,
    /// The limits that are near, and of which it has had no notice.
    pub nearing: Vec<Limit>,
}

pub(crate) struct Guarded {
    ledger: Ledger,
    ruts: Ruts,
    /// The last record that was appended for each conversation, to know it if it is sent again.
    last: Vec<(Option<CallId>, Record)>,
}

impl Recall for Guarded {
    fn recall(run: &Run, past: &[Fact]) -> Result<Self, Halt> {
        Ok(Self::new(Ledger::of(past), run, past))
    }
}

impl Guarded {
    pub(crate) fn new(ledger: Ledger, run: &Run, past: &[Fact]) -> Self {
        let ruts = Ruts::new(run.terms.budget.stuck.clone());
        let mut guarded = Self { ledger, ruts, last: Vec::new() };
        past.iter().for_each(|fact| guarded.observe(&fact.record));
        guarded
    }

    fn observe(&mut self, record: &Record) {
        self.ruts.apply(record);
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
            self.rut(&None)?;
        }
        Ok(budget::admit_turn(&run.terms.budget, &self.ledger.spent)?)
    }

    fn rut(&self, delegate: &Option<CallId>) -> Result<Option<Rut>, Halt> {
        match self.ruts.finding(delegate) {
            Some(Finding::Stop(_)) => Err(Halt::stuck()),
            Some(Finding::Warn(rut)) => Ok(Some(rut)),
            None => Ok(None),
        }
    }

    fn review(&self, run: &Run, delegate: Option<CallId>, ahead: Outlook) -> Result<Advice, Halt> {
        let spent = self.spent(run);
        let nearing = budget::nearing(&run.terms.budget, &spent, ahead)
            .filter(|limit| !self.ledger.noticed.contains(&(delegate.clone(), *limit)));
        Ok(Advice { nearing: nearing.collect(), rut: self.rut(&delegate)? })
    }

    fn reserve(&mut self, run: &Run, attempt: Attempt, context_tokens: u64) -> Result<bool, Halt> {
        let (limits, Ledger { spent, reserved, .. }) = (&run.terms.budget, &self.ledger);
        budget::admit_request(limits, spent, context_tokens)?;
        budget::admit_cost(limits, spent.cost_usd, attempt.cost_usd)?;
        let others = reserved.iter().filter(|(of, _)| **of != attempt.delegate);
        let committed = spent.cost_usd + others.map(|(_, usd)| usd).sum::<f64>();
        let fits = budget::admit_cost(limits, committed, attempt.cost_usd).is_ok();
        if fits && limits.max_cost_usd > 0.0 {
            self.spend(run, Record::CostReserved(attempt));
        }
        Ok(fits)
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
            let admitted = budget::admit_call(&run.terms.budget, &self.ledger.spent, tier);
            self.spend(
                run,
                Record::CallRequested { subject, arguments, over_budget: admitted.err() },
            );
            admitted?;
        }
        Ok(self.ledger.counted.get(&call).copied().unwrap_or(u64::MAX))
    }

    /// Once the run is halted, a request that is under way will not be settled.
    fn spent(&self, run: &Run) -> Spent {
        let is_over = run.halting.is_cancelled();
        let mut spent =
            if is_over { self.ledger.spent_at_most() } else { self.ledger.spent.clone() };
        spent.running_ms = run.clock.running().as_millis().try_into().unwrap_or(u64::MAX);
        spent
    }
}

#[derive(Clone)]
pub(crate) struct LoopGuardActor;

impl Actor for LoopGuardActor {
    type Msg = GuardMessage;
    type State = PerRun<Guarded>;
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
            GuardMessage::Open(run, guarded) => runs.open(run, *guarded),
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
            GuardMessage::Reserve { run, attempt, context_tokens, reply } => {
                let guarded = runs.of(&run).await;
                answer(reply, guarded.and_then(|it| it.reserve(&run, attempt, context_tokens)));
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
                if let Some(guarded) = runs.known(run) {
                    guarded.ledger.forget(&call);
                    guarded.ruts.finished(&call, mark);
                }
            }
            GuardMessage::Spent { run, reply } => {
                answer(reply, runs.of(&run).await.map(|it| it.spent(&run)))
            }
        }
        Ok(())
    }
}
