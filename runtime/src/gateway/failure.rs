//! The errors that an agent is sent, in a form that the SDKs of all three APIs read.

use std::fmt::Display;

use flyball_actors::record::ending::Halt;
use serde_json::{Value, json};

use crate::door::ModelError;

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) status: u16,
    pub(super) retry_after: Option<String>,
    pub(super) body: Value,
}

impl Failure {
    pub(super) fn new(status: u16, message: impl Display) -> Self {
        let kind = match status {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        let error = json!({ "type": kind, "code": kind, "message": format!("Flyball: {message}") });
        Self { status, retry_after: None, body: json!({ "type": "error", "error": error }) }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(400, message)
    }

    /// The provider's own error. Its `body` is passed on as it is if that holds an error.
    pub(super) fn of_provider(status: u16, retry_after: Option<&str>, body: &str) -> Self {
        let status = if status < 400 { 502 } else { status };
        let body = match serde_json::from_str::<Value>(body) {
            Ok(whole) if whole.get("error").is_some() => whole,
            Ok(error) if error.is_object() => json!({ "type": "error", "error": error }),
            _ => Self::new(status, format!("the provider has answered: {body}")).body,
        };
        Self { status, retry_after: retry_after.map(Into::into), body }
    }

    /// An error for which the provider has sent no words.
    pub(super) fn of_model(error: &ModelError) -> Self {
        let ModelError::ContextFull(why) = error else { return Self::new(502, error) };
        // Agents compact their history at these words and this code.
        let mut failure = Self::invalid(format!("the prompt is too long: {why}"));
        failure.body["error"]["code"] = "context_length_exceeded".into();
        failure
    }
}

/// Why a request gets no reply.
pub(super) enum Stop {
    Failed(Failure),
    Halted(Halt),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Halt> for Stop {
    fn from(halt: Halt) -> Self {
        Self::Halted(halt)
    }
}

impl From<serde_json::Error> for Stop {
    fn from(error: serde_json::Error) -> Self {
        Failure::invalid(format!("the request is not the JSON of this API: {error}")).into()
    }
}
