//! Tests each API's decoder on mutated streams, and on streams that exceed its limits.

use flyball_actors::record::conversation::Message;
use serde_json::{Value, json};

use super::frames::Frames;
use super::{Api, Items, ReplyError};
use crate::door::Reply;
use crate::models::anthropic::Anthropic;
use crate::models::chat::Chat;
use crate::models::gemini::Gemini;
use crate::models::ollama::Ollama;
use crate::models::responses::Responses;
use crate::models::stub::events;
use crate::models::{ModelSettings, Provider};

/// Decodes a response that arrives in pieces of `size` bytes. Returns the outcome and the streamed
/// text.
fn read(
    api: &dyn Api,
    format: &str,
    bytes: &[u8],
    size: usize,
) -> (Result<Reply, ReplyError>, String) {
    let (mut frames, mut decoder, mut streamed) = (Frames::default(), api.decoder(), String::new());
    let mut take =
        |json: &str| if decoder.is_over() { Ok(()) } else { decoder.take(json, &mut streamed) };
    let pushed = bytes.chunks(size).try_for_each(|piece| frames.push(piece, &mut take));
    let ended = pushed.and_then(|()| frames.finish(&mut take));
    (ended.and_then(|()| decoder.finish(format)), streamed)
}

/// Returns a stream and a whole reply for each API. Both repeat the same call `calls` times.
fn samples(calls: usize) -> [(Provider, &'static dyn Api, [String; 2]); 5] {
    let (object, text) = (json!({ "path": "ü.md" }), r#"{"path":"ü.md"}"#);
    let each = |make: &dyn Fn(usize) -> Value| (0..calls).map(make).collect::<Vec<_>>();

    let delta = |delta| json!({ "choices": [{ "index": 0, "delta": delta }] });
    let call = |at, arguments| json!({ "index": at, "id": format!("k{at}"), "function": { "name": "read", "arguments": arguments } });
    let usage = json!({ "prompt_tokens": 9, "completion_tokens": 4, "prompt_tokens_details": { "cached_tokens": 2 } });
    let thought = json!([{ "type": "reasoning.text", "index": 0, "text": "so" }]);
    let chat = events(&[
        delta(json!({ "reasoning_content": "hm", "reasoning_details": thought })),
        delta(json!({ "content": "Hi €", "reasoning_details": thought })),
        delta(json!({ "tool_calls": each(&|at| call(at, &text[..8])) })),
        delta(json!({ "tool_calls": [{ "index": 0, "function": { "arguments": &text[8..] } }] })),
        json!({ "choices": [{ "finish_reason": "tool_calls" }], "usage": usage }),
    ]);
    let message = json!({ "content": "Hi", "tool_calls": each(&|at| call(at, text)) });
    let chat_whole = json!({ "choices": [{ "message": message, "finish_reason": "stop" }] });

    let start =
        |at, block| json!({ "type": "content_block_start", "index": at, "content_block": block });
    let more = |at, delta| json!({ "type": "content_block_delta", "index": at, "delta": delta });
    let tool_use =
        |at| json!({ "type": "tool_use", "id": format!("k{at}"), "name": "read", "input": object });
    let mut anthropic = vec![
        json!({ "type": "message_start", "message": { "usage": { "input_tokens": 9 } } }),
        start(0, json!({ "type": "thinking", "thinking": "" })),
        more(0, json!({ "thinking": "hm", "signature": "c2ln" })),
        start(1, json!({ "type": "text", "text": "" })),
        more(1, json!({ "text": "Hi €" })),
    ];
    anthropic.extend(each(&|at| start(at + 2, tool_use(at))));
    anthropic.push(more(2, json!({ "partial_json": text })));
    anthropic.push(json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" } }));
    let anthropic_whole =
        json!({ "type": "message", "content": each(&tool_use), "stop_reason": "tool_use" });

    let parts = |parts| json!({ "candidates": [{ "content": { "parts": parts } }] });
    let called = each(
        &|_| json!({ "functionCall": { "name": "read", "args": object }, "thoughtSignature": "c2ln" }),
    );
    let gemini_whole = json!({
        "candidates": [{ "content": { "parts": called }, "finishReason": "STOP" }],
        "usageMetadata": { "promptTokenCount": 9, "candidatesTokenCount": 4 },
    });
    let gemini = [
        parts(json!([{ "text": "hm", "thought": true }, { "text": "Hi €" }])),
        gemini_whole.clone(),
    ];

    let called = each(&|_| json!({ "function": { "name": "read", "arguments": object } }));
    let ollama_whole =
        json!({ "message": { "tool_calls": called }, "done": true, "prompt_eval_count": 9 });
    let ollama = json!({ "message": { "thinking": "hm", "content": "Hi €" }, "done": false });

    let done = |item| json!({ "type": "response.output_item.done", "item": item });
    let item = |at| json!({ "type": "function_call", "id": "fc", "call_id": format!("k{at}"), "name": "read", "arguments": text });
    let mut responses = vec![
        done(json!({ "type": "reasoning", "id": "rs", "encrypted_content": "c2ln" })),
        json!({ "type": "response.output_text.delta", "delta": "Hi €" }),
        done(json!({ "type": "message", "id": "m", "content": [{ "text": "Hi €" }] })),
    ];
    responses.extend(each(&|at| done(item(at))));
    let ending = json!({ "status": "completed", "usage": { "input_tokens": 9 } });
    responses.push(json!({ "type": "response.completed", "response": ending }));
    let responses_whole = json!({ "status": "completed", "output": each(&item) });

    [
        (
            Provider::OpenAi,
            &Chat,
            [format!(": hold on\n\n{chat}data: [DONE]\n\n"), format!("{chat_whole:#}")],
        ),
        (Provider::Anthropic, &Anthropic, [events(&anthropic), anthropic_whole.to_string()]),
        (Provider::Gemini, &Gemini, [events(&gemini), gemini_whole.to_string()]),
        (
            Provider::Ollama,
            &Ollama,
            [format!("{ollama}\n{ollama_whole}\n"), ollama_whole.to_string()],
        ),
        (Provider::OpenAiResponses, &Responses, [events(&responses), responses_whole.to_string()]),
    ]
}

#[test]
fn a_fuzzed_stream_reads_the_same_in_any_pieces_and_its_reply_can_be_stored_and_sent_back() {
    let apis = samples(1);
    let bodies: Vec<_> = apis.iter().flat_map(|(.., bodies)| bodies).collect();
    crate::mutation::fuzz(&bodies, |bytes, dice| {
        let mut is_taken = false;
        for (provider, api, _) in &apis {
            let whole = read(*api, provider.as_str(), bytes, usize::MAX);
            let pieces = read(*api, provider.as_str(), bytes, dice.usize(1..100));
            assert_eq!(format!("{whole:?}"), format!("{pieces:?}"));
            let Ok(reply) = whole.0 else { continue };
            assert!(reply.message.calls().all(|call| call.arguments.is_object()));
            let stored: Message = serde_json::from_value(json!(reply.message)).unwrap();
            let (settings, mut sent) = (ModelSettings::new(*provider, "m"), b"[".to_vec());
            api.encode(&settings, None, &stored, &mut Items(&mut sent)).unwrap();
            sent.push(b']');
            serde_json::from_slice::<serde::de::IgnoredAny>(&sent).unwrap();
            is_taken = true;
        }
        is_taken
    });
}

#[test]
fn every_api_refuses_a_reply_with_too_many_calls_or_too_large_a_piece() {
    for (provider, api, bodies) in samples(4097) {
        let refusal = |body: &str| format!("{:?}", read(api, "", body.as_bytes(), 1 << 16).0.err());
        for body in bodies {
            assert!(refusal(&body).contains("more than 4096 tool calls"), "{provider:?}");
        }
        assert!(refusal(&"[0,".repeat(3 << 20)).contains("larger than 8 MiB"), "{provider:?}");
    }
}

#[test]
fn braces_in_a_text_do_not_end_a_call_whose_pieces_each_have_a_new_id() {
    let arguments = json!({ "content": "fn a() {}{ \\\"}\"} \n}", "more": { "a": {} } });
    let text = arguments.to_string();
    let pieces = text.char_indices().map(|(at, letter)| {
        let name = if at == 0 { "write" } else { "" };
        let call = json!({ "index": 0, "id": format!("k{at}"), "function": { "name": name, "arguments": letter } });
        json!({ "choices": [{ "delta": { "tool_calls": [call] } }] })
    });
    let body = events(&pieces.collect::<Vec<_>>()) + "data: [DONE]\n\n";
    let reply = read(&Chat, "", body.as_bytes(), usize::MAX).0.unwrap();
    assert_eq!(Vec::from_iter(reply.message.calls().map(|it| &it.arguments)), [&arguments]);
}
