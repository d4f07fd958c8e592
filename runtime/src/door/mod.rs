//! The one way to a model.
//!
//! `screen` makes what may be sent of a conversation, `verdict` says whether it goes, and `shown` takes
//! the reply's text to the observers.

mod calls;
mod model;
mod screen;
mod shown;
mod traced;
mod verdict;

use std::sync::Arc;

pub(crate) use calls::bound_depth;
use flyball_actors::conversation::{Message, Usage};
use flyball_actors::ending::{Halt, Status};
use flyball_actors::event::EventKind;
use flyball_actors::record::Record;
use flyball_actors::run::Run;
use flyball_actors::transmission::Outgoing;
use flyball_policies::context;
pub(crate) use model::Profile;
pub use model::{Model, ModelError, Reply, Request, TextStream, ToolSchema};
pub(crate) use screen::Prompt;
use sha2::{Digest, Sha256};

use self::calls::CallIds;
use self::screen::{Contents, Screen};
use self::shown::Shown;

/// A guess, for servers that report no usage.
const BYTES_PER_TOKEN: usize = 4;

/// A model, and what the door must know about it.
#[derive(Clone)]
pub(crate) struct Addressee {
    pub(crate) model: Arc<dyn Model>,
    pub(crate) provider: String,
    pub(crate) endpoint: String,
    pub(crate) name: String,
    pub(crate) local: bool,
    pub(crate) images: bool,
}

/// A reply that has passed the door.
pub(crate) struct Heard {
    pub(crate) message: Arc<Message>,
    pub(crate) usage: Usage,
    pub(crate) cut_off: bool,
}

/// Why there is no reply.
#[derive(Debug)]
pub(crate) enum Unheard {
    /// The request was blocked, which halts the run, or the run was over. No model may be tried.
    Halted(Halt),
    /// With whether a reply had begun, and what the server had counted by then.
    Failed { error: ModelError, had_begun: bool, counted: Option<Usage> },
}

/// One run's door to one model.
pub(crate) struct Door {
    to: Addressee,
    /// Marks this model's replies.
    author: Arc<str>,
    screen: Screen,
    ids: CallIds,
}

impl Door {
    /// A door for a conversation that has come as far as `history`.
    pub(crate) fn new(to: Addressee, history: &[Arc<Message>]) -> Self {
        let identity =
            Sha256::digest(format!("{} {} {} {}", to.provider, to.endpoint, to.name, to.local));
        let author: Arc<str> = hex::encode(&identity[..6]).into();
        let screen = Screen::new(Arc::clone(&author), to.images);
        Self { to, screen, author, ids: CallIds::of(history) }
    }

    /// Makes one request, if it passes the checks, and records it either way.
    pub(crate) async fn ask(&mut self, run: &Run, prompt: Prompt<'_>) -> Result<Heard, Unheard> {
        run.check().map_err(Unheard::Halted)?;
        let (number, bytes) = self.let_out(run, prompt).map_err(Unheard::Halted)?;
        let mut shown = Shown::new(run, prompt.shown);
        run.clock.touch();
        let reply = traced::reply(run, &*self.to.model, self.screen.request(), &mut shown).await;
        let Reply { mut message, usage, cut_off } = reply.map_err(|error| {
            // The provider's own words may quote the request.
            let failure = traced::error_type(&error);
            run.log.append(Record::RequestFailed { number, failure: failure.into() });
            Unheard::Failed { error, had_begun: shown.has_begun, counted: shown.counted }
        })?;
        shown.finish(&mut message, cut_off);
        self.ids.mend(&mut message);
        message.author = Some(Arc::clone(&self.author));
        let usage = usage.unwrap_or_else(|| estimate(bytes, &self.screen.contents(), &message));
        Ok(Heard { message: Arc::new(message), usage, cut_off })
    }

    /// The pipeline. Gives the request's number and size.
    fn let_out(&mut self, run: &Run, prompt: Prompt<'_>) -> Result<(u64, usize), Halt> {
        self.screen.update(run, prompt);
        let size = || self.to.model.request_bytes(self.screen.request());
        let verdict = verdict::judge(run, self.to.local, &self.screen.contents(), size);
        let (number, screened) = (run.privacy.next_request(), self.screen.contents().screened);
        let (extends, source_files) = self.screen.sources_for(number);
        let mut found = screened.redacted.clone();
        found.add(&screened.passed);
        run.log.append(Record::RequestMade(Box::new(Outgoing {
            number,
            provider: self.to.provider.clone(),
            model: self.to.name.clone(),
            local: self.to.local,
            purpose: prompt.purpose.into(),
            blocked: verdict.clone().err(),
            request_bytes: *verdict.as_ref().unwrap_or(&0) as u64,
            extends,
            source_files,
            redactions: screened.redacted.total(),
            images: self.screen.contents().images,
            found,
        })));
        let bytes = verdict.map_err(|why| {
            run.log
                .publish(EventKind::warning(format!("a request to the model was blocked: {why}")));
            run.halt(Halt::new(Status::Stopped, "blocked"))
        })?;
        let found = self.screen.take_newly_passed();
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
