//! The `read_output` tool, which gives the rest of a result that was cut.

use async_trait::async_trait;
use flyball_actors::record::call::CallResult;
use flyball_actors::run::READ_OUTPUT;
use flyball_actors::run::tool::{Context, Executor};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::parts::{part_text, parts};
use super::typed::{failed, parse};

pub(super) const DESCRIPTION: &str =
    "Read one part of a long output that an earlier result had to cut.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// The name of the output, as given in the result that was cut.
    output: String,
    /// The part to read, counted from 1.
    part: Option<usize>,
}

pub(super) struct ReadOutput;

#[async_trait]
impl Executor for ReadOutput {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let Arguments { output, part } = parse(READ_OUTPUT, arguments)?;
        let gone = "no output has that name. Only the latest ones of this run are kept";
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
}
