//! One attempt to get a reply from a server.

use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::header::HeaderMap;
use reqwest::{Client, Response};
use tokio::time::timeout;
use url::{Position, Url};

use super::api::Api;
use super::body::Body;
use super::failure::{Failures, Fault};
use super::frames::Frames;
use super::traced;
use crate::door::{Model, ModelError, Profile, Reply, Request, TextStream};
use crate::models::settings::ModelSettings;

/// A stream spends some 300 bytes on each token.
const LARGEST_REPLY: usize = 64 * 1024 * 1024;
const LARGEST_ERROR: usize = 64 * 1024;
/// Ends a reply that keep-alive comments would hold open for ever.
const LONGEST_REPLY: Duration = Duration::from_hours(1);
const LONGEST_ERROR: Duration = Duration::from_secs(5);
/// How long the token counts are awaited once the reply is whole.
const COUNTS_WITHIN: Duration = Duration::from_secs(3);
/// How long the end of a response is awaited after its last event, to keep the connection.
const LINGER: Duration = Duration::from_millis(100);

/// A model behind an HTTP API.
pub(crate) struct Remote {
    api: &'static dyn Api,
    settings: ModelSettings,
    client: Client,
    url: Url,
    headers: HeaderMap,
    failures: Failures,
    body: Mutex<Body>,
    profile: Profile,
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
        let profile = traced::profile(&settings, &url);
        Self { api, settings, client, url, headers, failures, body: Mutex::default(), profile }
    }

    fn encode(&self, request: &Request) -> serde_json::Result<Bytes> {
        // A panic while encoding leaves the body empty, which is sound.
        let mut body = self.body.lock().unwrap_or_else(PoisonError::into_inner);
        body.encode(self.api, &self.settings, request)
    }

    async fn attempt(&self, body: Bytes, stream: &mut dyn TextStream) -> Result<Reply, ModelError> {
        let sent = self.client.post(self.url.clone()).headers(self.headers.clone()).body(body);
        let response = self.hear(sent.send()).await.map_err(|it| self.failures.of_fault(it))?;
        traced::answered(response.status());
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        self.read(response, stream).await.map_err(|it| self.failures.of_fault(it))
    }

    /// Waits for the server, but not through a long silence.
    async fn hear<T>(&self, next: impl Future<Output = reqwest::Result<T>>) -> Result<T, Fault> {
        let silence = self.settings.longest_silence();
        match timeout(silence, next).await {
            Ok(Err(error)) if error.is_connect() => {
                Err(Fault::Unreachable(with_causes(&error.without_url())))
            }
            Ok(heard) => heard.map_err(|error| Fault::Broken(with_causes(&error.without_url()))),
            Err(_) => Err(Fault::Broken(format!(
                "the server was silent for {}; a slow model needs a longer `model.timeout`",
                humantime::format_duration(silence)
            ))),
        }
    }

    async fn read(
        &self,
        mut response: Response,
        stream: &mut dyn TextStream,
    ) -> Result<Reply, Fault> {
        let (mut frames, mut decoder) = (Frames::default(), self.api.decoder());
        let format = self.settings.provider.as_str();
        let (mut size, mut first) = (0, Some(traced::began));
        while !decoder.is_over() {
            let chunk = match decoder.is_finished() {
                true => timeout(COUNTS_WITHIN, self.hear(response.chunk())).await,
                false => Ok(self.hear(response.chunk()).await),
            };
            let Ok(chunk) = chunk else { return decoder.finish(format) };
            let mut take = |json: &str| match decoder.is_over() {
                true => Ok(()),
                false => {
                    first.take().into_iter().for_each(|began| began(json));
                    let taken = decoder.take(json, stream);
                    decoder.usage().into_iter().for_each(|usage| stream.counted(usage));
                    taken
                }
            };
            match chunk {
                Ok(Some(bytes)) => {
                    size += bytes.len();
                    if size > LARGEST_REPLY {
                        let limit = LARGEST_REPLY >> 20;
                        return Err(Fault::Broken(format!("the reply is larger than {limit} MiB")));
                    }
                    frames.push(&bytes, &mut take)?;
                }
                Ok(None) => {
                    frames.finish(&mut take)?;
                    return decoder.finish(format);
                }
                // A reply that has said that it is finished can have lost only its token counts.
                Err(dropped) => {
                    return match decoder.finish(format) {
                        Err(Fault::Unfinished) => Err(dropped),
                        outcome => outcome,
                    };
                }
            }
        }
        rest_of(&mut response, LINGER).await;
        decoder.finish(format)
    }

    async fn refusal(&self, mut response: Response) -> ModelError {
        let (mut body, whole) = rest_of(&mut response, LONGEST_ERROR).await;
        if !whole {
            // The cut may have fallen within a secret, which would then not be recognised.
            let secrets = self.failures.secrets.iter().map(String::as_bytes);
            let starts = secrets.flat_map(|secret| (1..secret.len()).map(|end| &secret[..end]));
            let open = starts.filter(|start| body.ends_with(start)).map(<[u8]>::len).max();
            body.truncate(body.len() - open.unwrap_or(0));
        }
        let body = String::from_utf8_lossy(&body);
        self.failures.of_response(response.status(), response.headers(), &body)
    }
}

/// What is left of a response, as far as it is short and comes in time, and whether that is all.
async fn rest_of(response: &mut Response, patience: Duration) -> (Vec<u8>, bool) {
    let mut rest = Vec::new();
    let read = async {
        while rest.len() < LARGEST_ERROR {
            match response.chunk().await {
                Ok(Some(bytes)) => rest.extend_from_slice(&bytes),
                end => return end.is_ok(),
            }
        }
        false
    };
    let whole = timeout(patience, read).await == Ok(true);
    (rest, whole)
}

#[async_trait]
impl Model for Remote {
    async fn reply(
        &self,
        request: &Request,
        stream: &mut dyn TextStream,
    ) -> Result<Reply, ModelError> {
        let body = self.encode(request).map_err(|error| {
            ModelError::Permanent(format!("the stored conversation cannot be encoded: {error}"))
        })?;
        let longest = LONGEST_REPLY.max(self.settings.longest_silence());
        timeout(longest, self.attempt(body, stream)).await.unwrap_or_else(|_| {
            let longest = humantime::format_duration(longest);
            Err(self.failures.transient(&format!("the reply took longer than {longest}")))
        })
    }

    /// A request that cannot be encoded sends nothing, and `reply` says why.
    fn request_bytes(&self, request: &Request) -> usize {
        self.encode(request).map_or(0, |body| body.len())
    }

    fn profile(&self) -> Option<&Profile> {
        Some(&self.profile)
    }
}

/// An error with its causes, since reqwest's own words say little.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
