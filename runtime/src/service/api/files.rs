//! The job files in the service's folder, and jobs that are started from them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use flyball_actors::record::service::JobOrigin;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::bodies::optional;
use super::jobs::Job as Shown;
use super::{ApiResult, ApiState, Problem, SharedApi};
use crate::job::Job;
use crate::service::dispatcher::StartMode;
use crate::service::folder;
use crate::settings::Input;

#[derive(Default, Serialize, ToSchema)]
struct JobFile {
    /// The file's stem.
    name: String,
    task: String,
    /// The job's inputs by name, each with its default `value` if it has one, and `untrusted`.
    #[schema(value_type = Object)]
    inputs: BTreeMap<String, Input>,
    /// Why no job can be started from the file, which is broken or above the ceiling.
    fault: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct JobFiles {
    items: Vec<JobFile>,
}

impl ApiState {
    fn job_files(&self) -> Result<BTreeMap<String, PathBuf>, Problem> {
        let listed = self.dispatcher.job_rules.folder().map(folder::list).transpose();
        let unread = |error| {
            Problem::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "folder",
                format!("the job files were not read: {error}"),
            )
        };
        Ok(listed
            .map_err(unread)?
            .into_iter()
            .flatten()
            .map(|(name, (file, _))| (name, file))
            .collect())
    }

    /// The job in the folder's file `name`, without its schedule.
    pub(super) fn job_in_folder(&self, name: &str) -> Result<Job, Problem> {
        let missing = || Problem::not_found(format!("the service's folder has no `{name}.toml`"));
        let file = self.job_files()?.remove(name).ok_or_else(missing)?;
        let mut job = folder::read_if(name, &file, |_| true)?.ok_or_else(missing)?;
        job.settings.schedule = None;
        Ok(job)
    }
}

/// Lists the job files in the service's folder.
#[utoipa::path(get, path = "/api/v1/files", tag = "jobs", operation_id = "list_files",
    responses((status = 200, description = "The files, by name.", body = JobFiles)))]
pub(super) async fn list(State(api): SharedApi) -> ApiResult<JobFiles> {
    let _turn = api.long_read().await;
    let describe = |(name, file): (String, PathBuf)| {
        let read = folder::read_if(&name, &file, |_| true).map_err(|it| it.to_string());
        let admit = |job: Job| {
            api.dispatcher.job_rules.admit(&job.settings).map(|()| job).map_err(|it| it.to_string())
        };
        match read.transpose()?.and_then(admit) {
            Ok(Job { settings, .. }) => {
                Some(JobFile { name, task: settings.task, inputs: settings.input, fault: None })
            }
            Err(fault) => Some(JobFile { name, fault: Some(fault), ..JobFile::default() }),
        }
    };
    Ok(Json(JobFiles { items: api.job_files()?.into_iter().filter_map(describe).collect() }))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct FileStart {
    /// A task in the place of the file's own.
    task: Option<String>,
    /// The values of the job's inputs, by name.
    inputs: BTreeMap<String, String>,
}

/// Starts a job from a file of the service's folder, or queues it. The ceiling judges it as any job of a client.
#[utoipa::path(post, path = "/api/v1/files/{name}/run", tag = "jobs", operation_id = "run_file", params(("name" = String, Path)),
    request_body = Option<FileStart>,
    responses((status = 201, description = "The new job.", body = Shown)))]
pub(super) async fn run(
    State(api): SharedApi,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<(StatusCode, Json<Shown>), Problem> {
    let (FileStart { task, inputs }, mut job) = (optional(&body)?, api.job_in_folder(&name)?);
    task.into_iter().for_each(|it| job.settings.task = it);
    let job = inputs.into_iter().try_fold(job, |job, (name, value)| job.input(&name, value))?;
    api.dispatcher.job_rules.admit(&job.settings).map_err(Problem::above_ceiling)?;
    let id = api.dispatcher.launch(job, JobOrigin::Api { digest: None }, StartMode::Start).await?;
    Ok((StatusCode::CREATED, Json(api.shown(&id).await?)))
}
