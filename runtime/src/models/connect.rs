//! Builds a model from its settings.

use std::fmt;
use std::sync::Arc;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};

use super::anthropic::Anthropic;
use super::chat::Chat;
use super::error::ConnectError;
use super::gemini::Gemini;
use super::ollama::Ollama;
use super::provider::Provider;
use super::responses::Responses;
use super::script::Script;
use super::settings::{ModelSettings, header_name};
use super::wire::{Api, Remote};
use crate::door::Model;
use crate::net::causes::with_causes;
use crate::net::http::Http;
use crate::net::key::{KeySource, is_secret_header};

/// A model for one job, and the secrets that its requests carry.
#[non_exhaustive]
pub(crate) struct Connected {
    /// The model. It keeps the encoded history, so jobs should not share it.
    pub model: Arc<dyn Model>,
    /// The key and the secret header values, which must appear in no text.
    pub secrets: Vec<String>,
}

impl fmt::Debug for Connected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connected").finish_non_exhaustive()
    }
}

/// Checks `settings` and fetches their keys. Nothing is sent.
pub(crate) fn connect(settings: &ModelSettings, http: &Http) -> Result<Connected, ConnectError> {
    settings.validate()?;
    if let (Provider::Script, Some(path)) = (settings.provider, &settings.script) {
        return Ok(Connected { model: Arc::new(Script::load(path)?), secrets: Vec::new() });
    }
    let api = api_of(settings.provider);
    let (headers, secrets) = headers(api, settings)?;
    let url = api.url(settings.url()?, settings);
    let client = http.client(&url).map_err(|error| {
        ConnectError::new("base_url", format!("cannot set up connections: {}", with_causes(&error)))
    })?;
    let model = Remote::new(api, settings.clone(), client, url, headers, secrets.clone());
    Ok(Connected { model: Arc::new(model), secrets })
}

fn api_of(provider: Provider) -> &'static dyn Api {
    match provider {
        Provider::Anthropic => &Anthropic,
        Provider::Gemini => &Gemini,
        Provider::Ollama => &Ollama,
        Provider::OpenAiResponses => &Responses,
        _ => &Chat,
    }
}

pub(super) fn headers(
    api: &dyn Api,
    settings: &ModelSettings,
) -> Result<(HeaderMap, Vec<String>), ConnectError> {
    let mut headers = HeaderMap::new();
    let mut secrets = Vec::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    for (name, value) in api.headers() {
        headers.insert(*name, HeaderValue::from_static(value));
    }
    if let Some(source) = settings.key_source() {
        let fault = |message| ConnectError::new("api_key", message);
        let key = source.fetch().map_err(fault)?;
        let (name, scheme) = api.key_header();
        headers.insert(name, header_value(&format!("{scheme}{key}")).map_err(fault)?);
        secrets.push(key);
    }
    for (name, source) in &settings.headers {
        let fault = |message| ConnectError::new("headers", format!("`{name}`: {message}"));
        let (value, secret) = fetch_header(name, source).map_err(fault)?;
        headers.insert(header_name(name)?, value);
        secrets.extend(secret);
    }
    Ok((headers, secrets))
}

/// Returns the value of the header `name`, and the part of that value which is a secret, if any.
pub(crate) fn fetch_header(
    name: &str,
    source: &KeySource,
) -> Result<(HeaderValue, Option<String>), String> {
    let value = source.fetch()?;
    let is_secret = !value.is_empty() && (source.raw().is_none() || is_secret_header(name));
    // In "Bearer abc", the token alone must be redacted too.
    let token = value.split_once(' ').filter(|_| name.to_lowercase().contains("auth"));
    let secret = is_secret.then(|| token.map_or(&*value, |(_, token)| token.trim()).to_owned());
    Ok((header_value(&value)?, secret))
}

fn header_value(text: &str) -> Result<HeaderValue, String> {
    let value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii());
    let mut value =
        value.ok_or("it holds a character that is not printable ASCII: copy it again")?;
    value.set_sensitive(true);
    Ok(value)
}
