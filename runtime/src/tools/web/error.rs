//! What a web tool tells the model when it cannot do as asked.

use flyball_actors::sandbox::egress::NotAdmitted;
use url::Url;

use crate::net::causes::root_cause;

/// A web tool's failure. Its text can hold words that a server chose.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WebError {
    #[error("{0}")]
    Argument(String),
    #[error(transparent)]
    NotAdmitted(NotAdmitted),
    #[error("the redirect to <{to}> was not followed: {cause}")]
    Redirect { to: String, cause: Box<WebError> },
    #[error("<{0}> redirects too often; it may need a cookie or a login")]
    TooManyRedirects(String),
    #[error("cannot fetch <{url}>: {cause}")]
    Transport { url: String, cause: String },
    #[error("<{url}> answered {status}{detail}")]
    Status { url: String, status: reqwest::StatusCode, detail: String },
    #[error("<{url}> cannot be read as text: {why}")]
    Unreadable { url: String, why: String },
    #[error("the search failed: {0}")]
    Search(String),
}

impl WebError {
    pub(super) fn transport(url: &Url, error: reqwest::Error) -> Self {
        let error = error.without_url();
        let cause = match error.is_timeout() {
            true => "the server took too long".to_owned(),
            false => root_cause(&error).to_string(),
        };
        Self::Transport { url: shown(url), cause }
    }
}

/// A URL for a message: without its credentials, and without its query if that is very long.
pub(super) fn shown(url: &Url) -> String {
    let mut url = url.clone();
    // These fail only for a URL that can hold no credentials.
    _ = (url.set_username(""), url.set_password(None));
    if url.as_str().len() > 2000 {
        return format!("{}/…", url.origin().ascii_serialization());
    }
    url.into()
}
