//! The door, which every request to a model passes.
//!
//! `redact` turns a conversation into a request that may be sent, `verdict` decides whether it is
//! sent, and `stream` passes the reply's text to observers, without the `reasoning` in it. `model`
//! defines the [`Model`] trait.
//!
//! This folder must not know any provider's API, a job's settings, or how requests are retried.

mod calls;
mod model;
mod reasoning;
mod redact;
mod side_stream;
mod stream;
mod traced;
mod verdict;

use std::sync::Arc;

pub(crate) use calls::bound_depth;
use flyball_actors::record::Record;
use flyball_actors::record::conversation::{Message, Usage};
use flyball_actors::record::ending::Halt;
use flyball_actors::record::transmission::Outgoing;
use flyball_actors::run::{ClockGuard, Run};
use flyball_policies::context;
pub(crate) use model::Profile;
pub use model::{Model, ModelError, Reply, Request, TextStream, ToolSchema};
pub(crate) use reasoning::{closes_reasoning, text_as_written};
pub(crate) use redact::{Prompt, preview};
use sha2::{Digest, Sha256};
pub(crate) use verdict::{block, is_too_large};

use self::calls::CallIds;
use self::redact::{Contents, RequestRedactor};
use self::stream::ReplyStream;

/// Used to estimate tokens when a server reports no usage.
const BYTES_PER_TOKEN: usize = 4;

/// A model, and what the door must know about it.
#[derive(Clone)]
pub(crate) struct ModelTarget {
    pub(crate) model: Arc<dyn Model>,
    pub(crate) provider: String,
    pub(crate) endpoint: String,
    pub(crate) name: String,
    pub(crate) local: bool,
    pub(crate) images: bool,
}

/// A reply that has passed the door.
pub(crate) struct ModelReply {
    pub(crate) message: Arc<Message>,
    pub(crate) usage: Usage,
    pub(crate) cut_off: bool,
}

/// Why a request produced no reply.
#[derive(Debug)]
pub(crate) enum RequestError {
    /// The door blocked the request and halted the run, or the run had ended. No other model may be
    /// tried.
    Halted(Halt),
    /// The model failed. `had_begun` says whether its reply had started, and `counted` is the usage
    /// that the server had reported by then.
    Failed { error: ModelError, had_begun: bool, counted: Option<Usage> },
}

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
        let (number, bytes) = self.check_and_record(run, prompt)?;
        let mut shown = ReplyStream::new(run, prompt.shown, outage);
        run.clock.touch();
        let reply =
            traced::reply(run, &*self.target.model, self.redactor.request(), &mut shown).await;
        let Reply { mut message, usage, cut_off } = reply.map_err(|error| {
            // Only the kind of error is recorded, since the provider's message may quote the
            // request.
            let failure = traced::error_type(&error);
            run.log.append(Record::RequestFailed { number, failure: failure.into() });
            RequestError::Failed { error, had_begun: shown.has_begun, counted: shown.counted }
        })?;
        reasoning::set_apart(&mut message);
        shown.finish(&mut message, cut_off);
        self.ids.repair(&mut message);
        message.author = Some(Arc::clone(&self.author));
        let usage = usage.unwrap_or_else(|| estimate(bytes, &self.redactor.contents(), &message));
        Ok(ModelReply { message: Arc::new(message), usage, cut_off })
    }

    /// Redacts the prompt, checks it and records the result. Returns the request's number and its
    /// size in bytes.
    fn check_and_record(
        &mut self,
        run: &Run,
        prompt: Prompt<'_>,
    ) -> Result<(u64, usize), RequestError> {
        self.redactor.update(run, prompt);
        let size = || self.target.model.request_bytes(self.redactor.request());
        let verdict = verdict::judge(run, self.target.local, &self.redactor.contents(), size);
        let (number, screened) = (run.privacy.next_request(), self.redactor.contents().screened);
        let (extends, source_files) = self.redactor.sources_for(number);
        let mut found = screened.redacted.clone();
        found.add(&screened.passed);
        run.log.append(Record::RequestMade(Box::new(Outgoing {
            number,
            provider: self.target.provider.clone(),
            model: self.target.name.clone(),
            local: self.target.local,
            purpose: prompt.purpose.into(),
            blocked: verdict.clone().err(),
            request_bytes: *verdict.as_ref().unwrap_or(&0) as u64,
            extends,
            source_files,
            redactions: screened.redacted.total(),
            images: self.redactor.contents().images,
            found,
        })));
        let bytes = verdict.map_err(|why| match is_too_large(&why) {
            // A compaction can cure this, as it does a full context.
            true => RequestError::Failed {
                error: ModelError::ContextFull(why),
                had_begun: false,
                counted: None,
            },
            false => RequestError::Halted(block(run, &why)),
        })?;
        let found = self.redactor.take_newly_passed();
        if !found.is_empty() {
            run.log.append(Record::ValuesPassed { side: "input".into(), found });
        }
        Ok((number, bytes))
    }
}

fn estimate(request_bytes: usize, contents: &Contents, reply: &Message) -> Usage {
    let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
    let written = serde_json::json!(reply.parts).to_string().len();
    let text_bytes = request_bytes.saturating_sub(contents.image_bytes);
    let mut usage =
        Usage::new(tokens(text_bytes) + contents.images * context::IMAGE_TOKENS, tokens(written));
    usage.estimated = true;
    usage
}
