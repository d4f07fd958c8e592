//! The `pin` of a `[model]` table: which weights a job may run on.

use std::path::PathBuf;
use std::time::Duration;

use flyball_policies::provenance::Checksum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::connect::headers;
use super::http::Http;
use super::ollama::Ollama;
use super::provider::Provider;
use super::settings::{ConnectError, ModelSettings};
use super::wire::{Api, with_causes};

/// As many digits as `ollama list` shows.
const LEAST_DIGITS: usize = 12;
const MAX_LIST_BYTES: usize = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

/// The weights that a local model must have. They are checked before each run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelPin {
    /// The file that the model's server loads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    /// The checksum of `file`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub sha256: Option<Checksum>,
    /// The model's digest in Ollama, or at least its first 12 digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

fn digits(digest: &str) -> String {
    let digest = digest.trim().to_ascii_lowercase();
    digest.strip_prefix("sha256:").unwrap_or(&digest).to_owned()
}

impl ModelPin {
    /// The digits that the Ollama digest must start with.
    pub(crate) fn digest_digits(&self) -> Option<String> {
        self.digest.as_deref().map(digits)
    }

    pub(crate) fn validate(&self, provider: Provider) -> Result<(), ConnectError> {
        let is_digest = |it: &str| {
            (LEAST_DIGITS..=64).contains(&it.len()) && it.bytes().all(|b| b.is_ascii_hexdigit())
        };
        let fault = match (&self.file, self.sha256, self.digest_digits()) {
            (Some(_), None, _) | (None, Some(_), _) | (None, None, None) => {
                "give a `file` with its `sha256`, or an Ollama `digest`"
            }
            (.., Some(_)) if provider != Provider::Ollama => {
                "a `digest` needs the provider `ollama`"
            }
            (.., Some(digest)) if !is_digest(&digest) => {
                "a `digest` is 12 to 64 hexadecimal digits, as `ollama list` shows them"
            }
            _ => return Ok(()),
        };
        Err(ConnectError::new("pin", fault))
    }
}

/// The digest that the Ollama server of `settings` has for their model.
pub(crate) async fn ollama_digest(settings: &ModelSettings, http: &Http) -> Result<String, String> {
    let chat = Ollama.url(settings.url().map_err(|it| it.message)?, settings);
    let url = chat.join("tags").map_err(|error| error.to_string())?;
    let (headers, _) = headers(&Ollama, settings).map_err(|it| it.message)?;
    let broke = |error: reqwest::Error| with_causes(&error.without_url());
    let request = http.client(&url).map_err(broke)?.get(url).headers(headers).timeout(PATIENCE);
    let mut response = request.send().await.map_err(broke)?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()));
    }
    let mut body = Vec::new();
    while body.len() < MAX_LIST_BYTES
        && let Some(chunk) = response.chunk().await.map_err(broke)?
    {
        body.extend_from_slice(&chunk);
    }
    let list: Value =
        serde_json::from_slice(&body).map_err(|_| "its list of models is not JSON")?;
    let name = settings.name.trim();
    let names = [name.to_owned(), format!("{name}:latest")];
    let is_it = |model: &&Value| {
        let listed = model["name"].as_str().or(model["model"].as_str()).unwrap_or_default();
        names.iter().any(|name| name.eq_ignore_ascii_case(listed))
    };
    let model = list["models"].as_array().into_iter().flatten().find(is_it);
    model
        .and_then(|it| it["digest"].as_str())
        .map(digits)
        .ok_or(format!("it has no model `{name}`"))
}
