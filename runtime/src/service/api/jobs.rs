//! Reading jobs.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use flyball_actors::journal::AuditFilter;
use flyball_actors::journal::workspace_history::WorkspaceHistory;
use flyball_actors::record::ending::{Halt, Status};
use flyball_actors::record::service::JobOrigin;
use flyball_actors::store::rows::JobSummary;
use flyball_policies::budget::Spent;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{ApiResult, ApiState, Problem, SharedApi, page_size};
use crate::supervisor::owner::OwnerView;
use crate::supervisor::stored;

/// A job at a glance.
#[derive(Serialize, ToSchema)]
pub(super) struct Job {
    id: String,
    name: String,
    /// The job's user or tenant.
    scope: Option<String>,
    workspace: String,
    /// `running`, `parked`, `interrupted`, `completed`, `failed` or `stopped`.
    #[schema(value_type = String)]
    status: Status,
    /// Why the job's last run ended. A job that waits for a slot is parked as `queued`.
    reason: String,
    /// What happened and what to do, in sentences. It is empty where `reason` is.
    explanation: String,
    /// Whether one of the job's calls waits for an approval, while the job runs or is parked.
    asking: bool,
    /// Whether one of the job's calls waits for a reply.
    waiting: bool,
    /// Where the job came from: its `kind` is `api` or `schedule`. A job that is not the service's
    /// has none.
    #[schema(value_type = Option<Object>)]
    origin: Option<JobOrigin>,
    #[schema(value_type = String, format = DateTime)]
    started: Timestamp,
    /// When the job's status last changed.
    #[schema(value_type = String, format = DateTime)]
    updated: Timestamp,
    /// When the job resumes, if it is parked until a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    resume_at: Option<Timestamp>,
    /// The job's turns, steps, calls, tokens, cost and running time.
    #[schema(value_type = Object)]
    spent: Spent,
    /// The model's last text when the job's last run ended. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<String>,
    /// Whether the job's changes are undone, so that it cannot go on. Lists leave it out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    undone: bool,
}

impl ApiState {
    async fn glance(&self, mut job: JobSummary) -> Result<Job, Problem> {
        let asking = !job.status.is_finished()
            && !self.journal().open_index(Some(&job.id)).await?.is_empty();
        let waiting = !job.status.is_finished()
            && !self.supervisor.waiting_calls(Some(&job.id)).await?.is_empty();
        // A run that ends just now has no answer, and its row is a moment behind.
        if let Some(control) = self.supervisor.control(&job.id)
            && let Ok(spent) = control.spent().await
        {
            job.spent = spent;
        }
        let JobSummary { id, name, scope, status, reason, origin, started, updated, spent, .. } =
            job;
        let workspace = job.workspace.to_string_lossy().into_owned();
        Ok(Job {
            id,
            asking,
            waiting,
            name,
            scope,
            workspace,
            status,
            reason,
            origin,
            started,
            updated,
            spent,
            resume_at: job.resume_at,
            explanation: job.explanation,
            output: None,
            undone: false,
        })
    }

    pub(super) async fn shown(&self, id: &str) -> Result<Job, Problem> {
        let mut job = self.glance(self.job(id).await?).await?;
        if job.status != Status::Running && job.reason != "crashed" {
            let filter = of_job(id, &["job_ended"]);
            let (ended, _) =
                self.journal().entries_before(&filter, |it| !it.is_note(), 0..u64::MAX, 1).await?;
            job.undone =
                self.is_undone(id, &job.reason, ended.first().map_or(0, |it| it.seq)).await?;
            job.output = ended.first().and_then(|it| it.data["output"].as_str()).map(str::to_owned);
            if let Some(output) = &mut job.output {
                OwnerView::new(self.journal(), id).restore(output).await?;
            }
        } else if self.supervisor.control(id).is_none() {
            let _turn = self.long_read().await;
            job.spent = self.supervisor.job(id).await?.spent;
        }
        Ok(job)
    }

    /// Whether a job is undone, whose last run has `ended` with that entry.
    async fn is_undone(&self, id: &str, reason: &str, ended: u64) -> Result<bool, Problem> {
        // An undone job cannot run, so only a cancel can end it once more.
        let places = if reason == Halt::CANCELLED { 0 } else { ended }..u64::MAX;
        let (undos, _) = self
            .journal()
            .entries_before(&of_job(id, &["undo_started"]), |_| true, places, 1)
            .await?;
        if undos.is_empty() {
            return Ok(false);
        }
        let _turn = self.long_read().await;
        Ok(WorkspaceHistory::of(&stored::past(self.journal(), id).await?).is_undone())
    }
}

fn of_job(id: &str, kinds: &[&str]) -> AuditFilter {
    let mut filter = AuditFilter::default();
    (filter.job, filter.kinds) = (Some(id.into()), kinds.iter().map(|&it| it.into()).collect());
    filter
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct JobListQuery {
    /// Only the jobs with this status.
    #[param(value_type = Option<String>, pattern = "^(running|parked|interrupted|completed|failed|stopped)$")]
    status: Option<Status>,
    /// Only the jobs that were cancelled, or only the others.
    cancelled: Option<bool>,
    /// Only the jobs whose id or name holds this, in any letter case.
    q: Option<String>,
    /// Only the jobs of this user or tenant.
    scope: Option<String>,
    /// The `next` value of the previous page.
    #[param(pattern = "^[0-9]{1,19}_")]
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 500, default = 100)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Jobs {
    items: Vec<Job>,
    /// The `cursor` of the next page, if there is one.
    next: Option<String>,
    /// How many of all jobs, or of the scope's, have each status.
    counts: BTreeMap<String, u64>,
    /// How many of the `stopped` ones were cancelled.
    cancelled: u64,
}

/// Lists the jobs, newest first.
#[utoipa::path(get, path = "/api/v1/jobs", tag = "jobs", operation_id = "list_jobs", params(JobListQuery),
    responses((status = 200, description = "A page of jobs.", body = Jobs)))]
pub(super) async fn list(
    State(api): SharedApi,
    Query(wanted): Query<JobListQuery>,
) -> ApiResult<Jobs> {
    fn place(job: &JobSummary) -> (i128, &str) {
        (job.started.as_nanosecond(), &job.id)
    }
    let limit = page_size(wanted.limit)?;
    let before = wanted.cursor.as_deref().map(|cursor| {
        let parsed = cursor.split_once('_').and_then(|(time, id)| Some((time.parse().ok()?, id)));
        parsed.ok_or_else(|| Problem::bad_request("`cursor` must be the `next` of a page"))
    });
    let (before, words) = (before.transpose()?, wanted.q.as_deref().map(str::to_lowercase));
    let _turn = api.long_read().await;
    let (mut page, mut counts, mut cancelled) = (Vec::new(), BTreeMap::new(), 0);
    let mut keep = |job: JobSummary| {
        if wanted.scope.is_some() && wanted.scope != job.scope {
            return;
        }
        *counts.entry(job.status.to_string()).or_default() += 1;
        let is_cancelled = job.status == Status::Stopped && job.reason == Halt::CANCELLED;
        cancelled += u64::from(is_cancelled);
        let holds = |words| [&job.id, &job.name].iter().any(|it| it.to_lowercase().contains(words));
        if wanted.status.is_none_or(|status| status == job.status)
            && wanted.cancelled.is_none_or(|it| it == is_cancelled)
            && before.is_none_or(|before| place(&job) < before)
            && words.as_deref().is_none_or(holds)
        {
            page.insert(page.partition_point(|it| place(it) > place(&job)), job);
            page.truncate(limit + 1);
        }
    };
    api.journal().each_job(&mut keep).await?;
    let has_more = page.len() > limit;
    page.truncate(limit);
    let next = page.last().filter(|_| has_more).map(place).map(|(time, id)| format!("{time}_{id}"));
    let mut items = Vec::new();
    for job in page {
        items.push(api.glance(job).await?);
    }
    Ok(Json(Jobs { items, next, counts, cancelled }))
}

/// Shows one job.
#[utoipa::path(get, path = "/api/v1/jobs/{id}", tag = "jobs", operation_id = "show_job", params(("id" = String, Path)),
    responses((status = 200, description = "The job.", body = Job)))]
pub(super) async fn show(State(api): SharedApi, Path(id): Path<String>) -> ApiResult<Job> {
    api.shown(&id).await.map(Json)
}

/// Gives the settings of a job's last run, as the audit trail has them.
#[utoipa::path(get, path = "/api/v1/jobs/{id}/settings", tag = "jobs", operation_id = "show_settings", params(("id" = String, Path)),
    responses((status = 200, description = "The keys of a job file.", body = Object)))]
pub(super) async fn settings(State(api): SharedApi, Path(id): Path<String>) -> ApiResult<Value> {
    api.job(&id).await?;
    let _turn = api.long_read().await;
    let (mut runs, mut settings) =
        (api.journal().trail(of_job(&id, &["job_started", "job_resumed"])), json!({}));
    while let Some(mut run) = runs.next().await? {
        if !run.is_note() && run.data["settings"].is_object() {
            settings = run.data["settings"].take();
        }
    }
    Ok(Json(settings))
}
