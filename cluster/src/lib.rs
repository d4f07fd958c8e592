//! Flyball's jobs on Temporal. Internal: use the `cluster` feature of the command, which
//! `docs/cluster.md` describes.
//!
//! A job is a workflow, whose `activity` has an ordinary Supervisor drive it. That Supervisor's store is a
//! `replica` of the job's `log`, which Temporal keeps. This crate must hold no rule about what a job may do, or
//! does next.

mod activity;
mod answers;
mod client;
mod envelope;
mod following;
mod log;
mod messages;
mod replica;
mod schedule;
mod temporal;
mod window;
mod worker;
mod workflow;

pub use client::{ByJob, Cluster};
pub use following::Following;
pub use temporal::{Options, Tls};
pub use worker::ClusterWorker;
