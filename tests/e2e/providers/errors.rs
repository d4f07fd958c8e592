//! What a job learns from a provider's refusals.

use super::*;

fn limits(server: &Server) -> Vec<Value> {
    server.requests().iter().map(|it| it["max_tokens"].clone()).collect()
}

#[test]
fn a_stated_limit_is_learnt_and_outlasts_a_resume() {
    for (status, said, wanted) in [
        (400, "max_tokens is too large. This model supports at most 4096 completion tokens", 4096),
        (
            400,
            "This model's maximum context length is 16000 tokens. However, you requested 35000",
            4000,
        ),
        (
            429,
            "Request too large for m on tokens per min (TPM): Limit 16000, Requested 35000.",
            4000,
        ),
    ] {
        let server = Server::answering(move |it| {
            if it["max_tokens"] == wanted { done(it) } else { refusal(status, said) }
        });
        let site = Site::new();
        site.job_file(&server.model(), "");
        for words in
            [&["run", "job.toml", "--id", "j"][..], &["post", "j", "More."], &["resume", "j"]]
        {
            site.flyball(words).exits(0);
        }
        assert_eq!(limits(&server), [32_768, wanted, wanted]);
    }
}

#[test]
fn a_field_that_a_gateway_refuses_is_sent_otherwise() {
    let server = Server::answering(|it| match it.get("max_tokens") {
        Some(_) => {
            refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        }
        None => done(it),
    });
    let site = Site::new();
    site.job_file(&server.model(), "");
    site.flyball(&["run", "job.toml"]).exits(0);
    assert_eq!(server.requests()[1]["max_completion_tokens"], 32_768);
}

#[test]
fn a_refusal_that_is_not_understood_gets_one_compaction_after_three_rounds() {
    for (rounds, is_cured, code, summaries) in [(2, true, 1, 0), (3, true, 0, 1), (3, false, 1, 1)]
    {
        let server = Server::answering(move |it| match mock::with_role(it, "assistant").count() {
            _ if it.get("tools").is_none() => done(it),
            _ if it.to_string().contains("this summary") => {
                if is_cured {
                    done(it)
                } else {
                    refusal(400, "No.")
                }
            }
            step if step < rounds => {
                mock::completion(it, mock::call("read_file", json!({ "path": step.to_string() })))
            }
            _ => refusal(400, "No."),
        });
        let site = Site::new();
        site.job_file(&server.model(), "");
        site.flyball(&["run", "job.toml"]).exits(code);
        assert_eq!(
            server.requests().iter().filter(|it| it.get("tools").is_none()).count(),
            summaries
        );
    }
}

#[test]
fn signed_thinking_is_dropped_when_it_is_refused_or_the_prompt_has_changed() {
    for refuses in [true, false] {
        let server = Server::answering(move |request| {
            let thinking = json!({ "type": "thinking", "thinking": "", "signature": "monday" });
            match request.to_string().contains("monday") {
                true => refusal(if refuses { 400 } else { 404 }, "Invalid `signature` in `thinking` block"),
                false => json!({ "type": "message", "content": [thinking, { "type": "text", "text": "Done." }], "stop_reason": "end_turn" })
                    .to_string()
                    .into_response(),
            }
        });
        let site = Site::new();
        site.job_file(&model(&server, "anthropic", "m"), "system = 'Apple.'");
        site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
        site.flyball(&["post", "j", "More."]).exits(0);
        site.flyball(&[
            "resume",
            "j",
            "--set",
            if refuses { "system=Apple." } else { "system=Berry." },
        ])
        .exits(0);
        assert_eq!(server.requests().len(), 2 + usize::from(refuses));
    }
}

#[test]
fn a_model_that_wants_the_other_api_gets_an_error_that_names_it() {
    let (site, server) = (
        Site::new(),
        Server::answering(|_| refusal(400, "Function tools are not supported. Use /v1/responses.")),
    );
    site.job_file(&server.model(), "");
    assert!(site.flyball(&["run", "job.toml"]).exits(1).err.contains("`openai_responses`"));
}

#[test]
fn a_refusal_of_the_default_output_that_states_no_limit_gets_a_small_one() {
    for (status, said) in [
        (402, "This request requires more credits, or fewer max_tokens."),
        (429, "Request too large"),
    ] {
        let server = Server::answering(move |it| {
            if it["max_tokens"] == 8192 { done(it) } else { refusal(status, said) }
        });
        let site = Site::new();
        site.job_file(&server.model(), "");
        site.flyball(&["run", "job.toml"]).exits(0);
        assert_eq!(limits(&server), [32_768, 8192]);
    }
}
