//! The audit trail, and the log of what was sent to models.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use flyball_actors::journal::{AuditError, AuditFilter, Broken, Verified};
use flyball_actors::record::AuditLevel;
use flyball_actors::record::entry::AuditEntry;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{ApiResult, Problem, SharedApi, page_size};
use crate::Transmission;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditQuery {
    /// Only the entries of this job.
    job: Option<String>,
    /// Only the entries of this level or a higher one.
    #[param(value_type = Option<String>, pattern = "^(debug|info|warning|error|critical)$")]
    level: Option<AuditLevel>,
    /// Only the entries of these types, with commas between them.
    #[serde(rename = "type")]
    kinds: Option<String>,
    /// Only the entries about this tool.
    tool: Option<String>,
    /// Only the entries about a tool with this label.
    label: Option<String>,
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// Only the entries whose type, job and data together hold each of these words, in any letter case.
    q: Option<String>,
    /// The `newest` of an earlier answer, to get only the entries that have come since.
    after: Option<u64>,
    /// The `next` value of the previous page.
    cursor: Option<u64>,
    #[param(minimum = 1, maximum = 500, default = 100)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Entries {
    /// The entries, each with its `id`, `time`, `job`, `seq`, `level`, `source`, `correlation`,
    /// `type`, `data` and `hash`.
    #[schema(value_type = Vec<Object>)]
    items: Vec<AuditEntry>,
    /// The `cursor` of the next page. A page of a rare match can be short or empty, and still have
    /// one.
    next: Option<u64>,
    /// The place of the last entry that this page can have.
    newest: u64,
}

fn holds(value: &Value, words: &str) -> bool {
    match value {
        Value::String(text) => text.to_lowercase().contains(words),
        Value::Number(number) => number.to_string() == words,
        Value::Array(items) => items.iter().any(|it| holds(it, words)),
        Value::Object(all) => all.values().any(|it| holds(it, words)),
        _ => false,
    }
}

/// Searches the audit trail, newest first.
#[utoipa::path(get, path = "/api/v1/audit", tag = "audit", operation_id = "search_audit", params(AuditQuery),
    responses((status = 200, description = "A page of entries.", body = Entries)))]
pub(super) async fn search(
    State(api): SharedApi,
    Query(wanted): Query<AuditQuery>,
) -> ApiResult<Entries> {
    let AuditQuery { job, level, kinds, tool, label, since, until, q, after, cursor, limit } =
        wanted;
    let (limit, words, mut filter) =
        (page_size(limit)?, q.unwrap_or_default().to_lowercase(), AuditFilter::default());
    filter.kinds = kinds.iter().flat_map(|it| it.split(',')).map(str::to_owned).collect();
    (filter.job, filter.level, filter.tool) = (job.filter(|job| !job.is_empty()), level, tool);
    (filter.label, filter.since, filter.until) = (label, since, until);
    let matches = |entry: &AuditEntry| {
        words.split_whitespace().all(|words| {
            [&entry.kind, &entry.correlation].iter().any(|it| it.to_lowercase().contains(words))
                || holds(&entry.data, words)
        })
    };
    let _turn = api.long_read().await;
    api.journal().sync().await?;
    let newest = api
        .journal()
        .end(filter.job.as_deref())
        .await?
        .min(cursor.unwrap_or(u64::MAX).saturating_sub(1));
    let places = after.unwrap_or(0).saturating_add(1)..newest + 1;
    let (items, next) = api.journal().entries_before(&filter, matches, places, limit).await?;
    Ok(Json(Entries { items, next, newest }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct VerifyQuery {
    /// The `head` of an earlier check, which the trail must still lead through.
    head: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Chain {
    intact: bool,
    /// If the trail is intact, its `entries`, `jobs`, `pruned_jobs`, `last_id` and `head`.
    #[schema(value_type = Option<Object>)]
    verified: Option<Verified>,
    /// If the trail is broken, the `flaw`, the `entry` and the `detail`.
    #[schema(value_type = Option<Object>)]
    broken: Option<Broken>,
}

/// Checks the hash chains of the whole store.
#[utoipa::path(post, path = "/api/v1/audit/verify", tag = "audit", operation_id = "verify_audit", params(VerifyQuery),
    responses((status = 200, description = "The state of the chains.", body = Chain)))]
pub(super) async fn verify(
    State(api): SharedApi,
    Query(known): Query<VerifyQuery>,
) -> ApiResult<Chain> {
    let _turn = api.long_read().await;
    match api.supervisor.verify(known.head.as_deref()).await {
        Ok(verified) => Ok(Json(Chain { intact: true, verified: Some(verified), broken: None })),
        Err(AuditError::Broken(broken)) => {
            Ok(Json(Chain { intact: false, verified: None, broken: Some(broken) }))
        }
        Err(error) => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "store", error)),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Sent {
    /// Only the requests of this job.
    job: Option<String>,
    /// The `next` value of the previous page.
    cursor: Option<u64>,
    #[param(minimum = 1, maximum = 500, default = 100)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Transmissions {
    /// The requests, each as `flyball privacy log --json` prints it.
    #[schema(value_type = Vec<Object>)]
    items: Vec<Transmission>,
    /// The `cursor` of the next page, if there is one.
    next: Option<u64>,
}

/// Lists the requests that were made to models, or blocked, newest first.
#[utoipa::path(get, path = "/api/v1/transmissions", tag = "audit", operation_id = "list_transmissions", params(Sent),
    responses((status = 200, description = "A page of requests.", body = Transmissions)))]
pub(super) async fn transmissions(
    State(api): SharedApi,
    Query(Sent { job, cursor, limit }): Query<Sent>,
) -> ApiResult<Transmissions> {
    let limit = page_size(limit)?;
    if let Some(job) = &job {
        api.job(job).await?;
    }
    let _turn = api.long_read().await;
    let all = api.supervisor.transmissions(job.as_deref()).await?.into_iter().rev();
    let mut rest = all.filter(|it| cursor.is_none_or(|cursor| it.id < cursor));
    let items: Vec<_> = rest.by_ref().take(limit).collect();
    let next = rest.next().and(items.last()).map(|last| last.id);
    Ok(Json(Transmissions { items, next }))
}
