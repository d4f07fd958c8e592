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

use super::content::{ContentPass, each_text, unnumbered};
use super::dialect::{Dialect, WireCall, texts_of};
use super::failure::{Failure, Stop};
use super::recent::Recent;
use super::refused::{Item, RefusedRounds};
use crate::door::Draft;
use crate::settings::GatewaySettings;

/// Older calls whose results the agent has not reported end as unknown.
const MAX_OPEN_CALLS: usize = 4096;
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
    /// The arguments that the model wrote for a call that the agent got changed, by the hash of its id, and by that
    /// of its id and those changed arguments.
    written: Recent<u64, Value>,
    /// Whether the provider has used an id more than once, by its hash.
    ids: Recent<u64, bool>,
    open: VecDeque<(String, Vec<HandedCall>)>,
    pub(super) refused: RefusedRounds,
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
        Rules { run, dialect, .. }: Rules<'_>,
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
            let (scanner, mut presented) = (run.log.redacting(|it| it.scanner().clone()), None);
            let plain = unnumbered(&text, &scanner);
            for call in calls {
                presented = presented.or(call.finish(CallResult::new(status, &plain)).await);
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
            // An agent's copy of a call can differ from what it got, as by the defaults of its arguments.
            let key = match self.is_unique(&call.id) {
                true => self.key(&call.id),
                false => self.key((&call.id, call.read(&value).arguments.to_string())),
            };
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
        let digest =
            self.key((text.trim(), Vec::from_iter(results.iter().map(|it| it.read(&given)))));
        let text = text.trim_end();
        let (written, is_models) = (written.filter(|_| value == given), dialect.is_models(&value));
        let offers_tools = value["tools"].get(0).is_some();
        let provenance = gated.into_iter().filter_map(|it| it.provenance).collect();
        Arc::new(Item {
            piece: Draft { value, written, cleared, images, provenance }.redact(run),
            is_models,
            digest,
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
        for key in [self.key(&call.id), self.key((&call.id, &given))] {
            self.written.insert(key, written.clone(), given.len());
        }
    }

    /// Waits for the result with this `id`, which is that of all the `calls`.
    pub(super) fn expect(&mut self, id: String, calls: Vec<HandedCall>) {
        self.open.drain(..self.open.len().saturating_sub(MAX_OPEN_CALLS));
        let key = self.key(&id);
        let is_repeated = self.ids.get(&key).is_some();
        self.ids.insert(key, is_repeated, 0);
        self.refused.has_repeated_ids |= is_repeated;
        self.open.push_back((id, calls));
    }

    fn is_unique(&mut self, id: &str) -> bool {
        self.ids.get(&self.key(id)) == Some(false)
    }

    /// Ends the calls that are open, whose agent has ended.
    pub(super) fn abandon_calls(&mut self) {
        self.open.clear();
    }
}
