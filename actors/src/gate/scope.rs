//! The budget that a job shares with the others of its scope.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use flyball_policies::budget::Amount;

use super::Gate;
use crate::actor::rate_limiter::LimiterMessage;
use crate::attempt::Attempt;
use crate::call::CallId;
use crate::ending::{Halt, Status};
use crate::store::outlays::{Hold, Room};
use crate::store::{keys, unique_name};

/// How often a request looks whether those of other jobs have left it room.
const UNTIL_SETTLED: Duration = Duration::from_millis(50);

impl Gate {
    fn holds(&self) -> MutexGuard<'_, BTreeMap<Option<CallId>, Hold>> {
        self.holds.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the worst case of `attempt` is set aside, on disk. Fails if it cannot fit.
    pub(super) async fn hold_in_scope(&self, attempt: &Attempt, tokens: u64) -> Result<(), Halt> {
        let terms = &self.run.terms;
        let (Some(scope), Some(budget)) = (&terms.scope, &terms.scope_budget) else {
            return Ok(());
        };
        let hold = Hold {
            window: keys::scoped(scope, "budget"),
            name: unique_name(),
            budget: budget.clone(),
            amount: Amount { tokens: tokens.max(1), usd: attempt.cost_usd },
        };
        loop {
            match self.bus.limiter.ask(|reply| LimiterMessage::Hold(hold.clone(), reply)).await?? {
                Room::Held => break,
                Room::Later => self.run.unless_halted(tokio::time::sleep(UNTIL_SETTLED)).await?,
                Room::Over(limit) => {
                    return Err(Halt::new(Status::Stopped, format!("scope_budget.{limit}")));
                }
            }
        }
        self.holds().insert(attempt.delegate.clone(), hold);
        Ok(())
    }

    pub(super) async fn settle_in_scope(
        &self,
        attempt: &Attempt,
        amount: Amount,
    ) -> Result<(), Halt> {
        let hold = self.holds().remove(&attempt.delegate);
        match hold {
            Some(hold) => self.settle(Hold { amount, ..hold }).await,
            None => Ok(()),
        }
    }

    /// The provider may have charged for a request that the end of the run has cut off.
    pub(super) async fn settle_open_holds(&self) -> Result<(), Halt> {
        let open = std::mem::take(&mut *self.holds());
        for hold in open.into_values() {
            self.settle(hold).await?;
        }
        Ok(())
    }

    async fn settle(&self, hold: Hold) -> Result<(), Halt> {
        Ok(self.bus.limiter.ask(|reply| LimiterMessage::Settle(hold.clone(), reply)).await??)
    }
}
