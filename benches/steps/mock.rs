//! A Chat Completions server that asks for one call a step, and notes when each request came.
//!
//! It keeps no state and parses no JSON: it counts the results in the history, and answers "done N"
//! once there are as many as `steps=N` in the prompt asks for.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use memchr::memmem;
use parking_lot::Mutex;
use serde_json::{Value, json};

/// The prompt and the settings lie within this many bytes of one end of a request.
const EDGE: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Visit {
    /// When the request's first byte came.
    pub(crate) asked: Instant,
    /// When the reply was about to be written.
    pub(crate) answered: Instant,
}

pub(crate) struct Mock {
    pub(crate) url: String,
    visits: Arc<Mutex<Vec<Visit>>>,
}

impl Mock {
    pub(crate) fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        // The default of 128 would make some of 200 jobs wait a second to connect.
        nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN)?;
        let mock =
            Self { url: format!("http://{}/v1", listener.local_addr()?), visits: Arc::default() };
        let visits = Arc::clone(&mock.visits);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let visits = Arc::clone(&visits);
                std::thread::spawn(move || serve(&stream, &visits));
            }
        });
        Ok(mock)
    }

    /// Returns the requests that arrived since the last call.
    pub(crate) fn visits(&self) -> Vec<Visit> {
        std::mem::take(&mut self.visits.lock())
    }
}

fn serve(mut stream: &TcpStream, visits: &Mutex<Vec<Visit>>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, mut body) = (BufReader::new(stream), Vec::new());
    while !reader.fill_buf()?.is_empty() {
        let asked = Instant::now();
        read_body(&mut reader, &mut body)?;
        let (kind, text) = answer(&body);
        let head =
            format!("HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {}", text.len());
        let visit = Visit { asked, answered: Instant::now() };
        visits.lock().push(visit);
        stream.write_all(format!("{head}\r\n\r\n{text}").as_bytes())?;
    }
    Ok(())
}

/// Reads one HTTP message that states its length.
pub(crate) fn read_body(reader: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<()> {
    let mut length = 0;
    for line in reader.by_ref().lines() {
        match line?.to_lowercase().split_once(':') {
            Some(("content-length", it)) => length = it.trim().parse().map_err(io::Error::other)?,
            None if length > 0 => break,
            _ => {}
        }
    }
    body.clear();
    reader.take(length).read_to_end(body).map(drop)
}

fn answer(body: &[u8]) -> (&'static str, String) {
    let edges = [&body[..body.len().min(EDGE)], &body[body.len().saturating_sub(EDGE)..]];
    let after = |mark: &str| {
        edges
            .iter()
            .find_map(|edge| Some(&edge[memmem::find(edge, mark.as_bytes())? + mark.len()..]))
    };
    let digits = after("steps=").unwrap_or_default().iter().take_while(|it| it.is_ascii_digit());
    let steps = digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0'));
    let done = memmem::find_iter(body, b"\"tool_call_id\"").count();
    let (name, arguments) = match after("tool=").and_then(<[u8]>::first) {
        Some(b'w') => {
            ("write_file", json!({ "path": format!("w{done}.txt"), "content": "x".repeat(200) }))
        }
        Some(b's') => ("shell", json!({ "command": format!("echo {done}") })),
        _ => ("read_file", json!({ "path": format!("f{done}.txt") })),
    };
    let function = json!({ "name": name, "arguments": arguments.to_string() });
    let call = json!({ "index": 0, "id": format!("call_{done}"), "type": "function", "function": function });
    let (message, finish) = match done < steps {
        true => {
            (json!({ "role": "assistant", "content": null, "tool_calls": [call] }), "tool_calls")
        }
        false => (json!({ "role": "assistant", "content": format!("done {done}") }), "stop"),
    };
    let tokens = body.len() / 4;
    let usage =
        json!({ "prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10 });
    let frame = |object: &str, choices: Value, usage: &Value| json!({ "id": "r", "created": 1, "model": "mock", "object": object, "choices": choices, "usage": usage });
    if !after("\"stream\":").is_some_and(|value| value.trim_ascii_start().starts_with(b"true")) {
        let choices = json!([{ "index": 0, "message": message, "finish_reason": finish }]);
        return ("application/json", frame("chat.completion", choices, &usage).to_string());
    }
    let chunks = [
        (json!([{ "index": 0, "delta": message, "finish_reason": null }]), &Value::Null),
        (json!([{ "index": 0, "delta": {}, "finish_reason": finish }]), &Value::Null),
        (json!([]), &usage),
    ];
    let events = chunks
        .map(|(it, usage)| format!("data: {}\n\n", frame("chat.completion.chunk", it, usage)));
    ("text/event-stream", events.concat() + "data: [DONE]\n\n")
}
