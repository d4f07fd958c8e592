//! The LoopGuardActor: what each job has spent, and whether its next action fits.
//!
//! It appends the records that spend, in the handler that counts them, so its ledger and the journal
//! cannot differ. A request that is sent again is known by its position, and counts once.

use std::sync::Arc;

use flyball_policies::budget::{self, Limit, Spent};
use flyball_policies::tier::Tier;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use serde_json::Value;

use super::per_run::{PerRun, Recall};
use crate::address::answer;
use crate::call::Subject;
use crate::ending::Halt;
use crate::journal::Fact;
use crate::ledger::Ledger;
use crate::record::Record;
use crate::run::{Run, RunId};

type Reply<T> = RpcReplyPort<Result<T, Halt>>;

pub(crate) enum GuardMessage {
    Open(RunId, Box<Ledger>),
    Close(RunId),
    /// Whether another turn, or another request to the model, fits the budget.
    Admit {
        run: Arc<Run>,
        action: Action,
        reply: Reply<()>,
    },
    /// Counts and appends a turn's start, a model's reply or a reset.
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
    Spent {
        run: Arc<Run>,
        reply: Reply<Spent>,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Turn,
    Request,
}

impl Recall for Ledger {
    fn recall(_: &Run, past: &[Fact]) -> Result<Self, Halt> {
        Ok(Self::of(past))
    }
}

fn admit(ledger: &Ledger, run: &Run, action: Action) -> Result<(), Limit> {
    match action {
        Action::Turn => budget::admit_turn(&run.terms.budget, &ledger.spent),
        Action::Request => {
            budget::admit_request(&run.terms.budget, &ledger.spent, ledger.context_tokens)
        }
    }
}

fn spend(ledger: &mut Ledger, run: &Run, record: Record) {
    match record {
        Record::TurnStarted { turn, .. } if turn <= ledger.turn => return,
        Record::ModelReplied { step, .. } if step <= ledger.step => return,
        Record::BudgetReset {} => run.clock.reset(),
        _ => {}
    }
    ledger.apply(&record);
    run.log.append(record);
}

fn enter(
    ledger: &mut Ledger,
    run: &Run,
    subject: Subject,
    arguments: Value,
    tier: Tier,
) -> Result<u64, Limit> {
    let call = subject.call.clone();
    if !ledger.counted.contains_key(&call) {
        let admitted = budget::admit_call(&run.terms.budget, &ledger.spent, tier);
        spend(
            ledger,
            run,
            Record::CallRequested { subject, arguments, over_budget: admitted.err() },
        );
        admitted?;
    }
    Ok(ledger.counted.get(&call).copied().unwrap_or(u64::MAX))
}

fn spent(ledger: &Ledger, run: &Run) -> Spent {
    let mut spent = ledger.spent.clone();
    spent.running_ms = run.clock.running().as_millis().try_into().unwrap_or(u64::MAX);
    spent
}

#[derive(Clone)]
pub(crate) struct LoopGuardActor;

impl Actor for LoopGuardActor {
    type Msg = GuardMessage;
    type State = PerRun<Ledger>;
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
            GuardMessage::Open(run, ledger) => runs.open(run, *ledger),
            GuardMessage::Close(run) => runs.close(run),
            GuardMessage::Admit { run, action, reply } => {
                answer(
                    reply,
                    runs.of(&run).await.and_then(|ledger| Ok(admit(ledger, &run, action)?)),
                );
            }
            GuardMessage::Spend { run, record, reply } => {
                answer(reply, runs.of(&run).await.map(|ledger| spend(ledger, &run, *record)));
            }
            GuardMessage::Enter { run, subject, arguments, tier, reply } => {
                answer(
                    reply,
                    runs.of(&run).await.map(|ledger| enter(ledger, &run, subject, arguments, tier)),
                );
            }
            GuardMessage::Spent { run, reply } => {
                answer(reply, runs.of(&run).await.map(|ledger| spent(ledger, &run)))
            }
        }
        Ok(())
    }
}
