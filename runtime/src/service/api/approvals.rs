//! Approval requests, and the answers that are remembered.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use flyball_actors::record::approval;
use flyball_actors::record::approval::{ApprovalRequest, Remembered};
use flyball_policies::document::Fault;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{ApiResult, Problem, SharedApi, page_size};

/// A question about one call.
#[derive(Serialize, ToSchema)]
pub(super) struct Approval {
    id: String,
    job: String,
    /// The call's step and position, such as `7.0`.
    call: String,
    tool: String,
    /// All of the call's arguments, as the model wrote them.
    arguments: Value,
    /// The most that the tool can do.
    side_effect: String,
    /// The rule that raised the question.
    reason: String,
    /// Who made the call: `model`, `program`, or a tool's name.
    caller: String,
    /// What the call would do, such as the diff of a file.
    preview: Option<String>,
    workspace: String,
    #[schema(value_type = String, format = DateTime)]
    opened: Timestamp,
}

impl From<ApprovalRequest> for Approval {
    fn from(request: ApprovalRequest) -> Self {
        let ApprovalRequest { id, job, tool, arguments, reason, caller, preview, opened, .. } =
            request;
        let (call, side_effect) = (request.call.to_string(), request.side_effect.to_string());
        let workspace = request.workspace.to_string_lossy().into_owned();
        Self {
            id,
            job,
            call,
            tool,
            arguments,
            side_effect,
            reason,
            caller,
            preview,
            workspace,
            opened,
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalsQuery {
    /// Only the requests of this job.
    job: Option<String>,
    /// The `next` value of the previous page.
    cursor: Option<u64>,
    #[param(minimum = 1, maximum = 500, default = 100)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Approvals {
    items: Vec<Approval>,
    /// The `cursor` of the next page, if there is one.
    next: Option<u64>,
    /// How many requests are open, on all pages.
    total: usize,
}

/// Lists the open requests, oldest first.
#[utoipa::path(get, path = "/api/v1/approvals", tag = "approvals", operation_id = "list_approvals", params(ApprovalsQuery),
    responses((status = 200, description = "A page of requests.", body = Approvals)))]
pub(super) async fn open(
    State(api): SharedApi,
    Query(wanted): Query<ApprovalsQuery>,
) -> ApiResult<Approvals> {
    let limit = page_size(wanted.limit)?;
    let _turn = api.long_read().await;
    let all = api.journal().open_index(wanted.job.as_deref()).await?;
    let rest = &all[all.partition_point(|it| it.entry <= wanted.cursor.unwrap_or(0))..];
    let mut items = Vec::new();
    for open in rest.iter().take(limit) {
        items.extend(api.journal().request(&open.id).await?.map(Approval::from));
    }
    let next = (rest.len() > limit).then(|| rest[limit - 1].entry);
    Ok(Json(Approvals { items, next, total: all.len() }))
}

/// Shows one request, open or not.
#[utoipa::path(get, path = "/api/v1/approvals/{id}", tag = "approvals", operation_id = "show_approval", params(("id" = String, Path)),
    responses((status = 200, description = "The request.", body = Approval)))]
pub(super) async fn request(State(api): SharedApi, Path(id): Path<String>) -> ApiResult<Approval> {
    let missing = || Problem::not_found(format!("there is no approval request `{id}`"));
    Ok(Json(api.journal().request(&id).await?.ok_or_else(missing)?.into()))
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Decision {
    Grant,
    Deny,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reply {
    decision: Decision,
    /// What the model is told of a denial.
    #[serde(default)]
    reason: String,
    /// Remembers the answer for that tool with those arguments, in that workspace and scope.
    #[serde(default)]
    always: bool,
    /// Remembers the answer for every call of that tool, in that workspace and scope.
    #[serde(default)]
    whole_tool: bool,
    /// With a grant, the arguments that the call runs with in the place of its own. They are judged again.
    #[schema(value_type = Option<Object>)]
    arguments: Option<Value>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Answered {
    id: String,
    job: String,
    decision: Decision,
}

/// Answers an open request. The first answer stands.
#[utoipa::path(post, path = "/api/v1/approvals/{id}", tag = "approvals", operation_id = "answer_approval", params(("id" = String, Path)),
    request_body = Reply,
    responses((status = 200, description = "The answer is on disk.", body = Answered)))]
pub(super) async fn answer(
    State(api): SharedApi,
    Path(id): Path<String>,
    Json(reply): Json<Reply>,
) -> ApiResult<Answered> {
    let Json(Approval { job, .. }) = request(State(api.clone()), Path(id.clone())).await?;
    let Reply { decision, reason, always, whole_tool, arguments } = reply;
    if arguments.is_some() && (decision == Decision::Deny || always || whole_tool) {
        return Err(Problem::bad_request(
            "`arguments` go only with a grant that is not remembered",
        ));
    }
    if decision == Decision::Grant
        && (always || whole_tool)
        && api.dispatcher.job_rules.has_ceiling()
    {
        let why = "is above the service's ceiling: a yes that is remembered is a grant; give it for this call alone";
        return Err(Problem::above_ceiling(Fault::new(
            if always { "always" } else { "whole_tool" },
            why,
        )));
    }
    let answer = match decision {
        Decision::Grant => {
            arguments.map_or_else(approval::Answer::grant, approval::Answer::grant_with)
        }
        Decision::Deny => approval::Answer::deny(reason),
    };
    let answer = match (whole_tool, always) {
        (true, _) => answer.always_for_tool(),
        (_, true) => answer.always(),
        _ => answer,
    };
    api.supervisor.answer(&id, answer).await?;
    Ok(Json(Answered { id, job, decision }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Grants {
    /// The remembered answers, each with its `id`, `decision`, `tool`, `arguments`, `workspace`,
    /// `scope` and `since`.
    #[schema(value_type = Vec<Object>)]
    items: Vec<Remembered>,
}

/// Lists the answers that hold for later calls, oldest first.
#[utoipa::path(get, path = "/api/v1/grants", tag = "approvals", operation_id = "list_grants",
    responses((status = 200, description = "The remembered answers.", body = Grants)))]
pub(super) async fn grants(State(api): SharedApi) -> ApiResult<Grants> {
    Ok(Json(Grants { items: api.supervisor.remembered().await? }))
}

/// Forgets a remembered answer.
#[utoipa::path(delete, path = "/api/v1/grants/{id}", tag = "approvals", operation_id = "revoke_grant", params(("id" = String, Path)),
    responses((status = 204, description = "It no longer holds.")))]
pub(super) async fn revoke(
    State(api): SharedApi,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    let is_denial = |it: &Remembered| it.id == id && it.decision == crate::Decision::Deny;
    if api.dispatcher.job_rules.has_ceiling()
        && api.supervisor.remembered().await?.iter().any(is_denial)
    {
        let why = "forgetting a denial is above the service's ceiling; use `flyball grants revoke`";
        return Err(Problem::above_ceiling(Fault::new("", why)));
    }
    match api.supervisor.revoke(&id).await? {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(Problem::not_found(format!("there is no remembered answer `{id}`"))),
    }
}
