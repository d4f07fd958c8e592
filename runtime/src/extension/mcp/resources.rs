//! The two tools that list and read a server's resources.

use flyball_actors::run::tool::Context;
use flyball_policies::mcp::READ_RESOURCE;
use rmcp::model::{
    CallToolRequestParams, ClientRequest, ListResourceTemplatesRequest, ListResourcesRequest,
    PaginatedRequestParams, ReadResourceRequest, ReadResourceRequestParams,
};
use serde_json::{Value, json};

use super::session::{NoResult, Session};

/// Serves a call of one of them, and gives what the server says in the shape of a tool's result.
pub(super) async fn call(
    session: &Session,
    context: &Context,
    call: CallToolRequestParams,
) -> Result<Value, NoResult> {
    let ask = |request| session.ask_for(Some(context), request, context.limits().timeout);
    let argument = |name: &str| Some(call.arguments.as_ref()?.get(name)?.as_str()?.to_owned());
    let items = |answer: &Value, key: &str| answer[key].as_array().cloned().unwrap_or_default();
    if call.name == READ_RESOURCE {
        let mut params = ReadResourceRequestParams::new(argument("uri").unwrap_or_default());
        params.meta.clone_from(&call.meta);
        let read =
            ask(ClientRequest::ReadResourceRequest(ReadResourceRequest::new(params))).await?;
        let blocks = items(&read, "contents").into_iter().map(|it| match it["mimeType"].as_str() {
            Some(kind) if kind.starts_with("image/") && it["blob"].is_string() => {
                json!({ "type": "image", "mimeType": kind, "data": it["blob"] })
            }
            _ => json!({ "type": "resource", "resource": it }),
        });
        return Ok(json!({ "content": Vec::from_iter(blocks), "resultType": read["resultType"] }));
    }
    let cursor = argument("cursor").filter(|it| !it.is_empty());
    let mut from = PaginatedRequestParams::default().with_cursor(cursor.clone());
    from.meta.clone_from(&call.meta);
    let page =
        ask(ClientRequest::ListResourcesRequest(ListResourcesRequest::with_param(from.clone())))
            .await?;
    let mut listed = items(&page, "resources");
    if cursor.is_none() {
        match ask(ClientRequest::ListResourceTemplatesRequest(
            ListResourceTemplatesRequest::with_param(from),
        ))
        .await
        {
            // A server need not know this method.
            Err(NoResult::Refused(_)) => {}
            templates => listed.extend(items(&templates?, "resourceTemplates")),
        }
    }
    let line = |it: &Value| {
        let parts =
            ["uri", "uriTemplate", "name", "mimeType", "description"].map(|key| it[key].as_str());
        Vec::from_iter(parts.into_iter().flatten().filter(|it| !it.is_empty())).join(" | ")
    };
    let more = page["nextCursor"]
        .as_str()
        .map(|it| format!("There are more, at the cursor {}.", json!(it)));
    let lines = Vec::from_iter(listed.iter().map(line).chain(more));
    Ok(
        json!({ "content": if lines.is_empty() { "The server lists no resources.".into() } else { lines.join("\n") } }),
    )
}
