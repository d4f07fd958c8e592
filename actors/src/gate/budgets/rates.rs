//! A run's rate limits: waiting for a slot, and reading or resetting a window.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flyball_policies::rate::Standing;
use jiff::Timestamp;

use super::Budgets;
use crate::actor::rate_limiter::{AppliedWindow, LimiterMessage, NoSlot, Waiter};
use crate::record::Record;
use crate::record::ending::{Halt, ParkReason};
use crate::run::RunConfig;
use crate::telemetry::observer::RateWait;

impl Budgets {
    /// Takes a slot in each window that the job sets among `keys`. Returns whether it had to wait.
    pub(in crate::gate) async fn pace(&self, keys: &[&str]) -> Result<bool, Halt> {
        self.pace_in(
            keys.iter().flat_map(|key| AppliedWindow::both(&self.run, key)).collect(),
            false,
        )
        .await
    }

    pub(super) async fn pace_in(
        &self,
        windows: Vec<AppliedWindow>,
        may_park: bool,
    ) -> Result<bool, Halt> {
        if windows.is_empty() {
            return Ok(false);
        }
        let _not_idle = self.run.clock.hold();
        let take = |reply| LimiterMessage::Take(windows.clone(), reply);
        let Err(NoSlot { wait, key }) = self.actors.limiter.ask(take).await?? else {
            return Ok(false);
        };
        let wait_ms = wait.as_millis().try_into().unwrap_or(u64::MAX);
        self.run.log.append(Record::RateWaited { window: key.clone(), wait_ms });
        let _span = RateWait::begin(self.run.log.job(), &key, wait_ms);
        let join_queue = |reply| {
            let parks_under = may_park.then(|| self.run.config.budget.clone());
            LimiterMessage::Await(Box::new(Waiter { windows: windows.clone(), parks_under, reply }))
        };
        let taken = loop {
            match self.run.unless_halted(self.actors.limiter.ask(join_queue)).await? {
                // A long wait can outlast many restarts. Supervision bounds how often they happen.
                Err(_) if self.actors.limiter.present().is_ok() => {}
                taken => break taken??,
            }
        };
        taken.map(|()| true).map_err(|NoSlot { wait, .. }| {
            let until = Timestamp::now().saturating_add(wait).unwrap_or(Timestamp::MAX);
            Halt::parked(ParkReason::RateLimited, Some(until))
        })
    }

    /// Returns how full each of the job's windows is, by its key under `[rate_limit]`.
    pub async fn standings(&self) -> Result<BTreeMap<String, Standing>, Halt> {
        let RunConfig { rates, scope_rates, .. } = &self.run.config;
        let tools = BTreeSet::from_iter(rates.tool.keys().chain(scope_rates.tool.keys()));
        let tools = tools.into_iter().map(|tool| format!("tool.{tool}"));
        let keys = ["model", "turns", "tools"].map(String::from).into_iter().chain(tools);
        let windows: Vec<_> = keys.flat_map(|key| AppliedWindow::both(&self.run, &key)).collect();
        let ask = |reply| LimiterMessage::Standings(windows.clone(), reply);
        let standings = self.actors.limiter.ask(ask).await??;
        Ok(windows.into_iter().map(|window| window.key).zip(standings).collect())
    }

    /// Empties the window under `key`, and tells whether the job has one.
    pub async fn reset_window(&self, key: &str) -> Result<bool, Halt> {
        self.run.check()?;
        let Some(window) = AppliedWindow::of(&self.run, key) else { return Ok(false) };
        let reset = |reply| LimiterMessage::Reset {
            run: Arc::clone(&self.run),
            window: window.clone(),
            reply,
        };
        self.actors.limiter.ask(reset).await??;
        Ok(true)
    }
}
