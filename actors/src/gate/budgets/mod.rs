//! What a run may spend, and how fast: its own budget, the budget of its scope, and its rate limits.
//!
//! The LoopGuardActor and the RateLimiterActor do the counting. This folder asks them and waits for
//! room. It knows nothing of tools, policy or approval.

mod rates;
mod scope;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flyball_policies::budget::{Amount, Limit, RequestForecast, Spent};
use flyball_policies::reservation::WorstCase;
use flyball_policies::tier::Tier;
use parking_lot::Mutex;
use serde_json::Value;

use crate::actor::handles::Actors;
use crate::actor::loop_guard::{Advice, GuardMessage};
use crate::actor::rate_limiter::AppliedWindow;
use crate::record::Record;
use crate::record::attempt::{Attempt, Sender, Series};
use crate::record::call::{CallId, Subject};
use crate::record::ending::{Halt, Status};
use crate::run::Run;
use crate::store::scope_spend::Reservation;

/// How often a request checks whether the requests of other conversations have left it room.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The budgets and rate limits of one run. The gate asks about calls, and the driver about turns
/// and model requests.
pub struct Budgets {
    actors: Arc<Actors>,
    run: Arc<Run>,
    /// What each conversation has set aside in its scope's budget.
    holds: Mutex<BTreeMap<Series, Reservation>>,
}

impl Budgets {
    pub(super) fn new(actors: Arc<Actors>, run: Arc<Run>) -> Self {
        Self { actors, run, holds: Mutex::default() }
    }

    /// Waits until another turn may start.
    pub async fn admit_turn(&self, by: Sender) -> Result<(), Halt> {
        self.is_ready().await?;
        let turn = |reply| GuardMessage::Turn { run: Arc::clone(&self.run), by, reply };
        self.actors.guard.ask(turn).await??;
        self.pace(&["turns"]).await.map(drop)
    }

    /// Returns what the job's own conversation, or that of a `delegate` call, should be told before
    /// its next request. Fails if that conversation is stuck in a loop.
    pub async fn review(
        &self,
        delegate: Option<&CallId>,
        outlook: RequestForecast,
    ) -> Result<Advice, Halt> {
        self.run.check()?;
        if delegate.is_none() && self.run.is_moving.load(Ordering::Relaxed) {
            return Err(Halt::new(Status::Interrupted, Halt::MOVING));
        }
        let review = |reply| {
            let (run, delegate) = (Arc::clone(&self.run), delegate.cloned());
            GuardMessage::Review { run, delegate, outlook, reply }
        };
        self.actors.guard.ask(review).await?
    }

    /// Waits until `attempt` may be sent to `model`, and returns its `worst` case with the output
    /// that the budgets leave it. Under a limit, that is reserved on disk when this returns.
    pub async fn admit_request(
        &self,
        model: &str,
        attempt: &Attempt,
        worst: WorstCase,
    ) -> Result<WorstCase, Halt> {
        self.is_ready().await?;
        self.pace_in(AppliedWindow::of_model(&self.run, model), self.run.config.in_cluster).await?;
        let worst = self.hold_in_scope(attempt, worst).await?;
        let reserved = self.reserve(attempt, worst).await;
        if reserved.is_err() {
            self.settle_in_scope(attempt, Amount::default()).await?;
        }
        reserved
    }

    async fn reserve(&self, attempt: &Attempt, worst: WorstCase) -> Result<WorstCase, Halt> {
        let reserve = |reply| {
            let (run, attempt) = (Arc::clone(&self.run), attempt.clone());
            GuardMessage::Reserve { run, attempt, worst, reply }
        };
        let worst = loop {
            match self.actors.guard.ask(reserve).await?? {
                Some(worst) => break worst,
                None => self.run.unless_halted(tokio::time::sleep(RETRY_INTERVAL)).await?,
            }
        };
        if self.run.config.budget.limits() != Amount::default() {
            self.run.log.journal().sync().await?;
        }
        Ok(worst)
    }

    async fn is_ready(&self) -> Result<(), Halt> {
        self.run.check()?;
        Ok(self.run.log.journal().ready().await?)
    }

    /// Counts and records what the loop does, such as the start of a turn or a reply of the model.
    pub async fn spend(&self, record: &Record) -> Result<(), Halt> {
        let spend = |reply| GuardMessage::Spend {
            run: Arc::clone(&self.run),
            record: Box::new(record.clone()),
            reply,
        };
        self.actors.guard.ask(spend).await??;
        match record {
            Record::ModelReplied { attempt, usage, .. }
            | Record::AttemptFailed { attempt, usage, .. }
            | Record::HistoryCompacted { attempt, usage, .. } => {
                let spent = Amount { tokens: usage.total(), usd: attempt.cost_usd };
                self.settle_in_scope(attempt, spent).await
            }
            _ => Ok(()),
        }
    }

    /// Counts a call. Returns its number among its tool's calls in this turn, or the limit it would pass.
    pub(super) async fn count_call(
        &self,
        subject: &Subject,
        arguments: &Value,
        tier: Tier,
    ) -> Result<Result<u64, Limit>, Halt> {
        let enter = |reply| {
            let (run, subject, arguments) =
                (Arc::clone(&self.run), subject.clone(), arguments.clone());
            GuardMessage::Enter { run, subject, arguments, tier, reply }
        };
        self.actors.guard.ask(enter).await?
    }

    pub async fn spent(&self) -> Result<Spent, Halt> {
        self.actors
            .guard
            .ask(|reply| GuardMessage::Spent { run: Arc::clone(&self.run), reply })
            .await?
    }

    pub async fn reset_budget(&self) -> Result<(), Halt> {
        self.run.check()?;
        self.spend(&Record::BudgetReset {}).await?;
        Ok(self.run.log.journal().sync().await?)
    }
}
