//! Executes one call of a plugin, in a process of its own.

use std::sync::Arc;

use async_trait::async_trait;
use flyball_actors::record::call::{CallResult, CallStatus};
use flyball_actors::run::tool::{Context, Executor};
use flyball_actors::sandbox::{Exit, Pipes};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::extension::{Host, Tail};

/// A plugin that writes more than this is killed. The gate cuts a result to far less.
const MAX_OUTPUT_BYTES: usize = 16 << 20;

pub(super) struct Plugin(pub(super) Arc<Host>);

#[async_trait]
impl Executor for Plugin {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let (manifest, timeout) = (context.manifest(), context.limits().timeout);
        let name = &manifest.name;
        let failed = |text: String| CallResult::new(CallStatus::Failed, text);
        let mut env = context.limits().trace;
        env.push(("FLYBALL_CALL_KEY".into(), context.key()));
        // A manifest that names no host gets none, rather than all of the job's.
        let domains = Some(context.domains()).filter(|_| !manifest.allowed_domains.is_empty());
        let started = self.0.spawn(env, domains.cloned().unwrap_or_default()).await;
        let (process, Pipes { mut input, output, errors }) =
            started.map_err(|why| failed(format!("`{name}` did not run: {why}.")))?;

        let (tail, mut bytes) = (Tail::default(), Vec::new());
        let feeding = async move {
            // A plugin need not read its arguments.
            _ = input.write_all(format!("{arguments}\n").as_bytes()).await;
        };
        let reading = async {
            let mut output = output.take(MAX_OUTPUT_BYTES as u64 + 1);
            while output.read_buf(&mut bytes).await.map_err(|it| it.to_string())? > 0 {
                context.progress();
            }
            if bytes.len() > MAX_OUTPUT_BYTES {
                return Err("it wrote more than 16 MiB".to_owned());
            }
            process.wait().await.map_err(|lost| lost.to_string())
        };
        let beside = async { Ok(tokio::join!(feeding, tail.clone().fill(errors))) };
        let ended = tokio::select! {
            ended = async { tokio::try_join!(reading, beside) } => ended.map(|(exit, _)| exit),
            () = tokio::time::sleep(timeout) => Err(format!("it timed out after {}", humantime::format_duration(timeout))),
            () = context.cancelled() => Ok(Exit::Cancelled),
        };
        if let Err(lost) = process.stop().await {
            tracing::debug!(%lost, "a plugin went with its worker");
        }

        let output = String::from_utf8_lossy(&bytes);
        let output = output.trim_end_matches(['\r', '\n']);
        let mut result = match ended {
            Ok(Exit::Code(0)) if manifest.output_schema.is_none() => return Ok(output.into()),
            Ok(Exit::Code(0)) => match serde_json::from_str(output) {
                Ok(value) => return Ok(value),
                Err(error) => failed(format!("`{name}` ran, but its output is not JSON: {error}")),
            },
            // The gate says why the call was cut short.
            Ok(Exit::Cancelled) => failed(String::new()),
            Ok(exit @ Exit::Code(_)) => failed(format!("`{name}` failed: {exit}.")),
            cut => {
                let why = cut.map_or_else(|why| why, |exit| format!("it was {exit}"));
                match manifest.side_effect.changes() {
                    true => CallResult::unknown(name, why),
                    false => failed(format!("`{name}` failed: {why}.")),
                }
            }
        };
        for part in [&self.0.reporter.masked(&tail.text()), output] {
            if !part.is_empty() {
                result.text = format!("{}\n{part}", result.text);
            }
        }
        Err(result)
    }
}
