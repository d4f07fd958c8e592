//! Models that play prepared replies and remember what they were sent: one on loopback for the
//! command, and one in process for the library.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{DefaultBodyLimit, Json};
use axum::response::{IntoResponse, Response};
use flyball::{Model, ModelError, Part, Reply, Request, Script, TextStream, ToolCall};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

/// A Chat Completions server.
pub(crate) struct Server {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Value>>>,
    runtime: Option<Runtime>,
}

impl Server {
    /// Plays `replies`, made by [`say`] and [`calls`]. It picks one by the number of model messages
    /// in the request, and says "Done." after the last.
    pub(crate) fn playing(replies: impl Into<Vec<Value>>) -> Self {
        let replies = replies.into();
        Self::answering(move |request| {
            let reply = replies.get(with_role(request, "assistant").count());
            completion(request, reply.cloned().unwrap_or_else(|| say("Done.")))
        })
    }

    /// Answers each request, on any path, with a function of its body.
    pub(crate) fn answering(answer: impl Fn(&Value) -> Response + Send + Sync + 'static) -> Self {
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let (seen, answer) = (Arc::clone(&requests), Arc::new(answer));
        let app = Router::new().fallback(async move |Json(request): Json<Value>| {
            seen.lock().unwrap().push(request.clone());
            tokio::task::spawn_blocking(move || answer(&request)).await.unwrap()
        });
        let app = app.layer(DefaultBodyLimit::disable());
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let runtime = Runtime::new().unwrap();
        runtime
            .spawn(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await });
        Self { url, requests, runtime: Some(runtime) }
    }

    /// The keys of a `[model]` table that points here.
    pub(crate) fn model(&self) -> String {
        format!("name = 'mock'\nbase_url = '{}'", self.url)
    }

    pub(crate) fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }

    /// The results of calls in the last request.
    pub(crate) fn results(&self) -> Vec<String> {
        let last = self.requests().pop().unwrap();
        with_role(&last, "tool").map(|it| it["content"].as_str().unwrap().to_owned()).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub(crate) fn with_role<'a>(request: &'a Value, role: &'a str) -> impl Iterator<Item = &'a Value> {
    request["messages"].as_array().unwrap().iter().filter(move |it| it["role"] == role)
}

pub(crate) fn say(text: &str) -> Value {
    json!({ "role": "assistant", "content": text })
}

pub(crate) fn call(tool: &str, arguments: Value) -> Value {
    calls(&[(tool, arguments)])
}

pub(crate) fn calls(calls: &[(&str, Value)]) -> Value {
    let calls = calls.iter().enumerate().map(|(index, (name, arguments))| {
        let function = json!({ "name": name, "arguments": arguments.to_string() });
        json!({ "index": index, "id": format!("c{index}"), "type": "function", "function": function })
    });
    json!({ "role": "assistant", "tool_calls": calls.collect::<Value>() })
}

/// `message` as the answer to `request`, streamed if that asks for it. It reports 100 and 10 tokens.
pub(crate) fn completion(request: &Value, message: Value) -> Response {
    let streamed = request["stream"] == true;
    let choice =
        json!({ if streamed { "delta" } else { "message" }: message, "finish_reason": "stop" });
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": 10 });
    let body = json!({ "choices": [choice], "usage": usage });
    match streamed {
        true => {
            let events = format!("data: {body}\n\ndata: [DONE]\n\n");
            ([("content-type", "text/event-stream")], events).into_response()
        }
        false => Json(body).into_response(),
    }
}

/// A [`Script`] that remembers its requests. Clones share them.
#[derive(Clone)]
pub(crate) struct Watched {
    script: Script,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Watched {
    pub(crate) fn new(script: Script) -> Self {
        Self { script, requests: Arc::default() }
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The results of calls in the last request.
    pub(crate) fn results(&self) -> Vec<String> {
        let last = self.requests().pop().unwrap();
        last.messages().iter().flat_map(|it| it.results()).map(|it| it.text.clone()).collect()
    }
}

#[flyball::async_trait]
impl Model for Watched {
    async fn reply(
        &self,
        request: &Request,
        text: &mut dyn TextStream,
    ) -> Result<Reply, ModelError> {
        self.requests.lock().unwrap().push(request.clone());
        self.script.reply(request, text).await
    }
}

/// One call among the parts of a [`Script`]'s reply.
pub(crate) fn part(tool: &str, arguments: Value) -> Part {
    Part::ToolCall(ToolCall::new(tool, arguments))
}

/// Serves `app` on loopback, and gives its address.
pub(crate) async fn serve(app: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// Bytes that start as a PNG file does, `size` in all.
pub(crate) fn png(size: usize, fill: u8) -> Vec<u8> {
    let mut bytes = b"\x89PNG\r\n\x1a\n\0".to_vec();
    bytes.resize(size, fill);
    bytes
}
