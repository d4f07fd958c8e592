//! What the journal says of each request to a model. It holds none of the content.

use flyball_policies::named_enum;
use flyball_policies::privacy::{Classed, Tally};
use serde::{Deserialize, Serialize};

named_enum! {
    /// What became of a request to a model.
    #[non_exhaustive]
    pub enum Delivery {
        /// The request was sent.
        Sent = "sent",
        /// The privacy checks stopped the request, and nothing was sent.
        Blocked = "blocked",
        /// The request was sent, and no reply came.
        Failed = "failed",
    }
}

/// One request, as it is recorded before it goes out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outgoing {
    /// The request's number in its job, from 1.
    pub number: u64,
    pub provider: String,
    pub model: String,
    pub local: bool,
    pub purpose: String,
    /// Why the request was blocked, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
    pub request_bytes: u64,
    /// An earlier request whose files this one also holds. Listing them again would grow with the
    /// history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extends: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub source_files: Vec<Classed>,
    pub redactions: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub images: u64,
    #[serde(default, skip_serializing_if = "Tally::is_empty")]
    pub found: Tally,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}
