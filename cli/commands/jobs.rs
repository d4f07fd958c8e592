//! The commands `jobs`, `show`, `post`, `cancel` and `erase`.

use std::io;
use std::process::ExitCode;

use clap::Args;
use flyball::{CallStatus, Event, EventKind, JobSummary, Status};
use serde::Serialize;
use serde_json::json;

use super::backend::Backend;
use super::with_state;
use crate::failure::Done;
use crate::output::{Output, json_line};
use crate::terminal::{View, format};

#[derive(Args)]
pub(crate) struct JobsArgs {
    /// List only the jobs of this user or tenant
    #[arg(long)]
    scope: Option<String>,
    #[command(flatten)]
    backend: Backend,
}

impl JobsArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        self.backend
            .with(async |records| {
                let header = ["ID", "NAME", "STARTED", "SPENT", "STATUS"];
                let jobs = records.jobs(self.scope.as_deref()).await?;
                out.table(&jobs, "There are no jobs yet.", header, |job| {
                    [
                        job.id.clone(),
                        job.name.clone(),
                        format::time(job.started),
                        format::spent(&job.spent, 0),
                        format::status_text(job.status, &crate::output::brief(&job.reason, 80))
                            + &format::until(job.resume_at),
                    ]
                })?;
                Ok(ExitCode::SUCCESS)
            })
            .await
    }
}

#[derive(Args)]
pub(crate) struct Show {
    /// The job's id
    id: String,
    #[command(flatten)]
    backend: Backend,
}

#[derive(Serialize)]
struct JobDetails<'a> {
    #[serde(flatten)]
    job: &'a JobSummary,
    output: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<&'a str>,
    events: &'a [Event],
}

impl Show {
    pub(crate) async fn run(self, out: Output) -> Done {
        self.backend
            .with_job(&self.id, async |supervisor| {
                let (job, events) =
                    (&supervisor.job(&self.id).await?, &supervisor.history(&self.id).await?);
                if out.json {
                    let last_words = events.iter().rev().find_map(|event| match &event.kind {
                        EventKind::JobEnded { output, .. } => Some(output.as_str()),
                        _ => None,
                    });
                    let plan = events.iter().rev().find_map(|event| match &event.kind {
                        EventKind::CallFinished {
                            call,
                            tool,
                            status: CallStatus::Ok,
                            text,
                            ..
                        } => (tool == format::PLAN_TOOL && call.position().is_some())
                            .then_some(text.as_str()),
                        _ => None,
                    });
                    json_line(&JobDetails {
                        job,
                        output: last_words.unwrap_or_default(),
                        plan,
                        events,
                    })?;
                    return Ok(ExitCode::SUCCESS);
                }
                let (started, workspace) = (format::time(job.started), job.workspace.display());
                out.item(
                    &(),
                    &format!("{} ({}), started {started} in {workspace}", job.id, job.name),
                )?;
                let mut view = View::of_record(io::stdout());
                events.iter().try_for_each(|event| view.show(&event.kind))?;
                let status_text =
                    format::status_text(job.status, &job.reason) + &format::until(job.resume_at);
                view.note(&format!("{status_text} · {}", format::spent(&job.spent, 0)))?;
                if !job.explanation.is_empty() {
                    view.note(&job.explanation)?;
                }
                Ok(ExitCode::SUCCESS)
            })
            .await
    }
}

#[derive(Args)]
pub(crate) struct Post {
    /// The job's id
    id: String,
    /// What to tell the model
    message: String,
}

impl Post {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            let job = supervisor.post(&self.id, self.message).await?;
            let JobSummary { id, status, .. } = &job;
            let text = match status {
                Status::Running => format!("{id}: the model gets it before its next step"),
                _ => {
                    format!("{id} is not running ({status}); it gets it with: flyball resume {id}")
                }
            };
            out.item(&job, &text)?;
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

#[derive(Args)]
pub(crate) struct Cancel {
    /// The job's id
    id: String,
    #[command(flatten)]
    backend: Backend,
}

impl Cancel {
    pub(crate) async fn run(self, out: Output) -> Done {
        self.backend
            .with(async |records| {
                let job = records.cancel(&self.id).await?;
                out.item(
                    &job,
                    &format!("{}: {}", job.id, format::status_text(job.status, &job.reason)),
                )?;
                Ok(ExitCode::SUCCESS)
            })
            .await
    }
}

#[derive(Args)]
pub(crate) struct Erase {
    /// The job's id
    #[arg(required_unless_present = "scope", conflicts_with = "scope")]
    id: Option<String>,
    /// The user or tenant
    #[arg(long)]
    scope: Option<String>,
}

impl Erase {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            let ids = match self.id {
                Some(id) => supervisor.delete(&id).await.map(|()| vec![id])?,
                None => supervisor.erase(&self.scope.unwrap_or_default()).await?,
            };
            let ids = Vec::from_iter(ids.into_iter().map(|id| json!({ "id": id })));
            out.table(&ids, "The scope has no jobs.", ["ERASED"], |it| {
                [it["id"].as_str().unwrap_or_default().into()]
            })?;
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}
