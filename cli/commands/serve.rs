//! The commands `serve` and `schedules`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use flyball::service::{ScheduleState, Service, ServiceSettings};
use serde_json::json;
use tokio::sync::watch;

use super::with_state;
use crate::console::ASSETS;
use crate::failure::{CommandError, Done};
use crate::os::{self, Stops};
use crate::output::{Output, brief, tell};
use crate::terminal::format;

/// The limit on open files that the service asks for. Each running job and each client holds some, and the usual
/// limit is 1,024.
const OPEN_FILES: u64 = 65_536;

#[derive(Args)]
#[command(
    after_help = "Clients need the token in FLYBALL_TOKEN. Without one, it is generated and saved in the state folder."
)]
pub(crate) struct Serve {
    /// A folder of job files. Those with a `[schedule]` are run by it
    #[arg(value_name = "FOLDER")]
    jobs: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1:3710]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// A file of settings: limits, a ceiling, webhooks
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How many jobs run at once [default: 32]
    #[arg(long, value_name = "N")]
    max_running: Option<usize>,
}

impl Serve {
    pub(crate) async fn run(self, out: Output) -> Done {
        let mut settings =
            self.config.map(ServiceSettings::from_file).transpose()?.unwrap_or_default();
        settings.jobs = self.jobs.or(settings.jobs);
        settings.listen = self.listen.unwrap_or(settings.listen);
        settings.max_running = self.max_running.unwrap_or(settings.max_running);
        let token = std::env::var_os("FLYBALL_TOKEN").filter(|token| !token.is_empty());
        let token = token.map(|token| token.to_string_lossy().into_owned());
        let warn = |text: &str| tell(&format!("warning: {text}"));
        raise_open_files()
            .unwrap_or_else(|error| warn(&format!("the limit on open files stays: {error}")));
        let signals = count_signals()?;
        let signalled =
            async |times: u32| drop(signals.clone().wait_for(|count| *count >= times).await);
        with_state(async |supervisor| {
            let service = Service::bind(supervisor, settings, token.as_deref()).await?;
            let (url, file) = (format!("http://{}", service.address()), service.token_file());
            let mut text = format!("Listening on {url}");
            text.extend(file.map(|file| format!("\nThe token is in {}", file.display())));
            out.item(&json!({ "url": url, "token_file": file.map(|it| it.to_string_lossy()) }), &text)?;
            let stop = async {
                signalled(1).await;
                tell("Stopping once the running jobs have ended. A second signal interrupts them now.");
            };
            tokio::select! {
                served = service.assets(ASSETS).on_warning(warn).run(stop) => served?,
                () = signalled(2) => {}
            }
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

pub(super) fn raise_open_files() -> std::io::Result<()> {
    os::raise_open_files(OPEN_FILES)
}

/// Counts the SIGINT and SIGTERM signals that the process receives.
pub(super) fn count_signals() -> Result<watch::Receiver<u32>, CommandError> {
    let mut stops = Stops::watch()?;
    let (count, signals) = watch::channel(0);
    tokio::spawn(async move {
        loop {
            stops.next().await;
            count.send_modify(|count| *count += 1);
        }
    });
    Ok(signals)
}

#[derive(Args)]
pub(crate) struct SchedulesArgs {
    #[command(subcommand)]
    action: Option<ScheduleAction>,
}

#[derive(Subcommand)]
enum ScheduleAction {
    /// Have the service start a schedule's job now, or as soon as the service runs
    Run(Named),
    /// Keep a schedule from firing, also after a restart
    Pause(Named),
    /// Let a paused schedule fire again
    Resume(Named),
}

#[derive(Args)]
struct Named {
    /// The schedule's name, which is the stem of its file
    name: String,
}

impl SchedulesArgs {
    pub(crate) async fn run(self, out: Output) -> Done {
        with_state(async |supervisor| {
            let schedules = match &self.action {
                None => supervisor.schedules().await?,
                Some(ScheduleAction::Run(it)) => vec![supervisor.run_schedule(&it.name).await?],
                Some(ScheduleAction::Pause(it)) => vec![supervisor.pause_schedule(&it.name).await?],
                Some(ScheduleAction::Resume(it)) => vec![supervisor.resume_schedule(&it.name).await?],
            };
            let none = "There are no schedules. `flyball serve FOLDER` keeps those of a folder's job files.";
            let header = ["NAME", "CRON", "ZONE", "LAST (LOCAL TIME)", "NEXT (LOCAL TIME)"];
            out.table(&schedules, none, header, |it| {
                let (cron, zone) = it.read.schedule.clone().map(|it| (it.cron, it.timezone)).unwrap_or_default();
                [it.read.name.clone(), cron, zone, last(it), next(it)]
            })?;
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

fn last(schedule: &ScheduleState) -> String {
    let Some(firing) = &schedule.last else { return "-".into() };
    let outcome = match (&firing.reason, schedule.last_status) {
        (Some(reason), _) => format!("{}: {}", firing.outcome, brief(reason, 60)),
        (None, Some(status)) if firing.job == schedule.last_job => status.to_string(),
        (None, _) => firing.outcome.to_string(),
    };
    format!("{} {outcome}", format::time(firing.due))
}

fn next(schedule: &ScheduleState) -> String {
    match (&schedule.read.fault, schedule.next) {
        (Some(fault), _) => format!("broken: {fault}"),
        (None, _) if schedule.paused.is_some() => "paused".into(),
        (None, Some(next)) if next < jiff::Timestamp::now() => {
            format!("{} (overdue)", format::time(next))
        }
        (None, next) => next.map_or("-".into(), format::time),
    }
}
