//! Answers one of the agent's requests. The model is asked until the gate grants all the calls of a reply.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flyball_actors::gate::{AgentCall, HandOver, HandedCall};
use flyball_actors::record::Record;
use flyball_actors::record::attempt::Sender;
use flyball_actors::record::conversation::{Message, Part, Role};
use flyball_actors::record::ending::Halt;
use flyball_policies::budget::{Amount, RequestForecast};
use flyball_policies::tier::Tier;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::dialect::{Dialect, WireCall, text, texts_of};
use super::failure::{Failure, Stop};
use super::history::Rules;
use super::refused::Item;
use super::relay::{Client, Relay};
use super::request::AgentRequest;
use super::round::Rounds;
use super::state::{Shared, Upstream};
use super::tools::{Translation, translate};
use crate::door::{Draft, ModelReply, RawBody, RawEvent, RawTransport};
use crate::driver::prompts;

/// The job is stuck once this many replies in a row were refused.
const MAX_ROUNDS: usize = 32;
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// A request that has the job's token.
pub(super) struct Incoming {
    pub(super) route: &'static str,
    pub(super) dialect: &'static dyn Dialect,
    pub(super) headers: Vec<(String, String)>,
    pub(super) query: Option<&'static str>,
    pub(super) body: Bytes,
}

/// One call of a reply, with the index of its item and the number of the calls that the gate judges for it.
struct Asked {
    item: usize,
    wire: WireCall,
    count: usize,
    translation: Translation,
}

impl Shared {
    pub(super) async fn exchange(&self, incoming: Incoming, mut client: Client) {
        let request = match AgentRequest::read(incoming.dialect, &incoming.body) {
            Ok(request) => request,
            Err(stop) => return client.answer(self.failure_of(stop)),
        };
        let (connection, left) = (client.body.clone(), CancellationToken::new());
        let wants_usage = request.field("stream_options")["include_usage"] == true;
        let relay = Arc::new(Mutex::new(Relay::new(incoming.dialect, client, wants_usage)));
        let watch = async {
            while tokio::time::timeout(KEEP_ALIVE, connection.closed()).await.is_err() {
                relay.lock().keep_alive();
            }
            left.cancel();
            std::future::pending::<Infallible>().await
        };
        let answered = tokio::select! {
            biased;
            answered = self.answer(&incoming, request, &relay, &left) => answered,
            never = watch => match never {},
        };
        if let Err(stop) = answered {
            relay.lock().fail(self.failure_of(stop));
        }
    }

    fn failure_of(&self, stop: Stop) -> Failure {
        match stop {
            Stop::Failed(failure) => failure,
            Stop::Halted(halt) => {
                Failure::new(403, format!("the job is over, since {}", self.gate.run().halt(halt)))
            }
        }
    }

    fn model_for(&self, route: &str, name: &str) -> Result<&Upstream, Failure> {
        let mut served = self.models.iter().filter(|it| it.api.route == route);
        let names =
            Vec::from_iter(served.clone().map(|it| it.config.target.name.as_str())).join("`, `");
        served.find(|it| it.config.target.name == name).ok_or_else(|| {
            Failure::new(
                403,
                format!("the job does not name the model `{name}`; have the agent use `{names}`"),
            )
        })
    }

    async fn answer(
        &self,
        incoming: &Incoming,
        mut request: AgentRequest<'_>,
        relay: &Arc<Mutex<Relay>>,
        left: &CancellationToken,
    ) -> Result<(), Stop> {
        let (run, dialect) = (self.gate.run(), incoming.dialect);
        run.check()?;
        let model = self.model_for(incoming.route, text(&request.field("model")))?;
        let rules = Rules {
            run,
            dialect,
            settings: &self.settings,
            takes_images: model.config.target.images,
        };
        let (previous, stored) = match request.field("previous_response_id").as_str() {
            None => (None, 0),
            Some(id) => model.sizes.lock().stored(id).map(|(own, tokens)| (Some(own), tokens)).ok_or_else(|| {
                Failure::invalid("`previous_response_id` names no response of this run, so the door has not seen it")
            })?,
        };
        request.fields.remove("previous_response_id");
        let (limit, has_tools) = (request.take_limit()?, request.has_tools());
        let reasoning_tokens = request.field("thinking")["budget_tokens"].as_u64().unwrap_or(0);
        let (mut body, items) = self.clear(model, rules, request).await?;
        body.fields.extend(previous.map(|id| {
            let (value, cleared) =
                (json!({ "previous_response_id": id }), vec!["/previous_response_id".into()]);
            Draft { value, cleared, ..Draft::default() }.redact(run)
        }));
        let is_work = self.begin_turn(&items, has_tools).await?;
        let events = Arc::clone(relay);
        let transport = RawTransport {
            headers: incoming.headers.clone(),
            query: incoming.query,
            on_event: Arc::new(move |event: RawEvent<'_>| events.lock().take(event)),
        };
        let rounds = Rounds {
            shared: self,
            model,
            relay,
            transport,
            left,
            limit,
            reasoning_tokens,
            stored,
            is_work,
        };

        let mut refused = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let (reply, attempt, lane) = rounds.ask(&body).await?;
            let read = relay.lock().items(&reply.message);
            let mut written = read.as_ref().cloned().unwrap_or_default();
            let (asked, calls) = self.calls_of(dialect, &mut written, &reply);
            let said = reply.message.text();
            let text = (!said.is_empty()).then(|| Part::Text(said.clone()));
            let parts =
                text.into_iter().chain(calls.iter().map(|it| Part::ToolCall(it.call.clone())));
            let (message, ModelReply { usage, cut_off, .. }) =
                (Message::new(Role::Assistant, parts.collect()).into(), reply);
            let step = {
                let mut numbers = self.numbers.lock().await;
                numbers.step += 1;
                let record =
                    Record::ModelReplied { step: numbers.step, message, usage, cut_off, attempt };
                self.gate.budgets().spend(&record).await?;
                numbers.step
            };
            drop(lane);
            read?;
            if is_work {
                let mut seen = self.seen.lock();
                (seen.answer, seen.prompt) = (said, None);
            }
            self.history.lock().await.note_reply(&written);
            let verdict = match calls.is_empty() {
                true => HandOver::Granted(Vec::new()),
                false => self.gate.hand_over(step, calls, left.clone()).await?,
            };
            let results = match verdict {
                HandOver::Granted(handed) => {
                    let given =
                        self.hand_over(rules, (&items, refused), written, asked, handed).await;
                    let mut relay = relay.lock();
                    model.sizes.lock().store(relay.reply_ids(), usage.total());
                    relay.finish(given);
                    return Ok(());
                }
                HandOver::Refused { results, is_unanswered } => {
                    self.seen.lock().is_unanswered |= is_unanswered || left.is_cancelled();
                    if left.is_cancelled() {
                        return Ok(());
                    }
                    results
                }
            };
            let mut texts = results.into_iter().map(|it| it.text);
            let refusal =
                |it: Asked| (it.wire, Vec::from_iter(texts.by_ref().take(it.count)).join("\n"));
            let mut refusals = Vec::from_iter(asked.into_iter().map(refusal));
            if let Some((_, last)) = refusals.last_mut() {
                last.extend(self.stuck_warning().await?);
            }
            written.extend(dialect.refusals(refusals));
            let round = self.history.lock().await.clear_own(rules, written);
            body.history.extend(round.iter().map(|it| Arc::clone(&it.piece)));
            refused.extend(round);
            relay.lock().restart();
        }
        Err(Halt::stuck().into())
    }

    /// Gives the gate the results in `request`, and the door the rest. Returns what may be sent, and the agent's items.
    async fn clear(
        &self,
        model: &Upstream,
        rules: Rules<'_>,
        mut request: AgentRequest<'_>,
    ) -> Result<(RawBody, Vec<Arc<Item>>), Stop> {
        let (left_out, mut fields) = (request.restrict(&self.settings)?, Vec::new());
        if model.api.must_ask_usage && request.field("stream") == true {
            fields.push(
                Draft { value: request.take_stream_options(), ..Draft::default() }
                    .redact(rules.run),
            );
        }
        let mut history = self.history.lock().await;
        history.warn_of(rules.run, left_out);
        let mut items = history.look_up(request.history);
        let mut results = history.take_results(rules, &mut items).await?;
        rules.run.check()?;
        if let Some((_, last)) = results.last_mut() {
            last.text.extend(self.stuck_warning().await?);
        }
        history.keep_results(results);
        let items = history.clear(rules, items)?;
        for (name, value) in &request.fields {
            fields.push(Arc::clone(&history.clear_field(rules, name, value.get())?.piece));
        }
        let history_field = rules.dialect.history_field();
        Ok((RawBody { fields, history_field, history: history.refused.put_back(&items) }, items))
    }

    /// Starts a turn if the request ends in a new message and no result. Returns whether the request belongs to the
    /// agent's work.
    async fn begin_turn(&self, items: &[Arc<Item>], has_tools: bool) -> Result<bool, Halt> {
        let has_tools = has_tools || items.iter().any(|it| it.offers_tools);
        let new = items.rsplit(|it| it.is_models).next().unwrap_or_default();
        let prompt = new.last().filter(|_| new.iter().all(|it| it.result_ids.is_empty()));
        {
            let mut seen = self.seen.lock();
            seen.has_tools |= has_tools;
            if seen.has_tools && !has_tools {
                return Ok(false);
            // An agent sends a request again if it has failed.
            } else if prompt.is_none_or(|it| seen.prompt.replace(it.piece.id) == Some(it.piece.id))
            {
                return Ok(true);
            }
        }
        let mut values =
            new.iter().rev().filter_map(|it| serde_json::from_str::<Value>(it.piece.json()).ok());
        let prompt = values.find(|it| it["role"] == "user").unwrap_or_default();
        let message = Message::from(texts_of(&prompt["content"]).pop().unwrap_or_default());
        self.start_turn(message, Sender::User).await.map(|()| true)
    }

    pub(super) async fn start_turn(&self, message: Message, by: Sender) -> Result<(), Halt> {
        let mut numbers = self.numbers.lock().await;
        self.gate.budgets().admit_turn(by).await?;
        numbers.turn += 1;
        self.gate
            .budgets()
            .spend(&Record::TurnStarted { turn: numbers.turn, message: message.into(), by })
            .await
    }

    /// The words to add to the last result, if the model repeats itself. It fails if that has gone on too long.
    async fn stuck_warning(&self) -> Result<Option<String>, Halt> {
        let (last, needed) = (Amount::default(), Amount::default());
        let outlook = RequestForecast { tier: Tier::default(), last, needed, goes_on: false };
        let Some(kind) = self.gate.budgets().review(None, outlook).await?.looping else {
            return Ok(None);
        };
        let (text, mut numbers) = (prompts::stuck_warning(kind), self.numbers.lock().await);
        numbers.message += 1;
        let (number, message) = (numbers.message, Arc::new(text.as_str().into()));
        let record = Record::MessageAdded {
            delegate: None,
            number,
            message,
            by: Sender::Stuck,
            limit: None,
        };
        self.gate.budgets().spend(&record).await?;
        Ok(Some(format!("\n\n[{text}]")))
    }

    /// The calls in a reply's `items`, and those that the gate judges for them.
    fn calls_of(
        &self,
        dialect: &dyn Dialect,
        items: &mut [Value],
        reply: &ModelReply,
    ) -> (Vec<Asked>, Vec<AgentCall>) {
        let (mut asked, mut judged) = (Vec::new(), Vec::new());
        let workspace = self.gate.run().config.confinement.boundary.workspace();
        for (at, item) in items.iter_mut().enumerate() {
            for wire in dialect.calls(item) {
                let mut call = wire.read(item);
                let as_read =
                    reply.message.calls().filter(|it| it.id == call.id || it.id.is_empty());
                call.unreadable =
                    call.unreadable.or(as_read.filter_map(|it| it.unreadable.clone()).next());
                if call.unreadable.is_some() {
                    // Some providers refuse a history with arguments that are no JSON.
                    wire.write(item, &call.arguments);
                }
                let (calls, translation) = translate(&self.settings, workspace, call);
                asked.push(Asked { item: at, wire, count: calls.len(), translation });
                judged.extend(calls);
            }
        }
        (asked, judged)
    }

    /// Returns the items for the agent, of a reply whose calls are granted. It came after the `refused` ones, to a
    /// history of `before`.
    async fn hand_over(
        &self,
        rules: Rules<'_>,
        (before, refused): (&[Arc<Item>], Vec<Arc<Item>>),
        mut items: Vec<Value>,
        asked: Vec<Asked>,
        handed: Vec<HandedCall>,
    ) -> Vec<Value> {
        let (mut history, mut handed) = (self.history.lock().await, handed.into_iter());
        if !refused.is_empty() {
            let passed = history.clear_own(rules, items.clone());
            history.refused.keep(before, refused, passed);
        }
        for Asked { item, wire, count, translation } in asked {
            let calls = Vec::from_iter(handed.by_ref().take(count));
            if let Some(arguments) =
                translation.back(&Vec::from_iter(calls.iter().map(|it| &it.arguments)))
            {
                history.rewrite(&wire, &mut items[item], &arguments);
            }
            history.expect(wire.id, calls);
        }
        items
    }
}
