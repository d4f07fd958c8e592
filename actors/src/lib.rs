//! Flyball's six actors, the gate that consults them, the journal and the sandbox. Internal:
//! depend on `flyball` instead.
//!
//! This crate knows no model, job file or built-in tool.

pub mod conversation;
pub mod sandbox;
pub mod workspace;
