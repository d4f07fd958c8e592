//! The routes under `/api/v1`. Each is declared once, for the router and for the OpenAPI document.

mod approvals;
mod audit;
mod bodies;
mod calls;
mod control;
mod conversations;
mod events;
mod files;
mod jobs;
mod overview;
mod review;
mod schedules;
mod spending;

use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use flyball_actors::journal::Journal;
use flyball_actors::store::rows::JobSummary;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;
use utoipa::PartialSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::dispatcher::{DispatchError, Dispatcher};
use super::http::Problem;
use super::settings::ServiceSettings;
use super::watch::JournalWatch;
use crate::error::Error;
use crate::supervisor::Supervisor;
use crate::telemetry::Prometheus;

const DOCUMENT: &str = "/api/v1/openapi.json";
/// How many requests may read a whole table or history at once. Further ones wait.
const LONG_READS: usize = 4;
const MAX_PAGE: usize = 500;

type ApiResult<T> = Result<Json<T>, Problem>;
type SharedApi = axum::extract::State<Arc<ApiState>>;

pub(super) struct ApiState {
    dispatcher: Arc<Dispatcher>,
    supervisor: Supervisor,
    settings: ServiceSettings,
    updates: Arc<JournalWatch>,
    metrics: Prometheus,
    closing: CancellationToken,
    long_reads: Semaphore,
}

impl ApiState {
    pub(super) fn new(
        dispatcher: &Arc<Dispatcher>,
        settings: &ServiceSettings,
        updates: Arc<JournalWatch>,
        metrics: Prometheus,
        closing: CancellationToken,
    ) -> Self {
        let (dispatcher, supervisor) = (Arc::clone(dispatcher), dispatcher.supervisor.clone());
        Self {
            dispatcher,
            supervisor,
            settings: settings.clone(),
            updates,
            metrics,
            closing,
            long_reads: Semaphore::new(LONG_READS),
        }
    }

    fn journal(&self) -> &Journal {
        self.supervisor.journal()
    }

    async fn job(&self, id: &str) -> Result<JobSummary, Problem> {
        Ok(self.journal().job(id).await?.ok_or_else(|| Error::NoSuchJob(id.into()))?)
    }

    async fn long_read(&self) -> Option<SemaphorePermit<'_>> {
        self.long_reads.acquire().await.ok()
    }
}

impl From<DispatchError> for Problem {
    fn from(refusal: DispatchError) -> Self {
        let (status, error) = match refusal {
            DispatchError::Job(error) => return error.into(),
            DispatchError::Draining => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
            DispatchError::QueueFull(_) => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
        };
        Self::new(status, error, refusal).retry_after(Duration::from_secs(5))
    }
}

fn page_size(limit: Option<usize>) -> Result<usize, Problem> {
    let limit = Some(limit.unwrap_or(100)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    limit.ok_or_else(|| Problem::bad_request(format!("`limit` must be from 1 to {MAX_PAGE}")))
}

pub(super) fn router(api: ApiState) -> Router {
    let (router, document) = OpenApiRouter::new()
        .routes(routes!(jobs::list, control::submit))
        .routes(routes!(jobs::show, conversations::delete))
        .routes(routes!(conversations::erase))
        .routes(routes!(calls::waiting))
        .routes(routes!(calls::reply))
        .routes(routes!(jobs::settings))
        .routes(routes!(review::diff))
        .routes(routes!(review::undo))
        .routes(routes!(review::branch))
        .routes(routes!(review::replay))
        .routes(routes!(review::suggest))
        .routes(routes!(control::cancel))
        .routes(routes!(control::resume))
        .routes(routes!(control::message, conversations::messages))
        .routes(routes!(events::stream))
        .routes(routes!(events::one))
        .routes(routes!(events::socket))
        .routes(routes!(approvals::open))
        .routes(routes!(approvals::request, approvals::answer))
        .routes(routes!(approvals::grants))
        .routes(routes!(approvals::revoke))
        .routes(routes!(audit::search))
        .routes(routes!(audit::verify))
        .routes(routes!(audit::transmissions))
        .routes(routes!(overview::status))
        .routes(routes!(files::list))
        .routes(routes!(files::run))
        .routes(routes!(schedules::list))
        .routes(routes!(schedules::run))
        .routes(routes!(schedules::pause))
        .routes(routes!(schedules::resume))
        .routes(routes!(spending::spending))
        .routes(routes!(overview::health))
        .routes(routes!(overview::metrics))
        .split_for_parts();
    let document = bytes::Bytes::from(completed(json!(document)).to_string());
    let serve = async move || ([(header::CONTENT_TYPE, "application/json")], document);
    router.route(DOCUMENT, get(serve)).with_state(Arc::new(api))
}

/// Adds what holds for every route, and the route of the document itself.
fn completed(mut document: Value) -> Value {
    let about = "Runs, watches and answers the jobs of one Flyball service.";
    document["info"] =
        json!({ "title": "Flyball", "version": env!("CARGO_PKG_VERSION"), "description": about });
    document["security"] = json!([{ "token": [] }]);
    document["components"]["securitySchemes"] =
        json!({ "token": { "type": "http", "scheme": "bearer" } });
    document["components"]["schemas"]["Problem"] = json!(Problem::schema());
    document["paths"]["/api/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]["schema"] = json!({
        "type": "object",
        "description": "The keys of a job file. A job with the built-in tools needs an absolute workspace.",
        "required": ["task", "model"],
        "properties": { "task": { "type": "string" }, "workspace": { "type": "string" }, "model": { "type": "object" } },
        "examples": [{ "task": "Summarise the notes.", "workspace": "/srv/notes", "model": { "provider": "ollama", "name": "qwen3" } }],
    });
    let found = json!({ "description": "This document.", "content": { "application/json": { "schema": { "type": "object" } } } });
    document["paths"][DOCUMENT] = json!({ "get": { "operationId": "openapi", "tags": ["service"], "responses": { "200": found } } });
    let problem =
        json!({ "application/json": { "schema": { "$ref": "#/components/schemas/Problem" } } });
    let paths = document["paths"].as_object_mut().into_iter().flat_map(|all| all.values_mut());
    for operation in paths.filter_map(Value::as_object_mut).flat_map(|all| all.values_mut()) {
        operation["responses"]["4XX"] =
            json!({ "description": "The request is refused.", "content": problem });
        operation["responses"]["503"] = json!({ "description": "The service is stopping or full, or its store fails.", "content": problem });
    }
    document
}
