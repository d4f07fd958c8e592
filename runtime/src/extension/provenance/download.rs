//! Fetches a file from trusted sources only, also after a redirect.

use std::io::Write;
use std::time::Duration;

use flyball_actors::record::Record;
use flyball_policies::provenance::{Checksum, TrustedSource};
use reqwest::Response;
use reqwest::header::{ACCEPT_ENCODING, LOCATION};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use url::{Position, Url};

use super::checksum::blocking;
use super::files::at;
use super::registry::Registry;
use crate::error::Error;
use crate::net::causes::with_causes;
use crate::net::http::client_builder;

const MAX_REDIRECTS: usize = 10;
/// How long a server may send nothing.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const WRITE_BYTES: usize = 1 << 20;

/// How far a download has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The number of bytes received so far.
    pub received: u64,
    /// The file's size in bytes, if the server gives it.
    pub total: Option<u64>,
}

/// An address without its login and query, which may be keys.
pub(super) fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

fn failed(url: &Url, why: impl std::fmt::Display) -> Error {
    Error::Provenance(format!("cannot download {}: {why}", shown(url)))
}

/// Follows the redirects from `first` and gives the last response. No request goes outside `sources`.
pub(super) async fn open(
    registry: &Registry,
    sources: &[TrustedSource],
    first: &Url,
) -> Result<Response, Error> {
    let mut url = first.clone();
    for followed in 0..=MAX_REDIRECTS {
        if !sources.iter().any(|source| source.admits(&url)) {
            registry.audit(Record::DownloadRefused { url: shown(&url) }).await?;
            let it = if followed == 0 {
                "it".into()
            } else {
                format!("it leads to {}, which", shown(&url))
            };
            let advice = "`flyball artifacts sources` lists and changes them";
            return Err(failed(first, format!("{it} is not within a trusted source; {advice}")));
        }
        let broke = |error: reqwest::Error| failed(&url, with_causes(&error.without_url()));
        let client = client_builder(&url).read_timeout(READ_TIMEOUT).build().map_err(broke)?;
        let request = client.get(url.clone()).header(ACCEPT_ENCODING, "identity");
        let response = request.send().await.map_err(broke)?;
        let location = response.headers().get(LOCATION).and_then(|it| it.to_str().ok());
        url = match (response.status().as_u16(), location) {
            (200, _) => return Ok(response),
            (301..=303 | 307 | 308, Some(location)) => url
                .join(location)
                .map_err(|error| failed(&url, format!("a bad redirect: {error}")))?,
            _ => return Err(failed(&url, format!("the server answered {}", response.status()))),
        };
    }
    Err(failed(first, format!("it redirects more than {MAX_REDIRECTS} times")))
}

/// Writes the body of `response` to a temporary file, and gives that with its checksum.
pub(super) async fn receive(
    registry: &Registry,
    mut response: Response,
    max_bytes: u64,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<(NamedTempFile, Checksum), Error> {
    let (url, total) = (response.url().clone(), response.content_length());
    let (mut draft, mut digest) = (registry.draft()?, Sha256::new());
    let (mut received, mut buffer) = (0, Vec::new());
    loop {
        if received.max(total.unwrap_or(0)) > max_bytes {
            return Err(failed(&url, format!("it is larger than {max_bytes} bytes")));
        }
        progress(Progress { received, total });
        let chunk =
            response.chunk().await.map_err(|it| failed(&url, with_causes(&it.without_url())))?;
        buffer.extend_from_slice(chunk.as_deref().unwrap_or_default());
        received += chunk.as_ref().map_or(0, |it| it.len() as u64);
        if chunk.is_none() || buffer.len() >= WRITE_BYTES {
            let bytes = std::mem::take(&mut buffer);
            let mut file = draft.as_file_mut().try_clone().map_err(at(draft.path()))?;
            let writing =
                blocking(move || file.write_all(&bytes).map(|()| digest.chain_update(bytes)));
            digest = writing.await?.map_err(at(draft.path()))?;
        }
        if chunk.is_none() {
            return Ok((draft, <[u8; 32]>::from(digest.finalize()).into()));
        }
    }
}
