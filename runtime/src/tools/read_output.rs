//! The `read_output` tool, which gives the rest of a result that was cut, or a background command's output.

use std::time::Duration;

use async_trait::async_trait;
use flyball_actors::record::call::CallResult;
use flyball_actors::run::tool::{Context, Executor};
use flyball_actors::run::{BackgroundCommand, READ_OUTPUT};
use flyball_actors::sandbox::{Exit, Finished};
use flyball_policies::scan::Cuts;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::parts::{part_text, parts};
use super::shell;
use super::typed::{failed, parse};

pub(super) const DESCRIPTION: &str = "Read a long output that an earlier result had to cut, or a background command's new output. \
    It also waits for such a command, at no cost, or stops it.";

/// The time that a call has beyond its wait. It also covers stopping a command.
const MARGIN: Duration = Duration::from_secs(60);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// The name of the output, as an earlier result gave it.
    output: String,
    /// The part of a long output to read, counted from 1.
    part: Option<usize>,
    /// How many seconds to wait at most for the command to end.
    #[schemars(range(min = 0))]
    wait: Option<f64>,
    /// Kill the command.
    stop: Option<bool>,
}

pub(super) struct ReadOutput;

#[async_trait]
impl Executor for ReadOutput {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let Arguments { output, part, wait, stop } = parse(READ_OUTPUT, arguments)?;
        if let Some(command) = context.background_command(&output) {
            return follow(&context, &command, seconds(wait), stop == Some(true)).await;
        }
        let gone = "no output has that name. Only the latest ones of this run are kept, and a background \
            command ends with its run";
        let text = context.kept_output(&output).ok_or_else(|| failed(READ_OUTPUT, gone))?;
        // Models write 0 for "from the top".
        let (number, parts) = (part.unwrap_or(1).max(1), parts(&context.scanner(), &text));
        let count = parts.len();
        let past =
            || failed(READ_OUTPUT, format!("`part` is {number}, but the last one is {count}"));
        let part = part_text(
            &context.scanner(),
            &text,
            parts.into_iter().nth(number - 1).ok_or_else(past)?,
        );
        Ok(format!("{}\n[Part {number} of {count}.]", part.trim_end_matches('\n')).into())
    }

    fn asked_timeout(&self, arguments: &Value) -> Option<Duration> {
        arguments["wait"].as_f64().map(|wait| seconds(Some(wait)).saturating_add(MARGIN))
    }
}

fn seconds(wait: Option<f64>) -> Duration {
    wait.map_or(Duration::ZERO, |it| Duration::try_from_secs_f64(it).unwrap_or(Duration::MAX))
}

async fn follow(
    context: &Context,
    command: &BackgroundCommand,
    wait: Duration,
    stops: bool,
) -> Result<Value, CallResult> {
    stops.then(|| command.stop());
    let limits = shell::limits(context);
    // The call must return before its own timeout.
    let wait = if stops { MARGIN } else { wait }.min(limits.timeout.mul_f64(0.95));
    let ended = tokio::select! {
        biased;
        ended = command.ended() => Some(ended),
        () = tokio::time::sleep(wait) => None,
        () = context.cancelled() => None,
    };
    let mut output = command.take_output(&limits.scanner, ended.is_some());
    if let Some(cut @ 1..) = output.len().checked_sub(limits.max_output_bytes) {
        let start = output.ceil_char_boundary(cut);
        let start = output[start..].find('\n').map_or(output.len(), |it| start + it + 1);
        let end =
            Cuts::new(&limits.scanner, &output, start..output.len()).excerpt(start..output.len());
        context
            .uncut(std::mem::replace(&mut output, format!("[... {start} bytes cut ...]\n{end}")));
    }
    match ended {
        Some(Some(Finished { exit: Exit::Cancelled, .. })) => {
            Ok(format!("{}\n[stopped]", output.trim_end()).into())
        }
        Some(Some(finished)) => shell::result(
            Finished { output, ..finished },
            command.timeout,
            "its `timeout`, or `sandbox.max_timeout`",
        ),
        Some(None) => Err(failed(
            READ_OUTPUT,
            format!("the command was killed with its sandbox. Its last output:\n{output}"),
        )),
        None => {
            Ok(format!("{output}[still running after {:.1?}]", command.started.elapsed()).into())
        }
    }
}
