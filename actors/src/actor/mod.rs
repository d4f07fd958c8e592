//! Five of the six actors; the AuditActor is with the journal.
//!
//! Each reads the same way: its messages, its state, its handlers. None waits in a handler for a
//! model, a tool or a person.

pub(crate) mod approval;
pub(crate) mod isolation;
pub(crate) mod loop_guard;
mod per_run;
pub(crate) mod policy;
pub(crate) mod rate_limiter;
