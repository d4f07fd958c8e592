//! Calls whose results come from outside the job.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::CallId;

/// A call that has passed the gate, and waits for someone to give its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WaitingCall {
    /// The id by which the result is given. It is unique to the call, so it can serve as an idempotency key.
    pub id: String,
    /// The job that waits.
    pub job: String,
    /// The call's place in the job.
    pub call: CallId,
    /// The name of the called tool.
    pub tool: String,
    /// The arguments, as the gate has let them pass.
    pub arguments: Value,
    /// The JSON Schema that the result must fit, if the tool has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    /// The job's user or tenant.
    pub scope: Option<String>,
    /// When the call began to wait.
    pub opened: Timestamp,
}

/// The result that was given for the waiting call `id`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GivenReply {
    pub id: String,
    pub call: CallId,
    pub text: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    /// Tells two replies with the same text apart.
    pub key: String,
}
