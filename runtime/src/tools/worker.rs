//! Calls of a function in the job's worker.

use flyball_actors::record::call::CallResult;
use flyball_actors::run::tool::Context;
use flyball_actors::sandbox::{CallLimits, Exit, Task};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::typed::failed;

/// The most bytes that a function in a worker can return. The gate cuts the result further.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// The marker before the reply, which is needed since the function's own output uses the same pipe.
const MARK: &str = "\u{1e}";

/// The text in which a worker returns `reply`.
pub(super) fn encode(reply: &impl Serialize) -> String {
    format!("{MARK}{}\n", json!(reply))
}

/// Calls the function that the worker's entry point knows as `name`, and reads its reply.
pub(super) async fn call<T: DeserializeOwned>(
    context: &Context,
    name: String,
    input: Value,
) -> Result<T, CallResult> {
    let limits = CallLimits { max_output_bytes: MAX_REPLY_BYTES, ..context.limits() };
    let finished = context.in_worker(Task::Tool { name, input }, limits).await?;
    let reply = finished.output.rsplit_once(MARK).and_then(|(_, reply)| reply.lines().next());
    if let (Exit::Code(0), Some(Ok(reply))) = (finished.exit, reply.map(serde_json::from_str)) {
        return Ok(reply);
    }
    let hint = finished.hint.unwrap_or_default();
    let why = format!("{}\n{}\n{hint}", finished.exit, finished.output.trim_end());
    Err(failed(&context.manifest().name, why.trim_end()))
}
