//! The `[model]` table of a job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flyball_policies::provenance::Checksum;
use flyball_policies::{duration, named_enum};
use reqwest::header::HeaderName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use super::error::ConnectError;
use super::price::{Price, PriceTier};
use super::provider::Provider;
use super::rules::Rule;
use crate::net::key;
use crate::net::key::KeySource;

/// The request fields that `body` may not set. They hold what the door has checked, or decide how
/// the reply is read.
const OWN_FIELDS: &[&str] = &[
    "model",
    "messages",
    "input",
    "contents",
    "system",
    "instructions",
    "systemInstruction",
    "tools",
    "stream",
];
/// The fields in which the APIs take their limit on output tokens, as JSON pointers.
pub(super) const OUTPUT_LIMITS: &[&str] = &[
    "/max_tokens",
    "/max_completion_tokens",
    "/max_output_tokens",
    "/options/num_predict",
    "/generationConfig/maxOutputTokens",
];
/// `ollama list` shows this many digits of a digest.
const MIN_DIGEST_DIGITS: usize = 12;
const OWN_HEADERS: &[&str] = &["content-length", "transfer-encoding", "accept-encoding"];

named_enum! {
    /// Where a model runs, which decides what it may see.
    #[derive(Default)]
    pub enum Locality {
        /// The model runs on someone else's machine.
        #[default]
        Cloud = "cloud",
        /// The model runs on a machine that may see sensitive and restricted files.
        Local = "local",
    }
}

named_enum! {
    /// How hard a model is asked to reason. Not every model takes every level.
    #[non_exhaustive]
    pub enum Effort {
        /// No reasoning.
        None = "none",
        /// Almost no reasoning.
        Minimal = "minimal",
        /// A little reasoning.
        Low = "low",
        /// A moderate amount of reasoning.
        Medium = "medium",
        /// A lot of reasoning.
        High = "high",
        /// More reasoning than `high`.
        XHigh = "xhigh",
        /// As much reasoning as the model can do.
        Max = "max",
    }
}

/// Which model a job talks to, and how. A setting that is `None` or empty is not sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelSettings {
    /// Who serves the model.
    pub provider: Provider,
    /// The provider's name for the model.
    pub name: String,
    /// The server's address, if it is not the provider's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_url: Option<String>,
    /// The API key. It defaults to the provider's usual environment variable, or to no key if
    /// `base_url` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub api_key: Option<KeySource>,
    /// The file of replies for [`Provider::Script`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<PathBuf>,
    /// Whether the reply is streamed.
    pub stream: bool,
    /// Where the model runs. A loopback address may be a relay, so this is never guessed.
    pub locality: Locality,
    /// Whether the model is sent images, which cannot be scanned for secrets. Otherwise a note
    /// replaces each image.
    pub images: bool,
    /// The size of the model's context, in tokens. If this is not set, the catalogue gives it.
    pub context_tokens: u64,
    /// The most tokens in one reply. If this is not set, it follows the catalogue, and a reply that is cut off
    /// is asked for again with more. See [`output_limit`](Self::output_limit).
    pub max_output_tokens: u64,
    /// The model's prices. If they are not set, the catalogue gives them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    /// The weights that the model must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<ModelPin>,
    /// The sampling temperature.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// The share of probability mass that tokens are sampled from (nucleus sampling).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// How hard the model reasons.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<Effort>,
    /// How long the server may be silent. The default is 10 minutes.
    #[serde(with = "duration::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::schema")]
    pub timeout: Option<Duration>,
    /// Further headers of each request.
    #[serde(serialize_with = "key::serialize_headers", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub headers: BTreeMap<String, KeySource>,
    /// Further fields of each request, merged over Flyball's own.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub body: Map<String, Value>,
    #[serde(skip)]
    pub(crate) knowledge: Knowledge,
}

/// What is known of a model beside its settings. It is never stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Knowledge {
    pub(super) rules: Vec<Rule>,
    /// The prices above the settings' own.
    pub(crate) tiers: Vec<PriceTier>,
    /// The most that the limit on output may be raised to.
    pub(crate) most_output: u64,
    pub(crate) retired: Option<jiff::civil::Date>,
}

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

/// Returns the hexadecimal digits of a digest, in lower case and without `sha256:`.
pub(super) fn digits(digest: &str) -> String {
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
            (MIN_DIGEST_DIGITS..=64).contains(&it.len())
                && it.bytes().all(|b| b.is_ascii_hexdigit())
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

fn require(holds: bool, key: &'static str, message: &str) -> Result<(), ConnectError> {
    if holds { Ok(()) } else { Err(ConnectError::new(key, message)) }
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self::new(Provider::default(), "")
    }
}

impl ModelSettings {
    /// The default settings for a provider's model.
    pub fn new(provider: Provider, name: impl Into<String>) -> Self {
        Self {
            provider,
            name: name.into(),
            base_url: None,
            api_key: None,
            script: None,
            stream: true,
            locality: Locality::Cloud,
            images: false,
            context_tokens: 128_000,
            max_output_tokens: 8192,
            price: None,
            pin: None,
            temperature: None,
            top_p: None,
            reasoning_effort: None,
            timeout: None,
            headers: BTreeMap::new(),
            body: Map::new(),
            knowledge: Knowledge::default(),
        }
    }

    /// The address that requests go to: `base_url`, or else the provider's own.
    pub(crate) fn endpoint(&self) -> &str {
        self.base_url.as_deref().map_or(self.provider.preset().0, str::trim)
    }

    /// The provider whose API the model speaks, which also names the format of its reasoning.
    pub(super) fn api(&self) -> Provider {
        match self.provider {
            Provider::Azure => Provider::OpenAiResponses,
            Provider::Vertex if !self.name.contains("claude") => Provider::Gemini,
            Provider::Vertex | Provider::Bedrock => Provider::Anthropic,
            own => own,
        }
    }

    /// Returns the name of the model's rate window, which all jobs that use this model share.
    pub(crate) fn window(&self) -> String {
        format!("{} {}", self.endpoint(), self.name)
    }

    /// Returns the output limit that is sent: `max_output_tokens`, or a quarter of the context if
    /// `max_output_tokens` would fill it.
    pub fn output_limit(&self) -> u64 {
        if self.max_output_tokens < self.context_tokens {
            self.max_output_tokens
        } else {
            self.context_tokens.div_ceil(4)
        }
    }

    /// Where the key comes from, if one is sent.
    pub(crate) fn key_source(&self) -> Option<KeySource> {
        match (&self.api_key, &self.base_url) {
            (Some(key), _) => Some(key.clone()).filter(|key| key.raw() != Some("")),
            // A provider's key goes to another address only where the job says so.
            (None, Some(_)) => None,
            (None, None) => self.provider.preset().1.map(|name| format!("env:{name}").into()),
        }
    }

    /// Resolves the relative paths of the script, the pinned file and key files against `folder`.
    pub(crate) fn anchor(&mut self, folder: &Path) {
        self.script = self.script.as_deref().map(|path| key::anchored(path, folder));
        for file in self.pin.iter_mut().flat_map(|pin| &mut pin.file) {
            *file = key::anchored(file, folder);
        }
        self.api_key.iter_mut().chain(self.headers.values_mut()).for_each(|key| key.anchor(folder));
    }

    /// The files that keys are read from.
    pub(crate) fn key_files(&self) -> impl Iterator<Item = &Path> {
        self.api_key.iter().chain(self.headers.values()).filter_map(KeySource::file)
    }

    pub(crate) fn key_programs(&self) -> impl Iterator<Item = std::path::PathBuf> {
        self.api_key.iter().chain(self.headers.values()).flat_map(KeySource::programs)
    }

    /// Restores the raw keys from `earlier`, since serialising leaves them out.
    pub(crate) fn keep_raw_keys(&mut self, earlier: &Self) {
        self.api_key.iter_mut().for_each(|key| key.keep_raw(earlier.api_key.as_ref()));
        self.headers.iter_mut().for_each(|(name, key)| key.keep_raw(earlier.headers.get(name)));
    }

    pub(crate) fn has_raw_key(&self) -> bool {
        self.raw_keys().next().is_some()
    }

    /// Returns the settings that hold a raw key rather than a reference to one.
    fn raw_keys(&self) -> impl Iterator<Item = String> {
        let is_raw = |key: &KeySource| key.raw().is_some_and(|raw| !raw.is_empty());
        let key = self.api_key.iter().filter(move |key| is_raw(key)).map(|_| "api_key".to_owned());
        let headers = self.headers.iter();
        let headers = headers.filter(move |(name, it)| key::is_secret_header(name) && is_raw(it));
        key.chain(headers.map(|(name, _)| format!("headers.{name}")))
    }

    /// Returns warnings about settings that work, but that the job's author should know about.
    pub(crate) fn warnings(&self, table: &str) -> Vec<String> {
        let raw = self.raw_keys().map(|place| {
            format!(
                "{table}.{place} holds a raw key, which is not stored, so a resume needs it again: \
                 use `env:NAME`, `file:PATH` or `keychain:ENTRY`"
            )
        });
        let limit = self.output_limit();
        let lowered = (limit != self.max_output_tokens).then(|| {
            format!("{table}.max_output_tokens would fill the context, so {limit} is used instead")
        });
        let retired = self.knowledge.retired.map(|day| {
            format!("{table}.name: `{}` was retired on {day}; see `flyball models`", self.name)
        });
        raw.chain(lowered).chain(retired).collect()
    }

    /// Checks the settings without reading a key or a file.
    pub(crate) fn validate(&self) -> Result<(), ConnectError> {
        if self.provider == Provider::Script {
            require(self.script.is_some(), "script", "give the file that holds the replies")?;
        } else {
            require(!self.name.trim().is_empty(), "name", "give the name of the model")?;
            require(
                !self.endpoint().is_empty(),
                "base_url",
                "give the address of your resource, project or region",
            )?;
            self.validate_locality(&self.url()?)?;
        }
        self.pin.iter().try_for_each(|pin| pin.validate(self.provider))?;
        let above_zero = "must be greater than 0";
        require(self.context_tokens > 0, "context_tokens", above_zero)?;
        require(self.max_output_tokens > 0, "max_output_tokens", above_zero)?;
        require(self.timeout != Some(Duration::ZERO), "timeout", above_zero)?;
        let sound = |number: f64| number.is_finite() && number >= 0.0;
        require(self.temperature.is_none_or(sound), "temperature", "must be 0 or more")?;
        let share = self.top_p.is_none_or(|share| (0.0..=1.0).contains(&share));
        require(share, "top_p", "must be from 0 to 1")?;
        let priced = self.price.is_none_or(|price| price.is_sound());
        require(priced, "price", "must be dollars a million tokens, from 0 to a billion")?;
        let raw = self.api_key.as_ref().and_then(KeySource::raw).unwrap_or_default();
        let is_variable = raw.starts_with('$') || raw.ends_with("_API_KEY");
        require(!is_variable, "api_key", "this looks like a variable: write `env:NAME`")?;
        self.headers.keys().try_for_each(|name| header_name(name).map(drop))?;
        self.validate_body()
    }

    /// Refuses `local` where the requests are known to leave for a hosted service.
    fn validate_locality(&self, url: &Url) -> Result<(), ConnectError> {
        let (host, name) = (url.host_str().unwrap_or_default(), self.name.trim().to_lowercase());
        let tag = name.rsplit_once(':').map_or("", |(_, tag)| tag);
        let why = if self.locality != Locality::Local {
            return Ok(());
        } else if super::provider::is_hosted(host) {
            format!("{host} is a hosted service")
        } else if tag == "cloud" || tag.ends_with("-cloud") {
            format!("Ollama relays `{}` to its cloud", self.name)
        } else {
            return Ok(());
        };
        Err(ConnectError::new(
            "locality",
            format!("{why}, so the model is not local: remove this key"),
        ))
    }

    fn validate_body(&self) -> Result<(), ConnectError> {
        if let Some(field) = OWN_FIELDS.iter().find(|field| self.body.contains_key(**field)) {
            return Err(ConnectError::new("body", format!("Flyball sets `{field}`: remove it")));
        }
        let body = Value::Object(self.body.clone());
        let mut limits = OUTPUT_LIMITS.iter().filter_map(|place| body.pointer(place));
        require(
            limits.all(|it| it.as_u64().is_some_and(|it| (1..=self.output_limit()).contains(&it))),
            "body",
            "a limit on output here must be from 1 to `max_output_tokens`, which budgets rely on",
        )
    }

    /// Parses the endpoint. Errors do not quote it, since it may hold a password.
    pub(super) fn url(&self) -> Result<Url, ConnectError> {
        let url = Url::parse(self.endpoint()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            ConnectError::new(
                "base_url",
                "give a whole address that starts with http:// or https://",
            )
        })?;
        let has_key = url.query_pairs().any(|(name, _)| key::is_secret_header(&name));
        require(
            url.username().is_empty() && url.password().is_none() && !has_key,
            "base_url",
            "a password or key in the address would be stored: use `api_key` or `headers`",
        )?;
        Ok(url)
    }

    /// The default is long because a reasoning model may send nothing until it has finished thinking.
    pub(crate) fn longest_silence(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_mins(10)).min(duration::LONGEST)
    }
}

pub(super) fn header_name(name: &str) -> Result<HeaderName, ConnectError> {
    let header = HeaderName::try_from(name).ok().filter(|it| !OWN_HEADERS.contains(&it.as_str()));
    header
        .ok_or_else(|| ConnectError::new("headers", format!("{name:?} cannot be set as a header")))
}
