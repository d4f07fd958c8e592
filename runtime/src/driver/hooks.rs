//! Asks the hooks about a conversation's requests, replies and answers. The gate asks them about calls.

use std::sync::Arc;

use async_trait::async_trait;
use flyball_actors::bus::event::EventKind;
use flyball_actors::record::Record;
use flyball_actors::record::attempt::Attempt;
use flyball_actors::record::conversation::{Message, Part, Role};
use flyball_actors::record::ending::Halt;
use flyball_actors::run::hook::{Action, Hook, HookContext, HookResult, Reviewed, consult};

use super::prompts;
use super::state::JobState;
use crate::door::ModelReply;

#[derive(Clone)]
struct NewText(String, Arc<[Arc<Message>]>);

#[derive(Clone)]
struct NewReply(Arc<Message>);

#[derive(Clone)]
struct NewAnswer(String);

#[async_trait]
impl Reviewed for NewText {
    type Rewrite = String;
    const POINT: &str = "before_request";

    async fn show(&self, hook: &dyn Hook, job: &HookContext) -> HookResult<String> {
        hook.before_request(job, &self.0, &self.1).await
    }

    fn rewrite(&mut self, new: String) {
        self.0 = new;
    }
}

#[async_trait]
impl Reviewed for NewReply {
    type Rewrite = String;
    const POINT: &str = "after_request";

    async fn show(&self, hook: &dyn Hook, job: &HookContext) -> HookResult<String> {
        hook.after_request(job, &self.0).await
    }

    fn rewrite(&mut self, new: String) {
        self.0 = with_text(&self.0, new);
    }
}

#[async_trait]
impl Reviewed for NewAnswer {
    type Rewrite = String;
    const POINT: &str = "answer";

    async fn show(&self, hook: &dyn Hook, job: &HookContext) -> HookResult<String> {
        hook.on_answer(job, &self.0).await
    }

    fn rewrite(&mut self, new: String) {
        self.0 = new;
    }
}

/// `reply` with another text. It has no author, so the door redacts it, and no reasoning, which led to the old text.
fn with_text(reply: &Message, text: String) -> Arc<Message> {
    let text = Some(text).filter(|it| !it.is_empty()).map(Part::Text);
    Arc::new(Message::new(
        Role::Assistant,
        text.into_iter().chain(reply.calls().cloned().map(Part::ToolCall)).collect(),
    ))
}

/// The record of what the hooks make of the next request, and the halt that follows it if one stops the job.
pub(super) async fn review_request(
    job: &HookContext,
    state: &JobState,
) -> Result<(Record, Option<Halt>), Halt> {
    let new = NewText(state.history.unreviewed_text(), state.history.messages().into());
    let (text, is_refused, halt) = match consult(job, new).await? {
        Action::Continue => (None, false, None),
        Action::Rewrite(text) => (Some(text), false, None),
        Action::Refuse(why) => (Some(prompts::withheld(&why)), true, None),
        Action::Stop(why) => (Some(prompts::withheld(&why)), true, Some(Halt::by_hook(&why))),
    };
    Ok((Record::RequestReviewed { delegate: state.delegate.clone(), text, is_refused }, halt))
}

/// Makes `reply` what the hooks let stand, and shows that. It is to be recorded even if this gives a halt, since it
/// has been paid for.
pub(super) async fn review_reply(
    job: &HookContext,
    state: &JobState,
    reply: &mut ModelReply,
    attempt: &mut Attempt,
) -> Option<Halt> {
    let (run, written) = (job.run(), Arc::clone(&reply.message));
    let (refusal, halt) = match rewrite_reply(job, state, reply, attempt).await {
        Ok(Action::Continue | Action::Rewrite(_)) => (None, None),
        Ok(Action::Refuse(why)) => (Some(why), None),
        Ok(Action::Stop(why)) => (Some(why.clone()), Some(Halt::by_hook(&why))),
        Err(halt) => (Some(format!("{halt} before it was checked")), Some(halt)),
    };
    if refusal.is_some() {
        let stand_in =
            Message::new(Role::Assistant, vec![Part::Text(prompts::WITHHELD_REPLY.into())]);
        (reply.message, reply.cut_off, attempt.refusal) = (stand_in.into(), false, refusal);
    }
    let is_changed = !Arc::ptr_eq(&written, &reply.message);
    if state.delegate.is_none() && (is_changed || run.holds_text()) {
        if !run.holds_text() {
            run.log.publish(EventKind::text_discarded());
        }
        let text = run.log.redacting(|it| it.for_display(&reply.message.text()));
        if attempt.refusal.is_none() && !text.is_empty() {
            run.log.publish(EventKind::text_delta(text));
        }
    }
    halt
}

async fn rewrite_reply(
    job: &HookContext,
    state: &JobState,
    reply: &mut ModelReply,
    attempt: &mut Attempt,
) -> Result<Action<String>, Halt> {
    match consult(job, NewReply(Arc::clone(&reply.message))).await? {
        Action::Continue => {}
        Action::Rewrite(text) => reply.message = with_text(&reply.message, text),
        ending => return Ok(ending),
    }
    let is_answer =
        reply.message.calls().next().is_none() && !reply.message.text().trim().is_empty();
    if !is_answer || state.delegate.is_some() || (reply.cut_off && !job.run().holds_text()) {
        return Ok(Action::Continue);
    }
    let action = consult(job, NewAnswer(state.answer_with(&reply.message))).await?;
    if let Action::Rewrite(text) = &action {
        (reply.message, reply.cut_off, attempt.is_rewritten) =
            (with_text(&reply.message, text.clone()), false, true);
    }
    Ok(action)
}
