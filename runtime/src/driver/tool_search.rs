//! The `search_tools` tool. A conversation is offered the tools that its searches have found, or that it has called.

use std::collections::VecDeque;

use flyball_actors::gate::RunGate;
use flyball_actors::record::call::{CallResult, CallStatus};
use flyball_actors::record::conversation::ToolCall;
use flyball_actors::run::DriverTool;
use flyball_actors::run::tool::{Context, Registered};
use flyball_policies::document::Fault;
use flyball_policies::manifest::{Contract, SideEffect};
use flyball_policies::mcp::{best_matches, searched_servers};
use serde_json::{Value, json};

use crate::tools::builtin;

pub(super) const NAME: &str = "search_tools";
const MAX_FOUND: usize = 8;
/// Past this number, the tool that was loaded first is no longer offered.
const MAX_LOADED: usize = 40;

/// The tool, if the job's `own` tools are too many to offer at once and leave it its name.
pub(super) fn tool(own: &[Registered]) -> Option<Result<Registered, Fault>> {
    let manifests = || own.iter().map(|it| it.contract.manifest());
    let servers = searched_servers(manifests())
        .into_iter()
        .map(|(name, count)| format!("{name} ({count} tools)"));
    let servers = Vec::from_iter(servers).join(", ");
    (!servers.is_empty() && manifests().all(|it| it.name != NAME)).then(|| {
        let description = format!(
            "Find and load tools of these servers, which are too many to list: {servers}. Give a few words for what \
             you want to do, or tools' names. You can then call those that are found."
        );
        let query = json!({ "query": { "type": "string", "minLength": 1, "maxLength": 500 } });
        let schema = json!({ "type": "object", "properties": query, "required": ["query"] });
        let mut manifest = builtin::manifest(NAME, SideEffect::None, &description, schema);
        manifest.in_process = true;
        manifest.metadata.insert(NAME.into(), true.into());
        builtin::registered(manifest, DriverTool::SearchTools)
    })
}

pub(super) async fn serve(
    gate: &RunGate,
    context: &Context,
    arguments: &Value,
) -> Result<Value, CallResult> {
    let delegate = context.id().place().and_then(|(delegate, ..)| delegate);
    let usable = gate
        .usable(delegate.as_ref())
        .await
        .map_err(|_| CallResult::new(CallStatus::Interrupted, ""))?;
    let tools =
        Vec::from_iter(usable.iter().map(|it| it.manifest()).filter(|it| it.server().is_some()));
    let found = best_matches(arguments["query"].as_str().unwrap_or_default(), &tools);
    let lines = String::from_iter(
        found.iter().take(MAX_FOUND).map(|it| format!("\n- {}: {}", it.name, it.summary)),
    );
    Ok(match found.len() {
        0 => "No tool matches. Try other words, or a server's name.".into(),
        1..=MAX_FOUND => format!("You can now call these tools:{lines}").into(),
        all => format!("You can now call these, the best of {all} matches:{lines}").into(),
    })
}

/// The names of the tools that a conversation has loaded, the oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Loaded(VecDeque<String>);

impl Loaded {
    pub(super) fn note(&mut self, call: &ToolCall, result: &CallResult) {
        let found = result.plain().lines().take_while(|_| call.tool == NAME && result.is_ok());
        let found = found.filter_map(|line| Some(line.strip_prefix("- ")?.split_once(':')?.0));
        for name in found.chain(call.tool.contains("__").then_some(&call.tool[..])) {
            if self.0.iter().all(|it| it != name) {
                self.0.push_back(name.into());
                self.0.drain(..self.0.len().saturating_sub(MAX_LOADED));
            }
        }
    }

    /// Those of the `usable` tools that a request offers.
    pub(crate) fn offered<'a>(&self, mut usable: Vec<&'a Contract>) -> Vec<&'a Contract> {
        let is_search =
            |it: &Contract| it.manifest().name == NAME && it.manifest().metadata.contains_key(NAME);
        if usable.iter().any(|it| is_search(it)) {
            let searched = searched_servers(usable.iter().map(|&it| it.manifest()));
            usable.retain(|it| match it.manifest().server() {
                Some(server) => {
                    !searched.contains_key(server) || self.0.contains(&it.manifest().name)
                }
                None => !(is_search(it) && searched.is_empty()),
            });
        }
        usable
    }
}
