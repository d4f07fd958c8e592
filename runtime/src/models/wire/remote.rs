//! One attempt to get a reply from a server.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response};
use tokio::time::timeout;
use url::{Position, Url};

use super::api::{Api, Items};
use super::body::RequestBody;
use super::failure::{Failures, ReplyError};
use super::frames::Frames;
use super::headers::headers;
use super::schema::restore_names;
use super::traced;
use crate::door::{Model, ModelError, Profile, RawEvent, RawTransport, Reply, Request, TextStream};
use crate::models::rules::Rule;
use crate::models::settings::ModelSettings;
use crate::net::causes::{is_bad_certificate, with_causes};

/// The limit is this high because a stream takes about 300 bytes for each token.
const MAX_REPLY_BYTES: usize = 64 * 1024 * 1024;
const MAX_ERROR_BYTES: usize = 64 * 1024;
/// Ends a reply that keep-alive comments would hold open for ever.
const REPLY_TIMEOUT: Duration = Duration::from_hours(1);
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the token counts are awaited once the reply is whole.
const USAGE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to wait for the end of a response after its last event, so that the connection can be
/// reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

/// Another agent's request is in the version of the API that it names.
const VERSION_HEADER: &str = "anthropic-version";

/// A model behind an HTTP API.
pub(crate) struct Remote {
    api: &'static dyn Api,
    settings: ModelSettings,
    client: Client,
    url: Url,
    /// The headers with the keys as they were last fetched.
    keys: Mutex<Arc<Keys>>,
    /// The settings as the server's refusals have corrected them, and the last body made from those.
    body: Mutex<(ModelSettings, RequestBody)>,
    profile: Profile,
}

struct Keys {
    headers: HeaderMap,
    failures: Failures,
}

impl Remote {
    pub(crate) fn new(
        api: &'static dyn Api,
        settings: ModelSettings,
        client: Client,
        url: Url,
        headers: HeaderMap,
        secrets: Vec<String>,
    ) -> Self {
        let failures = Failures { server: url[..Position::AfterPath].to_owned(), secrets };
        let profile = Profile { raw: api.raw(&settings), ..traced::profile(&settings, &url) };
        let (keys, body) = (
            Arc::new(Keys { headers, failures }).into(),
            (settings.clone(), RequestBody::default()).into(),
        );
        Self { api, settings, client, url, keys, body, profile }
    }

    fn encode(&self, request: &Request) -> serde_json::Result<Bytes> {
        if let Some((body, _)) = request.raw() {
            return Ok(body.clone());
        }
        // A panic while encoding leaves the cached body empty, so the next request is still
        // correct.
        let (settings, body) = &mut *self.body.lock();
        body.encode(self.api, settings, request)
    }

    /// Makes the request, and once more after each refusal that can be met.
    async fn exchange(
        &self,
        request: &Request,
        stream: &mut dyn TextStream,
    ) -> Result<Reply, ModelError> {
        let (mut has_new_keys, raw) = (false, request.raw().map(|(_, transport)| transport));
        loop {
            let body = self.encode(request).map_err(|error| {
                ModelError::Permanent(format!("the stored conversation cannot be encoded: {error}"))
            })?;
            let keys = Arc::clone(&self.keys.lock());
            let sent = self.post(&keys, raw).body(body);
            let response =
                self.await_server(sent.send()).await.map_err(|it| keys.failures.of_fault(it))?;
            let status = response.status();
            traced::answered(status);
            if status.is_success() {
                stream.alive();
                let read = self.read(response, stream, raw).await;
                let read = match raw {
                    Some(raw) => self.report_end(read, raw, &keys.failures),
                    None => read,
                };
                let mut reply = read.map_err(|it| keys.failures.of_fault(it))?;
                restore_names(&mut reply.message, request.tools());
                return Ok(reply);
            }
            let headers = response.headers().clone();
            let body = error_body(response, &keys.failures).await;
            let error = keys.failures.of_response(status, &headers, &body);
            let is_met = match &error {
                ModelError::Rejected(said) => raw.is_none() && self.correct(said),
                _ if matches!(status.as_u16(), 401 | 403)
                    && !std::mem::replace(&mut has_new_keys, true) =>
                {
                    self.fetch_keys(&keys, stream).await?
                }
                _ => false,
            };
            if !is_met {
                if let Some(raw) = raw {
                    let retry_after = headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok());
                    let body = &keys.failures.without_secrets(&body);
                    (raw.on_event)(RawEvent::Error { status: status.as_u16(), retry_after, body });
                }
                return Err(error);
            }
        }
    }

    fn post(&self, keys: &Keys, raw: Option<&RawTransport>) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Some(query) = raw.and_then(|it| it.query).filter(|_| url.query().is_none()) {
            url.set_query(Some(query));
        }
        let (of_agent, mut own) = (raw.map_or(&[][..], |it| &it.headers), keys.headers.clone());
        if of_agent.iter().any(|(name, _)| name == VERSION_HEADER) {
            own.remove(VERSION_HEADER);
        }
        of_agent
            .iter()
            .fold(self.client.post(url).headers(own), |it, (name, value)| it.header(name, value))
    }

    /// Tells whoever passes a reply on to another agent how it has ended.
    fn report_end(
        &self,
        read: Result<Reply, ReplyError>,
        raw: &RawTransport,
        failures: &Failures,
    ) -> Result<Reply, ReplyError> {
        let reply = match read {
            // What a refusal means is for the agent to decide.
            Err(ReplyError::Refused(_)) => Reply::new(Vec::new()),
            Err(ReplyError::Reported(said)) => {
                let body = &failures.without_secrets(&said);
                (raw.on_event)(RawEvent::Error { status: 502, retry_after: None, body });
                return Err(ReplyError::Reported(said));
            }
            read => read?,
        };
        let mut items = vec![b'['];
        self.api.encode(&self.settings, None, &reply.message, &mut Items(&mut items))?;
        items.push(b']');
        (raw.on_event)(RawEvent::Items(&items));
        Ok(reply)
    }

    /// Changes a rule that the server has `said` is wrong for it. Returns whether there was one. No rule changes twice.
    fn correct(&self, said: &str) -> bool {
        let (settings, body) = &mut *self.body.lock();
        let (rules, said) = (&mut settings.knowledge.rules, said.to_lowercase());
        let is_of_format = [
            "response_format",
            "text.format",
            "output_config",
            "output format",
            "response_json_schema",
            "response_mime_type",
        ]
        .iter()
        .any(|it| said.contains(it));
        if said.contains("max_tokens")
            && said.contains("max_completion_tokens")
            && !rules.contains(&Rule::CompletionTokens)
        {
            rules.push(Rule::CompletionTokens);
        } else if is_of_format && rules.contains(&Rule::Structured) {
            rules.retain(|it| *it != Rule::Structured);
        } else {
            return false;
        }
        *body = RequestBody::default();
        true
    }

    /// Fetches the keys again, since the `old` ones may have expired. Returns whether they differ now.
    async fn fetch_keys(
        &self,
        old: &Keys,
        stream: &mut dyn TextStream,
    ) -> Result<bool, ModelError> {
        let (api, settings) = (self.api, self.settings.clone());
        let fetched =
            tokio::task::spawn_blocking(move || headers(api, &settings).map_err(|it| it.message))
                .await;
        let (headers, new) = fetched.map_err(|it| it.to_string()).flatten().map_err(|why| {
            ModelError::Permanent(format!(
                "the key was refused, and cannot be fetched again: {why}"
            ))
        })?;
        new.iter().for_each(|secret| stream.uses_secret(secret));
        let failures = Failures { server: old.failures.server.clone(), secrets: new };
        let differs = headers != old.headers;
        *self.keys.lock() = Arc::new(Keys { headers, failures });
        Ok(differs)
    }

    /// Waits for the server, and fails if it is silent for too long.
    async fn await_server<T>(
        &self,
        next: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, ReplyError> {
        let silence = self.settings.longest_silence();
        match timeout(silence, next).await {
            Ok(Err(error)) if is_bad_certificate(&error) => {
                let advice = "for a private authority, set `SSL_CERT_FILE`";
                Err(ReplyError::Refused(format!("{}; {advice}", with_causes(&error.without_url()))))
            }
            Ok(Err(error)) if error.is_connect() => {
                Err(ReplyError::Unreachable(with_causes(&error.without_url())))
            }
            Ok(received) => {
                received.map_err(|error| ReplyError::Broken(with_causes(&error.without_url())))
            }
            Err(_) => Err(ReplyError::Broken(format!(
                "the server was silent for {}; a slow model needs a longer `model.timeout`",
                humantime::format_duration(silence)
            ))),
        }
    }

    async fn read(
        &self,
        mut response: Response,
        stream: &mut dyn TextStream,
        raw: Option<&RawTransport>,
    ) -> Result<Reply, ReplyError> {
        let (mut frames, mut decoder) = (Frames::default(), self.api.decoder());
        let format = self.settings.api().as_str();
        let (mut size, mut first) = (0, Some(traced::began));
        let kind = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let is_stream = kind.is_some_and(|it| it.contains("stream") || it.contains("ndjson"));
        raw.into_iter().for_each(|it| (it.on_event)(RawEvent::Began { is_stream }));
        while !decoder.is_over() {
            let chunk = match decoder.is_finished() {
                true => timeout(USAGE_TIMEOUT, self.await_server(response.chunk())).await,
                false => Ok(self.await_server(response.chunk()).await),
            };
            let Ok(chunk) = chunk else { return decoder.finish(format) };
            stream.alive();
            let mut take = |json: &str| match decoder.is_over() {
                true => Ok(()),
                false => {
                    raw.into_iter().for_each(|it| (it.on_event)(RawEvent::Frame(json)));
                    let is_first = first.take().map(|began| began(json)).is_some();
                    let taken = decoder.take(json, stream);
                    decoder.usage().into_iter().for_each(|usage| stream.counted(usage));
                    taken.map_err(|error| if is_first { error.at_start() } else { error })
                }
            };
            match chunk {
                Ok(Some(bytes)) => {
                    size += bytes.len();
                    if size > MAX_REPLY_BYTES {
                        let limit = MAX_REPLY_BYTES >> 20;
                        return Err(ReplyError::Broken(format!(
                            "the reply is larger than {limit} MiB"
                        )));
                    }
                    frames.push(&bytes, &mut take)?;
                }
                Ok(None) => {
                    frames.finish(&mut take)?;
                    return match decoder.finish(format) {
                        Err(ReplyError::Unfinished) if size > 0 && !is_stream => {
                            Err(ReplyError::foreign("it holds no reply"))
                        }
                        outcome => outcome,
                    };
                }
                // A reply that has said that it is finished can have lost only its token counts.
                Err(dropped) => {
                    return match decoder.finish(format) {
                        Err(ReplyError::Unfinished) => Err(dropped),
                        outcome => outcome,
                    };
                }
            }
        }
        rest_of(&mut response, DRAIN_TIMEOUT).await;
        decoder.finish(format)
    }
}

async fn error_body(mut response: Response, failures: &Failures) -> String {
    let (mut body, whole) = rest_of(&mut response, ERROR_BODY_TIMEOUT).await;
    if !whole {
        // The body may have been cut inside a secret, which would then not be recognised.
        let secrets = failures.secrets.iter().map(String::as_bytes);
        let starts = secrets.flat_map(|secret| (1..secret.len()).map(|end| &secret[..end]));
        let open = starts.filter(|start| body.ends_with(start)).map(<[u8]>::len).max();
        body.truncate(body.len() - open.unwrap_or(0));
    }
    String::from_utf8_lossy(&body).into_owned()
}

/// Reads the rest of a response, within limits on size and time. Also returns whether it was read
/// to its end.
async fn rest_of(response: &mut Response, time_limit: Duration) -> (Vec<u8>, bool) {
    let mut rest = Vec::new();
    let read = async {
        while rest.len() < MAX_ERROR_BYTES {
            match response.chunk().await {
                Ok(Some(bytes)) => rest.extend_from_slice(&bytes),
                end => return end.is_ok(),
            }
        }
        false
    };
    let whole = timeout(time_limit, read).await == Ok(true);
    (rest, whole)
}

#[async_trait]
impl Model for Remote {
    async fn reply(
        &self,
        request: &Request,
        stream: &mut dyn TextStream,
    ) -> Result<Reply, ModelError> {
        let longest = REPLY_TIMEOUT.max(self.settings.longest_silence());
        let mut replied =
            timeout(longest, self.exchange(request, stream)).await.unwrap_or_else(|_| {
                let longest = humantime::format_duration(longest);
                Err(self
                    .keys
                    .lock()
                    .failures
                    .transient(&format!("the reply took longer than {longest}")))
            });
        // A stream that had begun is charged all the same, by what `stream` has seen of it.
        if let Err(ModelError::Transient { is_free, .. }) = &mut replied {
            *is_free |= self.settings.stream && request.raw().is_none();
        }
        replied
    }

    /// A request that cannot be encoded sends nothing, and `reply` says why.
    fn request_bytes(&self, request: &Request) -> usize {
        self.encode(request).map_or(0, |body| body.len())
    }

    fn profile(&self) -> Option<&Profile> {
        Some(&self.profile)
    }
}
