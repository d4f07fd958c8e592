//! How the service as a whole is doing.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{ApiResult, Problem, SharedApi};
use crate::service::dispatcher::DispatchError;
use crate::service::schedules::ScheduleState;
use crate::telemetry::Prometheus;

#[derive(Serialize, ToSchema)]
pub(super) struct Status {
    version: &'static str,
    running: usize,
    max_running: usize,
    queued: usize,
    max_queued: usize,
    open_approvals: usize,
    /// Whether the service is stopping.
    draining: bool,
    /// Whether the service has a ceiling.
    ceiling: bool,
    /// The id of the journal's last entry. While that stays the same, so do jobs and approvals.
    last_entry: u64,
}

/// Tells how busy the service is.
#[utoipa::path(get, path = "/api/v1/status", tag = "service", operation_id = "show_status",
    responses((status = 200, description = "The service's state.", body = Status)))]
pub(super) async fn status(State(api): SharedApi) -> ApiResult<Status> {
    let (running, queued) = api.dispatcher.load();
    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        running,
        max_running: api.settings.max_running,
        queued,
        max_queued: api.settings.max_queued,
        last_entry: api.journal().end(None).await?,
        open_approvals: api.journal().open_index(None).await?.len(),
        draining: api.dispatcher.is_draining(),
        ceiling: api.dispatcher.job_rules.has_ceiling(),
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Schedules {
    /// The schedules, each with its `name`, `file`, `schedule`, `fault`, `last`, `last_job`,
    /// `last_status` and `next`.
    #[schema(value_type = Vec<Object>)]
    items: Vec<ScheduleState>,
}

/// Lists the schedules with their last and next runs.
#[utoipa::path(get, path = "/api/v1/schedules", tag = "service", operation_id = "list_schedules",
    responses((status = 200, description = "The schedules.", body = Schedules)))]
pub(super) async fn schedules(State(api): SharedApi) -> ApiResult<Schedules> {
    Ok(Json(Schedules { items: api.supervisor.schedules().await? }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Since {
    /// The start of the period. By default, 30 days ago.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
}

/// What all jobs spent on models in a quarter of an hour.
#[derive(Serialize, ToSchema)]
struct Quarter {
    #[schema(value_type = String, format = DateTime)]
    start: Timestamp,
    requests: u64,
    input_tokens: u64,
    output_tokens: u64,
    cost_usd: f64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Spending {
    items: Vec<Quarter>,
}

/// Tells what was spent over time. Quarters of an hour with no request are left out.
#[utoipa::path(get, path = "/api/v1/spending", tag = "service", operation_id = "show_spending", params(Since),
    responses((status = 200, description = "The sums, oldest first.", body = Spending)))]
pub(super) async fn spending(
    State(api): SharedApi,
    Query(Since { since }): Query<Since>,
) -> ApiResult<Spending> {
    let since = since.unwrap_or_else(|| Timestamp::now() - SignedDuration::from_hours(30 * 24));
    let quarters = api.journal().spend_since(since).await?.into_iter().map(|(start, it)| Quarter {
        start,
        requests: it.requests,
        input_tokens: it.input_tokens,
        output_tokens: it.output_tokens,
        cost_usd: it.cost_usd,
    });
    Ok(Json(Spending { items: quarters.collect() }))
}

/// Tells whether the service takes jobs. It needs no token.
#[utoipa::path(get, path = "/healthz", tag = "service", operation_id = "health", security(()),
    responses((status = 200, description = "It does.", body = Object)))]
pub(super) async fn health(State(api): SharedApi) -> ApiResult<Value> {
    if api.dispatcher.is_draining() {
        return Err(DispatchError::Draining.into());
    }
    // Anyone may ask, so the cause is not given here.
    let failing = |_| Problem::from(crate::StoreError::Down("the store is failing".into()));
    api.journal().ready().await.map_err(failing)?;
    Ok(Json(json!({ "status": "ok" })))
}

/// Gives the metrics as Prometheus text.
#[utoipa::path(get, path = "/metrics", tag = "service", operation_id = "metrics",
    responses((status = 200, description = "The metrics.", body = String, content_type = "text/plain")))]
pub(super) async fn metrics(State(api): SharedApi) -> impl IntoResponse {
    let (_, queued) = api.dispatcher.load();
    metrics::describe_gauge!("flyball.service.queued_jobs", "Jobs that wait for a place.");
    metrics::gauge!("flyball.service.queued_jobs").set(queued as f64);
    ([(header::CONTENT_TYPE, Prometheus::CONTENT_TYPE)], api.metrics.render())
}
