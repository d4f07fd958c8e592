//! Reading a job's messages, and removing jobs.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use flyball_policies::document::Fault;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{ApiResult, ApiState, Problem, SharedApi, page_size};
use crate::supervisor::TranscriptEntry;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct MessagesQuery {
    /// The `next` value of the previous page, or the `id` of the last message that is known.
    cursor: Option<u64>,
    #[param(minimum = 1, maximum = 500, default = 100)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Messages {
    /// Each message has its `id`, `time`, `role` and `text`, and may have `by`, `calls` or `call`.
    #[schema(value_type = Vec<Object>)]
    items: Vec<TranscriptEntry>,
    /// The `cursor` of the next page, if there is one.
    next: Option<u64>,
}

/// Lists the messages of a job's conversation, oldest first.
#[utoipa::path(get, path = "/api/v1/jobs/{id}/messages", tag = "jobs", operation_id = "list_messages",
    params(("id" = String, Path), MessagesQuery),
    responses((status = 200, description = "A page of messages.", body = Messages)))]
pub(super) async fn messages(
    State(api): SharedApi,
    Path(id): Path<String>,
    Query(wanted): Query<MessagesQuery>,
) -> ApiResult<Messages> {
    let limit = page_size(wanted.limit)?;
    let _turn = api.long_read().await;
    let mut items = api.supervisor.transcript(&id, wanted.cursor.unwrap_or(0), limit + 1).await?;
    let next = (items.len() > limit).then(|| items[limit - 1].id);
    items.truncate(limit);
    Ok(Json(Messages { items, next }))
}

impl ApiState {
    fn may_remove(&self) -> Result<(), Problem> {
        let why =
            "removing a job's audit trail is above the service's ceiling; use `flyball erase`";
        match self.dispatcher.job_rules.has_ceiling() {
            true => Err(Problem::above_ceiling(Fault::new("", why))),
            false => Ok(()),
        }
    }
}

/// Cancels a job, and removes it with all that is stored of it.
#[utoipa::path(delete, path = "/api/v1/jobs/{id}", tag = "jobs", operation_id = "delete_job", params(("id" = String, Path)),
    responses((status = 204, description = "Its bytes are gone from the state folder.")))]
pub(super) async fn delete(
    State(api): SharedApi,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    api.may_remove()?;
    // A client that leaves must not stop this half way.
    tokio::spawn(async move { api.supervisor.delete(&id).await })
        .await
        .map_err(Problem::conflict)??;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub(super) struct Erased {
    /// The ids of the jobs that were removed.
    jobs: Vec<String>,
}

/// Cancels and removes all jobs of a user or tenant, with its remembered answers, windows and spending.
#[utoipa::path(delete, path = "/api/v1/scopes/{id}", tag = "jobs", operation_id = "erase_scope", params(("id" = String, Path)),
    responses((status = 200, description = "The scope's bytes are gone from the state folder.", body = Erased)))]
pub(super) async fn erase(State(api): SharedApi, Path(scope): Path<String>) -> ApiResult<Erased> {
    api.may_remove()?;
    let erased = tokio::spawn(async move { api.supervisor.erase(&scope).await }).await;
    Ok(Json(Erased { jobs: erased.map_err(Problem::conflict)?? }))
}
