//! One request to the provider: reserved, sent through the door, and charged if it fails.

use flyball_actors::bus::event::EventKind;
use flyball_actors::record::Record;
use flyball_actors::record::attempt::Attempt;
use flyball_actors::record::ending::Halt;
use flyball_policies::budget::Amount;
use flyball_policies::reservation::WorstCase;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::failure::{Failure, Stop};
use super::relay::Relay;
use super::state::{Lane, Shared, Upstream};
use crate::door::{Draft, ModelError, ModelReply, RawBody, RawTransport, RequestError};
use crate::driver::{charge, prompts};

/// What stays the same among the rounds of one of the agent's requests.
pub(super) struct Rounds<'a> {
    pub(super) shared: &'a Shared,
    pub(super) model: &'a Upstream,
    pub(super) relay: &'a Mutex<Relay>,
    pub(super) transport: RawTransport,
    /// It is cancelled when the agent has left.
    pub(super) left: &'a CancellationToken,
    /// The fields in which the agent limits output, and that limit.
    pub(super) limit: (Vec<&'static str>, Option<u64>),
    pub(super) reasoning_tokens: u64,
    /// The tokens of the stored response that the request continues.
    pub(super) stored: u64,
    /// Whether the request belongs to the agent's work, so that observers get its text.
    pub(super) is_work: bool,
}

impl<'a> Rounds<'a> {
    /// Returns the reply with its attempt, which the caller must record before it frees the lane.
    pub(super) async fn ask(
        &self,
        body: &RawBody,
    ) -> Result<(ModelReply, Attempt, Lane<'a>), Stop> {
        let (Shared { gate, lanes, numbers, seen, .. }, config) = (self.shared, &self.model.config);
        let run = gate.run();
        let lane = run.unless_halted(lanes.take()).await?.ok_or_else(Halt::interrupted)?;
        let number = {
            let mut numbers = numbers.lock().await;
            numbers.attempt += 1;
            numbers.attempt
        };
        let mut attempt = Attempt {
            lane: lane.0,
            number,
            model: config.target.name.clone(),
            ..Attempt::default()
        };
        let size = self.model.sizes.lock().of(body, self.stored);
        let worst = config.worst_case(size.at_most(), self.limit.1.unwrap_or(config.output_limit));
        let worst = WorstCase { reasoning_tokens: self.reasoning_tokens, ..worst };
        let worst = gate.budgets().admit_request(&config.window, &attempt, worst).await?;
        let is_limited =
            run.config.budget.limits() != Amount::default() || run.config.scope_budget.is_some();

        let limited = self.with_limit(body, worst.output_tokens, is_limited);
        let asking = self.model.door.ask(run, &limited, self.transport.clone(), self.is_work);
        let asked = run.unless_halted(self.left.run_until_cancelled(asking)).await?;
        let (error, had_begun, counted) = match asked {
            Some(Ok(reply)) => {
                if !reply.usage.estimated {
                    self.model.sizes.lock().count(body, reply.usage.input_tokens);
                } else if is_limited && !std::mem::replace(&mut seen.lock().is_estimated, true) {
                    run.log.publish(EventKind::warning(prompts::ESTIMATED.into()));
                }
                attempt.cost_usd = config.cost(&reply.usage);
                return Ok((reply, attempt, lane));
            }
            Some(Err(RequestError::Halted(halt))) => {
                if is_limited {
                    gate.budgets().spend(&charge::unsent(attempt, &halt)).await?;
                }
                return Err(halt.into());
            }
            Some(Err(RequestError::Failed { error, had_begun, counted })) => {
                (error, had_begun, counted)
            }
            None => (ModelError::Permanent("the agent gave the request up".into()), true, None),
        };
        let usage;
        (usage, attempt.cost_usd) =
            charge::of_failure(run, worst, charge::billed(&error, had_begun, counted, size));
        let failure = self.relay.lock().take_failure().unwrap_or_else(|| Failure::of_model(&error));
        let (error, context_full, retry_in_ms) = (error.to_string(), false, None);
        let record =
            Record::AttemptFailed { attempt, tries: 1, error, usage, context_full, retry_in_ms };
        gate.budgets().spend(&record).await?;
        Err(failure.into())
    }

    /// `body` with a limit of `tokens` on output, if the agent has set one or a budget needs one.
    fn with_limit(&self, body: &RawBody, tokens: u64, is_limited: bool) -> RawBody {
        let own = (is_limited && self.limit.0.is_empty()).then_some(self.model.api.limit_field);
        let names = Vec::from_iter(self.limit.0.iter().copied().chain(own));
        let value = Value::from_iter(names.iter().map(|name| (*name, tokens)));
        let cleared = names.iter().map(|name| format!("/{name}")).collect();
        let mut body = body.clone();
        body.fields
            .push(Draft { value, cleared, ..Draft::default() }.redact(self.shared.gate.run()));
        body
    }
}
