//! The six actors, and their supervision.
//!
//! Each file has the same order: messages, state, handlers. No actor waits in a handler for a
//! model, a tool or a person, and none knows the gate or the order of its checks.

pub(crate) mod approval;
pub(crate) mod audit;
pub mod handles;
pub(crate) mod isolation;
pub(crate) mod loop_guard;
mod per_run;
pub(crate) mod policy;
pub(crate) mod rate_limiter;
pub(crate) mod supervision;
