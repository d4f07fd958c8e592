//! The commands `check` and `tools`. They open the state folder only to read a job's consents.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use flyball::{Job, Manifest, Request, Supervisor, Verdict};
use serde::Serialize;
use serde_json::json;

use super::inputs::Inputs;
use super::job_source::JobSource;
use super::{DEFAULT_FILE, Overrides};
use crate::failure::{CommandError, Done};
use crate::output::{Output, tell};

#[derive(Args)]
pub(crate) struct Check {
    #[command(flatten)]
    source: JobSource,
    #[command(flatten)]
    inputs: Inputs,
    /// Print the first request, as the model would get it
    #[arg(long)]
    request: bool,
}

impl Check {
    pub(crate) async fn run(self, out: Output) -> Done {
        let mut job = self.inputs.give(self.source.job()?)?;
        // The other settings can be checked before the inputs are known.
        job.settings.input.values_mut().for_each(|input| _ = input.value.get_or_insert_default());
        if self.request {
            let request = without_state(&job, async |it| it.first_request(&job).await).await?;
            out.item(&request, &described(&request))?;
            return Ok(ExitCode::SUCCESS);
        }
        let warnings = without_state(&job, async |supervisor| supervisor.check(&job).await).await?;
        warnings.iter().for_each(|warning| tell(&format!("warning: {warning}")));
        let checked = json!({ "settings": job.settings, "warnings": warnings });
        let name = self.source.file.map_or("The job".into(), |it| it.display().to_string());
        out.item(&checked, &format!("{name} is ready to run."))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn described(request: &Request) -> String {
    let tools = request
        .tools()
        .iter()
        .map(|it| format!("\n[tool {}]\n{}\n{}\n", it.name, it.description, it.parameters));
    let task = request.messages().iter().map(|it| it.text());
    format!(
        "[system]\n{}\n{}\n[user]\n{}",
        request.system(),
        String::from_iter(tools),
        String::from_iter(task)
    )
}

#[derive(Args)]
pub(crate) struct ToolsArgs {
    /// The job file
    #[arg(value_name = "JOB.toml", default_value = DEFAULT_FILE)]
    file: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Serialize)]
struct Judged {
    #[serde(flatten)]
    manifest: Manifest,
    #[serde(flatten)]
    verdict: Verdict,
}

impl ToolsArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        let job = Job::from_file(&self.file)?.set(&self.overrides.set)?;
        let tools = without_state(&job, async |supervisor| supervisor.tools(&job)).await?;
        let tools: Vec<_> =
            tools.into_iter().map(|(manifest, verdict)| Judged { manifest, verdict }).collect();
        let header = ["TOOL", "SIDE EFFECT", "VERDICT", "RULE", "SUMMARY"];
        out.table(&tools, "The job has no tools.", header, |Judged { manifest, verdict }| {
            [
                manifest.name.clone(),
                manifest.side_effect.to_string(),
                verdict.decision.to_string(),
                verdict.rule.clone(),
                manifest.summary.clone(),
            ]
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn without_state<T>(
    job: &Job,
    work: impl AsyncFnOnce(&Supervisor) -> Result<T, flyball::Error>,
) -> Result<T, CommandError> {
    let supervisor = match job.settings.mcp.len()
        + job.settings.mcp_config.iter().len()
        + job.settings.plugins.len()
    {
        0 => super::temporary().await?,
        _ => Supervisor::open(Supervisor::default_folder()?).await?,
    };
    let done = work(&supervisor).await;
    supervisor.shutdown().await?;
    Ok(done?)
}
