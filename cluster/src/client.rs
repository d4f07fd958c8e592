//! The client by which commands submit, read, answer and cancel a cluster's jobs. Reading and answering need no
//! worker.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flyball::cluster::{Submission, Trace};
use flyball::{
    Answer, ApprovalRequest, Decided, Error, Fault, Job, JobSummary, Remembered, Status,
    StoreError, Supervisor,
};
use flyball_actors::record::ending::Halt;
use futures_util::{StreamExt, stream};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest};
use temporalio_common::protos::temporal::api::workflow::v1::WorkflowExecutionInfo;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    RequestCancelWorkflowExecutionRequest, StartWorkflowExecutionRequest,
};

use crate::answers::Answers;
use crate::envelope::token;
use crate::messages::{
    JOB, JobName, RECORD, REQUESTING_JOB, SUMMARY, UNSTARTED, WAKE, WorkflowInput, requests,
};
use crate::replica;
use crate::temporal::{Described, Options, Temporal, input, is_open, latest, memo, noted, unless};

/// A job's settings travel in one payload, which must stay under 2 MB even when it is encrypted or quoted.
const MAX_SETTINGS_BYTES: usize = 900 << 10;
const READ_TOGETHER: usize = 16;
const HEED_WITHIN: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Pairs each job's id with what was read of the job, or with the error from reading it.
pub type ByJob<T> = Vec<(String, Result<T, Error>)>;

/// The jobs of one task queue. Cheap to clone.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) temporal: Arc<Temporal>,
    pub(crate) answers: Arc<Answers>,
}

impl Cluster {
    pub async fn connect(options: Options) -> Result<Self, Error> {
        let temporal = Arc::new(Temporal::connect(options).await.map_err(Error::Unfit)?);
        Ok(Self { answers: Arc::new(Answers::new(Arc::clone(&temporal))), temporal })
    }

    pub fn address(&self) -> &str {
        &self.temporal.address
    }

    pub fn queue(&self) -> &str {
        &self.temporal.queue
    }

    /// Puts a job into the queue, and gives its id.
    pub async fn submit(&self, job: &Job) -> Result<String, Error> {
        let start = self.starting(job, Trace::current())?;
        let id = start.workflow_id.clone();
        if self.temporal.start(start).await? { Ok(id) } else { Err(Error::IdInUse(id)) }
    }

    pub(crate) fn starting(
        &self,
        job: &Job,
        trace: Option<Trace>,
    ) -> Result<StartWorkflowExecutionRequest, Error> {
        let Submission { id, settings, is_private, summary } = Submission::of(job)?;
        let (key, settings) = (&self.temporal.key, settings.to_string());
        if settings.len() > MAX_SETTINGS_BYTES {
            let why =
                "a job for a cluster may have 900 KiB; put long text in a file of its workspace";
            return Err(Fault::new("task", why).into());
        }
        let settings = key.wrap(settings, is_private).map_err(|it| Error::Unfit(it.to_string()))?;
        Ok(StartWorkflowExecutionRequest {
            input: input(&WorkflowInput { settings: Some(settings), trace })?,
            memo: memo(SUMMARY, &key.pack(&summary, is_private)?)?,
            ..self.temporal.starting(JOB, &id)?
        })
    }

    /// Opens a Supervisor whose store holds this one job and follows its progress. The caller must shut it down.
    pub async fn open(&self, id: &str) -> Result<Supervisor, Error> {
        self.open_described(id, &self.describe(id).await?.info).await
    }

    async fn open_described(
        &self,
        id: &str,
        info: &WorkflowExecutionInfo,
    ) -> Result<Supervisor, Error> {
        let name = JobName { id: id.into(), first_run: info.first_run_id.clone() };
        Ok(replica::open(&self.temporal, &self.answers, &name, None).await?.supervisor)
    }

    pub(crate) async fn describe(&self, id: &str) -> Result<Described, Error> {
        let is_job = |it: &Described| it.info.r#type.as_ref().is_some_and(|it| it.name == JOB);
        match self.temporal.describe(id).await?.filter(is_job) {
            Some(found) if found.info.task_queue == self.temporal.queue => Ok(found),
            Some(Described { info, .. }) => {
                Err(Error::Unfit(format!("the job `{id}` is in the queue `{}`", info.task_queue)))
            }
            None => Err(Error::NoSuchJob(id.into())),
        }
    }

    /// The ids of the jobs that Temporal still has, oldest first.
    pub async fn ids(&self) -> Result<Vec<String>, Error> {
        Ok(self.list().await?.into_iter().map(|(id, _)| id).collect())
    }

    async fn list(&self) -> Result<Vec<(String, WorkflowExecutionInfo)>, Error> {
        let mut all = self.temporal.list(JOB, "ExecutionStatus != 'ContinuedAsNew'").await?;
        all.sort_by_key(|it| it.start_time.map(|time| (time.seconds, time.nanos)));
        let named = all.into_iter().filter_map(|it| Some((it.execution.clone()?.workflow_id, it)));
        let mut seen = BTreeSet::new();
        Ok(named.filter(|(id, _)| seen.insert(id.clone())).collect())
    }

    /// The summary of each job that Temporal still has.
    pub async fn jobs(&self) -> Result<ByJob<JobSummary>, Error> {
        let read = async |(id, info): (String, WorkflowExecutionInfo)| {
            let job = match self.noted(&id, &info) {
                Ok(job) if job.status.is_finished() => Ok(job),
                _ => self.job(&id).await,
            };
            (id, job)
        };
        Ok(stream::iter(self.list().await?).map(read).buffered(READ_TOGETHER).collect().await)
    }

    pub async fn job(&self, id: &str) -> Result<JobSummary, Error> {
        let info = self.describe(id).await?.info;
        let mut job = self.noted(id, &info)?;
        if !job.status.is_finished() {
            let supervisor = self.open_described(id, &info).await?;
            match closing(&supervisor, supervisor.job(id).await).await {
                Err(Error::NoSuchJob(_)) => {}
                read => job = read?,
            }
        }
        if !job.status.is_finished() && !is_open(&info) {
            (job.status, job.reason) =
                (Status::Failed, "its workflow was ended in Temporal".into());
        }
        Ok(job)
    }

    /// Reads a job's summary from its workflow's memo.
    pub(crate) fn noted(
        &self,
        id: &str,
        info: &WorkflowExecutionInfo,
    ) -> Result<JobSummary, Error> {
        let key = &self.temporal.key;
        let summary = noted(info, SUMMARY)?.ok_or_else(|| Error::NoSuchJob(id.into()))?;
        let mut job: JobSummary = key.unpack(summary)?;
        if job.id != id {
            // All the jobs of a schedule share one memo, so the start time comes from the workflow.
            let started = info.start_time.and_then(|time| SystemTime::try_from(time).ok());
            job.started = started.and_then(|it| it.try_into().ok()).unwrap_or(job.started);
            (job.id, job.updated) = (id.into(), job.started);
        }
        if let Some(halt) = noted(info, UNSTARTED)? {
            Halt { status: job.status, reason: job.reason, .. } = key.unpack(halt)?;
        }
        Ok(job)
    }

    /// Cancels a job, and returns its summary afterwards. The cancellation takes effect only when a worker acts
    /// on it.
    pub async fn cancel(&self, id: &str) -> Result<JobSummary, Error> {
        self.describe(id).await?;
        let request = RequestCancelWorkflowExecutionRequest {
            namespace: self.temporal.namespace.clone(),
            workflow_execution: latest(id),
            request_id: token()?,
            ..Default::default()
        };
        let mut client = self.temporal.client.clone();
        unless(
            Code::NotFound,
            client.request_cancel_workflow_execution(request.into_request()).await,
        )?;
        let heeded = async {
            while is_open(&self.describe(id).await?.info) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            self.job(id).await
        };
        let late = format!("no worker has ended `{id}` yet; the first that can will do so");
        tokio::time::timeout(HEED_WITHIN, heeded).await.map_err(|_| StoreError::Down(late))?
    }

    /// The open approval requests.
    pub async fn approvals(&self) -> Result<ByJob<Vec<ApprovalRequest>>, Error> {
        self.of_requesting_jobs(false, async |it| it.approvals().await).await
    }

    /// The last `limit` approval requests of each job that have ended.
    pub async fn decisions(
        &self,
        tool: Option<&str>,
        limit: usize,
    ) -> Result<ByJob<Vec<Decided>>, Error> {
        self.of_requesting_jobs(true, async |it| it.decisions(tool, limit).await).await
    }

    /// Reads each job that has an open approval request, or with `ended`, each that has had one.
    async fn of_requesting_jobs<T>(
        &self,
        ended: bool,
        read: impl AsyncFn(&Supervisor) -> Result<T, Error>,
    ) -> Result<ByJob<T>, Error> {
        let (start, is) = (requests(&self.temporal.queue), if ended { "!=" } else { "=" });
        let condition =
            format!("WorkflowId STARTS_WITH '{start}' AND ExecutionStatus {is} 'Running'");
        let mut jobs = BTreeSet::new();
        for record in self.temporal.list(RECORD, &condition).await? {
            jobs.extend(noted::<String>(&record, REQUESTING_JOB)?);
        }
        let read = async |id: String| match self.open(&id).await {
            Ok(supervisor) => (id, closing(&supervisor, read(&supervisor).await).await),
            Err(error) => (id, Err(error)),
        };
        Ok(stream::iter(jobs).map(read).buffered(READ_TOGETHER).collect().await)
    }

    /// Answers an approval request, and wakes its job. The first answer wins.
    pub async fn answer(&self, request: &str, answer: Answer) -> Result<ApprovalRequest, Error> {
        let record = self.temporal.describe(&(requests(&self.temporal.queue) + request)).await?;
        let job = record.map(|it| noted::<String>(&it.info, REQUESTING_JOB)).transpose()?.flatten();
        let job =
            job.ok_or_else(|| Error::NotOpen(format!("there is no approval request `{request}`")))?;
        let supervisor = self.open(&job).await?;
        let answered = supervisor.answer(request, answer).await;
        // The job is woken even after an error: the answer may have been stored, or an earlier answer may have
        // failed to wake it.
        let woken = self.temporal.signal(&job, WAKE, None).await;
        closing(&supervisor, answered).await.and_then(|request| Ok(woken.map(|_| request)?))
    }

    /// The answers that hold for later calls, oldest first.
    pub async fn remembered(&self) -> Result<Vec<Remembered>, Error> {
        let known = self.answers.watch().await?.borrow().clone();
        let answers = known.values().flatten().map(|answer| serde_json::from_str(answer));
        let mut answers: Vec<Remembered> =
            answers.collect::<Result<_, _>>().map_err(StoreError::from)?;
        answers.sort_by_key(|answer| answer.since);
        Ok(answers)
    }

    /// Forgets a remembered answer, and tells whether there was one.
    pub async fn revoke(&self, id: &str) -> Result<bool, Error> {
        let is_known = self.remembered().await?.iter().any(|answer| answer.id == id);
        if is_known {
            self.answers.change(&[(id.to_owned(), None)].into(), false).await?;
        }
        Ok(is_known)
    }
}

/// Shuts `supervisor` down, and then returns `outcome`.
async fn closing<T>(supervisor: &Supervisor, outcome: Result<T, Error>) -> Result<T, Error> {
    let closed = supervisor.shutdown().await;
    outcome.and_then(|value| closed.map(|()| value))
}
