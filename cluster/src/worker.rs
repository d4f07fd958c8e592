//! A worker: it takes jobs from the queue, and runs their workflows.

use std::path::PathBuf;
use std::time::Duration;

use flyball::cluster::WorkerRules;
use flyball::service::ServiceSettings;
use flyball::{Error, StoreError, Supervisor};
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::RuntimeOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio_util::sync::CancellationToken;

use crate::activity::{Activities, HEARTBEAT};
use crate::client::Cluster;
use crate::temporal::causes;
use crate::window::WindowFlow;
use crate::workflow::{JobFlow, RecordFlow};

/// How long a workflow task waits for the worker that ran it last, which may be dead, before another may take
/// it.
const STICKY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct ClusterWorker {
    jobs: temporalio_sdk::Worker,
    /// Workflows have a separate worker, since jobs that are being handed over still need their rate windows.
    workflows: temporalio_sdk::Worker,
    leaving: CancellationToken,
    _runtime: Runtime,
}

fn failure(error: impl std::error::Error + 'static) -> Error {
    StoreError::Down(format!("the worker failed: {}", causes(error))).into()
}

impl ClusterWorker {
    /// Makes a worker. `home` is the Supervisor of its state folder. The files in `secrets` are hidden from
    /// every job.
    pub fn new(
        Cluster { temporal, answers }: Cluster,
        home: &Supervisor,
        settings: &ServiceSettings,
        secrets: &[PathBuf],
        warn: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (client, queue) = (temporal.client.clone(), temporal.queue.clone());
        let leaving = CancellationToken::new();
        let activities = Activities {
            temporal,
            answers,
            home: home.clone(),
            rules: WorkerRules::new(settings, secrets)?,
            leaving: leaving.clone(),
            drain: settings.drain,
            warn: Box::new(warn),
        };
        // With heartbeats on, the SDK would report details of this machine to the server.
        let quiet = RuntimeOptions::builder().heartbeat_interval(None).build();
        let runtime =
            Runtime::from_current_tokio(quiet.map_err(StoreError::Down)?).map_err(failure)?;
        let slots = || FixedSizeSlotSupplier::new(settings.max_running);
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(slots())
            .workflow_task_slot_supplier(slots())
            .local_activity_task_slot_supplier(slots())
            .nexus_task_slot_supplier(slots());
        // Without a given build id, the SDK would hash the whole executable to make one.
        let version = || WorkerDeploymentOptions::from_build_id(env!("CARGO_PKG_VERSION").into());
        let jobs = WorkerOptions::new(&queue)
            .deployment_options(version())
            .register_activities(activities)
            .tuner(tuner.build())
            .max_cached_workflows(0)
            .max_heartbeat_throttle_interval(HEARTBEAT);
        let workflows = WorkerOptions::new(&queue)
            .deployment_options(version())
            .sticky_queue_schedule_to_start_timeout(STICKY_TIMEOUT)
            .register_workflow::<JobFlow>()
            .and_then(|it| it.register_workflow::<WindowFlow>()?.register_workflow::<RecordFlow>())
            .map_err(failure)?;
        let worker = |options| temporalio_sdk::Worker::new(&runtime, client.clone(), options);
        Ok(Self {
            jobs: worker(jobs.build()).map_err(failure)?,
            workflows: worker(workflows.build()).map_err(failure)?,
            leaving,
            _runtime: runtime,
        })
    }

    /// Works until `stop` ends, and then hands its jobs over.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (stop_jobs, stop_workflows) =
            (self.jobs.shutdown_handle(), self.workflows.shutdown_handle());
        let jobs = async { self.jobs.run().await.map(|()| stop_workflows()) };
        let stopping = async {
            stop.await;
            stop_jobs();
            self.leaving.cancel();
            Ok(())
        };
        tokio::try_join!(jobs, self.workflows.run(), stopping).map(drop).map_err(failure)
    }
}
