//! Posts JSON to a webhook, and tries again after a failure.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, StatusCode};

/// Why one post failed. It holds neither the URL, which may be a secret, nor the server's text.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct PostError {
    message: String,
    /// Whether the same post may succeed later.
    pub(crate) is_transient: bool,
}

/// Posts `body` until the server accepts it, and returns the number of attempts with the last result.
///
/// `request` builds each attempt anew, so that a signature can hold the current time. After a failure,
/// `next_pause` gets the number of attempts so far. It returns how long to wait, or `None` to give up.
pub(crate) async fn post_json(
    request: impl Fn() -> RequestBuilder,
    body: &str,
    mut next_pause: impl FnMut(u32, &PostError) -> Option<Duration>,
) -> (u32, Result<(), PostError>) {
    let mut attempts = 0;
    loop {
        attempts += 1;
        let Err(error) = post_once(request(), body).await else { return (attempts, Ok(())) };
        let Some(pause) = next_pause(attempts, &error) else { return (attempts, Err(error)) };
        tokio::time::sleep(pause).await;
    }
}

async fn post_once(request: RequestBuilder, body: &str) -> Result<(), PostError> {
    let sent = request.header(CONTENT_TYPE, "application/json").body(body.to_owned()).send().await;
    let (message, is_transient) = match sent.map(|response| response.status()) {
        Ok(status) if status.is_success() => return Ok(()),
        Ok(status) => (
            format!("the server answered {status}"),
            status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
        ),
        Err(error) if error.is_timeout() => ("the server did not answer in time".into(), true),
        Err(error) if error.is_connect() => ("cannot connect to the server".into(), true),
        Err(error) => (error.without_url().to_string(), true),
    };
    Err(PostError { message, is_transient })
}
