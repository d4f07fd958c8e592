//! The error for a `[model]` table that cannot be used.

/// Why no model can be made from a job's settings.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("model.{key}: {message}")]
pub(crate) struct ConnectError {
    /// The key of the `[model]` table that is at fault.
    pub(crate) key: &'static str,
    /// What is wrong, and what to do.
    pub(crate) message: String,
}

impl ConnectError {
    pub(super) fn new(key: &'static str, message: impl Into<String>) -> Self {
        Self { key, message: message.into() }
    }
}
