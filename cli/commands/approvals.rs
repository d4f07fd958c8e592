//! The commands `approvals`, `approve`, `deny` and `grants`.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use flyball::Answer;
use serde_json::{Value, json};

use super::backend::Backend;
use crate::failure::{CommandError, Done};
use crate::output::{Output, brief, tell};
use crate::terminal::format;

#[derive(Args)]
pub(crate) struct ApprovalsArgs {
    /// List the requests that have ended instead, newest first
    #[arg(long)]
    decided: bool,
    /// List only the requests of this tool
    #[arg(long)]
    tool: Option<String>,
    /// The most ended requests to list
    #[arg(long, default_value_t = 100, requires = "decided")]
    limit: usize,
    #[command(flatten)]
    backend: Backend,
}

impl ApprovalsArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        self.backend
            .with(async |records| {
                if self.decided {
                    let decided = records.decisions(self.tool.as_deref(), self.limit).await?;
                    let header = ["ID", "ENDED", "OUTCOME", "JOB", "CALL"];
                    out.table(&decided, "No request has ended.", header, |it| {
                        let call = format::call(&it.request.tool, &it.request.arguments);
                        let (id, job) = (it.request.id.clone(), it.request.job.clone());
                        [id, format::time(it.ended), it.outcome.to_string(), job, call]
                    })?;
                    return Ok(ExitCode::SUCCESS);
                }
                let mut open = records.approvals().await?;
                open.retain(|request| self.tool.as_ref().is_none_or(|tool| *tool == request.tool));
                if open.is_empty() && !out.json {
                    tell("No request is open.");
                }
                for request in &open {
                    out.item(request, &format!("{}\n", format::request(request)))?;
                }
                Ok(ExitCode::SUCCESS)
            })
            .await
    }
}

/// Which request is answered, and how far the answer reaches.
#[derive(Args)]
struct AnswerFlags {
    /// The request's id
    request: String,
    /// Remember the answer for that tool with those arguments, in that workspace and scope
    #[arg(long)]
    always: bool,
    /// Remember the answer for every call of that tool in that workspace and scope
    #[arg(long)]
    whole_tool: bool,
    #[command(flatten)]
    backend: Backend,
}

impl AnswerFlags {
    async fn give(self, answer: Answer, outcome: &str, out: Output) -> Done {
        let answer = match (self.whole_tool, self.always) {
            (true, _) => answer.always_for_tool(),
            (_, true) => answer.always(),
            _ => answer,
        };
        self.backend
            .with(async |records| {
                let (request, needs_resume) = records.answer(&self.request, answer).await?;
                let (id, job, tool) = (&request.id, &request.job, &request.tool);
                let mut text = format!("{id}: {outcome}");
                if needs_resume {
                    text += &format!(". To go on: flyball resume {job}");
                }
                out.item(
                    &json!({ "id": id, "job": job, "tool": tool, "outcome": outcome }),
                    &text,
                )?;
                Ok(ExitCode::SUCCESS)
            })
            .await
    }
}

#[derive(Args)]
pub(crate) struct Approve {
    /// Run the call with these arguments in the place of its own. They are judged again
    #[arg(long, value_name = "JSON", conflicts_with_all = ["always", "whole_tool"], value_parser = |text: &str| text.parse::<Value>())]
    arguments: Option<Value>,
    #[command(flatten)]
    reach: AnswerFlags,
}

impl Approve {
    pub(crate) async fn run(self, out: Output) -> Done {
        self.reach
            .give(self.arguments.map_or_else(Answer::grant, Answer::grant_with), "granted", out)
            .await
    }
}

#[derive(Args)]
pub(crate) struct Deny {
    /// The reason that the model is given
    #[arg(long, value_name = "TEXT", default_value = "")]
    reason: String,
    #[command(flatten)]
    reach: AnswerFlags,
}

impl Deny {
    pub(crate) async fn run(self, out: Output) -> Done {
        self.reach.give(Answer::deny(self.reason), "denied", out).await
    }
}

#[derive(Args)]
pub(crate) struct GrantsArgs {
    #[command(subcommand)]
    action: Option<GrantsAction>,
    #[command(flatten)]
    backend: Backend,
}

#[derive(Subcommand)]
enum GrantsAction {
    /// Forget a remembered answer
    Revoke {
        /// The answer's id
        id: String,
    },
}

impl GrantsArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        self.backend
            .with(async |records| {
                match self.action {
                    Some(GrantsAction::Revoke { id }) if records.revoke(&id).await? => {
                        out.item(&json!({ "id": id }), &format!("{id}: revoked"))?;
                    }
                    Some(GrantsAction::Revoke { id }) => {
                        return Err(CommandError::usage(format!(
                            "there is no remembered answer `{id}`"
                        )));
                    }
                    None => {
                        let header = ["ID", "ANSWER", "WORKSPACE", "SCOPE", "TOOL", "ARGUMENTS"];
                        let none = "No answer is remembered.";
                        out.table(&records.remembered().await?, none, header, |it| {
                            [
                                it.id.clone(),
                                it.decision.to_string(),
                                it.workspace.display().to_string(),
                                it.scope.clone().unwrap_or("-".into()),
                                it.tool.clone(),
                                match &it.arguments {
                                    _ if !it.commands.is_empty() => {
                                        format!("{} ...", it.commands.join(" ..., "))
                                    }
                                    Some(arguments) => brief(&arguments.to_string(), 100),
                                    None => "any".into(),
                                },
                            ]
                        })?;
                    }
                }
                Ok(ExitCode::SUCCESS)
            })
            .await
    }
}
