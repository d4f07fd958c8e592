//! The `flyball` command. Each command is a thin layer over the `flyball` library. This crate parses flags and
//! formats output; it must hold no rule about what a job may do.

mod commands;
#[cfg(feature = "full")]
mod console;
mod failure;
mod help;
mod os;
mod output;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    approvals, artifacts, audit, backup, chat, demo, describe, init, job_file, jobs, privacy,
    replay, run, trust, undo,
};
use crate::failure::{CommandError, Done};
use crate::output::Output;

/// An agent loop that can be left alone.
///
/// State is kept in FLYBALL_STATE_DIR, or else in the platform's state folder.
#[derive(Parser)]
#[command(name = "flyball", version)]
struct Cli {
    /// Print one JSON object a line, and nothing else on standard output
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Watch a job repair a script, with no file, key or network
    Demo(demo::Demo),
    /// Run a job. When piped, print only its final answer
    Run(run::RunArgs),
    /// Run another agent as a job, in its sandbox and behind its guards
    Exec(commands::exec::Exec),
    /// Serve a job's model to an agent outside the sandbox, behind its guards
    Gateway(commands::exec::GatewayArgs),
    /// Continue a stored job
    Resume(run::Resume),
    /// Talk to a job's model, with its tools and rules
    Chat(chat::ChatArgs),
    /// Write a job file to start from
    Init(init::Init),
    /// Check a job file, its key and its sandbox, and run nothing
    Check(job_file::Check),
    /// Try each of the sandbox's protections on this machine
    Doctor(commands::doctor::Doctor),
    /// List a job's tools, each with the verdict that it would get
    Tools(job_file::ToolsArgs),
    /// List the models whose limits and prices are known, or update that catalogue
    Models(commands::models::ModelsArgs),
    /// Consent to the MCP servers and plugins that a job names, and pin them
    Trust(trust::Trust),
    /// Log in to one of a job's hosted MCP servers
    #[cfg(feature = "full")]
    Login(commands::login::Login),
    /// Serve a job's tools over MCP on standard input and output, behind its gate
    #[cfg(feature = "full")]
    Mcp(commands::mcp::Mcp),
    /// List, add, verify, update or remove servers, plugins, models and libraries
    Artifacts(artifacts::ArtifactsArgs),
    /// Run the service: schedules, the HTTP API and the console
    #[cfg(feature = "full")]
    Serve(commands::serve::Serve),
    /// List the service's schedules, or run, pause or resume one
    #[cfg(feature = "full")]
    Schedules(commands::serve::SchedulesArgs),
    /// Take jobs from a task queue of Temporal
    #[cfg(feature = "cluster")]
    Worker(commands::cluster::WorkerArgs),
    /// Have Temporal run a job by its `[schedule]`
    #[cfg(feature = "cluster")]
    Schedule(commands::cluster::ScheduleArgs),
    /// List the stored jobs
    Jobs(jobs::JobsArgs),
    /// Show what a job did
    Show(jobs::Show),
    /// Put a message into a job, for its model to read before its next step
    Post(jobs::Post),
    /// End a job, running or not
    Cancel(jobs::Cancel),
    /// Remove one job, or all the jobs and remembered answers of one user or tenant
    Erase(jobs::Erase),
    /// Show what a job changed in its workspace, as a patch
    Diff(undo::DiffArgs),
    /// Restore the files that a job changed
    Undo(undo::UndoArgs),
    /// List the recorded calls that another policy would decide otherwise
    Replay(replay::Replay),
    /// Print the narrowest policy under which jobs would have run without a question
    Suggest(replay::Suggest),
    /// List the approval requests that are open
    Approvals(approvals::ApprovalsArgs),
    /// Let a call run
    Approve(approvals::Approve),
    /// Refuse a call
    Deny(approvals::Deny),
    /// List the calls that wait for a result from outside
    Calls(commands::calls::Calls),
    /// Give a waiting call its result
    Reply(commands::calls::Reply),
    /// List or revoke remembered answers
    Grants(approvals::GrantsArgs),
    /// Give folders a privacy class, and list what was sent to models
    Privacy(privacy::PrivacyArgs),
    /// List the secrets and personal data in a file
    Scan(privacy::Scan),
    /// List, follow, verify or prune the audit trail
    Audit(audit::Audit),
    /// Print the whole state as JSON Lines
    Export(backup::ExportArgs),
    /// Fill an empty state folder from an export
    Import(backup::Import),
    /// Save what can be read of a damaged state folder into a new one
    Repair(backup::Repair),
    /// Print the JSON Schema of a job file, for an editor
    Schema(describe::Schema),
    /// Print a shell's completions
    Completions(describe::Completions),
}

impl CliCommand {
    async fn run(self, out: Output) -> Done {
        match self {
            Self::Demo(command) => command.run(out).await,
            Self::Run(command) => command.run(out).await,
            Self::Exec(command) => command.run(out).await,
            Self::Gateway(command) => command.run(out).await,
            Self::Resume(command) => command.run(out).await,
            Self::Chat(command) => command.run(out).await,
            Self::Init(command) => command.run(out),
            Self::Check(command) => command.run(out).await,
            Self::Doctor(command) => command.run(out).await,
            Self::Tools(command) => command.run(out).await,
            Self::Models(command) => command.run(out).await,
            Self::Trust(command) => command.run(out).await,
            #[cfg(feature = "full")]
            Self::Login(command) => command.run(out).await,
            #[cfg(feature = "full")]
            Self::Mcp(command) => command.run().await,
            Self::Artifacts(command) => command.run(out).await,
            #[cfg(feature = "full")]
            Self::Serve(command) => command.run(out).await,
            #[cfg(feature = "full")]
            Self::Schedules(command) => command.run(out).await,
            #[cfg(feature = "cluster")]
            Self::Worker(command) => command.run(out).await,
            #[cfg(feature = "cluster")]
            Self::Schedule(command) => command.run(out).await,
            Self::Jobs(command) => command.run(out).await,
            Self::Show(command) => command.run(out).await,
            Self::Post(command) => command.run(out).await,
            Self::Cancel(command) => command.run(out).await,
            Self::Erase(command) => command.run(out).await,
            Self::Diff(command) => command.run(out).await,
            Self::Undo(command) => command.run(out).await,
            Self::Replay(command) => command.run(out).await,
            Self::Suggest(command) => command.run(out).await,
            Self::Approvals(command) => command.run(out).await,
            Self::Approve(command) => command.run(out).await,
            Self::Deny(command) => command.run(out).await,
            Self::Calls(command) => command.run(out).await,
            Self::Reply(command) => command.run(out).await,
            Self::Grants(command) => command.run(out).await,
            Self::Privacy(command) => command.run(out).await,
            Self::Scan(command) => command.run(out),
            Self::Audit(command) => command.run(out).await,
            Self::Export(command) => command.run().await,
            Self::Import(command) => command.run(out).await,
            Self::Repair(command) => command.run(out).await,
            Self::Schema(command) => command.run(out),
            Self::Completions(command) => command.run(grammar()),
        }
    }
}

fn grammar() -> clap::Command {
    help::with_examples(Cli::command())
}

fn main() -> ExitCode {
    flyball::worker_main(&[]);
    let done = os::run_main(|| {
        // The examples are added only when there is help or an error to print.
        let parsed = Cli::try_parse().or_else(|_| Cli::from_arg_matches(&grammar().get_matches()));
        let Cli { json, command } = parsed.unwrap_or_else(|error| error.exit());
        let warn = |text: &str| output::tell(&format!("warning: {text}"));
        #[cfg(feature = "full")]
        let _sent_at_exit =
            flyball::Telemetry::install(&[], warn).inspect_err(|error| warn(&error.to_string()));
        #[cfg(not(feature = "full"))]
        if std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_")) {
            warn("nothing is exported, since this build lacks the feature `full`");
        }
        let runtime = tokio::runtime::Runtime::new()?;
        let done = runtime.block_on(async {
            os::hand_over_on_ctrl_z()?;
            command.run(Output { json }).await
        });
        // A tool that timed out may still block its thread, so the runtime must not wait for it.
        runtime.shutdown_background();
        Ok(done.unwrap_or_else(CommandError::report))
    });
    done.unwrap_or_else(|error| CommandError::from(error).report())
}

#[test]
fn every_help_has_an_example_that_is_taken() {
    help::tests::check(&grammar(), &grammar());
}

#[test]
fn every_command_is_in_one_group_of_the_help() {
    help::tests::check_groups(&grammar());
}
