//! Starts a worker, on a system whose sandbox is known to hold.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Confinement, Notices, Program, SandboxLevel, StartError, Worker, diagnose, os};
use crate::record::protection::Protection;

/// Tries a confinement on this machine, so that a job can be refused before it starts.
///
/// Gives what would be lost under `allow_weaker`.
pub async fn check(
    program: &Program,
    confinement: &Confinement,
) -> Result<Vec<Protection>, StartError> {
    let trial = Confinement { is_trial: true, ..confinement.clone() };
    let worker = Worker::start(program, &trial, Arc::new(drop)).await?;
    // The trial worker exits by itself. Waiting for that would be slow, since the kernel must clear its namespaces.
    Ok(worker.lost().to_vec())
}

/// The highest level that this system has.
pub fn best_level() -> SandboxLevel {
    os::abilities().level
}

/// Whether a worker under `confinement` can tell undo of each change before it happens.
pub fn can_observe_changes(confinement: &Confinement) -> bool {
    os::can_observe_changes(confinement)
}

impl Worker {
    /// Starts `program` as a worker.
    pub async fn start(
        program: &Program,
        confinement: &Confinement,
        notices: Notices,
    ) -> Result<Self, StartError> {
        static PROVEN: OnceCell<()> = OnceCell::const_new();
        let abilities = os::abilities();
        if confinement.level > abilities.level {
            return Err(StartError::NoFullSandbox("this system has none".to_owned()));
        } else if confinement.level == SandboxLevel::Full && abilities.needs_proof {
            PROVEN.get_or_try_init(|| Box::pin(prove(program))).await?;
        }
        Self::start_beside(None, program, confinement.clone(), notices).await
    }
}

/// Tries every protection for real, and fails unless each holds.
async fn prove(program: &Program) -> Result<(), StartError> {
    let trials = diagnose(program, SandboxLevel::Full).await?.trials;
    let mut faults = trials.into_iter().filter_map(|it| Some((it.promise, it.fault?)));
    faults.next().map_or(Ok(()), |(promise, fault)| {
        Err(StartError::NoFullSandbox(format!(
            "it failed its trial that {promise} ({fault}); `flyball doctor` shows every trial"
        )))
    })
}
