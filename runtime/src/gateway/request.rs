//! Reads an agent's request, and decides on its fields.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::dialect::Dialect;
use super::failure::{Failure, Stop};
use crate::settings::GatewaySettings;

/// The fields that have the provider search, run something, use another model or charge more.
const UNSEEN_FIELDS: &[&str] = &[
    "web_search_options",
    "enable_search",
    "search_parameters",
    "plugins",
    "mcp_servers",
    "container",
    "models",
    "fallbacks",
    "speed",
    "audio",
];
/// The fields that add what the provider has stored to a request.
const STORED_FIELDS: [&str; 2] = ["conversation", "prompt"];
const LIMIT_FIELDS: [&str; 3] = ["max_output_tokens", "max_completion_tokens", "max_tokens"];

/// A request, whose fields and items stay the text that the agent wrote.
pub(super) struct AgentRequest<'a> {
    pub(super) fields: BTreeMap<String, &'a RawValue>,
    pub(super) history: Vec<Cow<'a, str>>,
}

impl<'a> AgentRequest<'a> {
    pub(super) fn read(dialect: &dyn Dialect, body: &'a [u8]) -> Result<Self, Stop> {
        let mut reader =
            serde_json::Deserializer::from_str(str::from_utf8(body).map_err(Failure::invalid)?);
        let request = reader.deserialize_map(RequestReader(dialect.history_field()))?;
        Ok(reader.end().map(|()| request)?)
    }

    /// The value of a small field, or null.
    pub(super) fn field(&self, name: &str) -> Value {
        self.fields.get(name).and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default()
    }

    fn has(&self, name: &str) -> bool {
        self.fields.get(name).is_some_and(|it| !matches!(it.get(), "null" | "false" | "[]"))
    }

    pub(super) fn has_tools(&self) -> bool {
        self.has("tools")
    }

    /// Refuses what cannot be guarded, and leaves out the fields that the job must allow. Returns their names.
    pub(super) fn restrict(&mut self, settings: &GatewaySettings) -> Result<Vec<String>, Failure> {
        if self.has("n") && self.field("n") != 1 {
            return Err(Failure::invalid(
                "the gate judges one reply to a request, so `n` must be 1",
            ));
        } else if self.has("background") {
            return Err(Failure::invalid(
                "the gate cannot judge a reply that is fetched later; leave `background` out",
            ));
        } else if self.has("functions") {
            return Err(Failure::invalid(
                "the gate judges the calls of `tools`, and not those of `functions`",
            ));
        }
        let is_barred = |name: &&str| self.has(name) && !settings.allows(name);
        if let Some(name) = STORED_FIELDS.into_iter().find(is_barred) {
            return Err(Failure::invalid(format!(
                "the door cannot see what `{name}` adds to a request; the job can list it in `gateway.allow`"
            )));
        }
        let is_dearer = !matches!(
            self.field("service_tier").as_str(),
            Some("auto" | "default" | "flex" | "standard_only")
        );
        let unseen = UNSEEN_FIELDS.iter().copied().chain(is_dearer.then_some("service_tier"));
        let left_out = Vec::from_iter(unseen.filter(is_barred).map(String::from));
        self.fields.retain(|name, _| !left_out.contains(name));
        Ok(left_out)
    }

    /// Takes out the fields that limit output, and returns them with the lowest limit.
    pub(super) fn take_limit(&mut self) -> Result<(Vec<&'static str>, Option<u64>), Failure> {
        let names = Vec::from_iter(LIMIT_FIELDS.into_iter().filter(|it| self.has(it)));
        let limit = |name: &&str| {
            let why = || Failure::invalid(format!("`{name}` must be a whole number above 0"));
            self.field(name).as_u64().filter(|it| *it > 0).ok_or_else(why)
        };
        let limits = names.iter().map(limit).collect::<Result<Vec<_>, _>>()?;
        self.fields.retain(|name, _| !LIMIT_FIELDS.contains(&name.as_str()));
        Ok((names, limits.into_iter().min()))
    }

    /// Takes out `stream_options`, and returns them with the usage asked for.
    pub(super) fn take_stream_options(&mut self) -> Value {
        let mut options = self.field("stream_options").as_object().cloned().unwrap_or_default();
        options.insert("include_usage".into(), true.into());
        self.fields.remove("stream_options");
        json!({ "stream_options": options })
    }
}

/// Reads a request in one pass. It holds the name of the field that has the history.
struct RequestReader(&'static str);

impl<'a> Visitor<'a> for RequestReader {
    type Value = AgentRequest<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut fields, mut history) = (BTreeMap::new(), Vec::new());
        while let Some(name) = map.next_key::<String>()? {
            match name == self.0 {
                true => history = map.next_value_seed(HistoryReader)?,
                false => _ = fields.insert(name, map.next_value()?),
            }
        }
        Ok(AgentRequest { fields, history })
    }
}

struct HistoryReader;

impl<'a> DeserializeSeed<'a> for HistoryReader {
    type Value = Vec<Cow<'a, str>>;

    fn deserialize<D: Deserializer<'a>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for HistoryReader {
    type Value = Vec<Cow<'a, str>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of messages, or a text")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(vec![json!({ "role": "user", "content": text }).to_string().into()])
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let next = || items.next_element::<&RawValue>().transpose();
        std::iter::from_fn(next).map(|item| Ok(item?.get().into())).collect()
    }
}
