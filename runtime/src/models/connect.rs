//! Builds a model from its settings.

use std::fmt;
use std::sync::Arc;

use super::anthropic::Anthropic;
use super::chat::Chat;
use super::error::ConnectError;
use super::gemini::Gemini;
use super::ollama::Ollama;
use super::provider::Provider;
use super::responses::Responses;
use super::script::Script;
use super::settings::ModelSettings;
use super::wire::{Api, Remote, headers};
use crate::door::Model;
use crate::net::causes::with_causes;
use crate::net::http::Http;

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
    let api = api_of(settings.api());
    let (headers, secrets) = headers(api, settings)?;
    let url = api.url(settings.url()?, settings);
    let client = http.client(&url).map_err(|error| {
        ConnectError::new(
            "base_url",
            format!(
                "cannot set up connections: {}; check any `SSL_CERT_FILE` and proxy",
                with_causes(&error)
            ),
        )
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
