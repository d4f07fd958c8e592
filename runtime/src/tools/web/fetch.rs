//! `fetch_url`.

use std::ops::Range;

use flyball_policies::scan::{Cuts, Scanner};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::decode;
use super::download::{Reach, download, web_url};
use super::error::{WebError, shown};

pub(crate) const NAME: &str = "fetch_url";

/// What the model is told about the tool.
pub(crate) const DESCRIPTION: &str = "Fetch a web page, PDF or text file with GET, from the hosts that the job allows. A page \
    is given as text with its links, and its scripts are not run. A long text comes in parts; a last line in square \
    brackets says how to read on.";

/// The text in one result. It leaves room for the notes, and for the marks around untrusted text.
const PART_BYTES: usize = 40_000;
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
    reach: Reach<'_>,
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
    Ok(format!("{origin}{}{note}", text[part].trim_end()))
}

/// The text alone decides where parts end, so no choice of arguments can cut a secret in two.
fn parts(scanner: &Scanner, text: &str) -> Vec<Range<usize>> {
    let from =
        |start| (start < text.len()).then(|| start..part_end(scanner, text, start, PART_BYTES));
    std::iter::successors(from(0), |last| from(last.end)).collect()
}

/// The end of up to `size` bytes from `start`: if it can, after a line or else after a word.
pub(super) fn part_end(scanner: &Scanner, text: &str, start: usize, size: usize) -> usize {
    let most = text.floor_char_boundary(start + size);
    if most == text.len() {
        return most;
    }
    let half = text.floor_char_boundary(start + size / 2);
    let gap = ['\n', ' '].into_iter().find_map(|gap| text[half..most].rfind(gap));
    let end = gap.map_or(most, |at| half + at + 1);
    let cuts = Cuts::new(scanner, text, half..end);
    // A value that fills the whole part is better given whole than cut.
    cuts.before(end, start).or_else(|| cuts.after(end, text.len())).unwrap_or(text.len())
}
