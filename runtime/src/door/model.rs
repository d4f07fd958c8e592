//! What a model is to Flyball, and the request that only the door can make.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use flyball_actors::conversation::{Message, Part, Role, Usage};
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

    /// The number of bytes that [`reply`](Self::reply) would send for `request`. By default, those of
    /// its texts, calls and tools. The transmission log and the cap on a request's size go by it.
    fn request_bytes(&self, request: &Request) -> usize {
        request.text_bytes
    }

    #[doc(hidden)]
    fn profile(&self) -> Option<&Profile> {
        None
    }
}

/// What telemetry says of a model.
#[derive(Default)]
pub struct Profile {
    /// As a job file names it.
    pub(crate) provider: &'static str,
    pub(crate) name: String,
    pub(crate) server: Option<(String, u16)>,
    pub(crate) stream: bool,
    pub(crate) max_tokens: Option<u64>,
    pub(crate) temperature: Option<f64>,
    pub(crate) top_p: Option<f64>,
    pub(crate) price: Option<Pricing>,
}

impl Profile {
    /// That of a model with no server, which is its own provider.
    pub(crate) fn named(name: &'static str) -> Self {
        Self { provider: name, name: name.into(), ..Self::default() }
    }
}

type Pricing = Box<dyn Fn(&Usage) -> f64 + Send + Sync>;

/// Takes a reply's text while it arrives.
pub trait TextStream: Send {
    /// Adds the next piece. An empty one tells that the model is at work on something else, such
    /// as reasoning or a call's arguments.
    fn push(&mut self, text: &str);

    /// Tells what the server has counted so far. If the reply then breaks, the job pays at least that.
    fn counted(&mut self, _usage: Usage) {}
}

impl TextStream for String {
    fn push(&mut self, text: &str) {
        self.push_str(text);
    }
}

/// What a model is asked. Only the door makes one, so no request goes round its checks.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    pub(super) system: Arc<str>,
    pub(super) tools: Arc<[ToolSchema]>,
    pub(super) messages: Vec<Arc<Message>>,
    #[serde(skip)]
    pub(super) text_bytes: usize,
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
        Self { system, tools, messages, text_bytes: 0, lineage: new_lineage() }
    }

    pub(super) fn truncate(&mut self, messages: usize) {
        self.messages.truncate(messages);
        self.lineage = new_lineage();
    }

    /// Of two requests with the same lineage, one starts with all the messages of the other.
    pub(crate) fn lineage(&self) -> u64 {
        self.lineage
    }

    /// The system prompt, which may be empty.
    pub fn system(&self) -> &Arc<str> {
        &self.system
    }

    /// The tools on offer.
    pub fn tools(&self) -> &Arc<[ToolSchema]> {
        &self.tools
    }

    /// The conversation, oldest first. A message is the same `Arc` in each request that holds it.
    pub fn messages(&self) -> &[Arc<Message>] {
        &self.messages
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
    /// The name to call it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Arc<Value>,
}

/// A model's whole answer to one request.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// What it said, and the calls that it asks for.
    pub message: Message,
    /// The tokens that the server reported. Without them Flyball estimates.
    pub usage: Option<Usage>,
    /// Whether the model was stopped by its limit on output tokens.
    pub cut_off: bool,
}

impl Reply {
    /// A reply of the given parts.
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
        /// How long the provider asked to be left alone.
        retry_after: Option<Duration>,
        /// Whether the request was turned away or never arrived. Any other counts at its worst cost.
        is_free: bool,
    },
    /// The request does not fit the model's context.
    #[error("{0}")]
    ContextFull(String),
    /// No attempt can succeed, as with a bad key or a spent quota.
    #[error("{0}")]
    Permanent(String),
}
