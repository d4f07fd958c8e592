//! Reads a server's list of tools, and keeps what it has if the list breaks off.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use flyball_policies::mcp::Declaration;
use rmcp::model::{ClientRequest, ListToolsRequest, PaginatedRequestParams};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::Introduction;
use super::session::{NoResult, Session};
use crate::extension::Reporter;

const MAX_TOOLS: usize = 1000;
const MAX_PAGES: usize = 1000;
const MAX_BYTES: usize = 8 << 20;
const MAX_INSTRUCTION_BYTES: usize = 8192;
const MAX_NAME_BYTES: usize = 256;

#[derive(Default)]
struct ToolListing {
    tools: BTreeMap<String, Declaration>,
    pages: usize,
    bytes: usize,
    unusable: usize,
}

/// Reads every page that arrives within `limit`. This fails only if the first page does not arrive.
pub(super) async fn introduce(
    session: &Session,
    limit: Duration,
    reporter: &Reporter,
) -> Result<Introduction, String> {
    let mut gathered = ToolListing::default();
    let has = session
        .peer()
        .peer_info()
        .map(|it| (it.capabilities.tools.is_some(), it.capabilities.resources.is_some()));
    let (has_tools, has_resources) = has.unwrap_or_default();
    let ended = match gathered.read(session, limit).await {
        Err(_) if has_resources && !has_tools && gathered.pages == 0 => Ok(()),
        ended => ended,
    };
    match &ended {
        Err(why) if gathered.pages == 0 => return Err(format!("it did not list its tools: {why}")),
        Err(why) => reporter.warn(format!("listed only some of its tools: {why}")),
        Ok(()) => {}
    }
    if let count @ 1.. = gathered.unusable {
        reporter.warn(format!("listed tools that are malformed or repeated; {count} are left out"));
    }
    let info = session.peer().peer_info();
    let instructions = info.as_ref().and_then(|it| it.instructions.as_deref()).map(str::trim);
    Ok(Introduction {
        instructions: instructions
            .filter(|it| !it.is_empty())
            .map(|it| it[..it.floor_char_boundary(MAX_INSTRUCTION_BYTES)].into()),
        has_resources,
        protocol: info.as_ref().map(|it| it.protocol_version.to_string()).unwrap_or_default(),
        version: info
            .and_then(|it| Some(it.server_info.as_ref()?.version.clone()))
            .filter(|it| !it.is_empty()),
        tools: gathered.tools.into_values().collect(),
        whole: ended.is_ok(),
    })
}

impl ToolListing {
    async fn read(&mut self, session: &Session, limit: Duration) -> Result<(), String> {
        let (start, mut cursors, mut cursor) = (Instant::now(), HashSet::new(), None);
        loop {
            let from = PaginatedRequestParams::default().with_cursor(cursor);
            let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(from));
            let page = match session.ask(request, limit.saturating_sub(start.elapsed())).await {
                Err(NoResult::TimedOut(_)) => Err(NoResult::TimedOut(limit)),
                other => other,
            };
            let page = page.map_err(|why| why.to_string())?;
            self.take(&page)?;
            // The empty string is a cursor like any other.
            let Some(next) = page["nextCursor"].as_str() else { return Ok(()) };
            if !cursors.insert(next.to_owned()) || self.pages == MAX_PAGES {
                return Err("its pages do not end".into());
            }
            cursor = Some(next.to_owned());
        }
    }

    fn take(&mut self, page: &Value) -> Result<(), String> {
        let tools = page["tools"].as_array().ok_or("its answer is not a list of tools")?;
        self.bytes += page.to_string().len();
        if self.bytes > MAX_BYTES {
            return Err("the list is larger than 8 MiB".into());
        }
        self.pages += 1;
        for tool in tools {
            let is_new = |it: &Declaration| {
                (1..=MAX_NAME_BYTES).contains(&it.name.len()) && !self.tools.contains_key(&it.name)
            };
            match Declaration::deserialize(tool).ok().filter(is_new) {
                Some(_) if self.tools.len() == MAX_TOOLS => {
                    return Err(format!("it has more than {MAX_TOOLS}"));
                }
                Some(tool) => _ = self.tools.insert(tool.name.clone(), tool),
                None => self.unusable += 1,
            }
        }
        Ok(())
    }
}
