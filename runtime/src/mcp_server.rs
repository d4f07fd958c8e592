//! Serves a [`Gate`] as an MCP server, for agents that have their own loop.
//!
//! This module must not decide whether a call may run. The gate does that.

use std::sync::Arc;

use flyball_actors::record::conversation::ToolCall;
use flyball_policies::manifest::{Manifest, SideEffect};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, serve_server};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, Semaphore};

use crate::error::Error;
use crate::supervisor::Gate;

/// The most calls that may be open at once.
const MAX_OPEN: usize = 64;

struct GateServer {
    gate: Arc<Gate>,
    /// The tools as they were at the start. The gate still checks each call against the current
    /// policy.
    tools: Vec<Manifest>,
    open: Semaphore,
    /// Serialises the calls that can change something, as the calls of one step are.
    changing: Mutex<()>,
}

impl Gate {
    /// Serves the gate's tools over MCP, a message on each line, until `input` ends.
    ///
    /// Clients of every revision are served. A refusal is a result with `isError`, and so is each call
    /// after the job has ended.
    pub async fn serve_mcp(
        self: &Arc<Self>,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), Error> {
        let (gate, tools) = (Arc::clone(self), self.manifests().await?);
        let served =
            GateServer { gate, tools, open: Semaphore::new(MAX_OPEN), changing: Mutex::new(()) };
        match serve_server(served, (input, output)).await {
            Ok(service) => {
                service.waiting().await.map(drop).map_err(|it| Error::Mcp(it.to_string()))
            }
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(Error::Mcp(error.to_string())),
        }
    }
}

fn offer(manifest: &Manifest) -> Tool {
    let annotations = ToolAnnotations::new()
        .read_only(!manifest.side_effect.changes())
        .destructive(manifest.side_effect == SideEffect::Destructive)
        .idempotent(manifest.is_repeatable())
        .open_world(
            manifest.open_world || ["shell", "fetch_url", "web_search"].contains(&&*manifest.name),
        );
    let schema = manifest.input_schema.as_object().cloned().unwrap_or_default();
    Tool::new(manifest.name.clone(), manifest.description.clone(), schema)
        .with_annotations(annotations)
}

impl GateServer {
    /// Runs a call, and returns the text of its result. That is an error unless the tool ran and
    /// succeeded.
    async fn call(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<String, String> {
        let busy =
            |_| format!("{MAX_OPEN} calls are open, which is the limit. This one did not run.");
        let _open = self.open.try_acquire().map_err(busy)?;
        let only_reads = self
            .tools
            .iter()
            .find(|it| it.name == request.name)
            .is_none_or(|it| !it.side_effect.changes());
        let _turn = match only_reads {
            true => None,
            false => Some(
                context
                    .ct
                    .run_until_cancelled(self.changing.lock())
                    .await
                    .ok_or("The call was cancelled.")?,
            ),
        };
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let calls = vec![ToolCall::new(request.name, arguments)];
        match self.gate.step_unless(calls, context.ct.clone()).await.map(|mut it| it.pop()) {
            Ok(Some(result)) if result.is_ok() => Ok(result.text),
            Ok(result) => Err(result.map(|it| it.text).unwrap_or_default()),
            Err(error) => Err(format!("The call has no result, since {error}.")),
        }
    }
}

impl ServerHandler for GateServer {
    fn get_info(&self) -> ServerConfig {
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("flyball", env!("CARGO_PKG_VERSION")));
        info.instructions = Some(self.gate.instructions().to_owned()).filter(|it| !it.is_empty());
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.iter().map(offer).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        Ok(CallToolResponse::Complete(match self.call(request, &context).await {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
        }))
    }
}
