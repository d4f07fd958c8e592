//! The `fetch_url` tool, which gives the text at a URL.

use flyball_policies::scan::Scanner;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::decode;
use super::download::{NetworkAccess, download, web_url};
use super::error::{WebError, shown};
use crate::tools::parts::{part_end, part_text, parts};

pub(crate) const NAME: &str = "fetch_url";

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str = "Fetch a web page, PDF or text file with GET, from the hosts that the job allows. A page \
    is given as text with its links, and its scripts are not run. A long text comes in parts; a last line in square \
    brackets says how to read on.";

/// How much of an error page is shown.
const DETAIL_BYTES: usize = 1000;

/// The arguments of `fetch_url`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FetchUrl {
    /// The whole URL, starting with `https://` or `http://`.
    pub(super) url: String,
    /// Which part of a long text to give, counted from 1. Leave it out for the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) part: Option<usize>,
}

/// Fetches a URL and gives one part of its text, cut where `scanner` would lose no finding.
pub(crate) async fn fetch_url(
    reach: NetworkAccess<'_>,
    scanner: Scanner,
    arguments: FetchUrl,
) -> Result<String, WebError> {
    let asked = web_url(arguments.url.trim(), None)?;
    let download = download(reach, &asked).await?;
    let (url, status, moved) = (shown(&download.url), download.status, download.url != asked);
    let cancel = CancellationToken::new();
    let _when_dropped = cancel.clone().drop_guard();
    let decoded = tokio::task::spawn_blocking(move || decode::text(&download, &cancel)).await;
    let decoded = decoded.unwrap_or_else(|_| Err("it is malformed".into()));
    if !status.is_success() {
        let text = decoded.map(|(text, _)| text).unwrap_or_default();
        let words = text[..part_end(&scanner, &text, 0, DETAIL_BYTES)].trim();
        let detail = if words.is_empty() { String::new() } else { format!(":\n{words}") };
        return Err(WebError::Status { url, status, detail });
    }
    let (text, cut) = decoded.map_err(|why| WebError::Unreadable { url: url.clone(), why })?;
    let origin = if moved { format!("[Redirected to <{url}>]\n") } else { String::new() };
    if text.trim().is_empty() {
        return Ok(origin + "[It has no text. A page that needs scripts to show any looks so.]");
    }
    // Models write 0 for "from the top".
    let (number, parts) = (arguments.part.unwrap_or(1).max(1), parts(&scanner, &text));
    let count = parts.len();
    let part = parts.into_iter().nth(number - 1).ok_or_else(|| {
        WebError::Argument(format!("`part` is {number}, but the last part of <{url}> is {count}"))
    })?;
    let note = match (number < count, cut) {
        (true, _) => format!("\n[Part {number} of {count}. Read on with part={}.]", number + 1),
        (false, true) => format!("\n[Part {number} of {count}. The rest is over the size limit.]"),
        (false, false) if count > 1 => format!("\n[Part {number} of {count}. This is the end.]"),
        (false, false) => String::new(),
    };
    Ok(format!("{origin}{}{note}", part_text(&scanner, &text, part).trim_end()))
}
