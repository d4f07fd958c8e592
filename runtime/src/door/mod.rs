//! The one way to a model.

mod calls;
mod model;

use std::sync::Arc;

pub(crate) use calls::bound_depth;
use flyball_actors::conversation::{Message, Usage};
use flyball_actors::event::EventKind;
use flyball_actors::run::Run;
pub use model::{Model, ModelError, Reply, Request, TextStream, ToolSchema};

use self::calls::CallIds;

/// A guess, for servers that report no usage.
const BYTES_PER_TOKEN: usize = 4;

/// What a model is to be asked, before it has passed the door.
#[derive(Clone, Copy)]
pub(crate) struct Prompt<'a> {
    pub(crate) system: &'a Arc<str>,
    pub(crate) tools: &'a Arc<[ToolSchema]>,
    pub(crate) messages: &'a [Arc<Message>],
}

/// A reply that has passed the door.
pub(crate) struct Heard {
    pub(crate) message: Arc<Message>,
    pub(crate) usage: Usage,
    pub(crate) cut_off: bool,
}

/// One run's door to one model.
pub(crate) struct Door {
    model: Arc<dyn Model>,
    ids: CallIds,
}

impl Door {
    /// A door for a conversation that has come as far as `history`.
    pub(crate) fn new(model: Arc<dyn Model>, history: &[Arc<Message>]) -> Self {
        Self { model, ids: CallIds::of(history) }
    }

    /// Makes one request, and shows the reply's text to the run's observers.
    pub(crate) async fn ask(&mut self, run: &Run, prompt: Prompt<'_>) -> Result<Heard, ModelError> {
        let request = Request {
            system: Arc::clone(prompt.system),
            tools: Arc::clone(prompt.tools),
            messages: prompt.messages.to_vec(),
        };
        let mut shown = Shown { run, bytes: 0 };
        run.clock.touch();
        let Reply { mut message, usage, cut_off } = self.model.reply(&request, &mut shown).await?;
        shown.push(message.text().get(shown.bytes..).unwrap_or_default());
        self.ids.mend(&mut message);
        let usage = usage.unwrap_or_else(|| self.estimate(&request, &message));
        Ok(Heard { message: Arc::new(message), usage, cut_off })
    }

    fn estimate(&self, request: &Request, reply: &Message) -> Usage {
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let written = serde_json::json!(reply.parts).to_string().len();
        let mut usage = Usage::new(tokens(self.model.request_bytes(request)), tokens(written));
        usage.estimated = true;
        usage
    }
}

struct Shown<'a> {
    run: &'a Run,
    bytes: usize,
}

impl TextStream for Shown<'_> {
    fn push(&mut self, text: &str) {
        self.run.clock.touch();
        if !text.is_empty() {
            self.bytes += text.len();
            self.run.log.publish(EventKind::text_delta(text.into()));
        }
    }
}
