//! A run's worker, started when it is first needed and replaced when it is lost.

use std::sync::Arc;

use flyball_policies::network::Domains;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Run, services};
use crate::record::Record;
use crate::sandbox::{CallLimits, Confinement, Finished, StartError, Task, Worker, WorkerLost};

pub(crate) enum WorkerFault {
    /// The task never began.
    NotStarted(StartError),
    /// The worker died, and the task may have run.
    Lost(WorkerLost),
}

/// Holds a run's worker once it has started. Dropping the slot kills the worker.
#[derive(Default)]
pub(crate) struct WorkerSlot(Mutex<Option<(Arc<Worker>, WorkerTasks)>>);

/// The tasks that attend a worker's services and background commands.
type WorkerTasks = Vec<AbortOnDropHandle<()>>;

impl WorkerSlot {
    pub(crate) async fn run(
        &self,
        run: &Arc<Run>,
        task: Task,
        limits: CallLimits,
        cancel: &CancellationToken,
    ) -> Result<Finished, WorkerFault> {
        let worker = self.worker(run).await.map_err(WorkerFault::NotStarted)?;
        let lost = match worker.run(task, limits, cancel, &|| run.clock.touch()).await {
            Ok(finished) => return Ok(finished),
            Err(lost) => lost,
        };
        if self.0.lock().await.take_if(|(present, _)| Arc::ptr_eq(present, &worker)).is_some() {
            worker.stop().await;
            run.log.append(Record::WorkerReplaced { cause: lost.to_string() });
        }
        Err(WorkerFault::Lost(lost))
    }

    /// Starts `task` as the background command `name`. Returns whether there was room for it.
    pub(crate) async fn start(
        &self,
        run: &Arc<Run>,
        name: String,
        task: Task,
        limits: CallLimits,
    ) -> Result<bool, WorkerFault> {
        let worker = self.worker(run).await.map_err(WorkerFault::NotStarted)?;
        let Some(work) = run.background.add(name, worker, task, limits) else { return Ok(false) };
        let mut work = Box::pin(work);
        // The first poll gives the command its hosts and starts it, which must come before any later call.
        if futures_util::FutureExt::now_or_never(&mut work).is_none()
            && let Some((_, tasks)) = &mut *self.0.lock().await
        {
            tasks.retain(|it| !it.is_finished());
            tasks.push(AbortOnDropHandle::new(tokio::spawn(work)));
        }
        Ok(true)
    }

    pub(crate) async fn narrow(&self, domains: &Domains) {
        self.0.lock().await.iter().for_each(|(worker, _)| worker.narrow(domains));
    }

    /// Kills the worker, and waits until all that it started is gone.
    pub(crate) async fn stop(&self) {
        let present = self.0.lock().await.take();
        if let Some((worker, monitors)) = present {
            drop(monitors);
            worker.stop().await;
        }
    }

    /// The worker, with the run's services ready in it.
    pub(crate) async fn worker(&self, run: &Arc<Run>) -> Result<Arc<Worker>, StartError> {
        let mut slot = self.0.lock().await;
        if let Some((worker, _)) = &*slot {
            return Ok(Arc::clone(worker));
        }
        let worker = Arc::new(start_worker(run, &run.config.confinement).await?);
        *slot = Some((Arc::clone(&worker), services::start(run, &worker).await?));
        Ok(worker)
    }
}

/// Starts a worker for the run. What its sandbox notices is audited.
pub(crate) async fn start_worker(
    run: &Arc<Run>,
    confinement: &Confinement,
) -> Result<Worker, StartError> {
    let audited = Arc::downgrade(run);
    let notices = Arc::new(move |notice| {
        if let Some(run) = audited.upgrade() {
            run.noticed(notice);
        }
    });
    let worker = Worker::start(&run.config.program.clone()?, confinement, notices).await?;
    if !worker.lost().is_empty() {
        run.log.append(Record::SandboxWeakened { lost: worker.lost().to_vec() });
    }
    Ok(worker)
}
