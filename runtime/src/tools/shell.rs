//! The `shell` tool, which runs a command line in the sandbox.

use std::time::Duration;

use async_trait::async_trait;
use flyball_actors::record::call::{CallResult, CallStatus};
use flyball_actors::run::tool::{Context, Executor};
use flyball_actors::run::{MAX_BACKGROUND_COMMANDS, READ_OUTPUT};
use flyball_actors::sandbox::{CallLimits, Exit, Finished, Task};
use flyball_policies::command::Shell as Language;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::typed::parse;

pub(super) const DESCRIPTION: &str = match Language::HOST {
    Language::Posix => WITH_BASH,
    Language::Cmd => WITH_CMD,
};

const WITH_CMD: &str = "Run one line with cmd.exe in the workspace, and give its exit status and output. Start a \
    program in the workspace as .\\NAME. Its input is empty, so nothing can be typed. Each call starts a new shell: `cd` and \
    variables do not carry over. Of long output, the start and the end are kept.";

const WITH_BASH: &str = "Run a command with bash in the workspace, and give its exit status and \
    output. A machine without bash uses /bin/sh. Its input is empty, so nothing can be typed. Each call starts a new shell: `cd` and variables do not carry \
    over. Of long output, the start and the end are kept.";

const TAINTED: &str = "\nThe job has read both private and untrusted text, so a command now reaches a listed host \
    only if that is in `policy.trusted_domains` too.";

/// The bytes reserved in a result for the exit status and a hint.
const FRAME_BYTES: usize = 2000;
/// The longest command line, which is the longest argument that Linux accepts.
const MAX_COMMAND_BYTES: usize = 128 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Command {
    /// The shell text.
    command: String,
    /// Seconds after which the command is killed. Give it for a long build or test run. The job sets a limit.
    #[schemars(range(min = 1))]
    timeout: Option<f64>,
    /// Return at once, and leave the command running. `read_output` then reads, awaits or stops it.
    background: Option<bool>,
}

/// Runs a line in the job's worker, with these variables.
pub(super) struct Shell(pub(super) Vec<(String, String)>);

#[async_trait]
impl Executor for Shell {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let Command { command, timeout: asked, background } = parse("shell", arguments)?;
        let refuse = |why: &str| {
            CallResult::new(CallStatus::Invalid, format!("`shell` did not run: {why}."))
        };
        if command.contains('\0') {
            return Err(refuse("`command` cannot hold a NUL character"));
        } else if command.len() >= MAX_COMMAND_BYTES {
            return Err(refuse(
                "`command` must be under 128 KiB; write long text with `write_file`",
            ));
        }
        let (limits, name) = (limits(&context), context.manifest().name.as_str());
        let (timeout, task) =
            (limits.timeout, Task::Command { line: command, env: self.0.clone() });
        let most = context.run().config.max_timeout;
        if background == Some(true) {
            let limits = CallLimits { timeout: asked.map_or(most, |_| timeout), ..limits };
            let name = format!("command-{}", context.id());
            return match context.in_background(name.clone(), task, limits).await? {
                true => Ok(format!(
                    "[It runs in the background until you give your answer. For `{READ_OUTPUT}`, it is output=\"{name}\".]"
                )
                .into()),
                false => Err(refuse(&format!(
                    "{MAX_BACKGROUND_COMMANDS} commands run in the background already; stop one"
                ))),
            };
        }
        let mut finished = context.in_worker(task, limits).await?;
        finished.uncut.take().into_iter().for_each(|output| context.uncut(output));
        let is_of_network = |hint: &&mut String| hint.contains("`sandbox.allowed_domains`");
        if let Some(hint) =
            finished.hint.as_mut().filter(is_of_network).filter(|_| context.is_narrowed())
        {
            *hint += TAINTED;
        }
        let remedy = match name {
            "shell" if timeout < most => format!(
                "the default is `sandbox.timeout`; a call may ask for up to {} seconds with `timeout`",
                most.as_secs()
            ),
            "shell" => "the most that `sandbox.timeout` and `sandbox.max_timeout` allow".to_owned(),
            table => format!("`{table}.timeout`"),
        };
        result(finished, timeout, &remedy)
    }

    fn asked_timeout(&self, arguments: &Value) -> Option<Duration> {
        // The schema refuses a number below 1, so only one that is too large fails here.
        let seconds = arguments["timeout"].as_f64()?;
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }
}

pub(super) fn limits(context: &Context) -> CallLimits {
    let limits = context.limits();
    CallLimits { max_output_bytes: limits.max_output_bytes.saturating_sub(FRAME_BYTES), ..limits }
}

/// Formats a command's output and how it ended. `remedy` tells the model what sets `timeout`.
pub(super) fn result(
    finished: Finished,
    timeout: Duration,
    remedy: &str,
) -> Result<Value, CallResult> {
    let (Finished { exit, output, hint, .. }, timeout) =
        (finished, humantime::format_duration(timeout));
    let ending = match exit {
        Exit::TimedOut => format!("timed out after {timeout} ({remedy}), and was killed"),
        exit => exit.to_string(),
    };
    let line_end = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
    let hint = hint.map(|hint| format!("\n{hint}")).unwrap_or_default();
    let text = format!("{output}{line_end}[{ending}]{hint}");
    match exit {
        Exit::Code(0) => Ok(text.into()),
        _ => Err(CallResult::new(CallStatus::Failed, text)),
    }
}
