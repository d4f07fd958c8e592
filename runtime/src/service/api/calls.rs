//! The calls that wait for a result from outside.

use axum::Json;
use axum::extract::{Path, Query, State};
use flyball_actors::record::outside::WaitingCall;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{ApiResult, SharedApi, page_size};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct CallsQuery {
    /// Only the calls of this job.
    job: Option<String>,
    /// The `next` value of the previous page.
    cursor: Option<u64>,
    #[param(minimum = 1, maximum = 500, default = 100)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct WaitingCalls {
    /// Each call has its `id`, `job`, `call`, `tool`, `arguments`, `scope` and `opened`, and may have an `output_schema`.
    #[schema(value_type = Vec<Object>)]
    items: Vec<WaitingCall>,
    /// The `cursor` of the next page, if there is one.
    next: Option<u64>,
    /// How many calls wait, on all pages.
    total: usize,
}

/// Lists the calls that wait for a reply, oldest first.
#[utoipa::path(get, path = "/api/v1/calls", tag = "calls", operation_id = "list_calls", params(CallsQuery),
    responses((status = 200, description = "A page of calls.", body = WaitingCalls)))]
pub(super) async fn waiting(
    State(api): SharedApi,
    Query(wanted): Query<CallsQuery>,
) -> ApiResult<WaitingCalls> {
    let limit = page_size(wanted.limit)?;
    let _turn = api.long_read().await;
    let all = api.journal().waiting_index(wanted.job.as_deref()).await?;
    let (rest, mut items) =
        (&all[all.partition_point(|it| *it <= wanted.cursor.unwrap_or(0))..], Vec::new());
    for entry in rest.iter().take(limit) {
        items.push(api.journal().waiting_at(*entry).await?);
    }
    Ok(Json(WaitingCalls {
        items,
        next: (rest.len() > limit).then(|| rest[limit - 1]),
        total: all.len(),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CallReply {
    /// The result. For a tool with an `output_schema`, it is JSON text that fits.
    text: String,
    /// Whether the call has failed, and `text` says why.
    #[serde(default)]
    error: bool,
}

/// Gives a waiting call its result. The first one stands, and the job goes on once all its calls have one.
#[utoipa::path(post, path = "/api/v1/calls/{id}", tag = "calls", operation_id = "reply_to_call", params(("id" = String, Path)),
    request_body = CallReply,
    responses((status = 200, description = "The call. Its result is on disk.", body = Object)))]
pub(super) async fn reply(
    State(api): SharedApi,
    Path(id): Path<String>,
    Json(reply): Json<CallReply>,
) -> ApiResult<Value> {
    if let Some((call, _)) = api.journal().outside_call(&id).await? {
        api.within_ceiling(&call.job).await?;
    }
    let call = match reply.error {
        true => api.supervisor.reply_error(&id, reply.text).await?,
        false => api.supervisor.reply(&id, reply.text).await?,
    };
    Ok(Json(serde_json::json!(call)))
}
