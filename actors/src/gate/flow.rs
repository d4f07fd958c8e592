//! What a call brings into its job, and how it could carry something out.

use std::path::PathBuf;
use std::sync::Arc;

use flyball_policies::boundary::Access;
use flyball_policies::guard::Origin;
use flyball_policies::privacy::Class;
use flyball_policies::taint::{Intake, KNOWN_URL_RULE};
use flyball_policies::verdict::Verdict;

use super::Gate;
use crate::actor::policy::{Admission, PolicyMessage};
use crate::call::{CallResult, CallStatus};
use crate::ending::Halt;
use crate::record::Record;
use crate::tool::Call;

impl Gate {
    /// Takes in what `call` reads, before it can, and narrows its network if taint demands that.
    ///
    /// `None` if the verdict rested on a pass, and another call has just used the last one.
    pub(super) async fn take_in_call(
        &self,
        call: &Arc<Call>,
        verdict: &Verdict,
    ) -> Result<Option<Admission>, Halt> {
        let (run, pass) = (&self.run, verdict.rule == KNOWN_URL_RULE);
        let admit = |reply| PolicyMessage::Admit {
            run: Arc::clone(run),
            call: Arc::clone(call),
            pass,
            reply,
        };
        let Some(admission) = self.bus.policy.ask(admit).await?? else { return Ok(None) };
        if let Some(trusted) = &admission.narrowed_to {
            call.narrowed.get_or_init(|| call.tool.domains.intersection(trusted));
        }
        if let Some(placeholders) = call.revealed.get().cloned() {
            run.log.append(Record::ValuesRevealed { subject: call.subject.clone(), placeholders });
        }
        let clearance = &run.privacy.clearance;
        let lists = call.tool.access() == Access::List;
        // Below `sandboxed`, a path that the tool will refuse gets this far.
        let is_open = |path: &&PathBuf| {
            call.tool.workspace.boundary().check(path, call.tool.access()).is_ok()
        };
        let named = call.paths.iter().filter(is_open).map(|path| clearance.classes.of(path));
        let named = named.filter(|class| !lists || *class == Class::Restricted);
        let class = named.chain(call.tool.roams().then_some(clearance.in_reach)).max();
        run.privacy.expose(&run.log, class.unwrap_or_default());
        Ok(Some(admission))
    }

    /// Takes in what `call` has brought. This is on record before the result is.
    pub(super) async fn take_in_result(
        &self,
        call: &Call,
        admission: &Admission,
        result: &CallResult,
    ) -> Result<(), Halt> {
        let run = &self.run;
        let sources = if result.is_ok() { call.sources() } else { Vec::new() };
        let class = sources.iter().map(|path| run.privacy.clearance.classes.of(path)).max();
        run.privacy.expose(&run.log, class.unwrap_or_default());
        let intake = match call.origin() {
            _ if !has_run(result) => return Ok(()),
            Origin::Web if !admission.tainted && result.is_ok() => Intake::page(&result.text),
            origin if origin.is_untrusted() => Intake { untrusted: true, ..Intake::default() },
            _ => {
                match call.authored().filter(|_| result.is_ok() && call.restored.get().is_none()) {
                    Some(file) => Intake::written(file),
                    None => return Ok(()),
                }
            }
        };
        let absorb =
            |reply| PolicyMessage::Absorb { run: Arc::clone(run), intake: intake.clone(), reply };
        self.bus.policy.ask(absorb).await?
    }
}

/// Whether the text may be the tool's, and not just Flyball's reason for a refusal.
pub(super) fn has_run(result: &CallResult) -> bool {
    !matches!(result.status, CallStatus::Denied | CallStatus::Invalid)
}

impl Call {
    /// How a resolved path is named in a result's provenance and among a secret's files.
    pub(super) fn name_of(&self, path: &std::path::Path) -> PathBuf {
        let inside = path.strip_prefix(self.tool.workspace.boundary().workspace());
        inside.unwrap_or(path).to_string_lossy().into_owned().into()
    }
}
