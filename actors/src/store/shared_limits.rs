//! Forwards a replica's requests to the rate windows and scope budgets, which the cluster keeps one by one.

use std::time::Duration;

use flyball_policies::rate::{Rate, Standing};
use serde::{Deserialize, Serialize};

use super::error::StoreError;
use super::protocol::{Request, Slots, StoreRequest, StoreResponse};
use super::scope_spend::Reservation;
use super::storage::Memory;
use super::txn::Txn;
use super::{scope_spend, windows};
use crate::record::approval::short_digest;

/// A request to one window.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LimitRequest {
    /// A digest of the window's name, since the name may hold an address or a user's name.
    pub window: String,
    /// The longest time for which this request can affect later ones.
    pub lasts: Duration,
    question: LimitOperation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LimitOperation {
    Look(Rate),
    Take(Rate),
    Hold(Reservation),
    Settle(Reservation),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LimitResponse(StoreResponse);

impl LimitRequest {
    /// Answers this request. `rows` are the whole state of its window.
    pub fn answer(&self, rows: &mut Memory, now: Duration) -> Result<LimitResponse, StoreError> {
        let mut txn = Txn::new(rows);
        let response = match &self.question {
            LimitOperation::Look(rate) | LimitOperation::Take(rate) => {
                let take = matches!(self.question, LimitOperation::Take(_));
                StoreResponse::Standings(windows::slots(
                    &mut txn,
                    &[(String::new(), *rate)],
                    take,
                    now,
                )?)
            }
            LimitOperation::Hold(hold) => {
                StoreResponse::Room(scope_spend::hold(&mut txn, hold, now)?)
            }
            LimitOperation::Settle(hold) => {
                scope_spend::settle(&mut txn, hold, now).map(|()| StoreResponse::Done)?
            }
        };
        txn.commit().map(|()| LimitResponse(response))
    }
}

/// Sends `request` to `count` if it is about a window, and gives `None` otherwise.
pub(super) fn ask(
    request: &StoreRequest,
    mut count: impl FnMut(&LimitRequest) -> Result<LimitResponse, StoreError>,
) -> Option<Result<StoreResponse, StoreError>> {
    let mut ask = |window: &str, lasts, question| {
        count(&LimitRequest { window: short_digest(&window.into()), lasts, question })
            .map(|it| it.0)
    };
    match request {
        StoreRequest::Slots(Slots { windows, take }) => {
            let one = |(name, rate): &(String, Rate), take| {
                let question =
                    if take { LimitOperation::Take(*rate) } else { LimitOperation::Look(*rate) };
                match Slots::response(ask(name, rate.window, question)?)?[..] {
                    [standing] => Ok(standing),
                    _ => Err(StoreError::Io("a rate window did not report its state".into())),
                }
            };
            Some(slots(windows, *take, one).map(StoreResponse::Standings))
        }
        StoreRequest::Hold(hold) | StoreRequest::Settle(hold) => {
            let unnamed = Reservation { window: String::new(), ..hold.clone() };
            let question = match request {
                StoreRequest::Hold(_) => LimitOperation::Hold(unnamed),
                _ => LimitOperation::Settle(unnamed),
            };
            Some(ask(&hold.window, hold.budget.period.saturating_mul(2), question))
        }
        _ => None,
    }
}

/// A job that waits for one window must not use up the others, so it looks before it takes. If
/// another job comes in between, a slot is wasted, which errs on the safe side.
fn slots(
    windows: &[(String, Rate)],
    take: bool,
    mut ask: impl FnMut(&(String, Rate), bool) -> Result<Standing, StoreError>,
) -> Result<Vec<Standing>, StoreError> {
    let mut all = |take| windows.iter().map(|it| ask(it, take)).collect::<Result<Vec<_>, _>>();
    if take && windows.len() == 1 {
        return all(true);
    }
    let looked = all(false)?;
    if take && looked.iter().all(|it| it.remaining > 0) { all(true) } else { Ok(looked) }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_job_that_waits_for_one_window_takes_no_slot_in_another() {
        let rate = |max: u32| Rate { max: max.try_into().unwrap(), window: Duration::from_secs(9) };
        let windows = vec![("wide".into(), rate(5)), ("narrow".into(), rate(1))];
        let (request, mut kept) =
            (StoreRequest::Slots(Slots { windows, take: true }), HashMap::new());
        let mut remaining = || {
            let count = |it: &LimitRequest| {
                it.answer(kept.entry(it.window.clone()).or_default(), Duration::from_secs(1))
            };
            let Some(Ok(StoreResponse::Standings(all))) = ask(&request, count) else { panic!() };
            Vec::from_iter(all.iter().map(|it| it.remaining))
        };
        assert_eq!([remaining(), remaining(), remaining()], [[5, 1], [4, 0], [4, 0]]);
    }
}
