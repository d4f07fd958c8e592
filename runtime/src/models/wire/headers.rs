//! Fetches a model's keys, and puts them in the headers of its requests.

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};

use super::api::Api;
use crate::models::error::ConnectError;
use crate::models::provider::Provider;
use crate::models::settings::{ModelSettings, header_name};
use crate::net::key::{KeySource, is_secret_header};

/// Returns the headers, and the secrets in them. It may block.
pub(crate) fn headers(
    api: &dyn Api,
    settings: &ModelSettings,
) -> Result<(HeaderMap, Vec<String>), ConnectError> {
    let mut headers = HeaderMap::new();
    let mut secrets = Vec::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    for (name, value) in api.headers().iter().filter(|_| settings.provider != Provider::Vertex) {
        headers.insert(*name, HeaderValue::from_static(value));
    }
    if let Some(source) = settings.key_source() {
        let fault = |message| ConnectError::new("api_key", message);
        let key = source.fetch().map_err(fault)?;
        let is_cloud = settings.api() != settings.provider;
        let (name, scheme) = if is_cloud { ("authorization", "Bearer ") } else { api.key_header() };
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
