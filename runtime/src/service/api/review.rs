//! The routes that review a job: diff, undo, branch, replay and suggestion.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use flyball_actors::record::service::JobOrigin;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::bodies::{job_in, optional};
use super::jobs::Job as Shown;
use super::{ApiResult, Problem, SharedApi};
use crate::review::{Difference, Uncovered, Undo, Undone};
use crate::service::dispatcher::StartMode;

/// The most files, and the most bytes of patches, in one answer.
const MAX_DIFF: (usize, usize) = (1000, 2 << 20);
/// The most jobs whose records one suggestion reads.
const MAX_JOBS: usize = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct StepQuery {
    /// Only what this step changed.
    step: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Changes {
    /// The changed files, each with its `path` and `status`, and its `patch` while there is room
    /// for 2 MiB of those.
    #[schema(value_type = Vec<Object>)]
    files: Vec<Value>,
    /// How many files changed. At most 1,000 are listed.
    total: usize,
    /// The calls that could change files and ran while capture was off.
    uncaptured_calls: Vec<String>,
}

/// Shows what a job changed in its workspace. Files are given as they are, with any secrets in
/// them.
#[utoipa::path(get, path = "/api/v1/jobs/{id}/diff", tag = "review", operation_id = "show_diff", params(("id" = String, Path), StepQuery),
    responses((status = 200, description = "The files that changed.", body = Changes)))]
pub(super) async fn diff(
    State(api): SharedApi,
    Path(id): Path<String>,
    Query(StepQuery { step }): Query<StepQuery>,
) -> ApiResult<Changes> {
    api.job(&id).await?;
    api.within_ceiling(&id).await?;
    let _turn = api.long_read().await;
    let diff = api.supervisor.diff(&id, step).await?;
    let (mut files, mut room) = (Vec::new(), MAX_DIFF.1);
    for file in diff.files.iter().take(MAX_DIFF.0) {
        let mut shown = json!(file);
        if room > 0 && file.not_captured.is_none() {
            let patch = diff.patch(file).await?;
            (shown["added"], shown["removed"], shown["binary"]) =
                (patch.added.into(), patch.removed.into(), patch.binary.into());
            if !patch.binary && patch.text.len() <= room {
                room -= patch.text.len();
                shown["patch"] = patch.text.into();
            }
        }
        files.push(shown);
    }
    let uncaptured_calls = diff.uncaptured_calls.iter().map(ToString::to_string).collect();
    Ok(Json(Changes { files, total: diff.files.len(), uncaptured_calls }))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WayBack {
    /// Go back only to before this step.
    before_step: Option<u64>,
    /// Take back the last undo, instead of the job's changes.
    redo: bool,
    /// Replace also the files that have changed since.
    force: bool,
    /// Report what would happen, and change nothing.
    dry_run: bool,
}

/// Restores the files that a job changed. If one has changed since, it changes nothing and answers
/// 409.
#[utoipa::path(post, path = "/api/v1/jobs/{id}/undo", tag = "review", operation_id = "undo_job", params(("id" = String, Path)),
    request_body = Option<WayBack>,
    responses((status = 200, description = "What was `restored`, its `conflicts`, and what `remains`.", body = Object)))]
pub(super) async fn undo(
    State(api): SharedApi,
    Path(id): Path<String>,
    body: Bytes,
) -> ApiResult<Undone> {
    let WayBack { before_step, redo, force, dry_run } = optional(&body)?;
    api.job(&id).await?;
    api.within_ceiling(&id).await?;
    let _turn = api.long_read().await;
    Ok(Json(api.supervisor.undo(&id, Undo { before_step, redo, force, dry_run }).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fork {
    /// The first step that the new job does not take up.
    #[schema(minimum = 1)]
    before_step: u64,
    /// The message that the new job gets instead of that step.
    #[schema(min_length = 1)]
    text: String,
}

/// Starts a new job with this one's conversation up to a step. It changes no file: undo to that
/// step first.
#[utoipa::path(post, path = "/api/v1/jobs/{id}/branch", tag = "review", operation_id = "branch_job", params(("id" = String, Path)),
    request_body = Fork,
    responses((status = 201, description = "The new job.", body = Shown)))]
pub(super) async fn branch(
    State(api): SharedApi,
    Path(id): Path<String>,
    Json(Fork { before_step, text }): Json<Fork>,
) -> Result<(StatusCode, Json<Shown>), Problem> {
    api.job(&id).await?;
    api.within_ceiling(&id).await?;
    let job = api.dispatcher.stored(&id).await?;
    let how = StartMode::Branch { from: id, before_step, message: text.into() };
    let new = api.dispatcher.launch(job, JobOrigin::Api { digest: None }, how).await?;
    Ok((StatusCode::CREATED, Json(api.shown(&new).await?)))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Differences {
    /// The calls, each with its `call`, `tool`, `arguments`, `was`, `was_rule`, `now` and
    /// `now_rule`.
    #[schema(value_type = Vec<Object>)]
    items: Vec<Difference>,
}

/// Lists the calls that the `policy` and `sandbox` of a job file would decide otherwise. Nothing
/// runs.
#[utoipa::path(post, path = "/api/v1/jobs/{id}/replay", tag = "review", operation_id = "replay_job", params(("id" = String, Path)),
    request_body(content((Object = "application/json"), (String = "application/toml"))),
    responses((status = 200, description = "The calls, in their order.", body = Differences)))]
pub(super) async fn replay(
    State(api): SharedApi,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> ApiResult<Differences> {
    let (tried, job_rules) = (job_in(&headers, &body)?.settings, &api.dispatcher.job_rules);
    let is_ours = api.job(&id).await?.origin.is_some();
    let _turn = api.long_read().await;
    let mut job = api.supervisor.load(&id).await?;
    (job.settings.policy, job.settings.sandbox) = (tried.policy, tried.sandbox);
    // The ceiling applies here too, since planning a job looks at the paths that it names.
    job_rules.admit(&job.settings).map_err(Problem::above_ceiling)?;
    if is_ours {
        job_rules.shield(&mut job.settings.sandbox);
    }
    Ok(Json(Differences { items: api.supervisor.replay(&id, &job).await? }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct JobsQuery {
    /// The ids of at most 100 jobs, with commas between them.
    jobs: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Suggested {
    /// The `[policy]` and `[sandbox]` tables, ready to paste.
    toml: String,
    #[schema(value_type = Object)]
    policy: Value,
    #[schema(value_type = Object)]
    sandbox: Value,
    /// The calls that ran, and that would still ask or be denied, each with its `reason`.
    #[schema(value_type = Vec<Object>)]
    uncovered: Vec<Uncovered>,
    /// Further things to know before using the suggestion.
    notes: Vec<String>,
}

/// Gives the narrowest policy under which the calls that these jobs were allowed would need no
/// question.
#[utoipa::path(get, path = "/api/v1/suggestion", tag = "review", operation_id = "suggest_policy", params(JobsQuery),
    responses((status = 200, description = "The suggestion.", body = Suggested)))]
pub(super) async fn suggest(
    State(api): SharedApi,
    Query(JobsQuery { jobs }): Query<JobsQuery>,
) -> ApiResult<Suggested> {
    let ids: Vec<_> = jobs.split(',').collect();
    if ids.len() > MAX_JOBS {
        return Err(Problem::bad_request(format!("`jobs` must name at most {MAX_JOBS}")));
    }
    for id in &ids {
        api.job(id).await?;
    }
    let _turn = api.long_read().await;
    let it = api.supervisor.suggest(&ids).await?;
    let (toml, policy, sandbox) = (it.to_toml()?, json!(it.policy), json!(it.sandbox));
    Ok(Json(Suggested { toml, policy, sandbox, uncovered: it.uncovered, notes: it.notes }))
}
