//! What hooks and approvers change of a call, and hooks of its result.

use serde_json::Value;

use super::PendingCall;
use crate::gate::refusal::CallRefusal;
use crate::record::Record;
use crate::record::call::CallResult;
use crate::record::ending::Halt;
use crate::run::hook::{Action, HookContext, consult};

const HOOK: &str = "hook";
/// A longer value is only named in the note on an approver's changes.
const MAX_NOTED_BYTES: usize = 2000;

impl PendingCall<'_> {
    /// Takes what a `CallReviewed` says, of this run or an earlier one.
    pub(super) fn take_review(&mut self, record: &Record) {
        let Record::CallReviewed { by, arguments, refusal, .. } = record else { return };
        // The hooks have not seen what an approver has written.
        self.is_reviewed = by == HOOK;
        if let Some(why) = refusal {
            self.refusal =
                Some(CallRefusal::denied(&self.asked.tool, HOOK, why.trim_end_matches('.')));
        }
        let Some(arguments) = arguments else { return };
        if by != HOOK {
            self.edit = Some((by.clone(), changes(&self.asked.arguments, arguments)));
        }
        self.asked.to_mut().arguments = arguments.clone();
    }

    fn review(&mut self, by: String, arguments: Option<Value>, refusal: Option<String>) {
        let record = Record::CallReviewed { subject: self.subject.clone(), by, arguments, refusal };
        self.take_review(&record);
        self.gate.run.log.append(record);
    }

    /// What the hooks know of the call. It is `None` if they are not asked about it.
    fn hook_context(&self) -> Option<HookContext> {
        let (run, id) = (&self.gate.run, &self.subject.call);
        let agent = || self.gate.agents_of(id).pop().map(|it| it.name.clone());
        (!run.config.hooks.is_empty() && !self.is_command)
            .then(|| HookContext::new(run, Some(id.clone()), agent()))
    }

    /// Asks the hooks about the call, unless they have seen it or it could not run anyway.
    pub(in crate::gate) async fn ask_hooks(&mut self) -> Result<(), Halt> {
        let is_new = (self.is_counted || self.edit.is_some())
            && !self.is_reviewed
            && self.result.is_none()
            && self.refusal.is_none();
        let Some(job) = self.hook_context().filter(|_| is_new && self.fitting_tool().is_ok())
        else {
            return Ok(());
        };
        match consult(&job, self.asked.clone().into_owned()).await? {
            Action::Continue => self.review(HOOK.into(), None, None),
            Action::Rewrite(arguments) => self.review(HOOK.into(), Some(arguments), None),
            Action::Refuse(why) => self.review(HOOK.into(), None, Some(why)),
            Action::Stop(why) => {
                self.review(HOOK.into(), None, Some(why.clone()));
                self.refusal.take().into_iter().for_each(|it| self.conclude(it.result));
                return Err(Halt::by_hook(&why));
            }
        }
        Ok(())
    }

    /// Gives the call the arguments of the approver who has granted it, if those are new. Returns whether it did.
    pub(super) async fn take_edit(&mut self) -> Result<bool, Halt> {
        let Some(request) = self.approval.request_id().filter(|_| self.edit.is_none()) else {
            return Ok(false);
        };
        let Some(arguments) = self.gate.run.log.journal().edited_arguments(request).await? else {
            return Ok(false);
        };
        self.review(format!("approval:{request}"), Some(arguments), None);
        // The preview showed another change, or another file.
        self.approval.approved = None;
        Ok(true)
    }

    /// `result` as the hooks leave it.
    pub(super) async fn after_hooks(&self, mut result: CallResult) -> CallResult {
        let Some(job) = self.hook_context() else { return result };
        let withheld =
            |why: &str| format!("`{}` ran, but its result is withheld: {why}", self.asked.tool);
        result.text = match consult(&job, (self.asked.clone().into_owned(), result.clone())).await {
            Ok(Action::Continue) => return result,
            Ok(Action::Rewrite(text)) => text,
            Ok(Action::Refuse(why)) => withheld(&why),
            Ok(Action::Stop(why)) => {
                self.gate.run.halt(Halt::by_hook(&why));
                withheld(&why)
            }
            Err(halt) => format!(
                "The result of this `{}` call is withheld, since {halt} before it was checked.",
                self.asked.tool
            ),
        };
        if let Some((call, _)) = &self.admitted {
            let mut attachments = call.attachments();
            (attachments.uncut, attachments.images) = (None, Vec::new());
            attachments.file_use.take_if(|_| self.only_reads());
        }
        result
    }
}

/// Tells the model how the `new` arguments differ from its own.
fn changes(old: &Value, new: &Value) -> String {
    let fields = |value: &'_ Value| {
        value.as_object().into_iter().flatten().map(|it| it.0.clone()).collect::<Vec<_>>()
    };
    let names = std::collections::BTreeSet::from_iter(fields(old).into_iter().chain(fields(new)));
    let described =
        names.iter().filter(|name| old.get(name) != new.get(name)).map(|name| {
            match new.get(name).map(Value::to_string) {
                None => format!("`{name}` is left out"),
                Some(value) if value.len() > MAX_NOTED_BYTES => format!("`{name}` is another text"),
                Some(value) => format!("`{name}` is {value}"),
            }
        });
    match Vec::from_iter(described).join("; ") {
        none if none.is_empty() => none,
        all => format!("[The approver changed the arguments: {all}.]\n"),
    }
}
