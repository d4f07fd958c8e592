//! How the service as a whole is doing.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{ApiResult, Problem, SharedApi};
use crate::service::dispatcher::DispatchError;
use crate::telemetry::Prometheus;

#[derive(Serialize, ToSchema)]
pub(super) struct Status {
    version: &'static str,
    running: usize,
    max_running: usize,
    queued: usize,
    max_queued: usize,
    open_approvals: usize,
    /// How many calls wait for a reply.
    waiting_calls: usize,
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
        waiting_calls: api.journal().waiting_index(None).await?.len(),
        draining: api.dispatcher.is_draining(),
        ceiling: api.dispatcher.job_rules.has_ceiling(),
    }))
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
