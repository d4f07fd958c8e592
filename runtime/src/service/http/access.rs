//! What every request passes before it reaches a route: Host, Origin, rate, token and body, in this
//! order.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit, Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use flyball_policies::throttle::Throttle;
use futures_util::StreamExt;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::problem::Problem;
use super::token::{Fingerprint, Token, fingerprint};
use crate::service::settings::{Limits, ServiceSettings};

/// How many wrong tokens are remembered. Sending one of those again guesses nothing, so a client
/// with an old token does not lock out the others at its address.
const KNOWN_WRONG: usize = 16;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

struct AccessControl {
    token: Token,
    hosts: Vec<String>,
    assets: &'static [Asset],
    limits: Limits,
    started: Instant,
    counts: Mutex<Counts>,
}

struct Counts {
    /// Requests are counted by address and by whether the token was right, so that strangers do not
    /// use up the owner's.
    requests: Throttle<(IpAddr, bool)>,
    failures: Throttle<IpAddr>,
    wrong: VecDeque<Fingerprint>,
}

/// A file that the service gives to anyone. A page among them can load only the others.
#[derive(Clone, Copy, Debug)]
pub struct Asset {
    /// The path at which the file is served, such as `/` or `/app.js`.
    pub path: &'static str,
    /// The file's `Content-Type`.
    pub kind: &'static str,
    /// The file's content.
    pub body: &'static [u8],
}

impl Asset {
    fn respond(&self, request: &HeaderMap) -> Response {
        let tag = format!("\"{}\"", hex::encode(&Sha256::digest(self.body)[..12]));
        let headers = [
            (header::CONTENT_TYPE, self.kind),
            (header::CACHE_CONTROL, "no-cache"),
            (header::ETAG, &tag),
        ];
        match request.get(header::IF_NONE_MATCH) {
            Some(known) if *known == tag => (StatusCode::NOT_MODIFIED, headers).into_response(),
            _ => (headers, self.body).into_response(),
        }
    }
}

/// Puts `api` and `assets` behind the checks.
pub(in crate::service) fn guarded(
    api: Router,
    assets: &'static [Asset],
    token: Token,
    settings: &ServiceSettings,
) -> Router {
    let limits = settings.limits.clone();
    let counts = Counts {
        requests: Throttle::new(limits.requests),
        failures: Throttle::new(limits.failed_attempts),
        wrong: VecDeque::new(),
    };
    let access = AccessControl {
        token,
        hosts: settings.hosts.clone(),
        assets,
        limits,
        started: Instant::now(),
        counts: Mutex::new(counts),
    };
    let with = |app: Router, asset: &'static Asset| {
        app.route(asset.path, get(async move |headers: HeaderMap| asset.respond(&headers)))
    };
    let app = assets.iter().fold(api, with).layer(DefaultBodyLimit::disable());
    // The checks wrap the whole router, so that nothing of the routes shows before the token is
    // checked.
    Router::new().fallback_service(app).layer(from_fn_with_state(Arc::new(access), guard))
}

async fn guard(
    State(access): State<Arc<AccessControl>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    // Only the path is kept, since a query may hold the token.
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let mut response = match access.admit(request, peer.ip()).await {
        Ok(request) => as_json(next.run(request).await).await,
        Err(problem) => problem.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    tracing::debug!(%method, path, status = response.status().as_u16(), "a request was answered");
    response
}

/// Gives the router's and the extractors' own refusals the shape of all others.
async fn as_json(response: Response) -> Response {
    let status = response.status();
    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if is_json || !(status.is_client_error() || status.is_server_error()) {
        return response;
    }
    let (head, body) = response.into_parts();
    let text =
        String::from_utf8_lossy(&to_bytes(body, 1 << 16).await.unwrap_or_default()).into_owned();
    let problem = match status {
        StatusCode::NOT_FOUND => {
            Problem::not_found("there is no such route; /api/v1/openapi.json lists them")
        }
        StatusCode::METHOD_NOT_ALLOWED => {
            Problem::new(status, "method_not_allowed", "the route does not take this method")
        }
        _ => Problem::new(status, "bad_request", text),
    };
    let mut response = problem.into_response();
    response
        .headers_mut()
        .extend(head.headers.get(header::ALLOW).map(|it| (header::ALLOW, it.clone())));
    response
}

impl AccessControl {
    async fn admit(&self, request: Request, peer: IpAddr) -> Result<Request, Problem> {
        self.check_names(request.headers())?;
        let path = request.uri().path();
        let is_open = path == "/healthz" || self.assets.iter().any(|asset| asset.path == path);
        let is_owner = self.count(client(peer), offered(&request).filter(|_| !is_open))?;
        if is_open {
            Ok(request.map(|_| Body::empty()))
        } else if is_owner {
            let (head, body) = request.into_parts();
            Ok(Request::from_parts(head, self.read(body).await?.into()))
        } else {
            let why = "send the service's token, as `Authorization: Bearer TOKEN`";
            Err(Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", why))
        }
    }

    /// A page from elsewhere can reach this machine by pointing its own name here, or by asking
    /// across origins.
    fn check_names(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let is_listed = |name: &str| self.hosts.iter().any(|it| it.eq_ignore_ascii_case(name));
        let authority = |text: &str| text.parse::<Authority>().ok().filter(|_| !text.contains('@'));
        let host = headers.get(header::HOST).and_then(|it| authority(it.to_str().ok()?));
        let Some(host) = host.filter(|host| {
            let name = host.host();
            name.eq_ignore_ascii_case("localhost")
                || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || is_listed(name)
        }) else {
            let why = "the service is not known by this `Host`; add the name to its `hosts`";
            return Err(Problem::new(StatusCode::FORBIDDEN, "bad_host", why));
        };
        let is_ours = |origin: &HeaderValue| {
            let origin = origin.to_str().ok().and_then(|it| authority(it.split_once("://")?.1));
            origin.is_some_and(|origin| origin == host || is_listed(origin.host()))
        };
        match headers.get_all(header::ORIGIN).iter().all(is_ours) {
            true => Ok(()),
            false => Err(Problem::new(
                StatusCode::FORBIDDEN,
                "bad_origin",
                "pages of another origin may not use the service",
            )),
        }
    }

    /// Counts the request, and tells whether it has the right token.
    fn count(&self, client: IpAddr, offered: Option<Fingerprint>) -> Result<bool, Problem> {
        let (mut counts, now) = (self.counts.lock(), self.started.elapsed());
        let too_many = |what: &str, wait| {
            Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "rate_limited",
                format!("this address has sent too many {what}"),
            )
            .retry_after(wait)
        };
        // The right token waits too. Otherwise guessing could go on at full speed.
        if let Some(wait) = offered.and_then(|_| counts.failures.wait(client, now)) {
            return Err(too_many("wrong tokens", wait));
        }
        let is_owner = offered.is_some_and(|offered| self.token.is(&offered));
        if let Some(wrong) = offered.filter(|it| !is_owner && !counts.wrong.contains(it)) {
            counts.wrong.truncate(KNOWN_WRONG - 1);
            counts.wrong.push_front(wrong);
            counts.failures.take(client, now).map_err(|wait| too_many("wrong tokens", wait))?;
        }
        counts.requests.take((client, is_owner), now).map_err(|wait| too_many("requests", wait))?;
        Ok(is_owner)
    }

    async fn read(&self, body: Body) -> Result<Vec<u8>, Problem> {
        let reading = async {
            let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
            while let Some(chunk) = chunks.next().await {
                bytes.extend_from_slice(&chunk.map_err(Problem::bad_request)?);
                if bytes.len() as u64 > self.limits.body {
                    let why = format!("the body is larger than {} bytes", self.limits.body);
                    return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", why));
                }
            }
            Ok(bytes)
        };
        let slow = |_| {
            Problem::new(StatusCode::REQUEST_TIMEOUT, "too_slow", "the body did not come in time")
        };
        tokio::time::timeout(self.limits.timeout, reading).await.map_err(slow)?
    }
}

/// One machine can have a whole IPv6 network of addresses.
fn client(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

fn offered(request: &Request) -> Option<Fingerprint> {
    let headers = request.headers();
    if let Some(value) = headers.get(header::AUTHORIZATION) {
        let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
        return scheme.eq_ignore_ascii_case("bearer").then(|| fingerprint(token.trim().as_bytes()));
    }
    // A browser cannot give a WebSocket a header.
    let is_socket = headers.get(header::UPGRADE)?.as_bytes().eq_ignore_ascii_case(b"websocket")
        && request.uri().path().ends_with("/ws");
    let Query(mut query) = Query::<HashMap<String, String>>::try_from_uri(request.uri()).ok()?;
    let protocols = headers
        .get(header::SEC_WEBSOCKET_PROTOCOL)
        .and_then(|it| it.to_str().ok())
        .unwrap_or_default();
    let in_protocol =
        protocols.split(',').find_map(|it| hex::decode(it.trim().strip_prefix("token.")?).ok());
    in_protocol
        .or(query.remove("token").map(String::into_bytes))
        .filter(|_| is_socket)
        .map(|it| fingerprint(&it))
}
