//! Tracks the untrusted and private content that calls bring into a job.

use std::path::PathBuf;
use std::sync::Arc;

use flyball_policies::boundary::Access;
use flyball_policies::injection::ContentCategory;
use flyball_policies::privacy::Class;
use flyball_policies::taint::{KNOWN_URL_RULE, TaintDelta};
use flyball_policies::verdict::Verdict;

use super::{RunGate, printed_files};
use crate::actor::policy::{Admission, PolicyMessage};
use crate::record::Record;
use crate::record::call::{CallResult, CallStatus};
use crate::record::ending::Halt;
use crate::run::ClassChange;
use crate::run::tool::CheckedCall;

impl RunGate {
    /// Binds the run to the classes that a person has set since the last call.
    pub(super) async fn bind_new_classes(&self) -> Result<(), Halt> {
        let (run, privacy) = (&self.run, &self.run.privacy);
        let Some(watcher) = &privacy.clearance.watcher else { return Ok(()) };
        let _binding = run.unless_halted(privacy.binding.lock()).await?;
        let bound = match run.unless_halted(watcher.catch_up()).await? {
            Ok(ClassChange::None) => Ok(()),
            Ok(ClassChange::Hidden) => self.stop_worker().await,
            Ok(ClassChange::InReach(class)) => {
                privacy.expose(&run.log, class);
                Ok(())
            }
            Err(halt) => Err(halt),
        };
        // The run halts before the lock is free, so that no call beside this one starts.
        bound.map_err(|halt| run.halt(halt))
    }

    /// Adds what `call` will read to the job's taint before it runs, and narrows its network if
    /// taint demands that.
    ///
    /// Returns `None` if the verdict relied on a pass for a known URL, and another call has just
    /// used the last one.
    pub(super) async fn admit_taint(
        &self,
        call: &Arc<CheckedCall>,
        verdict: &Verdict,
    ) -> Result<Option<Admission>, Halt> {
        let (run, pass) = (&self.run, verdict.rule == KNOWN_URL_RULE);
        let admit = |reply| PolicyMessage::Admit {
            run: Arc::clone(run),
            call: Arc::clone(call),
            pass,
            reply,
        };
        let Some(admission) = self.actors.policy.ask(admit).await?? else { return Ok(None) };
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
        let class =
            named.chain(call.tool.reads_unlisted_files().then_some(clearance.in_reach)).max();
        run.privacy.expose(&run.log, class.unwrap_or_default());
        Ok(Some(admission))
    }

    /// Adds what `call` returned to the job's taint. The taint is on record before the result is.
    pub(super) async fn absorb_result(
        &self,
        call: &CheckedCall,
        admission: &Admission,
        result: &CallResult,
    ) -> Result<(), Halt> {
        let run = &self.run;
        if !run.privacy.clearance.credential_files.is_empty() {
            let run = Arc::clone(run);
            let learn = move || run.privacy.learn_changed_credentials(&run.log);
            tokio::task::spawn_blocking(learn).await.map_err(Halt::failed)??;
        }
        if call.tool.reads_unlisted_files() && has_run(result) {
            printed_files::learn(run, call, &result.text).await?;
        }
        let sources = if result.is_ok() { call.sources() } else { Vec::new() };
        let class = sources.iter().map(|path| run.privacy.clearance.classes.of(path)).max();
        run.privacy.expose(&run.log, class.unwrap_or_default());
        let delta = match call.origin() {
            _ if !has_run(result) => return Ok(()),
            ContentCategory::Web if !admission.tainted && result.is_ok() => {
                TaintDelta::page(&result.text)
            }
            origin if origin.is_untrusted() => {
                TaintDelta { untrusted: true, ..TaintDelta::default() }
            }
            _ => {
                match call.authored().filter(|_| result.is_ok() && call.restored.get().is_none()) {
                    Some(file) => TaintDelta::written(file),
                    None => return Ok(()),
                }
            }
        };
        let absorb =
            |reply| PolicyMessage::Absorb { run: Arc::clone(run), delta: delta.clone(), reply };
        self.actors.policy.ask(absorb).await?
    }
}

/// Whether the text may be the tool's, and not just Flyball's reason for a refusal.
pub(super) fn has_run(result: &CallResult) -> bool {
    !matches!(result.status, CallStatus::Denied | CallStatus::Invalid)
}

impl CheckedCall {
    /// How a resolved path is named in a result's provenance and among a secret's files.
    pub(super) fn name_of(&self, path: &std::path::Path) -> PathBuf {
        let inside = path.strip_prefix(self.tool.workspace.boundary().workspace());
        inside.unwrap_or(path).to_string_lossy().into_owned().into()
    }
}
