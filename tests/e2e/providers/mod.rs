//! What a job sends to each provider, and what it takes from the catalogue and from a provider's errors.

mod catalogue;
mod errors;
mod keys;
mod requests;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::mock::{self, Server};
use crate::site::Site;

/// The keys of a table for the model `name` of `provider`, which `server` plays.
fn model(server: &Server, provider: &str, name: &str) -> String {
    format!("provider = '{provider}'\nname = '{name}'\nbase_url = '{}'\n", server.url)
}

fn refusal(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), json!({ "error": { "message": message } }).to_string())
        .into_response()
}

fn done(request: &Value) -> Response {
    mock::completion(request, mock::say("Done."))
}

/// The first request of a job with these keys. The server refuses it.
fn first_request(provider: &str, name: &str, model_keys: &str, keys: &str) -> Value {
    let (site, server) = (Site::new(), Server::answering(|_| refusal(404, "stop")));
    site.job_file(&(model(&server, provider, name) + model_keys), keys);
    site.flyball(&["run", "job.toml"]).exits(1);
    server.requests().remove(0)
}
