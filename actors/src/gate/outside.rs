//! Hands a call outside, and waits for its result.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::RunGate;
use crate::record::Record;
use crate::record::approval::short_digest;
use crate::record::call::{CallResult, CallStatus};
use crate::record::ending::Halt;
use crate::record::outside::{GivenReply, WaitingCall};
use crate::run::tool::{CheckedCall, PlaceholderUse};

const ANSWERED_BY_MESSAGE: &str = "The user has written a message instead.";
const ID_DIGITS: usize = 12;
const MAX_PERSON_WAIT: Duration = Duration::from_hours(24);

impl From<GivenReply> for CallResult {
    fn from(GivenReply { text, is_error, .. }: GivenReply) -> Self {
        Self::new(if is_error { CallStatus::Failed } else { CallStatus::Ok }, text)
    }
}

impl RunGate {
    /// The result of `call`, or `None` if none has come within `wait`. The call is listed only once, however often
    /// a run comes here.
    pub(super) async fn await_reply(
        &self,
        call: &CheckedCall,
        wait: Duration,
    ) -> Result<Option<CallResult>, Halt> {
        let (run, waiting) = (&self.run, self.waiting_call(call));
        let (journal, _deliberate) = (run.log.journal(), (run.clock.hold(), run.clock.waiting()));
        let is_question = call.tool.tool.executor.placeholder_use() == Some(PlaceholderUse::Answer);
        let mut signal = journal.signal();
        run.log.store(&Record::ReplyAwaited(Box::new(waiting.clone())));
        journal.sync().await?;
        let mut asked = std::pin::pin!(async {
            run.log.announce_waiting(waiting.clone());
            match self.ask_approver(&waiting).await {
                Some(text) => return Some(text),
                None => sleep(wait).await,
            }
            None
        });
        let given =
            async || Ok::<_, Halt>(journal.outside_call(&waiting.id).await?.and_then(|it| it.1));
        loop {
            if let Some(reply) = given().await? {
                return Ok(Some(reply.into()));
            } else if is_question && journal.has_posted_message(run.log.job()).await? {
                return Ok(Some(CallResult::new(CallStatus::Ok, ANSWERED_BY_MESSAGE)));
            }
            tokio::select! {
                biased;
                halt = run.halted() => return Err(halt),
                text = &mut asked => {
                    if let Some(text) = text {
                        journal.reply(&waiting, text, false).await?;
                    }
                    return Ok(given().await?.map(Into::into));
                }
                Ok(()) = signal.changed() => {}
            }
        }
    }

    async fn ask_approver(&self, call: &WaitingCall) -> Option<String> {
        let asked = AssertUnwindSafe(self.run.config.approver.as_ref()?.reply_to(call.clone()));
        timeout(MAX_PERSON_WAIT, asked.catch_unwind()).await.ok()?.ok()?
    }

    fn waiting_call(&self, call: &CheckedCall) -> WaitingCall {
        let (run, mut arguments) = (&self.run, call.real_arguments().clone());
        if call.tool.tool.executor.placeholder_use() == Some(PlaceholderUse::Answer) {
            for value in arguments.as_object_mut().into_iter().flat_map(|it| it.values_mut()) {
                if let Value::String(text) = value {
                    *text = run.log.redacting(|it| it.final_answer(text).delivered);
                }
            }
        }
        let digest = short_digest(&json!([run.config.key, call.subject.call]));
        WaitingCall {
            id: format!("{}@{}", run.log.job(), &digest[..ID_DIGITS]),
            job: run.log.job().to_string(),
            call: call.subject.call.clone(),
            tool: call.subject.tool.clone(),
            arguments,
            output_schema: call.tool.manifest().output_schema.clone(),
            scope: run.config.scope.clone(),
            opened: Timestamp::now(),
        }
    }
}
