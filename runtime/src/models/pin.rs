//! Asks an Ollama server for a model's digest, so that the job's `pin` can be checked.

use std::time::Duration;

use serde_json::Value;

use super::ollama::Ollama;
use super::settings::{ModelSettings, digits};
use super::wire::{Api, headers};
use crate::net::causes::with_causes;
use crate::net::http::Http;

const MAX_LIST_BYTES: usize = 8 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the digest that the Ollama server reports for the model in `settings`.
pub(crate) async fn ollama_digest(settings: &ModelSettings, http: &Http) -> Result<String, String> {
    let chat = Ollama.url(settings.url().map_err(|it| it.message)?, settings);
    let url = chat.join("tags").map_err(|error| error.to_string())?;
    let (headers, _) = headers(&Ollama, settings).map_err(|it| it.message)?;
    let broke = |error: reqwest::Error| with_causes(&error.without_url());
    let request = http.client(&url).map_err(broke)?.get(url).headers(headers).timeout(LIST_TIMEOUT);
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
