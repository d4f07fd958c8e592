//! A replica's questions to the rate windows and scope budgets, each of which is kept on its own.

use std::time::Duration;

use flyball_policies::rate::{Rate, Standing};
use serde::{Deserialize, Serialize};

use super::outlays::{self, Hold};
use super::protocol::{Request, Response, StoreError};
use super::storage::Memory;
use super::txn::Txn;
use super::windows;
use crate::question::short_digest;

/// A question to one window.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Count {
    /// A digest of its name, since that may hold an address or a user's name.
    pub window: String,
    /// For how long the answer has a bearing on later ones, at most.
    pub lasts: Duration,
    question: Question,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Question {
    Look(Rate),
    Take(Rate),
    Hold(Hold),
    Settle(Hold),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Counted(Response);

impl Count {
    /// `rows` are all that the window keeps.
    pub fn answer(&self, rows: &mut Memory, now: Duration) -> Result<Counted, StoreError> {
        let mut txn = Txn::new(rows);
        let response = match &self.question {
            Question::Look(rate) | Question::Take(rate) => {
                let take = matches!(self.question, Question::Take(_));
                Response::Standings(windows::slots(&mut txn, &[(String::new(), *rate)], take, now)?)
            }
            Question::Hold(hold) => Response::Room(outlays::hold(&mut txn, hold, now)?),
            Question::Settle(hold) => {
                outlays::settle(&mut txn, hold, now).map(|()| Response::Done)?
            }
        };
        txn.commit().map(|()| Counted(response))
    }
}

/// Puts `request` to `count`, if it is about a window.
pub(super) fn ask(
    request: &Request,
    mut count: impl FnMut(&Count) -> Result<Counted, StoreError>,
) -> Option<Result<Response, StoreError>> {
    let mut ask = |window: &str, lasts, question| {
        count(&Count { window: short_digest(&window.into()), lasts, question }).map(|it| it.0)
    };
    match request {
        Request::Slots { windows, take } => {
            let one = |(name, rate): &(String, Rate), take| {
                let question = if take { Question::Take(*rate) } else { Question::Look(*rate) };
                match ask(name, rate.window, question)? {
                    Response::Standings(standings) if standings.len() == 1 => Ok(standings[0]),
                    other => Err(other.unexpected()),
                }
            };
            Some(slots(windows, *take, one).map(Response::Standings))
        }
        Request::Hold(hold) | Request::Settle(hold) => {
            let unnamed = Hold { window: String::new(), ..hold.clone() };
            let question = match request {
                Request::Hold(_) => Question::Hold(unnamed),
                _ => Question::Settle(unnamed),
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
        let (request, mut kept) = (Request::Slots { windows, take: true }, HashMap::new());
        let mut remaining = || {
            let count = |it: &Count| {
                it.answer(kept.entry(it.window.clone()).or_default(), Duration::from_secs(1))
            };
            let Some(Ok(Response::Standings(all))) = ask(&request, count) else { panic!() };
            Vec::from_iter(all.iter().map(|it| it.remaining))
        };
        assert_eq!([remaining(), remaining(), remaining()], [[5, 1], [4, 0], [4, 0]]);
    }
}
