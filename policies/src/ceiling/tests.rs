use serde_json::json;

use super::*;
use crate::document::from_toml;

const CEILING: &str = r#"
    workspaces = ["/srv/work"]
    read = ["/srv/docs"]
    grants = [
        { tool = "shell", command = "cargo test" },
        { tool = "notes__*" },
        { tool = "write_file", path = "docs/**" },
        { tool = "pay", when = { sum = { min = 0, max = 50 }, unit.one_of = ["EUR", "CHF"], to.matches = "a.*" } },
    ]
    urls = ["https://hooks.example.com/in"]
    env = ["LANG"]
    domains = ["*.example.com"]
    model_endpoints = ["https://models.example.com/v1/"]
    key_sources = ["env:KEY"]
    budget = { max_tokens = 1000, max_duration = "1h", max_cost_usd = 2.5 }
    price = { input = 1.0, output = 5.0 }
    open_keys = ["model.headers", "until", "policy", "setup", "finish", "service", "notify", "mcp", "plugins", "fresh"]
"#;

fn defaults() -> Value {
    json!({
        "workspace": "/srv/work/a",
        "model": { "base_url": "https://models.example.com/v1", "locality": "cloud" },
        "policy": { "tier": "operator" },
        "sandbox": { "level": "full", "memory": 100, "allow_weaker": false },
        "budget": { "max_tokens": 1000, "max_duration": "1h", "max_cost_usd": 1.0 },
        "novel": { "reach": "none" },
    })
}

/// The key that is refused when `key` is set to `value`.
fn refused(key: &str, value: &Value) -> Option<String> {
    let mut settings = defaults();
    *key.split('.').fold(&mut settings, |table, name| &mut table[name]) = value.clone();
    let ceiling: Ceiling = from_toml(CEILING).unwrap();
    ceiling.validate().unwrap();
    ceiling.admit(&settings, &defaults()).err().map(|fault| fault.key)
}

/// The ceiling's grant of `pay`, with another condition on one argument.
fn pay(argument: &str, condition: Value) -> Value {
    let mut when = json!({ "sum": { "min": 0, "max": 50 }, "unit": { "one_of": ["EUR"] }, "to": { "matches": "a.*" } });
    when[argument] = condition;
    json!([{ "tool": "pay", "when": when }])
}

#[test]
fn what_is_within_the_ceiling_is_admitted() {
    for (key, value) in [
        ("task", json!("Anything.")),
        ("policy.tier", json!("assistant")),
        (
            "policy.grants",
            json!([{ "tool": "shell", "command": "cargo test --all" }, { "tool": "notes__a*" }]),
        ),
        ("sandbox.read", json!(["/srv/docs/a", "/srv/work"])),
        ("sandbox.env", json!(["LANG"])),
        ("sandbox.memory", json!(50)),
        ("sandbox.allowed_domains", json!(["a.example.com:443", "*.b.example.com"])),
        ("model.api_key", json!("env:KEY")),
        ("model.api_key", json!("<raw key, not stored>")),
        ("model.headers", json!({ "x-team": "a", "x-key": "env:KEY" })),
        ("budget.max_duration", json!("59m 59s")),
        ("budget.max_turns", json!(0)),
        ("until", json!({ "command": "make" })),
        ("fresh", json!("clone")),
        ("scope_budget.max_tokens", json!(5)),
        ("input", json!({ "ticket": { "value": "7", "untrusted": true } })),
        ("policy.grants", pay("sum", json!({ "min": 1, "max": 20 }))),
        ("plugins", json!(["/srv/docs/plugin"])),
        (
            "setup",
            json!([{ "command": "make", "env": ["LANG"], "allowed_domains": ["a.example.com"] }]),
        ),
        ("notify", json!([{ "url": "https://hooks.example.com/in" }, { "url": "env:KEY" }])),
        (
            "mcp.a",
            json!({ "command": ["a"], "side_effect": "destructive", "headers": {}, "tool": { "b": {} } }),
        ),
        ("model.price", json!({ "input": 1.0, "output": 6.0 })),
        ("fallback", json!([{ "api_key": "env:KEY", "locality": "cloud" }])),
    ] {
        assert_eq!(refused(key, &value), None, "{key} = {value}");
    }
}

#[test]
fn what_is_above_it_is_refused_with_its_key() {
    for (key, value) in [
        ("workspace", json!("/srv/work-other")),
        ("workspace", json!("/srv/work/../x")),
        ("workspace", json!("/srv/docs")),
        ("policy.tier", json!("automation")),
        ("policy.grants", json!([{ "tool": "shell" }])),
        ("policy.grants", json!([{ "tool": "shell", "command": "cargo" }])),
        ("policy.grants", json!([{ "tool": "notes*" }])),
        ("policy.grants", json!([{ "tool": "write_file", "path": "**" }])),
        ("policy.grants", json!([{ "tool": "pay" }])),
        ("policy.grants", pay("sum", json!({ "min": 0, "max": 51 }))),
        ("policy.grants", pay("sum", json!({ "max": 50 }))),
        ("policy.grants", pay("unit", json!({ "one_of": ["EUR", "USD"] }))),
        ("policy.grants", pay("to", json!({ "matches": ".*" }))),
        ("policy.on_taint", json!("allow")),
        ("plugins", json!(["/etc"])),
        ("privacy.reveal", json!([{ "tool": "shell" }])),
        ("sandbox.caches", json!(["npm"])),
        ("web_search.endpoint", json!("https://example.org")),
        ("mcp.a.env", json!(["OTHER"])),
        ("mcp.a.read", json!(["/etc"])),
        ("mcp.a.pin", json!(["/etc"])),
        ("mcp.a.write", json!(["/srv/docs"])),
        ("mcp.a.allowed_domains", json!(["example.org"])),
        ("mcp.a.url", json!("https://hooks.example.com/other")),
        ("mcp.a.headers.x-key", json!("env:OTHER")),
        ("mcp.a.side_effect", json!("read")),
        ("mcp.a.open_world", json!(false)),
        ("mcp.a.tool.b.side_effect", json!("write")),
        ("mcp.a.tool.b.idempotent", json!(true)),
        ("mcp.a.tool.b.path_arguments", json!([])),
        ("sandbox.level", json!("process")),
        ("sandbox.allow_weaker", json!(true)),
        ("sandbox.write", json!(["/srv/docs"])),
        ("sandbox.read", json!(["/srv/docs", "/etc"])),
        ("sandbox.env", json!(["FLYBALL_TOKEN"])),
        ("sandbox.memory", json!(0)),
        ("sandbox.allowed_domains", json!(["*"])),
        ("sandbox.allowed_domains", json!(["example.com"])),
        ("model.base_url", json!("https://models.example.com.example.org/v1")),
        ("model.base_url", json!("http://models.example.com/v1")),
        ("model.api_key", json!("env:OTHER")),
        ("model.api_key", json!("file:/srv/work/key")),
        ("model.headers.x-key", json!("keychain:other")),
        ("model.api_key", json!("command:cat token")),
        ("model.script", json!("/etc/replies.toml")),
        ("model.locality", json!("local")),
        ("model.price", json!({ "input": 0.0, "output": 0.0 })),
        ("budget.max_tokens", json!(1001)),
        ("budget.max_tokens", json!(0)),
        ("budget.max_duration", json!("0s")),
        ("budget.max_cost_usd", json!(2.51)),
    ] {
        assert_eq!(refused(key, &value).as_deref(), Some(key), "{key} = {value}");
    }
}

#[test]
fn every_further_model_is_judged_as_the_first_is() {
    let fallbacks = json!([{ "name": "a" }, { "api_key": "env:OTHER" }]);
    assert_eq!(refused("fallback", &fallbacks).unwrap(), "fallback[1].api_key");
    let elsewhere = json!({ "base_url": "https://example.org" });
    assert_eq!(refused("delegate.model", &elsewhere).unwrap(), "delegate.model.base_url");
}

#[test]
fn an_opened_list_of_commands_has_only_the_ceilings_variables_and_hosts() {
    for list in ["setup", "finish", "notify"] {
        for (key, value) in
            [("env", "FLYBALL_TOKEN"), ("allowed_domains", "example.org"), ("novel", "all")]
        {
            let entries = json!([{ "command": "a" }, { "command": "b", key: [value] }]);
            assert_eq!(refused(list, &entries), Some(format!("{list}[1].{key}")));
        }
    }
    for url in ["https://example.org", "env:OTHER", "ENV:OTHER"] {
        assert_eq!(refused("notify", &json!([{ "url": url }])).unwrap(), "notify[0].url");
    }
}

#[test]
fn what_runs_the_clients_code_is_closed_unless_it_is_opened() {
    let ceiling = Ceiling { open_keys: Vec::new(), ..from_toml(CEILING).unwrap() };
    let command = json!({ "command": "a" });
    for (key, value) in [
        ("until", command.clone()),
        ("setup", json!([command])),
        ("finish", json!([command])),
        ("notify", json!([command])),
        ("service", json!({ "a": command })),
        ("mcp", json!({ "a": command })),
        ("plugins", json!(["/srv/work/a"])),
        ("fresh", json!("copy")),
    ] {
        let mut settings = defaults();
        settings[key] = value;
        assert_eq!(ceiling.admit(&settings, &defaults()).unwrap_err().key, key);
    }
}

#[test]
fn a_key_that_it_has_no_rule_for_must_keep_its_default() {
    let tables =
        ["novel", "sandbox", "budget", "policy", "retry", "until", "input.a", "service.a", "mcp.a"];
    let inside = tables.map(|table| format!("{table}.other"));
    for key in inside.iter().map(String::as_str).chain(["novel.reach", "unheard_of"]) {
        assert_eq!(refused(key, &json!("all")).as_deref(), Some(key));
    }
    assert_eq!(refused("empty_table", &json!({})).as_deref(), Some("empty_table"));
}

#[test]
fn a_ceiling_that_would_not_hold_is_itself_refused() {
    for (text, key) in [
        ("budget.max_tokns = 1", "budget.max_tokns"),
        ("budget.max_cost_usd = 1", "price"),
        ("budget.max_tokens = 0", "budget.max_tokens"),
        ("budget.max_duration = 5", "budget.max_duration"),
        ("domains = ['https://example.com']", "domains"),
        ("model_endpoints = ['example.com']", "model_endpoints"),
    ] {
        assert_eq!(from_toml::<Ceiling>(text).unwrap().validate().unwrap_err().key, key);
    }
}
