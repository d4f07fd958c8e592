//! The right to run one call. Nothing else leads to a tool's code.

use std::sync::Arc;

use flyball_policies::boundary::arguments;
use flyball_policies::manifest::SideEffect;
use flyball_policies::verdict::{Decision, Verdict};

use crate::call::Subject;
use crate::ending::Halt;
use crate::record::Record;
use crate::run::{Run, WorkerSlot};
use crate::sandbox::Level;
use crate::tool::{Call, Context, Reentry};

/// Shows that a verdict allows the call, and is on record.
pub(crate) struct Allowed(());

impl Allowed {
    /// Records `verdict`, whatever it is.
    pub(crate) fn by(verdict: &Verdict, run: &Run, subject: &Subject) -> Option<Self> {
        run.log.append(Record::CallDecided { subject: subject.clone(), verdict: verdict.clone() });
        (verdict.decision == Decision::Allow).then_some(Self(()))
    }
}

/// It cannot be cloned, and running the call uses it up.
pub(crate) struct Permit {
    run: Arc<Run>,
    call: Arc<Call>,
    reentry: Arc<dyn Reentry>,
}

impl Permit {
    /// Records the intent. If the call may change anything, there is no permit until that is on disk.
    pub(crate) async fn issue(
        _: Allowed,
        run: &Arc<Run>,
        call: Arc<Call>,
        reentry: Arc<dyn Reentry>,
    ) -> Result<Self, Halt> {
        let (manifest, journal) = (call.tool.manifest(), run.log.journal());
        journal.ready().await?;
        run.check()?;
        let in_process = manifest.in_process || run.terms.confinement.level < Level::Process;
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

/// Where no kernel holds a tool in, what its free text names is all that can be seen of its reach.
fn warn_of_free_text(run: &Run, call: &Call) {
    let (tool, manifest, level) = (&call.tool, call.tool.manifest(), run.terms.confinement.level);
    // A file tool's text is a file's content.
    let reaches =
        manifest.side_effect != SideEffect::None && tool.tool.executor.path_use().is_none();
    if reaches && level != Level::None && (manifest.in_process || level < Level::Full) {
        let boundary = tool.workspace.boundary();
        for violation in arguments::warnings(manifest, &call.arguments, boundary, &tool.domains) {
            run.log.append(Record::BoundaryWarned { subject: call.subject.clone(), violation });
        }
    }
}
