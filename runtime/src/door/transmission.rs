//! Checks a redacted request, records it, and makes it.

use std::sync::Arc;

use flyball_actors::record::Record;
use flyball_actors::record::conversation::{Message, Usage};
use flyball_actors::record::ending::Halt;
use flyball_actors::record::transmission::Outgoing;
use flyball_actors::run::Run;
use flyball_policies::context;
use flyball_policies::privacy::{Classed, Tally};

use super::model::{Model, ModelError, Reply, Request};
use super::redact::Contents;
use super::stream::ReplyStream;
use super::{reasoning, traced, verdict};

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

/// What the transmission log is told of a request.
pub(super) struct Transmission<'a> {
    pub(super) number: u64,
    pub(super) purpose: &'a str,
    pub(super) contents: Contents,
    /// The earlier request whose list of source files this one extends, and the files that it adds.
    pub(super) sources: (Option<u64>, Vec<Classed>),
    /// The values that `warn` mode lets through for the first time.
    pub(super) newly_passed: Tally,
}

impl Transmission<'_> {
    /// Makes `request` if it passes the checks, and records it either way.
    pub(super) async fn make(
        mut self,
        run: &Run,
        target: &ModelTarget,
        request: &Request,
        mut shown: ReplyStream<'_>,
    ) -> Result<ModelReply, RequestError> {
        let bytes = self.check_and_record(run, target, request)?;
        run.clock.touch();
        let reply = traced::reply(run, &*target.model, request, &mut shown).await;
        let Reply { mut message, usage, cut_off } = reply.map_err(|error| {
            // Only the kind of error is recorded, since the provider's message may quote the
            // request.
            let failure = traced::error_type(&error).into();
            run.log.append(Record::RequestFailed { number: self.number, failure });
            RequestError::Failed { error, had_begun: shown.has_begun, counted: shown.counted }
        })?;
        reasoning::set_apart(&mut message);
        let usage = usage.or(shown.counted);
        shown.finish(&mut message, cut_off);
        let usage = usage.unwrap_or_else(|| estimate(bytes, &self.contents, &message));
        Ok(ModelReply { message: Arc::new(message), usage, cut_off })
    }

    /// Returns the request's size in bytes.
    fn check_and_record(
        &mut self,
        run: &Run,
        target: &ModelTarget,
        request: &Request,
    ) -> Result<usize, RequestError> {
        let size = || target.model.request_bytes(request);
        let verdict = verdict::judge(run, target.local, &self.contents, size);
        let (screened, (extends, source_files)) =
            (&self.contents.screened, std::mem::take(&mut self.sources));
        let mut found = screened.redacted.clone();
        found.add(&screened.passed);
        run.log.append(Record::RequestMade(Box::new(Outgoing {
            number: self.number,
            provider: target.provider.clone(),
            model: target.name.clone(),
            local: target.local,
            purpose: self.purpose.into(),
            blocked: verdict.clone().err(),
            request_bytes: *verdict.as_ref().unwrap_or(&0) as u64,
            extends,
            source_files,
            redactions: screened.redacted.total(),
            images: self.contents.images,
            found,
        })));
        let found = std::mem::take(&mut self.newly_passed);
        let bytes = verdict.map_err(|why| match verdict::is_too_large(&why) {
            // A compaction can cure this, as it does a full context.
            true => RequestError::Failed {
                error: ModelError::ContextFull(why),
                had_begun: false,
                counted: None,
            },
            false => RequestError::Halted(verdict::block(run, &why)),
        })?;
        if !found.is_empty() {
            run.log.append(Record::ValuesPassed { side: "input".into(), found });
        }
        Ok(bytes)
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
