//! Requests that suit their receivers.

use flyball::{Context, Manifest, SideEffect, Tool};

use super::*;

#[test]
fn reasoning_is_switched_off_as_each_model_takes_it() {
    for (provider, name, place, wanted) in [
        ("anthropic", "claude-sonnet-5-5", "/thinking/type", "between_tools"),
        ("anthropic", "claude-haiku-5-5", "/thinking/type", "disabled"),
        ("anthropic", "claude-opus-5-5", "/output_config/effort", "low"),
        ("openai_responses", "gpt-6-sol", "/reasoning/effort", "none"),
        ("openai_responses", "gpt-5.4-pro", "/reasoning/effort", "medium"),
        ("gemini", "gemini-flash-latest", "/generationConfig/thinkingConfig/thinkingLevel", "low"),
    ] {
        let request = first_request(provider, name, "reasoning_effort = 'none'", "");
        assert_eq!(request.pointer(place), Some(&wanted.into()), "{name}");
    }
}

#[test]
fn each_host_gets_the_fields_that_it_needs() {
    for (provider, name, field, is_sent) in [
        ("openai", "gpt-5.4-mini", "max_completion_tokens", true),
        ("vllm", "gpt-5.4-mini", "max_completion_tokens", false),
        ("openrouter", "anthropic/claude-sonnet-5.5", "cache_control", true),
        ("openrouter", "openai/gpt-6-sol", "cache_control", false),
        ("vertex", "claude-sonnet-5-5", "anthropic_version", true),
        ("vertex", "claude-sonnet-5-5", "model", false),
        ("vertex", "gemini-flash-latest", "contents", true),
        ("azure", "own-deployment", "input", true),
    ] {
        assert_eq!(
            first_request(provider, name, "", "").get(field).is_some(),
            is_sent,
            "{provider} {name}"
        );
    }
}

#[test]
fn an_answer_is_held_to_its_schema_where_the_provider_can() {
    let schema =
        "output.schema = { type = 'object', required = ['n'], properties.n.type = 'integer' }";
    for (provider, name, place) in [
        ("openai", "gpt-5.4-mini", "/response_format/json_schema/schema"),
        ("openai_responses", "gpt-6-sol", "/text/format/schema"),
        ("anthropic", "claude-sonnet-5-5", "/output_config/format/schema"),
        ("gemini", "gemini-flash-latest", "/generationConfig/responseJsonSchema"),
    ] {
        assert_eq!(
            first_request(provider, name, "", schema).pointer(place).unwrap()["required"],
            json!(["n"])
        );
        assert_eq!(first_request(provider, "unknown", "", schema).pointer(place), None);
    }
}

#[test]
fn a_fallback_gets_its_own_form_of_ids_and_reasoning_and_none_that_another_sealed() {
    let first = Server::answering(|request| match mock::with_role(request, "tool").count() {
        0 => {
            let mut reply = mock::call("list_dir", json!({ "path": "." }));
            (reply["reasoning_content"], reply["tool_calls"][0]["id"]) =
                ("sealed".into(), "a-".repeat(30).into());
            mock::completion(request, reply)
        }
        _ => refusal(404, "gone"),
    });
    let (site, second) = (Site::new(), Server::answering(done));
    site.job_file(
        &format!(
            "{}[[fallback]]\n{}",
            model(&first, "deepseek", "m"),
            model(&second, "deepseek", "m")
        ),
        "",
    );
    site.flyball(&["run", "job.toml"]).exits(0);
    assert_eq!(first.requests()[1]["messages"][3]["tool_call_id"], "a-".repeat(30));
    let sent = &second.requests()[0]["messages"];
    let id = sent[3]["tool_call_id"].as_str().unwrap();
    assert!(
        id.len() == 9 && sent[2]["tool_calls"][0]["id"] == id && sent[2]["reasoning_content"] == "",
        "{sent}"
    );
}

#[tokio::test]
async fn too_many_tools_are_refused_before_the_first_request() {
    let (site, server) = (Site::new(), Server::playing([]));
    site.job_file(&model(&server, "openai", "gpt-5.4-mini"), "");
    let tool = |n| {
        Tool::new(
            Manifest::new(format!("t{n}"), SideEffect::Read, "T."),
            async |_: Context, it: Value| Ok(it),
        )
    };
    let job = (0..128)
        .fold(flyball::Job::from_file(site.root().join("job.toml")).unwrap(), |job, n| {
            job.tool(tool(n).unwrap())
        });
    let supervisor = site.supervisor().await;
    let error = supervisor.run(job.clone()).await.unwrap_err().to_string();
    assert!(error.contains("at most 128 tools") && server.requests().is_empty(), "{error}");
    assert_eq!(
        supervisor.run(job.set(&["model.name=qwen3"]).unwrap()).await.unwrap().output,
        "Done."
    );
}

#[test]
fn a_call_runs_once_whichever_items_a_stream_of_responses_closes() {
    for closed in [&[][..], &[1], &[1, 1], &[0, 1]] {
        let server = Server::answering(move |request| {
            let call = json!({ "type": "function_call", "id": "f", "call_id": "c", "name": "list_dir", "arguments": "{\"path\":\".\"}" });
            let answer = json!({ "type": "message", "content": [{ "type": "output_text", "text": "Done." }] });
            let is_first = request["input"].as_array().unwrap().len() == 1;
            let items = [
                json!({ "type": "reasoning", "id": "r", "encrypted_content": "x" }),
                if is_first { call } else { answer },
            ];
            let events = closed.iter().filter(|_| is_first).map(
                |at: &usize| json!({ "type": "response.output_item.done", "item": items[*at] }),
            );
            let last = json!({ "type": "response.completed", "response": { "status": "completed", "output": items } });
            String::from_iter(events.chain([last]).map(|it| format!("data: {it}\n\n")))
                .into_response()
        });
        let site = Site::new();
        site.job_file(&model(&server, "openai_responses", "m"), "");
        site.flyball(&["run", "job.toml"]).exits(0);
        let sent = server.requests().remove(1);
        let kinds = Vec::from_iter(
            sent["input"].as_array().unwrap().iter().skip(1).map(|it| it["type"].clone()),
        );
        assert_eq!(kinds, ["reasoning", "function_call", "function_call_output"], "{closed:?}");
    }
}

#[test]
fn an_older_model_gets_its_effort_as_a_budget() {
    for (provider, name, place) in [
        ("anthropic", "claude-haiku-4-5", "/thinking/budget_tokens"),
        ("gemini", "gemini-2.5-flash-lite", "/generationConfig/thinkingConfig/thinkingBudget"),
    ] {
        let request = first_request(provider, name, "reasoning_effort = 'medium'", "");
        assert_eq!(
            (request.pointer(place), request.get("output_config")),
            (Some(&8192.into()), None),
            "{name}"
        );
    }
}

#[test]
fn a_history_from_elsewhere_has_the_form_that_each_api_takes() {
    let history =
        "history = [{ role = 'user', text = 'Hi.' }, { role = 'assistant', text = 'Hello.' }]";
    let request = first_request("openai_responses", "gpt-6-sol", "", history);
    assert!(
        request["input"]
            .as_array()
            .unwrap()
            .contains(&json!({ "role": "assistant", "content": "Hello." })),
        "{request}"
    );
}
