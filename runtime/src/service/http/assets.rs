//! Files that are built into the program.

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

/// A file that the service gives to anyone. A page among them can load only the others.
#[derive(Clone, Copy, Debug)]
pub struct Asset {
    /// Where it is served, such as `/` or `/app.js`.
    pub path: &'static str,
    /// Its `Content-Type`.
    pub kind: &'static str,
    /// Its content.
    pub body: &'static [u8],
}

impl Asset {
    pub(super) fn respond(&self, request: &HeaderMap) -> Response {
        let tag = format!("\"{}\"", hex::encode(&Sha256::digest(self.body)[..12]));
        let headers = [
            (header::CONTENT_TYPE, self.kind),
            (header::CACHE_CONTROL, "no-cache"),
            (header::ETAG, &tag),
        ];
        match request.get(header::IF_NONE_MATCH) {
            Some(known) if *known == tag => (StatusCode::NOT_MODIFIED, headers).into_response(),
            _ => (headers, self.body).into_response(),
        }
    }
}
