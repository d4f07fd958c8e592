//! A server on loopback that gives prepared answers, for the tests of each API.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use flyball_actors::record::conversation::{Message, Part, Role, ToolCall, ToolResult};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::{ModelSettings, Provider, connect};
use crate::door::{Model, ModelError, Reply, Request, ToolSchema};
use crate::net::http::Http;

pub(super) const KEY: &str = "made-up/key-71c3";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Clean,
    Dropped,
    Silent,
    /// Sends the last chunk again and again.
    Endless,
}

#[derive(Clone)]
pub(super) struct Answer {
    pub(super) status: u16,
    /// Complete header lines to add to the response.
    pub(super) headers: String,
    pub(super) chunks: Vec<Vec<u8>>,
    pub(super) ending: Ending,
}

impl Answer {
    pub(super) fn new(status: u16, body: impl ToString) -> Self {
        let chunks = vec![body.to_string().into_bytes()];
        Self { status, headers: String::new(), chunks, ending: Ending::Clean }
    }

    pub(super) fn ok(body: impl ToString) -> Self {
        Self::new(200, body)
    }
}

#[derive(Clone)]
pub(super) struct Seen {
    /// The request line and the headers.
    pub(super) head: String,
    pub(super) body: String,
    pub(super) connection: usize,
}

#[derive(Default)]
struct Exchanges {
    answers: VecDeque<Answer>,
    seen: Vec<Seen>,
}

pub(super) struct Stub {
    pub(super) settings: ModelSettings,
    pub(super) model: Arc<dyn Model>,
    exchanges: Arc<Mutex<Exchanges>>,
}

impl Stub {
    pub(super) async fn new(provider: Provider) -> Self {
        Self::with(provider, |_| ()).await
    }

    pub(super) async fn with(provider: Provider, adjust: impl FnOnce(&mut ModelSettings)) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut settings = ModelSettings::new(provider, "m");
        settings.base_url = Some(format!("http://{}/base", listener.local_addr().unwrap()));
        settings.api_key = Some(KEY.into());
        settings.knowledge.rules = super::rules::of(provider, "m", None);
        adjust(&mut settings);
        let exchanges = Arc::<Mutex<Exchanges>>::default();
        let shared = exchanges.clone();
        tokio::spawn(async move {
            for number in 0.. {
                let (socket, _) = listener.accept().await.unwrap();
                tokio::spawn(serve(socket, number, shared.clone()));
            }
        });
        let model = connect(&settings, &Http::default()).unwrap().model;
        Self { settings, model, exchanges }
    }

    /// Makes one request that gets `answer`. Returns its outcome, and the text that was streamed.
    pub(super) async fn exchange(
        &self,
        request: &Request,
        answer: Answer,
    ) -> (Result<Reply, ModelError>, String) {
        self.exchanges.lock().unwrap().answers.push_back(answer);
        let mut streamed = String::new();
        (self.model.reply(request, &mut streamed).await, streamed)
    }

    pub(super) async fn outcome(&self, answer: Answer) -> Result<Reply, ModelError> {
        self.exchange(&request(&["Go.".into()]), answer).await.0
    }

    pub(super) async fn reply(&self, body: impl ToString) -> Reply {
        self.outcome(Answer::ok(body)).await.unwrap()
    }

    /// Decodes `body`, and asserts that the reply is the same wherever the network splits it in
    /// two.
    pub(super) async fn reply_at_every_split(&self, body: &str) -> Reply {
        let (whole, request) = (self.reply(body).await, request(&["Go.".into()]));
        for at in 1..body.len() {
            let chunks = vec![body.as_bytes()[..at].into(), body.as_bytes()[at..].into()];
            let (reply, streamed) =
                self.exchange(&request, Answer { chunks, ..Answer::ok("") }).await;
            assert_eq!(reply.as_ref(), Ok(&whole), "split at {at}");
            assert_eq!(streamed, whole.message.text(), "split at {at}");
        }
        whole
    }

    /// Asserts that `body` gives a transient error if it is cut anywhere before `finish`.
    pub(super) async fn fails_wherever_it_ends_before(&self, body: &str, finish: &str) {
        for at in 0..body.find(finish).unwrap() {
            let chunks = vec![body.as_bytes()[..at].into()];
            let outcome = self.outcome(Answer { chunks, ..Answer::ok("") }).await;
            assert!(
                matches!(outcome, Err(ModelError::Transient { .. } | ModelError::Unreachable(_))),
                "at {at}: {outcome:?}"
            );
        }
    }

    /// Returns the request that is sent for `messages`, after they have been stored and read again.
    pub(super) async fn sent_for(&self, messages: &[Message]) -> Seen {
        let stored = serde_json::to_string(messages).unwrap();
        let request = request(&serde_json::from_str::<Vec<Message>>(&stored).unwrap());
        self.sent(&request).await
    }

    pub(super) async fn sent(&self, request: &Request) -> Seen {
        let expected = self.model.request_bytes(request);
        self.exchange(request, Answer::new(400, "no")).await.0.unwrap_err();
        let seen = self.seen().pop().unwrap();
        assert_eq!(seen.body.len(), expected);
        seen
    }

    pub(super) fn seen(&self) -> Vec<Seen> {
        self.exchanges.lock().unwrap().seen.clone()
    }
}

impl Seen {
    pub(super) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

async fn serve(
    socket: TcpStream,
    connection: usize,
    exchanges: Arc<Mutex<Exchanges>>,
) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if socket.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        socket.read_exact(&mut body).await?;
        let Answer { status, headers, chunks, ending } = {
            let mut exchanges = exchanges.lock().unwrap();
            exchanges.seen.push(Seen { head, body: String::from_utf8(body).unwrap(), connection });
            exchanges.answers.pop_front().unwrap()
        };
        let head = format!("HTTP/1.1 {status} X\r\n{headers}transfer-encoding: chunked\r\n\r\n");
        socket.write_all(head.as_bytes()).await?;
        let again = chunks.last().filter(|_| ending == Ending::Endless).into_iter().cycle();
        for chunk in chunks.iter().filter(|chunk| !chunk.is_empty()).chain(again) {
            let size = format!("{:x}\r\n", chunk.len());
            socket.write_all(&[size.as_bytes(), chunk, b"\r\n"].concat()).await?;
        }
        match ending {
            Ending::Clean => socket.write_all(b"0\r\n\r\n").await?,
            Ending::Silent => std::future::pending().await,
            Ending::Dropped | Ending::Endless => return Ok(()),
        }
    }
}

/// A request with a system prompt and one tool.
pub(super) fn request(messages: &[Message]) -> Request {
    let parameters = json!({ "type": "object" });
    let tool = ToolSchema {
        name: "read".into(),
        description: "Reads.".into(),
        parameters: Arc::new(parameters),
    };
    Request::unchecked(
        "Be brief.".into(),
        [tool].into(),
        messages.iter().cloned().map(Arc::new).collect(),
    )
}

/// Server-sent events, each named by its `type` if it has one.
pub(super) fn events(events: &[Value]) -> String {
    let event = |json: &Value| match json["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {json}\n\n"),
        None => format!("data: {json}\n\n"),
    };
    events.iter().map(event).collect()
}

/// A task, the model's `message`, and "apple" as the result of each of its calls.
pub(super) fn round(message: Message) -> Vec<Message> {
    let results =
        message.calls().map(|call| Part::ToolResult(ToolResult::new(call, "apple", false)));
    let results = Message::new(Role::Tool, results.collect());
    vec!["Go.".into(), message, results]
}

/// A history that no provider accepts as it is. It has empty texts, an invented tool name and
/// another provider's reasoning.
pub(super) fn awkward_history() -> Vec<Message> {
    let mut call = ToolCall::new("fs.read file", json!({}));
    call.id = "functions.read:0".into();
    let result = Part::ToolResult(ToolResult::new(&call, "", true));
    let foreign = Part::Opaque { format: "elsewhere".into(), data: json!("hidden") };
    vec![
        "".into(),
        Message::new(Role::Assistant, vec![foreign, Part::Text("\n".into())]),
        "Go.".into(),
        Message::new(Role::Assistant, vec![Part::Text(" ".into()), Part::ToolCall(call)]),
        Message::new(Role::Tool, vec![result]),
        "Wrap up.".into(),
    ]
}

/// Each call as `[id, tool, arguments]`, with null for arguments that are unreadable.
pub(super) fn calls(reply: &Reply) -> Value {
    let calls = reply.message.calls();
    calls
        .map(|it| json!([it.id, it.tool, it.unreadable.is_none().then_some(&it.arguments)]))
        .collect()
}

/// Returns the counts of input, output, cache-read and cache-write tokens.
pub(super) fn tokens(reply: &Reply) -> [u64; 4] {
    let usage = reply.usage.unwrap();
    [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens]
}
