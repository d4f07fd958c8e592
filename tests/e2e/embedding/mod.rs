//! What a program builds on the loop: hooks, outside calls, edited approvals, transcripts and named agents.

mod agents;
mod events;
mod hook_commands;
mod hooks;
mod outside;
mod transcripts;

use std::sync::{Arc, Mutex};

use flyball::{
    Context, Event, Job, Manifest, Outcome, Running, Script, SideEffect, Status, Supervisor, Tier,
    Tool,
};
use serde_json::{Value, json};

use crate::mock::{Server, Watched, call, calls, say};
use crate::site::Site;

const TOKEN: &str = concat!("ghp", "_Zr8Kq2Wm5Xt9Lv3Nb7Hc1Pd6Fy4Gs0Ja8Ue2");

/// The arguments of each call of `pay` that has run.
type Paid = Arc<Mutex<Vec<Value>>>;

/// A job that may `pay` without a question, and its model.
fn paying(script: Script) -> (Job, Watched, Paid) {
    let (model, paid) = (Watched::new(script), Paid::default());
    let (mut manifest, ran) = (Manifest::new("pay", SideEffect::Write, "Pays."), Arc::clone(&paid));
    manifest.input_schema =
        json!({ "type": "object", "properties": { "sum": { "type": "integer" } } });
    let pay = Tool::new(manifest, move |_: Context, arguments: Value| {
        ran.lock().unwrap().push(arguments);
        async { Ok("Paid from the plum account.") }
    });
    (
        Job::new("Work.")
            .id("j")
            .tier(Tier::Automation)
            .custom_model(model.clone())
            .tool(pay.unwrap()),
        model,
        paid,
    )
}

async fn follow(mut running: Running) -> (Vec<Event>, Outcome) {
    let mut events = Vec::new();
    while let Some(event) = running.next_event().await {
        events.push(event);
    }
    (events, running.wait().await)
}

/// The texts of the events of one type, joined.
fn texts(events: &[Event], kind: &str) -> String {
    let all = events.iter().map(|it| json!(it)).filter(|it| it["type"] == kind);
    all.map(|it| it["text"].as_str().unwrap().to_owned()).collect()
}

fn last_request(model: &Watched) -> String {
    json!(model.requests().pop().unwrap()).to_string()
}
