//! The door, which every request to a model passes.
//!
//! `redact` turns a conversation into a request that may be sent, `verdict` decides whether it is
//! sent, and `stream` passes the reply's text to observers, without the `reasoning` in it. `model`
//! defines the [`Model`] trait. `raw` does the same for a request that another agent has written,
//! and `transmission` checks, records and makes either kind.
//!
//! This folder must not know any provider's API, a job's settings, or how requests are retried.

mod calls;
mod model;
mod raw;
mod reasoning;
mod redact;
mod side_stream;
mod stream;
mod traced;
mod transmission;
mod verdict;

use std::sync::Arc;

pub(crate) use calls::bound_depth;
use flyball_actors::record::conversation::Message;
use flyball_actors::run::{ClockGuard, Run};
pub use model::{Model, ModelError, Reply, Request, TextStream, ToolSchema};
pub(crate) use model::{Profile, RawApi, RawEvent, RawTransport};
pub(crate) use raw::{Draft, Piece, RawBody, RawDoor};
pub(crate) use reasoning::{closes_reasoning, text_as_written};
pub(crate) use redact::{Prompt, preview};
use sha2::{Digest, Sha256};
pub(crate) use verdict::{block, is_too_large};

use self::calls::CallIds;
use self::redact::RequestRedactor;
use self::stream::ReplyStream;
use self::transmission::Transmission;
pub(crate) use self::transmission::{ModelReply, ModelTarget, RequestError};

/// One run's door to one model.
pub(crate) struct Door {
    target: ModelTarget,
    /// Identifies this model as the author of its replies.
    author: Arc<str>,
    redactor: RequestRedactor,
    ids: CallIds,
}

impl Door {
    /// Creates the door for a conversation whose messages so far are `history`.
    pub(crate) fn new(target: ModelTarget, history: &[Arc<Message>]) -> Self {
        let identity = Sha256::digest(format!(
            "{} {} {} {}",
            target.provider, target.endpoint, target.name, target.local
        ));
        let author: Arc<str> = hex::encode(&identity[..6]).into();
        let redactor = RequestRedactor::new(Arc::clone(&author), target.images);
        Self { target, redactor, author, ids: CallIds::of(history) }
    }

    /// Makes one request, if it passes the checks, and records it either way. An `outage` ends
    /// when the reply begins.
    pub(crate) async fn ask(
        &mut self,
        run: &Run,
        prompt: Prompt<'_>,
        outage: Option<ClockGuard>,
    ) -> Result<ModelReply, RequestError> {
        run.check().map_err(RequestError::Halted)?;
        self.redactor.update(run, prompt);
        let number = run.privacy.next_request();
        let transmission = Transmission {
            number,
            purpose: prompt.purpose,
            contents: self.redactor.contents(),
            sources: self.redactor.sources_for(number),
            newly_passed: self.redactor.take_newly_passed(),
        };
        let shown = ReplyStream::new(run, prompt.shown, outage);
        let mut reply =
            transmission.make(run, &self.target, self.redactor.request(), shown).await?;
        let message = Arc::make_mut(&mut reply.message);
        self.ids.repair(message);
        message.author = Some(Arc::clone(&self.author));
        Ok(reply)
    }
}
