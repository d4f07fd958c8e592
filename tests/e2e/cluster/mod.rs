//! The command against a real Temporal server, which each test starts for itself.

mod approvals;
mod failover;
mod fixture;
mod jobs;
mod limits;
mod secrets;
