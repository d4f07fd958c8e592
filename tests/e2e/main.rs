//! Tests Flyball from outside: the built command, and the library's public API.
//!
//! `site` and `mock` are fixtures; every other module holds tests. A test that lacks a program
//! which it needs must fail, not pass.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod mock;
mod site;

mod artifacts;
mod artifacts_in_store;
mod background;
mod briefing;
mod budgets;
mod clock;
#[cfg(feature = "cluster")]
mod cluster;
mod command;
mod conversation;
mod durability;
mod editing;
mod embedding;
mod first_steps;
mod gate;
mod gateway;
mod grants;
mod images;
mod init;
mod job_file;
mod layout;
mod loops;
mod manual;
mod mcp;
mod overwriting;
mod plugins;
mod privacy;
mod promises;
mod providers;
mod recipes;
mod replay;
mod repositories;
mod sandbox;
mod scopes;
mod service;
mod setup_finish;
mod telemetry;
mod terminal;
mod toolchains;
mod tools;
mod undo;
mod undo_git;
mod undo_log;
mod web;
mod workspace_copy;
