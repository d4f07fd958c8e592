//! Executes calls to one tool of an MCP server, for the gate.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use flyball_actors::record::call::{CallResult, CallStatus};
use flyball_actors::record::image::Image;
use flyball_actors::run::tool::{Context, Executor};
use flyball_policies::mcp::render;
use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, RequestParamsMeta};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::session::{NoResult, Session};
use super::{Server, resources};

/// The pause before retrying a call that the server returned unfinished.
const PAUSE: Duration = Duration::from_millis(100);

struct ServerTool {
    server: Arc<Server>,
    /// The server's name for the tool.
    name: String,
}

impl Server {
    /// Returns the executor for the tool that the server calls `name`.
    pub(crate) fn executor(self: &Arc<Self>, name: &str) -> Arc<dyn Executor> {
        Arc::new(ServerTool { server: Arc::clone(self), name: name.into() })
    }
}

#[async_trait]
impl Executor for ServerTool {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let (host, manifest) = (&self.server.host, context.manifest());
        let (tool, server) = (&manifest.name, host.extension.title());
        let failed = |text: String| CallResult::new(CallStatus::Failed, text);
        let unknown = |why: String| {
            host.reporter.warn(format!("gave no result for `{}`: {why}", self.name));
            CallResult::unknown(
                tool,
                host.reporter.masked(&format!("{server} gave no result: {why}")),
            )
        };
        let mut result =
            self.call(&context, arguments).await.map_err(|missing| match missing {
                NoResult::Unsent(why) => failed(host.reporter.masked(&format!(
                    "`{tool}` did not run, since {server} is not available: {why}"
                ))),
                NoResult::Refused(why) => {
                    failed(host.reporter.masked(&format!("`{tool}` failed: {why}")))
                }
                // The gate says why the call was cut short.
                NoResult::Cancelled => failed(String::new()),
                NoResult::TimedOut(_) if !manifest.side_effect.changes() => {
                    host.reporter.warn(format!("gave no result for `{}`: {missing}", self.name));
                    failed(format!("`{tool}` failed: {missing}."))
                }
                NoResult::TimedOut(_) | NoResult::Lost(_) => unknown(missing.to_string()),
            })?;
        attach_images(&context, &mut result);
        let text = match result["resultType"].as_str() {
            None | Some("complete") => render(&result),
            Some("input_required") => {
                return Err(failed(format!(
                    "`{tool}` asks for a person's input, which a job cannot give."
                )));
            }
            Some(_) => None,
        };
        match (text, &result["isError"]) {
            (None, _) => Err(unknown("its answer is malformed".into())),
            (Some(text), Value::Null | Value::Bool(false)) => Ok(text.into()),
            (Some(text), _) => {
                Err(failed(host.with_advice(format!("`{tool}` failed: {text}")).await))
            }
        }
    }
}

/// Attaches the result's images to the call. An image that cannot go to the model stays in the
/// content, where it is only described.
fn attach_images(context: &Context, result: &mut Value) {
    let blocks = result.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten();
    for block in blocks.filter(|it| it["type"] == "image" && context.takes_images()) {
        let bytes = block["data"].as_str().and_then(|it| BASE64_STANDARD.decode(it).ok());
        if bytes.is_some_and(|it| Image::new(&it).and_then(|it| context.attach(it)).is_ok()) {
            *block = "[a picture, which follows]".into();
        }
    }
}

impl ServerTool {
    /// Sends the call once. It is sent again, on a new session, only if it provably never arrived.
    async fn call(&self, context: &Context, arguments: Value) -> Result<Value, NoResult> {
        let mut params = CallToolRequestParams::new(self.name.clone());
        params.arguments = arguments.as_object().cloned();
        for (variable, value) in context.limits().trace {
            params.meta_or_default().insert(variable.to_lowercase(), value.into());
        }
        params.meta_or_default().insert("flyball/idempotencyKey".into(), context.key().into());
        if let Some(scope) = context.scope().filter(|_| self.server.sends_scope) {
            params.meta_or_default().insert("flyball/scope".into(), scope.into());
        }
        match self.exchange(&*self.session(context).await?, context, params.clone()).await {
            Err(NoResult::Unsent(_)) => {
                self.exchange(&*self.session(context).await?, context, params).await
            }
            ended => ended,
        }
    }

    async fn session(&self, context: &Context) -> Result<Arc<Session>, NoResult> {
        tokio::select! {
            ready = self.server.ready(&self.name) => ready.map_err(NoResult::Unsent),
            () = context.cancelled() => Err(NoResult::Cancelled),
        }
    }

    /// Exchanges messages until the call has a result. A server may return only its own state,
    /// which must then be sent back to it.
    async fn exchange(
        &self,
        session: &Session,
        context: &Context,
        mut params: CallToolRequestParams,
    ) -> Result<Value, NoResult> {
        if self.server.host.pin.tools.iter().all(|it| it.name != self.name) {
            return resources::call(session, context, params).await;
        }
        let (start, limit) = (Instant::now(), context.limits().timeout);
        loop {
            let request = ClientRequest::CallToolRequest(CallToolRequest::new(params.clone()));
            let left = limit.saturating_sub(start.elapsed());
            let result = match session.ask_for(Some(context), request, left).await {
                Err(NoResult::TimedOut(_)) => Err(NoResult::TimedOut(limit)),
                Err(NoResult::Unsent(why)) if params.request_state.is_some() => {
                    Err(NoResult::Lost(why))
                }
                other => other,
            }?;
            let asks = result["inputRequests"].as_object().is_some_and(|it| !it.is_empty());
            match result["requestState"].as_str() {
                Some(state) if result["resultType"] == "input_required" && !asks => {
                    params.request_state = Some(state.to_owned());
                }
                _ => return Ok(result),
            }
            sleep(PAUSE).await;
            if start.elapsed() >= limit {
                return Err(NoResult::TimedOut(limit));
            }
        }
    }
}
