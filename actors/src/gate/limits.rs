//! The gate's questions to the LoopGuard and the RateLimiter, which the driver asks too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flyball_policies::budget::{Amount, Limit, Outlook, Spent};
use flyball_policies::rate::Standing;
use flyball_policies::tier::Tier;
use jiff::Timestamp;
use serde_json::Value;

use super::Gate;
use crate::actor::loop_guard::{Advice, GuardMessage};
use crate::actor::rate_limiter::{LimiterMessage, Window};
use crate::attempt::{Attempt, Sender};
use crate::call::{CallId, Subject};
use crate::ending::{Halt, Status};
use crate::record::Record;
use crate::run::Terms;
use crate::witness::RateWait;

/// A waiting job looks at its window at least this often, since it may have been reset.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// How often a request looks whether those of other conversations have left it room.
const UNTIL_SETTLED: Duration = Duration::from_millis(20);

impl Gate {
    /// Waits until another turn may start.
    pub async fn admit_turn(&self, by: Sender) -> Result<(), Halt> {
        self.is_ready().await?;
        let turn = |reply| GuardMessage::Turn { run: Arc::clone(&self.run), by, reply };
        self.bus.guard.ask(turn).await??;
        self.pace(&["turns"]).await.map(drop)
    }

    /// What the job's own conversation, or that of a `delegate` call, should be told. Fails if it is stuck.
    pub async fn review(
        &self,
        delegate: Option<&CallId>,
        outlook: Outlook,
    ) -> Result<Advice, Halt> {
        self.run.check()?;
        if delegate.is_none() && self.run.is_moving.load(Ordering::Relaxed) {
            return Err(Halt::new(Status::Interrupted, Halt::MOVING));
        }
        let review = |reply| {
            let (run, delegate) = (Arc::clone(&self.run), delegate.cloned());
            GuardMessage::Review { run, delegate, outlook, reply }
        };
        self.bus.guard.ask(review).await?
    }

    /// Waits until `attempt` may be made at `model`. Under a cost limit, its worst case is then on disk.
    pub async fn admit_request(
        &self,
        model: &str,
        attempt: &Attempt,
        context_tokens: u64,
    ) -> Result<(), Halt> {
        self.is_ready().await?;
        self.pace_in(Window::of_model(&self.run, model), self.run.terms.in_fleet).await?;
        self.hold_in_scope(attempt, context_tokens).await?;
        let reserved = self.reserve(attempt, context_tokens).await;
        if reserved.is_err() {
            self.settle_in_scope(attempt, Amount::default()).await?;
        }
        reserved
    }

    async fn reserve(&self, attempt: &Attempt, context_tokens: u64) -> Result<(), Halt> {
        let reserve = |reply| {
            let (run, attempt) = (Arc::clone(&self.run), attempt.clone());
            GuardMessage::Reserve { run, attempt, context_tokens, reply }
        };
        while !self.bus.guard.ask(reserve).await?? {
            self.run.unless_halted(tokio::time::sleep(UNTIL_SETTLED)).await?;
        }
        if self.run.terms.budget.max_cost_usd > 0.0 {
            self.run.log.journal().sync().await?;
        }
        Ok(())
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
        self.bus.guard.ask(spend).await??;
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

    pub(super) async fn count(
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
        self.bus.guard.ask(enter).await?
    }

    pub async fn spent(&self) -> Result<Spent, Halt> {
        self.bus
            .guard
            .ask(|reply| GuardMessage::Spent { run: Arc::clone(&self.run), reply })
            .await?
    }

    pub async fn reset_budget(&self) -> Result<(), Halt> {
        self.run.check()?;
        self.spend(&Record::BudgetReset {}).await?;
        Ok(self.run.log.journal().sync().await?)
    }

    /// Takes a slot in each of the windows that the job sets among `keys`. Tells whether it had to wait.
    pub(super) async fn pace(&self, keys: &[&str]) -> Result<bool, Halt> {
        self.pace_in(keys.iter().flat_map(|key| Window::both(&self.run, key)).collect(), false)
            .await
    }

    async fn pace_in(&self, windows: Vec<Window>, may_park: bool) -> Result<bool, Halt> {
        if windows.is_empty() {
            return Ok(false);
        }
        let _deliberate = self.run.clock.hold();
        let mut waiting = None;
        loop {
            let standings = self.slots(&windows, true).await?;
            let full =
                windows.iter().zip(standings).filter(|(_, standing)| standing.remaining == 0);
            let Some((wait, window)) = full.map(|(window, it)| (it.next_slot, &window.key)).max()
            else {
                return Ok(waiting.is_some());
            };
            if waiting.is_none() {
                let wait_ms = wait.as_millis().try_into().unwrap_or(u64::MAX);
                self.run.log.append(Record::RateWaited { window: window.clone(), wait_ms });
                waiting = Some(RateWait::begin(self.run.log.job(), window, wait_ms));
            }
            if may_park && self.run.terms.budget.parks(wait) {
                let until = Timestamp::now().saturating_add(wait).unwrap_or(Timestamp::MAX);
                return Err(Halt::parked("rate_limited", until));
            }
            self.run.unless_halted(tokio::time::sleep(wait.min(LOOK_AGAIN))).await?;
        }
    }

    /// How each of the job's windows stands, by its key under `[rate_limit]`.
    pub async fn standings(&self) -> Result<BTreeMap<String, Standing>, Halt> {
        let Terms { rates, scope_rates, .. } = &self.run.terms;
        let tools = BTreeSet::from_iter(rates.tool.keys().chain(scope_rates.tool.keys()));
        let tools = tools.into_iter().map(|tool| format!("tool.{tool}"));
        let keys = ["model", "turns", "tools"].map(String::from).into_iter().chain(tools);
        let windows: Vec<_> = keys.flat_map(|key| Window::both(&self.run, &key)).collect();
        let standings = self.slots(&windows, false).await?;
        Ok(windows.into_iter().map(|window| window.key).zip(standings).collect())
    }

    /// Empties the window under `key`, and tells whether the job has one.
    pub async fn reset_window(&self, key: &str) -> Result<bool, Halt> {
        self.run.check()?;
        let Some(window) = Window::of(&self.run, key) else { return Ok(false) };
        let reset = |reply| LimiterMessage::Reset {
            run: Arc::clone(&self.run),
            window: window.clone(),
            reply,
        };
        self.bus.limiter.ask(reset).await??;
        Ok(true)
    }

    async fn slots(&self, windows: &[Window], take: bool) -> Result<Vec<Standing>, Halt> {
        Ok(self
            .bus
            .limiter
            .ask(|reply| LimiterMessage::Slots { windows: windows.to_vec(), take, reply })
            .await??)
    }
}
