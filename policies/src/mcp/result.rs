//! A tool's result as text.

use serde_json::Value;

use crate::manifest::MAX_OUTPUT_BYTES;

/// The text of a `tools/call` result: its content, and any structured content that says more.
///
/// `None` if it is no result at all.
pub fn render(result: &Value) -> Option<String> {
    let blocks = match result.as_object()?.get("content") {
        None | Some(Value::Null) => &[][..],
        Some(Value::Array(blocks)) => blocks,
        Some(other) => std::slice::from_ref(other),
    };
    let texts: Vec<_> = blocks.iter().map(block).collect();
    let text = texts.join("\n");
    let structured = result.get("structuredContent").filter(|it| !is_repeated(it, &texts));
    Some(match structured.map(|it| format!("Structured content: {it}")) {
        None if text.is_empty() => "The tool gave no content.".into(),
        None => text,
        Some(structured) if text.is_empty() => structured,
        // A long result is cut at its end, so the shorter part goes first and is not lost whole.
        Some(structured) if text.len() > structured.len().max(MAX_OUTPUT_BYTES / 2) => {
            format!("{structured}\n{text}")
        }
        Some(structured) => format!("{text}\n{structured}"),
    })
}

/// Whether the structured content repeats the text. For older clients, servers also send it as JSON in a text,
/// or wrap a text in an object.
fn is_repeated(structured: &Value, texts: &[String]) -> bool {
    let wrapped = ["result", "content"].iter().find_map(|key| structured[key].as_str());
    let wrapped = wrapped.filter(|_| structured.as_object().is_some_and(|it| it.len() == 1));
    structured.is_null()
        || texts.iter().any(|text| {
            wrapped == Some(text)
                || serde_json::from_str::<Value>(text).is_ok_and(|it| it == *structured)
        })
}

fn block(block: &Value) -> String {
    let word = |of: &Value, key: &str| of[key].as_str().unwrap_or("?").to_owned();
    let unshown = |of: &Value, key: &str| {
        let bytes = of[key].as_str().unwrap_or_default().trim_end_matches('=').len() * 3 / 4;
        format!("{}, {bytes} bytes, not shown", word(of, "mimeType"))
    };
    let resource = &block["resource"];
    match (block["type"].as_str(), block["text"].as_str().or(block.as_str())) {
        (_, Some(text)) => text.to_owned(),
        (Some(kind @ ("image" | "audio")), _) => format!("[{kind}: {}]", unshown(block, "data")),
        (Some("resource_link"), _) => {
            format!("[resource {}: {}]", word(block, "name"), word(block, "uri"))
        }
        (Some("resource"), _) => match resource["text"].as_str() {
            Some(text) => format!("[resource {}]\n{text}", word(resource, "uri")),
            None => format!("[resource {}: {}]", word(resource, "uri"), unshown(resource, "blob")),
        },
        _ => block.to_string(),
    }
}
