//! MCP servers as a job's tools.
//!
//! `declared` reads what a job says of a server, and needs no feature. `server` keeps one running,
//! `session` is one connection to it, over `stdio` or `http`, and `tool` is what the gate calls.

#[cfg(not(feature = "mcp"))]
mod absent;
mod declared;
#[cfg(feature = "mcp")]
mod http;
#[cfg(feature = "mcp")]
mod listing;
#[cfg(feature = "mcp")]
mod server;
#[cfg(feature = "mcp")]
mod session;
#[cfg(feature = "mcp")]
mod stdio;
#[cfg(feature = "mcp")]
mod tool;

#[cfg(not(feature = "mcp"))]
pub(crate) use absent::Server;
pub(crate) use declared::{Introduction, contracts, declare};
#[cfg(feature = "mcp")]
pub(crate) use server::Server;
