//! Flyball from outside: the built command, and the library's public API.
//!
//! `site` and `mock` are the means; every other module holds tests.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod mock;
mod site;

mod artifacts;
mod budgets;
mod chores;
#[cfg(feature = "cluster")]
mod cluster;
mod command;
mod conversation;
mod durability;
mod first_steps;
mod gate;
mod images;
mod job_file;
mod loops;
mod manual;
mod mcp;
mod plugins;
mod privacy;
mod promises;
mod recipes;
mod replay;
mod sandbox;
mod scopes;
mod service;
mod telemetry;
mod terminal;
mod tools;
mod undo;
mod web;
