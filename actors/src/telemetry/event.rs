//! The names of Flyball's own spans and log records.

pub const JOB_STARTED: &str = "flyball.job.started";
pub const JOB_QUIET: &str = "flyball.job.quiet";
pub const JOB_ENDED: &str = "flyball.job.ended";
pub const CALL_REFUSED: &str = "flyball.call.refused";
pub const CALL_FINISHED: &str = "flyball.call.finished";
pub const VIOLATION: &str = "flyball.boundary.violated";
pub const APPROVAL_WAIT: &str = "flyball.approval.wait";
pub const APPROVAL_ENDED: &str = "flyball.approval.ended";
pub const RATE_WAIT: &str = "flyball.rate.wait";
pub const REQUEST_BLOCKED: &str = "flyball.request.blocked";
pub const RETRY: &str = "flyball.request.retry";
pub const COMPACTED: &str = "flyball.history.compacted";
pub const WORKER_RESTARTED: &str = "flyball.worker.restarted";
pub const ACTOR_CRASHED: &str = "flyball.actor.crashed";
pub const ACTOR_RESTARTED: &str = "flyball.actor.restarted";
pub const RUNTIME_FAILED: &str = "flyball.runtime.failed";
