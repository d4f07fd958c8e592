//! The limits on tokens and cost, against what a provider really bills.

use std::process::{Child, Stdio};
use std::time::Instant;

use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::*;
use crate::mock::{self, Server};
use crate::site::{Site, wait_for};

/// Tokens cost a dollar a million, in and out, so one sum serves both kinds of limit.
const PRICE: &str = "\nprice = { input = 1.0, output = 1.0, cache_write = 1.0 }";
/// A job that is this quiet waits for the reservation of one that was killed.
const QUIET: Duration = Duration::from_secs(2);

struct Provider {
    dice: fastrand::Rng,
    bytes_per_token: u64,
    billed: u64,
}

impl Provider {
    /// Bills a request, also one whose reply then breaks or is never read.
    fn answer(&mut self, request: &Value) -> Response {
        let (dice, most) = (&mut self.dice, request["max_tokens"].as_u64().unwrap());
        let texts =
            request["messages"].as_array().unwrap().iter().filter_map(|it| it["content"].as_str());
        let bytes = texts.map(str::len).sum::<usize>() + request["tools"].to_string().len();
        let input = bytes as u64 / self.bytes_per_token;
        let output = if dice.bool() { most } else { dice.u64(1..=most) };
        self.billed += input + output;
        let is_own = mock::with_role(request, "user").next().unwrap()["content"] == "Work.";
        let message = match dice.u8(0..8) {
            0 => {
                return format!(
                    "data: {}\n\n",
                    json!({ "choices": [{ "delta": mock::say("Half") }] })
                )
                .into_response();
            }
            _ if request["tools"].is_null() => mock::say("So far."),
            1..=3 if is_own => {
                mock::calls(&vec![
                    ("delegate", json!({ "task": format!("Part {output}.") }));
                    dice.usize(1..9)
                ])
            }
            1..=3 => mock::say("The part is done."),
            _ => mock::call(
                "read_file",
                json!({ "path": "words", "offset": dice.u32(1..99), "limit": dice.u32(1..900) }),
            ),
        };
        let usage = json!({ "prompt_tokens": input, "completion_tokens": output });
        let body =
            json!({ "choices": [{ "delta": message, "finish_reason": "stop" }], "usage": usage });
        format!("data: {body}\n\ndata: [DONE]\n\n").into_response()
    }
}

/// Runs jobs until a random limit stops them, with kills in between. Returns the share of the limit that was billed.
fn billed_share(seed: u64) -> f64 {
    let (site, mut dice) = (Site::new(), fastrand::Rng::with_seed(seed));
    let provider = Arc::new(Mutex::new(Provider {
        bytes_per_token: dice.u64(1..5),
        dice: dice.fork(),
        billed: 0,
    }));
    let billing = Arc::clone(&provider);
    let server = Server::answering(move |request| {
        let response = billing.lock().unwrap().answer(request);
        // The pause leaves requests in flight for a kill to cut.
        std::thread::sleep(Duration::from_millis(20));
        response
    });
    let (limit, is_scoped) = (dice.u64(15_000..250_000), seed % 2 == 1);
    let key = match seed % 4 < 2 {
        true => format!("max_tokens = {limit}"),
        false => format!("max_cost_usd = {}", limit as f64 / 1e6),
    };
    let table = if is_scoped { "scope_budget" } else { "budget" };
    let model = format!(
        "{}{PRICE}\ncontext_tokens = 30000\nmax_output_tokens = {}",
        server.model(),
        dice.u32(50..9000)
    );
    site.put("words", "some plain words here\n".repeat(1000));
    site.job_file(&model, &format!("scope = 's'\n{table}.{key}\nretry.first_delay = 0"));
    let ids = &["a", "b", "c"][..if is_scoped { 3 } else { 1 }];
    for kill_after in [dice.usize(1..6), dice.usize(1..6), usize::MAX / 2] {
        let start = |id: &&str| {
            let is_stored = site.flyball(&["show", id]).code == Some(0);
            let words =
                if is_stored { vec!["resume", id] } else { vec!["run", "job.toml", "--id", id] };
            site.command(&words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        };
        let before = server.requests().len();
        let (mut jobs, mut seen): (Vec<Child>, _) =
            (ids.iter().map(start).collect(), (before, Instant::now()));
        wait_for("the jobs", || {
            let count = server.requests().len();
            seen = if count > seen.0 { (count, Instant::now()) } else { seen };
            let is_over = jobs.iter_mut().all(|job| job.try_wait().unwrap().is_some());
            (is_over || count >= before + kill_after || count > 0 && seen.1.elapsed() > QUIET)
                .then_some(())
        });
        for mut job in jobs {
            job.kill().unwrap();
            job.wait().unwrap();
        }
    }
    let billed = provider.lock().unwrap().billed;
    assert!(billed > 0 && billed <= limit, "seed {seed}: {billed} billed under {table}.{key}");
    billed as f64 / limit as f64
}

/// `FLYBALL_SEEDS` asks for more seeds.
#[test]
fn no_limit_is_passed_whatever_the_sizes_delegates_scopes_and_crashes() {
    let seeds = std::env::var("FLYBALL_SEEDS").map_or(12, |it| it.parse().unwrap());
    let shares = Vec::from_iter((0..seeds).map(billed_share));
    println!("shares of the limit that were billed: {shares:.2?}");
    assert!(shares.iter().any(|it| *it > 0.6), "no job came near its limit: {shares:?}");
}

#[test]
fn output_is_lowered_to_what_is_left_before_the_job_stops_and_says_what_it_needed() {
    for (keys, reason, spent) in [
        ("budget.max_tokens = 5000", "max_tokens", "5000 tokens of 5000 tokens"),
        ("budget.max_cost_usd = 0.005", "max_cost_usd", "$0.0050 of $0.0050"),
        (
            "scope = 's'\nscope_budget.max_tokens = 5000",
            "scope_budget.max_tokens",
            "5000 tokens of",
        ),
    ] {
        let server = Server::answering(|request| {
            let choice = json!({ "delta": mock::say("Part"), "finish_reason": "length" });
            let output = request["max_tokens"].as_u64().unwrap();
            let usage = json!({ "prompt_tokens": 5000 - output, "completion_tokens": output });
            format!("data: {}\n\n", json!({ "choices": [choice], "usage": usage })).into_response()
        });
        let site = Site::new();
        site.job_file(&(server.model() + PRICE), &format!("builtin_tools = false\n{keys}"));
        let end = site.flyball(&["run", "job.toml", "--json"]).exits(3).last();
        let said = end["explanation"].as_str().unwrap();
        assert!(
            said.contains(spent) && said.contains("the next request could have cost"),
            "{said}"
        );
        assert_eq!([&end["reason"], &end["output"]], [reason, "Part"]);
        let [request] = &server.requests()[..] else { panic!() };
        assert!((3000..4000).contains(&request["max_tokens"].as_u64().unwrap()), "{request}");
    }
}

#[test]
fn time_in_a_call_that_a_crash_cut_counts() {
    let (site, server) =
        (Site::new(), Server::playing([mock::call("shell", json!({ "command": "sleep 100" }))]));
    site.job_file(
        &server.model(),
        "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }",
    );
    let mut running = site.command(&["run", "job.toml", "--id", "j"]).spawn().unwrap();
    let beaten = wait_for("a heartbeat during the call", || {
        let entries = site.flyball(&["audit", "--json"]).lines();
        let during = entries.iter().skip_while(|it| it["type"] != "call_started");
        during.filter_map(|it| it["data"]["running_ms"].as_u64()).nth(1)
    });
    running.kill().unwrap();
    running.wait().unwrap();
    let end = site
        .flyball(&["resume", "j", "--json", "--set", &format!("budget.max_duration={beaten}ms")])
        .exits(3)
        .last();
    assert_eq!((&end["reason"], server.requests().len()), (&json!("max_duration"), 1));
}
