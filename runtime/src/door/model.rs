//! The [`Model`] trait with its replies and errors, and the request that only the door can create.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use flyball_actors::record::conversation::{Message, Part, Role, Usage};
use flyball_policies::manifest::Contract;
use serde::Serialize;
use serde_json::Value;

/// A language model. Implement it to plug in one that Flyball does not know.
#[async_trait]
pub trait Model: Send + Sync {
    /// Makes one attempt to answer `request`, passing text to `stream` as it arrives.
    ///
    /// Text that was not streamed is shown when the reply is whole. Flyball cancels a request by
    /// dropping this future.
    async fn reply(
        &self,
        request: &Request,
        stream: &mut dyn TextStream,
    ) -> Result<Reply, ModelError>;

    /// Returns the number of bytes that [`reply`](Self::reply) would send for `request`. The
    /// default counts its texts, calls and tools. The transmission log and the limit on a request's
    /// size use this number.
    fn request_bytes(&self, request: &Request) -> usize {
        request.text_bytes
    }

    #[doc(hidden)]
    fn profile(&self) -> Option<&Profile> {
        None
    }
}

/// The details of a model that telemetry reports.
#[derive(Default)]
pub struct Profile {
    /// The provider's name, as a job file spells it.
    pub(crate) provider: &'static str,
    pub(crate) name: String,
    pub(crate) server: Option<(String, u16)>,
    pub(crate) stream: bool,
    pub(crate) max_tokens: Option<u64>,
    pub(crate) temperature: Option<f64>,
    pub(crate) top_p: Option<f64>,
    pub(crate) price: Option<Pricing>,
    /// It is set if the model takes a request that another agent has written.
    pub(crate) raw: Option<RawApi>,
}

/// What must be known of an API to pass on a request that another agent has written.
#[derive(Clone, Copy)]
pub(crate) struct RawApi {
    /// The end of the API's path.
    pub(crate) route: &'static str,
    /// The field that limits output.
    pub(crate) limit_field: &'static str,
    /// Whether a stream has usage only if `stream_options` asks for it.
    pub(crate) must_ask_usage: bool,
}

/// What a server sends in answer to such a request.
pub(crate) enum RawEvent<'a> {
    /// The server has accepted the request.
    Began { is_stream: bool },
    /// One event of a stream, or the whole reply.
    Frame(&'a str),
    /// The reply is whole. This is the JSON list of its items, as they would stand in a history.
    Items(&'a [u8]),
    /// The server has sent an error, which holds none of the job's keys.
    Error { status: u16, retry_after: Option<&'a str>, body: &'a str },
}

/// How such a request is sent, and who gets the answer.
#[derive(Clone)]
pub(crate) struct RawTransport {
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) query: Option<&'static str>,
    pub(crate) on_event: Arc<dyn Fn(RawEvent<'_>) + Send + Sync>,
}

impl fmt::Debug for RawTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawTransport").finish_non_exhaustive()
    }
}

impl Profile {
    /// Returns the profile of a model that has no server. `name` also serves as its provider.
    pub(crate) fn named(name: &'static str) -> Self {
        Self { provider: name, name: name.into(), ..Self::default() }
    }
}

type Pricing = Box<dyn Fn(&Usage) -> f64 + Send + Sync>;

/// Receives a reply's text as it arrives.
pub trait TextStream: Send {
    /// Adds the next piece of text. An empty piece signals that the model is producing something
    /// else, such as reasoning or a call's arguments.
    fn push(&mut self, text: &str);

    /// Adds the next piece of the model's reasoning.
    fn reasoning(&mut self, _text: &str) {}

    /// Adds the next piece of the arguments of a call of `tool`. `call` tells the reply's calls apart.
    fn arguments(&mut self, _call: usize, _tool: &str, _json: &str) {}

    /// Reports the usage that the server has counted so far. If the reply then fails, the job is
    /// charged at least that much.
    fn counted(&mut self, _usage: Usage) {}

    /// Reports a sign of life that is no part of the reply, such as a ping.
    fn alive(&mut self) {}

    /// Tells the job of a key that the model has fetched, which must then appear in no text.
    fn uses_secret(&mut self, _secret: &str) {}
}

impl TextStream for String {
    fn push(&mut self, text: &str) {
        self.push_str(text);
    }
}

/// A request to a model. Only the door can create one, so no request bypasses its checks.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    pub(super) system: Arc<str>,
    pub(super) tools: Arc<[ToolSchema]>,
    pub(super) messages: Vec<Arc<Message>>,
    #[serde(skip)]
    pub(super) text_bytes: usize,
    #[serde(skip)]
    pub(super) max_output_tokens: Option<u64>,
    #[serde(skip)]
    pub(super) answer_schema: Option<Arc<Value>>,
    #[serde(skip)]
    pub(super) raw: Option<(Bytes, RawTransport)>,
    #[serde(skip)]
    lineage: u64,
}

fn new_lineage() -> u64 {
    static LINEAGES: AtomicU64 = AtomicU64::new(1);
    LINEAGES.fetch_add(1, Ordering::Relaxed)
}

impl Request {
    pub(super) fn new(
        system: Arc<str>,
        tools: Arc<[ToolSchema]>,
        messages: Vec<Arc<Message>>,
    ) -> Self {
        Self {
            system,
            tools,
            messages,
            text_bytes: 0,
            max_output_tokens: None,
            answer_schema: None,
            raw: None,
            lineage: new_lineage(),
        }
    }

    pub(super) fn truncate(&mut self, messages: usize) {
        self.messages.truncate(messages);
        self.lineage = new_lineage();
    }

    /// Identifies a series of requests that only grows: of two requests with the same lineage, one
    /// starts with all the messages of the other.
    pub(crate) fn lineage(&self) -> u64 {
        self.lineage
    }

    /// The whole body, if another agent has written the request. It then has no other content.
    pub(crate) fn raw(&self) -> Option<&(Bytes, RawTransport)> {
        self.raw.as_ref()
    }

    /// The system prompt, which may be empty.
    pub fn system(&self) -> &Arc<str> {
        &self.system
    }

    /// The tools that the model may call.
    pub fn tools(&self) -> &Arc<[ToolSchema]> {
        &self.tools
    }

    /// The conversation, oldest first. A message is the same `Arc` in each request that holds it.
    pub fn messages(&self) -> &[Arc<Message>] {
        &self.messages
    }

    /// The most tokens that the reply may have, if not the model's own `max_output_tokens`. It is lower
    /// when a budget leaves no more, and `budget.max_tokens` holds only for a model that keeps to it.
    pub fn max_output_tokens(&self) -> Option<u64> {
        self.max_output_tokens
    }

    /// The JSON Schema that an answer must fit, if a model may be held to it. The system prompt has it too.
    pub fn answer_schema(&self) -> Option<&Value> {
        self.answer_schema.as_deref()
    }

    #[cfg(test)]
    pub(crate) fn unchecked(
        system: Arc<str>,
        tools: Arc<[ToolSchema]>,
        messages: Vec<Arc<Message>>,
    ) -> Self {
        Self::new(system, tools, messages)
    }
}

/// A tool as it is offered to a model.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ToolSchema {
    /// The name by which the model calls the tool.
    pub name: String,
    /// What the tool does.
    pub description: String,
    /// The JSON Schema of the tool's arguments.
    pub parameters: Arc<Value>,
}

impl ToolSchema {
    pub(crate) fn of(tool: &Contract) -> Self {
        let (name, description) =
            (tool.manifest().name.clone(), tool.manifest().description.clone());
        Self { name, description, parameters: Arc::clone(tool.input_schema()) }
    }
}

/// A model's whole answer to one request.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The model's text, and the tool calls that it asks for.
    pub message: Message,
    /// The tokens that the server reported. If this is `None`, Flyball estimates them.
    pub usage: Option<Usage>,
    /// Whether the model was stopped by its limit on output tokens.
    pub cut_off: bool,
}

impl Reply {
    /// Creates a reply that consists of `parts`.
    pub fn new(parts: Vec<Part>) -> Self {
        Self { message: Message::new(Role::Assistant, parts), usage: None, cut_off: false }
    }
}

/// Why an attempt gave no reply. Each message holds the provider's own words.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// Another attempt may succeed.
    #[error("{message}")]
    Transient {
        /// What went wrong.
        message: String,
        /// How long the provider asked the client to wait before it retries.
        retry_after: Option<Duration>,
        /// Whether the request was rejected or never arrived, and so cost nothing. Any other failed
        /// request, and one whose reply had begun, is charged at its worst case.
        is_free: bool,
    },
    /// Nothing that speaks the model's API answered, so the request cost nothing. It is retried, but an
    /// outage is waited out only at an address that has answered before.
    #[error("{0}")]
    Unreachable(String),
    /// The request does not fit the model's context.
    #[error("{0}")]
    ContextFull(String),
    /// The provider refuses the request as it stands, for a cause that is not known. It cost nothing. A long history
    /// is compacted once before this counts as permanent.
    #[error("{0}")]
    Rejected(String),
    /// No attempt can succeed, as with a bad key or a spent quota.
    #[error("{0}")]
    Permanent(String),
}
