//! An agent loop that can be left alone.
//!
//! A [`Supervisor`] runs a [`Job`]: a model works on a task through [`Tool`]s that all pass one gate,
//! within budgets, with every step on record.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), flyball::Error> {
//! use flyball::{Job, Script, Status, Supervisor};
//!
//! let job = Job::new("Say hello.").custom_model(Script::new().say("Hello."));
//! let outcome = Supervisor::temporary().await?.run(job).await?;
//! assert_eq!((outcome.status, outcome.output.as_str()), (Status::Completed, "Hello."));
//! # Ok(()) }
//! ```
//!
//! This crate prints nothing and reads no terminal.
#![warn(missing_docs)]

#[cfg(feature = "cluster")]
#[doc(hidden)]
pub mod cluster;
mod door;
mod driver;
mod error;
mod extension;
mod gateway;
mod job;
#[cfg(feature = "mcp")]
mod mcp_server;
mod models;
#[cfg(test)]
#[path = "../../tests/fuzz/mutation.rs"]
mod mutation;
mod net;
mod plan;
mod review;
#[cfg(feature = "service")]
pub mod service;
mod settings;
mod supervisor;
mod telemetry;
mod tools;

pub use async_trait::async_trait;
pub use door::{Model, ModelError, Reply, Request, TextStream, ToolSchema};
pub use driver::Turn;
pub use error::{Conflict, Error};
#[cfg(feature = "mcp")]
pub use extension::mcp::{Login, LoginOptions};
pub use extension::provenance::{Artifact, Artifacts, NewArtifact, Progress};
pub use flyball_actors::bus::event::{Event, EventKind, Events};
pub use flyball_actors::journal::{
    AuditError, AuditFilter, Broken, Decided, Export, Flaw, Repaired, Trail, Transmission, Verified,
};
pub use flyball_actors::record::AuditLevel;
pub use flyball_actors::record::approval::{
    Answer, ApprovalOutcome, ApprovalRequest, ApprovalSettings, Approver, OnTimeout, Remembered,
};
pub use flyball_actors::record::attempt::Sender;
pub use flyball_actors::record::call::{CallId, CallResult, CallStatus};
pub use flyball_actors::record::conversation::{Message, Part, Role, ToolCall, ToolResult, Usage};
pub use flyball_actors::record::ending::Status;
pub use flyball_actors::record::entry::AuditEntry;
pub use flyball_actors::record::image::Image;
pub use flyball_actors::record::outside::WaitingCall;
pub use flyball_actors::record::protection::{Mechanism, Protection};
pub use flyball_actors::record::provenance::Provenance;
pub use flyball_actors::record::service::JobOrigin;
pub use flyball_actors::record::transmission::Delivery;
pub use flyball_actors::run::hook::{Action, Hook, HookContext, HookResult};
pub use flyball_actors::run::tool::Context;
pub use flyball_actors::sandbox::{Diagnosis, Trial};
pub use flyball_actors::store::rows::JobSummary;
pub use flyball_actors::store::{StoreError, while_suspended};
pub use flyball_actors::workspace::undo::{ConflictCause, Omission};
pub use flyball_policies::boundary::Links;
pub use flyball_policies::budget::{Budget, ScopeBudget, Spent};
pub use flyball_policies::document::Fault;
#[doc(hidden)]
pub use flyball_policies::document::check_toml_depth;
pub use flyball_policies::injection::{ContentCategory, Inspection, Severity, Suspicion, Threat};
pub use flyball_policies::isolation::SandboxLevel;
pub use flyball_policies::manifest::{Confirmation, Manifest, SideEffect};
pub use flyball_policies::mcp::Declaration as McpTool;
pub use flyball_policies::policy::{Condition, Grant, Policy};
pub use flyball_policies::privacy::{
    Class as PrivacyClass, Classed, Mode as PrivacyMode, PrivacySettings, Reveal, Tally,
};
pub use flyball_policies::provenance::{ArtifactKind, ArtifactStatus, Checksum, Pin};
pub use flyball_policies::rate::{Rate, RateLimits, Standing};
pub use flyball_policies::retry::Retry;
pub use flyball_policies::scan::{Category as FindingCategory, Finding, FindingKind};
pub use flyball_policies::schedule::{OnMissed, OnOverlap, Schedule};
pub use flyball_policies::stuck::StuckLimits;
pub use flyball_policies::tier::Tier;
pub use flyball_policies::verdict::{Decision, Verdict};
pub use job::Job;
pub use models::{
    Catalogue, Effort, KnownModel, Locality, ModelPin, ModelSettings, Price, PriceTier, Provider,
    Script,
};
pub use net::key::KeySource;
pub use plan::Proposal;
pub use review::{
    ChangeStatus, ChangedFile, Diff, Difference, FileKind, Patch, Remainder, Suggestion, Uncovered,
    Undo, Undone,
};
pub use settings::{
    Agent, AgentPolicy, AgentTool, AutoChat, Cache, Chore, CommandSettings, DelegateSettings,
    ExecSettings, External, Fresh, GatewaySettings, HookCommand, HookPoint, Input, JobService,
    McpSettings, McpToolSettings, Notify, OutputSettings, PastMessage, SandboxSettings, Settings,
    UndoSettings, WebSearchSettings,
};
pub use supervisor::{
    Control, Gate, Gateway, Outcome, Running, Supervisor, SupervisorBuilder, TranscriptEntry,
};
#[cfg(feature = "otel")]
pub use telemetry::Telemetry;
#[cfg(feature = "prometheus")]
pub use telemetry::{Prometheus, TelemetryError};
pub use tools::{SearchEngine, SearchHit, Tool, ToolError, diagnose, worker_main};

/// The Rust in the manual is compiled with the doc tests.
#[cfg(doctest)]
#[doc = concat!(
    include_str!("../../README.md"),
    include_str!("../../docs/library.md"),
    include_str!("../../docs/loops.md"),
    include_str!("../../docs/privacy.md"),
)]
struct Manual;
