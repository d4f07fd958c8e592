//! Passes the provider's replies on to the agent, as one response.

use bytes::Bytes;
use flyball_actors::record::conversation::Message;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::dialect::{Dialect, Events, Splicer, text};
use super::failure::Failure;
use crate::door::RawEvent;

/// The start of a response.
pub(super) enum Head {
    Whole {
        status: u16,
        retry_after: Option<String>,
        body: String,
    },
    /// The body follows in pieces.
    Stream,
}

impl From<Failure> for Head {
    fn from(Failure { status, retry_after, body }: Failure) -> Self {
        Self::Whole { status, retry_after, body: body.to_string() }
    }
}

/// The connection that a request came on. An error in sending means that the agent has left, which the exchange
/// learns from `body`.
pub(super) struct Client {
    pub(super) head: Option<oneshot::Sender<Head>>,
    /// The limits on a reply's size and on the number of rounds bound this queue.
    pub(super) body: mpsc::UnboundedSender<Bytes>,
}

impl Client {
    pub(super) fn answer(&mut self, head: impl Into<Head>) {
        self.head.take().map(|it| it.send(head.into()));
    }

    fn send(&mut self, Events(events): Events) {
        if !events.is_empty() {
            self.answer(Head::Stream);
            _ = self.body.send(events.into());
        }
    }
}

pub(super) struct Relay {
    dialect: &'static dyn Dialect,
    client: Client,
    splicer: Box<dyn Splicer>,
    round: Round,
    /// The id with which a stream has begun, which SDKs expect at its end too.
    streamed_id: Option<String>,
}

/// What has come of the present request to the provider.
#[derive(Default)]
struct Round {
    is_stream: bool,
    /// The reply, if it is not streamed.
    whole: Value,
    encoded: Vec<Value>,
    /// The reply's id, in an API that can continue from it.
    id: String,
    failure: Option<Failure>,
}

impl Relay {
    pub(super) fn new(dialect: &'static dyn Dialect, client: Client, wants_usage: bool) -> Self {
        Self {
            dialect,
            client,
            splicer: dialect.splicer(wants_usage),
            round: Round::default(),
            streamed_id: None,
        }
    }

    pub(super) fn take(&mut self, event: RawEvent<'_>) {
        match event {
            RawEvent::Began { is_stream } => self.round.is_stream = is_stream,
            // The door's own reading of a frame reports one that is no JSON.
            RawEvent::Frame(json) => {
                serde_json::from_str(json).into_iter().for_each(|it| self.take_frame(it))
            }
            RawEvent::Items(json) => {
                self.round.encoded = serde_json::from_slice(json).unwrap_or_default()
            }
            RawEvent::Error { status, retry_after, body } => {
                self.round.failure = Some(Failure::of_provider(status, retry_after, body));
            }
        }
    }

    fn take_frame(&mut self, mut frame: Value) {
        if let Some(Value::String(id)) = frame.pointer_mut("/response/id") {
            self.round.id.clone_from(id);
            id.clone_from(self.streamed_id.get_or_insert_with(|| id.clone()));
        } else if frame["object"] == "response" {
            self.round.id = text(&frame["id"]).into();
        }
        // An error comes once more, without the job's keys.
        let is_error = |it: &Value| !it["error"].is_null() || it["object"] == "error";
        if is_error(&frame) || is_error(&frame["choices"][0]) {
            return;
        } else if !self.round.is_stream {
            self.round.whole = frame;
            return;
        }
        let mut events = Events::default();
        self.splicer.take(frame, &mut events);
        self.client.send(events);
    }

    pub(super) fn take_failure(&mut self) -> Option<Failure> {
        self.round.failure.take()
    }

    /// The reply's id for the agent, and the provider's own.
    pub(super) fn reply_ids(&self) -> [&str; 2] {
        [self.streamed_id.as_ref().unwrap_or(&self.round.id), &self.round.id]
    }

    /// The items of the reply that was read as `reply`.
    pub(super) fn items(&mut self, reply: &Message) -> Result<Vec<Value>, Failure> {
        match self.round.is_stream {
            true => Ok(self.splicer.items(std::mem::take(&mut self.round.encoded), reply)),
            false if self.client.head.is_some() => Ok(self.dialect.items_of(&self.round.whole)),
            false => {
                Err(Failure::new(502, "the provider has streamed one reply, and not the next"))
            }
        }
    }

    /// Makes ready for another reply to the same request.
    pub(super) fn restart(&mut self) {
        self.splicer.restart();
        self.round = Round::default();
    }

    /// Keeps a stream open that waits for an approval or a rate limit.
    pub(super) fn keep_alive(&mut self) {
        if self.client.head.is_none() {
            self.client.send(Events(": waiting\n\n".into()));
        }
    }

    /// Ends the response with the calls in `items`.
    pub(super) fn finish(&mut self, items: Vec<Value>) {
        if self.round.is_stream {
            let mut events = Events::default();
            self.splicer.finish(&items, &mut events);
            self.client.send(events);
        } else {
            self.dialect.set_items(&mut self.round.whole, items);
            let body = self.round.whole.to_string();
            self.client.answer(Head::Whole { status: 200, retry_after: None, body });
        }
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        if self.client.head.is_some() {
            return self.client.answer(failure);
        }
        let mut events = Events::default();
        events.push(&self.dialect.error_event(&failure.body["error"]));
        self.client.send(events);
    }
}
