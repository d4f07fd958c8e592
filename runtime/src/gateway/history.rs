//! Turns an agent's history into the one that the model gets, and remembers what it needs for that.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use flyball_actors::bus::event::EventKind;
use flyball_actors::gate::HandedCall;
use flyball_actors::record::call::{CallResult, CallStatus};
use flyball_actors::run::Run;
use serde_json::Value;

use super::content::{ContentPass, each_text};
use super::dialect::{Dialect, WireCall, texts_of};
use super::failure::{Failure, Stop};
use super::recent::Recent;
use crate::door::{Draft, Piece};
use crate::settings::GatewaySettings;

/// Older calls whose results the agent has not reported end as unknown.
const MAX_OPEN_CALLS: usize = 4096;
const MAX_TURNS: usize = 1024;
const MAX_WARNINGS: usize = 64;
/// How much of the end of a reply's text identifies it.
const TEXT_END_BYTES: usize = 48;

/// What a piece of a request is judged by.
#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub(super) run: &'a Run,
    pub(super) dialect: &'static dyn Dialect,
    pub(super) settings: &'a GatewaySettings,
    pub(super) takes_images: bool,
}

/// An item or a field that has passed the door.
pub(super) struct Item {
    pub(super) piece: Arc<Piece>,
    pub(super) is_models: bool,
    pub(super) offers_tools: bool,
    pub(super) result_ids: Vec<String>,
    call_ids: Vec<String>,
    text_end: String,
}

/// A reply that came only after refused ones, which the agent has not seen.
struct Turn {
    /// How many replies the agent's history had before it.
    ordinal: usize,
    refused: Vec<Arc<Item>>,
    passed: Vec<Arc<Item>>,
}

/// What one model's requests and replies have held so far.
#[derive(Default)]
pub(super) struct History {
    hasher: RandomState,
    /// By the text that the agent wrote.
    items: Recent<Arc<str>, Arc<Item>>,
    /// The hashes of the texts that came from the provider. They are not scanned, since it has them and may have
    /// signed them.
    providers: Recent<u64, ()>,
    /// Each result as the gate has left it, by the hash of its id and its text.
    results: Recent<u64, CallResult>,
    /// The arguments that the model wrote, by the hash of a call's id and the changed ones that the agent got.
    written: Recent<u64, Value>,
    open: VecDeque<(String, Vec<HandedCall>)>,
    turns: VecDeque<Turn>,
    warned: BTreeSet<String>,
}

/// The agent's items, each with its form for the model once that is known.
pub(super) type Lookup<'a> = Vec<(Cow<'a, str>, Option<Arc<Item>>)>;

impl History {
    fn key(&self, of: impl Hash) -> u64 {
        self.hasher.hash_one(of)
    }

    pub(super) fn look_up<'a>(&mut self, items: Vec<Cow<'a, str>>) -> Lookup<'a> {
        items
            .into_iter()
            .map(|json| (self.items.get(&*json), json))
            .map(|(known, json)| (json, known))
            .collect()
    }

    /// Gives the gate the results of the calls that are open. Returns each as the gate has left it, with its key.
    pub(super) async fn take_results(
        &mut self,
        dialect: &dyn Dialect,
        items: &mut Lookup<'_>,
    ) -> Result<Vec<(u64, CallResult)>, Stop> {
        let mut reported = Vec::new();
        // Ids can repeat, so only the last result with a call's id is its own.
        for (json, known) in items.iter_mut().rev() {
            let is_open = |id: &String| self.open.iter().any(|it| it.0 == *id);
            if self.open.is_empty()
                || known.as_ref().is_some_and(|it| !it.result_ids.iter().any(is_open))
            {
                continue;
            }
            let item: Value = serde_json::from_str(json)?;
            for result in dialect.results(&item).into_iter().rev() {
                let at = self.open.iter().rposition(|it| it.0 == result.id);
                if let Some((_, calls)) = at.and_then(|at| self.open.remove(at)) {
                    reported.push((result.read(&item), result, calls));
                    *known = None;
                }
            }
        }
        let mut taken = Vec::new();
        for (text, result, calls) in reported.into_iter().rev() {
            let status = if result.is_error { CallStatus::Failed } else { CallStatus::Ok };
            let mut presented = None;
            for call in calls {
                presented = presented.or(call.finish(CallResult::new(status, &text)).await);
            }
            taken.extend(presented.map(|it| (self.key((&result.id, &text)), it)));
        }
        Ok(taken)
    }

    /// Has these results stand for the agent's own from now on.
    pub(super) fn keep_results(&mut self, results: Vec<(u64, CallResult)>) {
        for (key, result) in results {
            let bytes = result.text.len();
            self.results.insert(key, result, bytes);
        }
    }

    /// Takes the items that are new through the door.
    pub(super) fn clear(
        &mut self,
        rules: Rules<'_>,
        items: Lookup<'_>,
    ) -> Result<Vec<Arc<Item>>, Stop> {
        let clear = |(json, known): (Cow<'_, str>, Option<_>)| match known {
            Some(item) => Ok(item),
            None => self.clear_new(rules, json.into(), true),
        };
        items.into_iter().map(clear).collect()
    }

    /// Takes one of a request's other fields through the door.
    pub(super) fn clear_field(
        &mut self,
        rules: Rules<'_>,
        name: &str,
        value: &str,
    ) -> Result<Arc<Item>, Stop> {
        let json = format!("{{{}:{value}}}", Value::from(name));
        self.items.get(json.as_str()).map_or_else(|| self.clear_new(rules, json.into(), false), Ok)
    }

    fn clear_new(
        &mut self,
        rules: Rules<'_>,
        json: Arc<str>,
        is_item: bool,
    ) -> Result<Arc<Item>, Stop> {
        let value: Value = serde_json::from_str(&json)?;
        if is_item && value["type"] == "item_reference" && !rules.settings.allows("item_reference")
        {
            let why = "the door cannot see or count an `item_reference`; have the agent send `store: false`, or \
                list it in `gateway.allow`";
            return Err(Failure::invalid(why).into());
        }
        let item = self.clear_value(rules, value, Some(Arc::clone(&json)), is_item);
        self.items.insert(Arc::clone(&json), Arc::clone(&item), 2 * json.len());
        Ok(item)
    }

    fn clear_value(
        &mut self,
        rules: Rules<'_>,
        given: Value,
        written: Option<Arc<str>>,
        is_item: bool,
    ) -> Arc<Item> {
        let Rules { run, dialect, settings, takes_images } = rules;
        let (mut value, mut gated) = (given.clone(), Vec::new());
        let (calls, results) = (dialect.calls(&value), dialect.results(&value));
        for call in &calls {
            let key = self.key((&call.id, call.read(&value).arguments.to_string()));
            if let (Some(written), Some(place)) =
                (self.written.get(&key), value.pointer_mut(&call.at))
            {
                *place = written;
            }
        }
        for result in &results {
            let text = result.read(&value);
            if let Some(presented) = self.results.get(&self.key((&result.id, &text))) {
                if presented.text != text {
                    result.write(&mut value, &presented.text);
                }
                gated.push(presented);
            }
        }
        let (left_out, images, cleared) = Default::default();
        let mut pass = ContentPass { dialect, settings, takes_images, left_out, images, cleared };
        pass.tools(&mut value);
        if is_item {
            pass.parts(&mut value, "");
        }
        let ContentPass { left_out, images, mut cleared, .. } = pass;
        self.warn_of(run, left_out);
        each_text(&value, &mut String::new(), &mut |text, at| {
            // The name of this field would make a secret of any id.
            let is_cache_key =
                at == "/prompt_cache_key" && run.log.redacting(|it| it.find(text).is_empty());
            if is_cache_key
                || gated.iter().any(|it| it.text == text)
                || self.providers.get(&self.key(text)).is_some()
            {
                cleared.push(at.into());
            }
        });
        let text = texts_of(&value["content"]).concat();
        let text = text.trim_end();
        let (written, is_models) = (written.filter(|_| value == given), dialect.is_models(&value));
        let offers_tools = value["tools"].get(0).is_some();
        let provenance = gated.into_iter().filter_map(|it| it.provenance).collect();
        Arc::new(Item {
            piece: Draft { value, written, cleared, images, provenance }.redact(run),
            is_models,
            offers_tools,
            result_ids: results.into_iter().map(|it| it.id).collect(),
            call_ids: calls.into_iter().map(|it| it.id).collect(),
            text_end: text[text.floor_char_boundary(text.len().saturating_sub(TEXT_END_BYTES))..]
                .trim_start()
                .into(),
        })
    }

    /// Tells observers, once for each, of the kinds of tools, parts and fields that were left out of a request.
    pub(super) fn warn_of(&mut self, run: &Run, left_out: Vec<String>) {
        for kind in left_out {
            let text = match kind.as_str() {
                "model.images" => "a picture was left out, since `model.images` is off".into(),
                _ => format!(
                    "`{kind}` is left out of the agent's requests, since the door cannot see or count it; \
                     `gateway.allow` can list it"
                ),
            };
            if self.warned.len() < MAX_WARNINGS && self.warned.insert(kind) {
                run.log.publish(EventKind::warning(
                    run.log.redacting(|it| it.for_record(&text).into_owned()),
                ));
            }
        }
    }

    /// Notes the texts of a reply's `items` as the provider's own.
    pub(super) fn note_reply(&mut self, items: &[Value]) {
        let mut note = |text: &str, _: &str| self.providers.insert(self.key(text), (), 0);
        items.iter().for_each(|item| each_text(item, &mut String::new(), &mut note));
    }

    /// Takes items through the door that the agent has not written.
    pub(super) fn clear_own(&mut self, rules: Rules<'_>, items: Vec<Value>) -> Vec<Arc<Item>> {
        items.into_iter().map(|it| self.clear_value(rules, it, None, true)).collect()
    }

    /// Gives the call in `item` other `arguments`. The model goes on seeing its own.
    pub(super) fn rewrite(&mut self, call: &WireCall, item: &mut Value, arguments: &Value) {
        let written = item.pointer(&call.at).cloned().unwrap_or_default();
        call.write(item, arguments);
        let given = call.read(item).arguments.to_string();
        self.written.insert(self.key((&call.id, &given)), written, given.len());
    }

    /// Waits for the result with this `id`, which is that of all the `calls`.
    pub(super) fn expect(&mut self, id: String, calls: Vec<HandedCall>) {
        self.open.drain(..self.open.len().saturating_sub(MAX_OPEN_CALLS));
        self.open.push_back((id, calls));
    }

    /// Ends the calls that are open, whose agent has ended.
    pub(super) fn abandon_calls(&mut self) {
        self.open.clear();
    }

    /// Remembers that the reply of `passed` items to a history of `before` came after the `refused` ones.
    pub(super) fn keep_turn(
        &mut self,
        before: &[Arc<Item>],
        refused: Vec<Arc<Item>>,
        passed: Vec<Arc<Item>>,
    ) {
        self.turns.drain(..self.turns.len().saturating_sub(MAX_TURNS));
        let ordinal = runs(before).filter(|run| run[0].is_models).count();
        self.turns.push_back(Turn { ordinal, refused, passed });
    }

    /// The agent's `items`, with the refused replies and their results put back.
    pub(super) fn with_refused(&self, items: &[Arc<Item>]) -> Vec<Arc<Piece>> {
        let (mut whole, mut ordinal) = (Vec::with_capacity(items.len()), 0);
        for run in runs(items) {
            let turn = self.turns.iter().rfind(|it| run[0].is_models && it.is(run, ordinal, items));
            ordinal += usize::from(run[0].is_models);
            let Some(Turn { refused, passed, .. }) = turn else {
                whole.extend(run);
                continue;
            };
            // An agent may put a call's result before the next call of the same reply.
            let is_here = |it: &&Arc<Item>| {
                it.call_ids.first().is_none_or(|id| run.iter().any(|own| own.call_ids.contains(id)))
            };
            whole.extend(refused.iter().chain(passed.iter().filter(is_here)));
        }
        whole.into_iter().map(|it| Arc::clone(&it.piece)).collect()
    }
}

/// Splits a history where the model begins or ends to speak.
fn runs(items: &[Arc<Item>]) -> impl Iterator<Item = &[Arc<Item>]> {
    items.chunk_by(|a, b| a.is_models == b.is_models)
}

fn first_call(items: &[Arc<Item>]) -> Option<&String> {
    items.iter().find_map(|it| it.call_ids.first())
}

impl Turn {
    /// Whether `run`, which has `ordinal` replies before it among `all`, is the agent's copy of this reply.
    fn is(&self, run: &[Arc<Item>], ordinal: usize, all: &[Arc<Item>]) -> bool {
        let end =
            |items: &'_ [Arc<Item>]| items.last().map(|it| it.text_end.clone()).unwrap_or_default();
        match (first_call(&self.passed), first_call(run)) {
            // An agent that drops old messages moves a reply, and only an id that is used once still finds it.
            (Some(own), Some(id)) if own == id => {
                ordinal == self.ordinal
                    || all.iter().filter(|it| it.call_ids.contains(id)).count() == 1
            }
            (None, None) => ordinal == self.ordinal && end(run).ends_with(&end(&self.passed)),
            _ => false,
        }
    }
}
