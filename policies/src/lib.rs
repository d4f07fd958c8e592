//! Flyball's decisions, as pure functions. Internal: depend on `flyball` instead.
//!
//! This crate knows no async runtime, store, clock or file system. Times and resolved paths come
//! in as arguments, and each verdict names the rule that decided it.

pub mod answer;
pub mod boundary;
pub mod budget;
pub mod ceiling;
pub mod command;
pub mod context;
pub mod document;
pub mod duration;
pub mod injection;
pub mod isolation;
pub mod manifest;
pub mod mcp;
#[cfg(test)]
#[path = "../../tests/fuzz/mutation.rs"]
mod mutation;
mod named;
pub mod network;
mod path_text;
pub mod placeholder;
pub mod policy;
pub mod privacy;
pub mod provenance;
pub mod rate;
pub mod reply;
pub mod reservation;
pub mod retry;
pub mod scan;
pub mod schedule;
pub mod size;
mod spelling;
pub mod stuck;
pub mod taint;
pub mod throttle;
pub mod tier;
pub mod verdict;
