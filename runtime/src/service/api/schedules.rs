//! The schedules, and the controls on them.

use axum::Json;
use axum::extract::{Path, State};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ApiResult, ApiState, Problem, SharedApi};
use crate::service::schedule_control::ScheduleState;

#[derive(Serialize, ToSchema)]
pub(super) struct Schedules {
    /// The schedules, each with its `name`, `file`, `schedule`, `fault`, `last`, `last_job`,
    /// `last_status`, `next` and `paused`.
    #[schema(value_type = Vec<Object>)]
    items: Vec<ScheduleState>,
}

impl ApiState {
    async fn require_schedule(&self, name: &str) -> Result<(), Problem> {
        let missing = || Problem::not_found(format!("there is no schedule `{name}`"));
        self.journal().schedule(name).await?.map(drop).ok_or_else(missing)
    }

    /// Refuses a schedule above the ceiling, since a client would choose when the operator's job runs.
    async fn may_start_schedule(&self, name: &str) -> Result<(), Problem> {
        self.require_schedule(name).await?;
        if self.dispatcher.job_rules.has_ceiling() {
            self.dispatcher
                .job_rules
                .admit(&self.job_in_folder(name)?.settings)
                .map_err(Problem::above_ceiling)?;
        }
        Ok(())
    }
}

/// Lists the schedules with their last and next runs.
#[utoipa::path(get, path = "/api/v1/schedules", tag = "service", operation_id = "list_schedules",
    responses((status = 200, description = "The schedules.", body = Schedules)))]
pub(super) async fn list(State(api): SharedApi) -> ApiResult<Schedules> {
    Ok(Json(Schedules { items: api.supervisor.schedules().await? }))
}

/// Fires a schedule now, even if it is paused. `last.job` is the id that its job will have.
#[utoipa::path(post, path = "/api/v1/schedules/{name}/run", tag = "service", operation_id = "run_schedule", params(("name" = String, Path)),
    responses((status = 200, description = "The schedule as it now stands.", body = Object)))]
pub(super) async fn run(
    State(api): SharedApi,
    Path(name): Path<String>,
) -> ApiResult<ScheduleState> {
    api.may_start_schedule(&name).await?;
    Ok(Json(api.supervisor.run_schedule(&name).await?))
}

/// Keeps a schedule from firing until it is resumed, also after a restart.
#[utoipa::path(post, path = "/api/v1/schedules/{name}/pause", tag = "service", operation_id = "pause_schedule", params(("name" = String, Path)),
    responses((status = 200, description = "The schedule as it now stands.", body = Object)))]
pub(super) async fn pause(
    State(api): SharedApi,
    Path(name): Path<String>,
) -> ApiResult<ScheduleState> {
    api.require_schedule(&name).await?;
    Ok(Json(api.supervisor.pause_schedule(&name).await?))
}

/// Lets a paused schedule fire again.
#[utoipa::path(post, path = "/api/v1/schedules/{name}/resume", tag = "service", operation_id = "resume_schedule", params(("name" = String, Path)),
    responses((status = 200, description = "The schedule as it now stands.", body = Object)))]
pub(super) async fn resume(
    State(api): SharedApi,
    Path(name): Path<String>,
) -> ApiResult<ScheduleState> {
    api.may_start_schedule(&name).await?;
    Ok(Json(api.supervisor.resume_schedule(&name).await?))
}
