//! Requests that go only where the job's rules allow, also after a redirect.

use std::net::SocketAddr;
use std::time::Duration;

use flyball_actors::record::notice::Notice;
use flyball_actors::sandbox::egress;
use flyball_actors::sandbox::egress::Scheme;
use flyball_policies::network::Domains;
use mime::Mime;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, LOCATION};
use reqwest::{ClientBuilder, Response, StatusCode};
use url::Url;

use super::error::{WebError, shown};
use crate::net::http::{direct_client_builder, through};

pub(super) const MAX_BYTES: usize = 16 << 20;
const MAX_REDIRECTS: usize = 10;
const MAX_URL_BYTES: usize = 8192;
/// How long a server may send nothing. The call's own timeout bounds the whole download.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The hosts that a call may reach, and the callback that audits each host that it asks for.
#[derive(Clone, Copy)]
pub(crate) struct NetworkAccess<'a> {
    pub(super) domains: &'a Domains,
    pub(super) audit: &'a (dyn Fn(Notice) + Sync),
}

/// The response at the end of any redirects.
pub(super) struct Download {
    /// The URL at which the redirects ended.
    pub(super) url: Url,
    pub(super) status: StatusCode,
    pub(super) kind: Option<Mime>,
    pub(super) body: Vec<u8>,
    /// Whether the body was longer than [`MAX_BYTES`].
    pub(super) cut: bool,
}

/// Reads an `http` or `https` URL, which may be relative to `base`.
pub(super) fn web_url(text: &str, base: Option<&Url>) -> Result<Url, WebError> {
    let bad = |why: &str| Err(WebError::Argument(format!("that is not a URL to fetch: {why}")));
    if text.len() > MAX_URL_BYTES {
        return bad("it is longer than 8,192 bytes");
    }
    match Url::options().base_url(base).parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            bad("it must start with `https://` or `http://`")
        }
        Err(error) => bad(&error.to_string()),
    }
}

pub(super) async fn download(reach: NetworkAccess<'_>, first: &Url) -> Result<Download, WebError> {
    let mut response = request(reach, first).await?;
    let mut url = first.clone();
    for followed in 0.. {
        let redirects = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
        let Some(location) = response.headers().get(LOCATION).filter(|_| redirects) else {
            return receive(url, response).await;
        };
        if followed == MAX_REDIRECTS {
            break;
        }
        let location = String::from_utf8_lossy(location.as_bytes()).into_owned();
        let refused = |to, cause| WebError::Redirect { to, cause: Box::new(cause) };
        url = web_url(&location, Some(&url))
            .map_err(|cause| refused(location.chars().take(100).collect(), cause))?;
        response = request(reach, &url).await.map_err(|cause| match cause {
            WebError::NotAdmitted(_) => refused(shown(&url), cause),
            other => other,
        })?;
    }
    Err(WebError::TooManyRedirects(shown(first)))
}

async fn request(reach: NetworkAccess<'_>, url: &Url) -> Result<Response, WebError> {
    let Some((host, port)) = url.host().zip(url.port_or_known_default()) else {
        return Err(WebError::Argument("the URL names no host".into()));
    };
    let admitted = egress::admit(reach.domains, Scheme::of(url), &host, port).await;
    Notice::of_connection(host.to_string(), port, &admitted).for_each(reach.audit);
    let admitted = admitted.map_err(WebError::NotAdmitted)?;
    let client = match &admitted.upstream {
        Some(upstream) => through(direct_client_builder(url), upstream),
        None => direct_client_builder(url).dns_resolver(Checked(admitted.addresses)),
    };
    send(client, url).await
}

/// Sends one `GET`, and follows no redirect.
pub(super) async fn send(client: ClientBuilder, url: &Url) -> Result<Response, WebError> {
    let failed = |error| WebError::transport(url, error);
    let request = client.read_timeout(READ_TIMEOUT).build().map_err(failed)?.get(url.clone());
    let wanted = "text/markdown, text/html;q=0.9, text/*;q=0.8, application/json;q=0.8, */*;q=0.5";
    request.header(ACCEPT, wanted).header(ACCEPT_ENCODING, "identity").send().await.map_err(failed)
}

pub(super) async fn receive(url: Url, mut response: Response) -> Result<Download, WebError> {
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
    let kind = header(CONTENT_TYPE).and_then(|kind| kind.parse().ok());
    let packed = |coding: &str| ["gzip", "br", "deflate", "zstd"].contains(&coding);
    if header(CONTENT_ENCODING).is_some_and(packed) {
        let why = "the server compressed it, though it was asked not to".to_owned();
        return Err(WebError::Unreadable { url: shown(&url), why });
    }
    let mut body = Vec::new();
    while body.len() <= MAX_BYTES
        && let Some(chunk) = response.chunk().await.map_err(|it| WebError::transport(&url, it))?
    {
        body.extend_from_slice(&chunk);
    }
    let cut = body.len() > MAX_BYTES;
    body.truncate(MAX_BYTES);
    Ok(Download { url, status: response.status(), kind, body, cut })
}

/// Answers every name with the addresses that were admitted, so that none is looked up twice.
struct Checked(Vec<SocketAddr>);

impl Resolve for Checked {
    fn resolve(&self, _: Name) -> Resolving {
        let addresses: Addrs = Box::new(self.0.clone().into_iter());
        Box::pin(std::future::ready(Ok(addresses)))
    }
}
