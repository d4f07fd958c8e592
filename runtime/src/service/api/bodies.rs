//! The bodies of requests that are not plain JSON of one shape.

use axum::http::{HeaderMap, StatusCode, header};
use flyball_policies::document;
use serde::de::DeserializeOwned;

use super::Problem;
use crate::job::Job;

/// The keys of a job file, as TOML or JSON.
pub(super) fn job_in(headers: &HeaderMap, body: &[u8]) -> Result<Job, Problem> {
    let kind = headers
        .get(header::CONTENT_TYPE)
        .and_then(|it| it.to_str().ok()?.parse::<mime::Mime>().ok());
    match kind.as_ref().map(mime::Mime::essence_str) {
        Some("application/toml") => Ok(Job::from_toml(text(body)?)?),
        Some("application/json") => Ok(Job::from_json(text(body)?)?),
        _ => {
            let why = "send the job with `Content-Type: application/toml` or `application/json`";
            Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "bad_request", why))
        }
    }
}

/// JSON that may be left out.
pub(super) fn optional<T: DeserializeOwned + Default>(body: &[u8]) -> Result<T, Problem> {
    let given: Option<T> = if body.is_empty() { None } else { document::from_json(text(body)?)? };
    Ok(given.unwrap_or_default())
}

fn text(body: &[u8]) -> Result<&str, Problem> {
    str::from_utf8(body).map_err(|_| Problem::bad_request("the body is not UTF-8"))
}
