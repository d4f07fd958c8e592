//! Flyball's six actors, the gate that consults them, the journal and the sandbox. Internal:
//! depend on `flyball` instead.
//!
//! A folder imports only those to its right, and those joined by a slash do not import each other:
//! gate > actor > run > journal > bus / store / sandbox > workspace / telemetry > record > os.
//!
//! This crate must not know a model provider, the job file, or the code of a built-in tool.
#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, unused_imports, reason = "only Linux observes a command's changes")
)]

pub mod actor;
pub mod bus;
pub mod gate;
pub mod journal;
#[cfg(test)]
#[path = "../../tests/fuzz/mutation.rs"]
mod mutation;
pub mod os;
pub mod record;
pub mod run;
pub mod sandbox;
pub mod store;
pub mod telemetry;
pub mod workspace;
