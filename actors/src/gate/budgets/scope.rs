//! The budget that a job shares with the others of its scope.

use std::collections::BTreeMap;
use std::time::Duration;

use flyball_policies::budget::Amount;
use flyball_policies::reservation::WorstCase;
use parking_lot::MutexGuard;

use super::Budgets;
use crate::actor::rate_limiter::LimiterMessage;
use crate::record::attempt::{Attempt, Series};
use crate::record::ending::{Halt, Status};
use crate::store::scope_spend::{Reservation, ReservationResult};
use crate::store::{keys, unique_name};

/// How often a request checks whether the requests of other jobs have left it room.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

impl Budgets {
    fn holds(&self) -> MutexGuard<'_, BTreeMap<Series, Reservation>> {
        self.holds.lock()
    }

    /// Waits until the `worst` case of `attempt` is reserved on disk, and returns it with the output
    /// that the scope leaves it. Fails if that can never fit.
    pub(super) async fn hold_in_scope(
        &self,
        attempt: &Attempt,
        mut worst: WorstCase,
    ) -> Result<WorstCase, Halt> {
        let config = &self.run.config;
        let (Some(scope), Some(budget)) = (&config.scope, &config.scope_budget) else {
            return Ok(worst);
        };
        let mut hold = Reservation {
            window: keys::scoped(scope, "budget"),
            name: format!(
                "{}.{}-{}.{}",
                config.key,
                std::process::id(),
                self.run.id.0,
                unique_name()?
            ),
            budget: budget.clone(),
            amount: worst.amount(),
        };
        loop {
            let reserve = |reply| LimiterMessage::Hold(hold.clone(), reply);
            match self.actors.limiter.ask(reserve).await?? {
                ReservationResult::Held => break,
                ReservationResult::Later => {
                    let _not_idle = self.run.clock.hold();
                    self.run.unless_halted(tokio::time::sleep(RETRY_INTERVAL)).await?
                }
                ReservationResult::Over(spent) => {
                    worst = worst.lowered(budget.limits(), spent).map_err(|limit| {
                        Halt::new(Status::Stopped, format!("scope_budget.{limit}"))
                            .with_detail(worst.shortfall(limit, budget.limits(), spent))
                    })?;
                    hold.amount = worst.amount();
                }
            }
        }
        self.holds().insert(attempt.series(), hold);
        Ok(worst)
    }

    pub(super) async fn settle_in_scope(
        &self,
        attempt: &Attempt,
        amount: Amount,
    ) -> Result<(), Halt> {
        let hold = self.holds().remove(&attempt.series());
        match hold {
            Some(hold) => self.settle(Reservation { amount, ..hold }).await,
            None => Ok(()),
        }
    }

    /// Counts each open reservation as spent, since the provider may have charged for a request
    /// that the end of the run cut off.
    pub(in crate::gate) async fn settle_open_holds(&self) -> Result<(), Halt> {
        let open = std::mem::take(&mut *self.holds());
        for hold in open.into_values() {
            self.settle(hold).await?;
        }
        Ok(())
    }

    async fn settle(&self, hold: Reservation) -> Result<(), Halt> {
        Ok(self.actors.limiter.ask(|reply| LimiterMessage::Settle(hold.clone(), reply)).await??)
    }
}
