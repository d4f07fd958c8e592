//! The right to run one call. Nothing else leads to a tool's code.

use std::sync::Arc;

use flyball_policies::boundary::arguments;
use flyball_policies::manifest::SideEffect;
use flyball_policies::verdict::{Decision, Verdict};

use super::tool::{CheckedCall, Context, Reentry};
use crate::record::Record;
use crate::record::call::Subject;
use crate::record::ending::Halt;
use crate::run::{Run, WorkerSlot};
use crate::sandbox::SandboxLevel;

/// Proof that a verdict allows the call, and that the verdict is on record.
pub(crate) struct Allowed(());

impl Allowed {
    /// Records `verdict`, and returns the proof only if the verdict allows the call.
    pub(crate) fn by(verdict: &Verdict, run: &Run, subject: &Subject) -> Option<Self> {
        run.log.append(Record::CallDecided { subject: subject.clone(), verdict: verdict.clone() });
        (verdict.decision == Decision::Allow).then_some(Self(()))
    }
}

/// The right to run one call. It cannot be cloned, and running the call uses it up.
pub(crate) struct Permit {
    run: Arc<Run>,
    call: Arc<CheckedCall>,
    reentry: Arc<dyn Reentry>,
}

impl Permit {
    /// Records the intent. If the call may change anything, there is no permit until that is on disk.
    pub(crate) async fn issue(
        _: Allowed,
        run: &Arc<Run>,
        call: Arc<CheckedCall>,
        reentry: Arc<dyn Reentry>,
    ) -> Result<Self, Halt> {
        let (manifest, journal) = (call.tool.manifest(), run.log.journal());
        journal.ready().await?;
        run.check()?;
        let in_process =
            manifest.in_process || run.config.confinement.level < SandboxLevel::Process;
        warn_of_free_text(run, &call);
        run.log.append(Record::CallStarted { subject: call.subject.clone(), in_process });
        if manifest.side_effect.changes() {
            let synced = journal.sync().await.map_err(Halt::from).and_then(|()| run.check());
            synced.inspect_err(|_| {
                run.log.append(Record::CallPostponed { subject: call.subject.clone() });
            })?;
        }
        Ok(Self { run: Arc::clone(run), call, reentry })
    }

    pub(crate) fn run(&self) -> &Run {
        &self.run
    }

    pub(crate) fn into_context(self, workers: Arc<WorkerSlot>) -> Context {
        let Self { run, call, reentry } = self;
        Context { cancel: run.halting.child_token(), run, call, workers, reentry }
    }
}

/// Records a warning for each forbidden path or host in a call's free text. Where the kernel does
/// not confine a tool, that text is the only sign of what it will touch.
fn warn_of_free_text(run: &Run, call: &CheckedCall) {
    let (tool, manifest, level) = (&call.tool, call.tool.manifest(), run.config.confinement.level);
    // A file tool is exempt, since its text is only a file's content.
    let reaches =
        manifest.side_effect != SideEffect::None && tool.tool.executor.path_use().is_none();
    if reaches && level != SandboxLevel::None && (manifest.in_process || level < SandboxLevel::Full)
    {
        let boundary = tool.workspace.boundary();
        for violation in arguments::warnings(manifest, &call.arguments, boundary, &tool.domains) {
            run.log.append(Record::BoundaryWarned { subject: call.subject.clone(), violation });
        }
    }
}
