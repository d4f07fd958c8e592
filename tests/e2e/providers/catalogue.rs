//! The catalogue of models.

use flyball::{Catalogue, Provider};
use regex::Regex;

use super::*;

/// Updates the site's catalogue to one model, which costs ten times as much above 1,000 tokens.
fn with_catalogue() -> Site {
    let (site, source) = (
        Site::new(),
        json!({ "quince": {
        "litellm_provider": "openai", "mode": "chat", "supports_function_calling": true, "deprecation_date": "2020-01-01",
        "max_input_tokens": 90_000, "max_output_tokens": 4000, "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6,
        "input_cost_per_token_above_1k_tokens": 1e-5, "output_cost_per_token_above_1k_tokens": 2e-5,
    } }),
    );
    site.put("source.json", source.to_string());
    site.flyball(&["models", "--update", "work/source.json"]).exits(0);
    site
}

#[test]
fn a_name_alone_gives_limits_and_tiered_prices_and_the_jobs_own_values_win() {
    let site = with_catalogue();
    let own = "price = { input = 0, output = 1000 }\nmax_output_tokens = 8192";
    for (input, keys, limit, cost) in
        [(1000, "", 4000, 0.0012), (2000, "", 4000, 0.022), (2000, own, 8192, 0.1)]
    {
        let server = Server::answering(move |_| {
            let choice = json!({ "message": mock::say("Done."), "finish_reason": "stop" });
            json!({ "choices": [choice], "usage": { "prompt_tokens": input, "completion_tokens": 100 } }).to_string().into_response()
        });
        site.job_file(&(model(&server, "openai", "quince") + keys), "budget.max_cost_usd = 9");
        let ran = site.flyball(&["run", "job.toml", "--json", "--temporary"]).exits(0);
        assert_eq!(
            [&ran.last()["spent"]["cost_usd"], &server.requests()[0]["max_tokens"]],
            [&json!(cost), &json!(limit)]
        );
        assert!(ran.err.contains("retired on 2020-01-01"), "{}", ran.err);
    }
}

#[test]
fn a_request_is_not_made_if_the_dearest_tier_in_its_reach_would_pass_the_limit() {
    let (site, server) = (with_catalogue(), Server::playing([]));
    site.job_file(&model(&server, "openai", "quince"), "budget.max_cost_usd = 0.05");
    site.flyball(&["run", "job.toml"]).exits(3);
    assert!(server.requests().is_empty());
}

#[test]
fn a_source_that_is_no_catalogue_changes_nothing() {
    let site = with_catalogue();
    site.put("source.json", "{}");
    assert!(
        site.flyball(&["models", "--update", "work/source.json"])
            .exits(2)
            .err
            .contains("lists no model")
    );
    assert_eq!(site.flyball(&["models", "--json"]).exits(0).last()["name"], "quince");
}

#[test]
fn no_suggestion_or_page_of_the_manual_names_a_retired_or_unknown_model() {
    let catalogue = Catalogue::built_in();
    for provider in ["anthropic", "openai_responses", "gemini", "openrouter", "mistral", "deepseek"]
    {
        assert!(catalogue.suggestion(provider.parse().unwrap()).is_some(), "{provider}");
    }
    let named = Regex::new(
        r#"name ?= ?"?(?:anthropic[./])?((?:claude|gpt|gemini|deepseek|mistral)-[\w.-]+)"#,
    )
    .unwrap();
    let files = ignore::Walk::new(env!("CARGO_MANIFEST_DIR")).map(|it| it.unwrap().into_path());
    let pages = files.filter(|it| it.extension().is_some_and(|it| it == "md" || it == "toml"));
    let text = String::from_iter(pages.map(|it| std::fs::read_to_string(it).unwrap()));
    assert!(named.captures_iter(&text).count() > 5);
    for name in named.captures_iter(&text) {
        assert!(
            catalogue.find(Provider::OpenRouter, &name[1]).is_some_and(|it| it.retires.is_none()),
            "{}",
            &name[1]
        );
    }
}
