//! The MCP transport over a program's standard streams: one message a line, among any other output.

use std::collections::HashSet;
use std::io;

use flyball_actors::os::{PipeReader, PipeWriter};
use futures_util::StreamExt;
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ClientNotification, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::task::AbortOnDropHandle;

use crate::extension::Reporter;

const MAX_LINE_BYTES: usize = 16 << 20;
/// The limit on messages queued for a server that does not read its input.
const MAX_UNREAD: usize = 256;

/// A tolerant replacement for rmcp's transport. That one replies to a line of JSON that is not a
/// message, silently skips other lines, and leaves a request waiting if its answer is malformed.
pub(super) struct Stdio {
    lines: FramedRead<PipeReader, AnyDelimiterCodec>,
    outgoing: Option<mpsc::Sender<Vec<u8>>>,
    _writer: AbortOnDropHandle<()>,
    /// The ids of the requests that await an answer.
    open: HashSet<String>,
    reporter: Reporter,
    has_warned: bool,
}

/// Normalises a request id, since some servers return a numeric id as a string.
fn key(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string(), str::to_owned)
}

impl Stdio {
    pub(super) fn new(mut input: PipeWriter, output: PipeReader, reporter: Reporter) -> Self {
        let (outgoing, mut queue) = mpsc::channel::<Vec<u8>>(MAX_UNREAD);
        let writer = tokio::spawn(async move {
            while let Some(line) = queue.recv().await
                && input.write_all(&line).await.is_ok()
            {}
        });
        let codec =
            AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
        Self {
            lines: FramedRead::new(output, codec),
            outgoing: Some(outgoing),
            _writer: AbortOnDropHandle::new(writer),
            open: HashSet::new(),
            reporter,
            has_warned: false,
        }
    }

    fn queue(&mut self, message: &ClientJsonRpcMessage) -> io::Result<()> {
        match message {
            JsonRpcMessage::Request(request) => _ = self.open.insert(key(&json!(request.id))),
            JsonRpcMessage::Notification(it) => {
                if let ClientNotification::CancelledNotification(it) = &it.notification {
                    self.open.remove(&key(&json!(it.params.request_id)));
                }
            }
            _ => {}
        }
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let queued = self.outgoing.as_ref().and_then(|it| it.try_send(line).ok());
        queued
            .ok_or_else(|| io::Error::new(io::ErrorKind::BrokenPipe, "it does not read its input"))
    }

    fn message(&mut self, line: &str) -> Option<ServerJsonRpcMessage> {
        // Output that lacks a newline ends up on the same line as the next message.
        let starts = [line.find('{'), line.find(r#"{"jsonrpc""#)].into_iter().flatten();
        let value =
            starts.filter_map(|at| serde_json::from_str::<Value>(&line[at..]).ok()).next()?;
        let parsed = ServerJsonRpcMessage::deserialize(&value).ok();
        let is_answer = ["jsonrpc", "result"].iter().any(|it| value.get(it).is_some());
        if value.get("method").is_some() || value["id"].is_null() || !is_answer {
            return parsed;
        }
        self.open.take(&key(&value["id"]))?;
        // A result that is not an object fails to parse as any response, which ends the caller's
        // wait.
        let malformed = json!({ "jsonrpc": "2.0", "id": value["id"], "result": false });
        parsed.or_else(|| ServerJsonRpcMessage::deserialize(malformed).ok())
    }

    fn skip(&mut self, line: &str) {
        let start: String = self.reporter.masked(line).chars().take(200).collect();
        tracing::debug!(line = start, "skipped a line of an MCP server's output");
        if !std::mem::replace(&mut self.has_warned, true) {
            self.reporter.warn(format!(
                "printed a line that is no awaited message; such lines are skipped: {start}"
            ));
        }
    }
}

impl Transport<RoleClient> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(self.queue(&message))
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            tokio::task::coop::consume_budget().await;
            let line = self.lines.next().await?;
            let line =
                line.map_err(|_| self.reporter.warn("wrote a line of more than 16 MiB")).ok()?;
            let line = String::from_utf8_lossy(&line);
            match self.message(&line) {
                Some(message) => return Some(message),
                None if line.trim().is_empty() => {}
                None => self.skip(line.trim()),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.outgoing = None;
        Ok(())
    }
}
