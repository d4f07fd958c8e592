//! An error as a client gets it.

use std::time::Duration;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use flyball_actors::store::StoreError;
use flyball_policies::document::Fault;
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::Error;

/// Why a request was not carried out.
#[derive(Debug, Serialize, ToSchema)]
pub(in crate::service) struct Problem {
    /// The kind of error, for programs.
    #[schema(example = "invalid")]
    error: &'static str,
    /// The cause of the error, for people.
    message: String,
    /// The key of the job that is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip)]
    status: StatusCode,
    #[serde(skip)]
    retry_after: Option<Duration>,
}

impl Problem {
    pub(in crate::service) fn new(
        status: StatusCode,
        error: &'static str,
        message: impl ToString,
    ) -> Self {
        Self { error, message: message.to_string(), key: None, status, retry_after: None }
    }

    pub(in crate::service) fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub(in crate::service) fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub(in crate::service) fn conflict(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", message)
    }

    pub(in crate::service) fn above_ceiling(fault: Fault) -> Self {
        Self { status: StatusCode::FORBIDDEN, error: "above_ceiling", ..fault.into() }
    }

    pub(in crate::service) fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        let problem = Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid", &fault);
        Self { key: Some(fault.key).filter(|key| !key.is_empty()), ..problem }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "store", error)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid { fault, .. } => (*fault).into(),
            Error::Store(error) => error.into(),
            Error::NoSuchJob(_) => Self::not_found(error),
            Error::IdInUse(_)
            | Error::Running(_)
            | Error::Ended { .. }
            | Error::NotOpen(_)
            | Error::Conflicts(_) => Self::conflict(error),
            Error::TooManyJobs(_) => Self::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", error)
                .retry_after(Duration::from_secs(5)),
            _ => Self::new(StatusCode::UNPROCESSABLE_ENTITY, "cannot_run", error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if let Some(wait) = self.retry_after {
            let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
