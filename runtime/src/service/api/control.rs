//! Starting, ending and carrying on jobs.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use flyball_actors::record::ending::Status;
use flyball_actors::record::service::JobOrigin;
use flyball_policies::document::Fault;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::bodies::{job_in, optional};
use super::jobs::Job as Shown;
use super::{ApiResult, ApiState, Problem, SharedApi};
use crate::error::Error;
use crate::job::Job;
use crate::service::dispatcher::{DispatchError, StartMode};

const MAX_KEY_BYTES: usize = 255;

/// Starts a job, or queues it. It is on disk before the answer is given.
#[utoipa::path(post, path = "/api/v1/jobs", tag = "jobs", operation_id = "submit_job",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255,
        description = "Sending the same body with the same key again gives the same job."),
        ("id" = Option<String>, Query, nullable = false, description = "The job's id. By default it gets a random one."),
        ("input" = Option<Vec<String>>, Query, nullable = false, description = "`NAME=VALUE`, for one of the job's `[input.NAME]`.")),
    request_body(content((Object = "application/json"), (String = "application/toml"))),
    responses(
        (status = 201, description = "The new job.", body = Shown),
        (status = 200, description = "The job that this key has started before.", body = Shown)))]
pub(super) async fn submit(
    State(api): SharedApi,
    Query(query): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, Json<Shown>), Problem> {
    let mut job = submitted(job_in(&headers, &body)?, &query)?;
    let mut origin = JobOrigin::Api { digest: None };
    let id = headers.get("idempotency-key").map(|key| match key.len() {
        1..=MAX_KEY_BYTES => Ok(hex::encode(&Sha256::digest(key)[..12])),
        _ => Err(Problem::bad_request("`Idempotency-Key` must have from 1 to 255 bytes")),
    });
    let id = id.transpose()?.map(|made| job.id.clone().unwrap_or(made));
    if let Some(id) = &id {
        let digest =
            Sha256::new_with_prefix(json!(query).to_string()).chain_update(&body).finalize();
        (job, origin) = (job.id(id), JobOrigin::Api { digest: Some(hex::encode(digest)) });
        if let Some(earlier) = api.repeated(id, &origin).await? {
            return Ok((StatusCode::OK, Json(earlier)));
        }
    }
    api.dispatcher.job_rules.admit(&job.settings).map_err(Problem::above_ceiling)?;
    match (api.dispatcher.launch(job, origin.clone(), StartMode::Start).await, id) {
        (Ok(id), _) => Ok((StatusCode::CREATED, Json(api.shown(&id).await?))),
        (Err(DispatchError::Job(Error::IdInUse(_))), Some(id)) => {
            match api.repeated(&id, &origin).await? {
                Some(earlier) => Ok((StatusCode::OK, Json(earlier))),
                None => Err(Problem::conflict(
                    "a request with this `Idempotency-Key` is under way; send it again",
                )),
            }
        }
        (Err(refusal), _) => Err(refusal.into()),
    }
}

/// `job` with the inputs in `query`, unless it has a key that is not a client's to set.
fn submitted(mut job: Job, query: &[(String, String)]) -> Result<Job, Problem> {
    for (parameter, text) in query {
        if parameter == "id" {
            job = job.id(text);
            continue;
        }
        let given = text.split_once('=').filter(|_| parameter == "input");
        let (name, value) = given.ok_or_else(|| {
            Problem::bad_request("the query takes only `id` and `input=NAME=VALUE`")
        })?;
        job = job.input(name, value)?;
    }
    let settings = &job.settings;
    let (key, why) = if !settings.workspace.is_absolute()
        && (settings.uses_workspace() || settings.workspace.as_os_str() != ".")
    {
        ("workspace", "give an absolute path, since a submitted job has no file for it to start at")
    } else if settings.schedule.is_some() {
        ("schedule", "only a file in the service's folder can have one")
    } else if settings.copied_from.is_some() {
        ("copied_from", "is set by Flyball; give that folder as the `workspace`, with `fresh`")
    } else {
        return Ok(job);
    };
    Err(Fault::new(key, why).into())
}

impl ApiState {
    /// The job that an earlier request with the same key has started.
    async fn repeated(&self, id: &str, origin: &JobOrigin) -> Result<Option<Shown>, Problem> {
        match self.journal().job(id).await? {
            Some(earlier) if earlier.origin.as_ref() == Some(origin) => {
                self.shown(id).await.map(Some)
            }
            Some(_) => Err(Problem::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "key_reused",
                "this `Idempotency-Key` was used for another body or other inputs",
            )),
            None => Ok(None),
        }
    }

    /// Refuses a job above the ceiling, since whoever controls a job or reads its files has its
    /// rights.
    pub(super) async fn within_ceiling(&self, id: &str) -> Result<(), Problem> {
        if self.dispatcher.job_rules.has_ceiling() {
            let _turn = self.long_read().await;
            let job = self.supervisor.load(id).await?;
            self.dispatcher.job_rules.admit(&job.settings).map_err(Problem::above_ceiling)?;
        }
        Ok(())
    }

    async fn resume_or_fail(&self, id: &str, set: &[String], how: StartMode) -> ApiResult<Shown> {
        let origin = self.job(id).await?.origin.unwrap_or(JobOrigin::Api { digest: None });
        // The job is checked before the changes too. They could narrow a job whose history already
        // holds what the ceiling forbids.
        self.within_ceiling(id).await?;
        let job = self.dispatcher.stored(id).await?.set(set)?;
        self.dispatcher.job_rules.admit(&job.settings).map_err(Problem::above_ceiling)?;
        // A schedule's job is judged as the client's for this run.
        let origin = if set.is_empty() { origin } else { JobOrigin::Api { digest: None } };
        self.dispatcher.launch(job, origin, how).await?;
        self.shown(id).await.map(Json)
    }
}

/// Ends a job, whether it runs or waits. One that has finished is left as it is.
#[utoipa::path(post, path = "/api/v1/jobs/{id}/cancel", tag = "jobs", operation_id = "cancel_job", params(("id" = String, Path)),
    responses((status = 200, description = "The job as it now stands.", body = Shown)))]
pub(super) async fn cancel(State(api): SharedApi, Path(id): Path<String>) -> ApiResult<Shown> {
    let (supervisor, job) = (api.supervisor.clone(), api.job(&id).await?.id);
    // A client that leaves must not stop this half way.
    tokio::spawn(async move { supervisor.cancel(&job).await })
        .await
        .map_err(Problem::conflict)??;
    api.shown(&id).await.map(Json)
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Resumption {
    /// Settings to change, each as `KEY=VALUE`.
    #[schema(example = json!(["budget.max_turns=50"]))]
    set: Vec<String>,
}

/// Resumes a job that is not running. From then on the service manages it.
#[utoipa::path(post, path = "/api/v1/jobs/{id}/resume", tag = "jobs", operation_id = "resume_job", params(("id" = String, Path)),
    request_body = Option<Resumption>,
    responses((status = 200, description = "The job as it now stands.", body = Shown)))]
pub(super) async fn resume(
    State(api): SharedApi,
    Path(id): Path<String>,
    body: Bytes,
) -> ApiResult<Shown> {
    let Resumption { set } = optional(&body)?;
    let job = api.job(&id).await?;
    let ended = |how| Err(Problem::conflict(format!("the job {how}; send it a message to go on")));
    match job.status {
        Status::Running => Err(Error::Running(id).into()),
        Status::Completed => ended("has completed"),
        Status::Stopped if job.reason == "cancelled" => ended("was cancelled"),
        _ => api.resume_or_fail(&id, &set, StartMode::Resume).await,
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Words {
    #[schema(min_length = 1)]
    text: String,
    /// Keep the message for the job's next run, and start none for it.
    #[serde(default)]
    hold: bool,
}

/// Gives a job a message, which the model gets with its next request. A finished job starts a new
/// turn with it.
#[utoipa::path(post, path = "/api/v1/jobs/{id}/messages", tag = "jobs", operation_id = "send_message", params(("id" = String, Path)),
    request_body = Words,
    responses((status = 200, description = "The job as it now stands.", body = Shown)))]
pub(super) async fn message(
    State(api): SharedApi,
    Path(id): Path<String>,
    Json(words): Json<Words>,
) -> ApiResult<Shown> {
    if api.job(&id).await?.status.is_finished() && !words.hold {
        return api.resume_or_fail(&id, &[], StartMode::Send(words.text.into())).await;
    }
    api.within_ceiling(&id).await?;
    match api.supervisor.post(&id, words.text).await?.status {
        Status::Completed if !words.hold => api.resume_or_fail(&id, &[], StartMode::Resume).await,
        _ => api.shown(&id).await.map(Json),
    }
}
