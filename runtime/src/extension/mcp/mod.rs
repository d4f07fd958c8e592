//! Uses MCP servers as a job's tools.
//!
//! `declared` reads a job's settings for a server, and needs no feature. `server` keeps a server
//! running, `session` is one connection to it over `stdio` or `http`, and `tool` is what the gate
//! calls. `launcher` installs the package of an `npx` or `uvx`. `login` gets a hosted server's tokens, which `tokens` keeps.
//!
//! This folder must not decide whether a call may run. The gate does that.

#[cfg(not(feature = "mcp"))]
mod absent;
mod declared;
#[cfg(feature = "mcp")]
mod http;
mod launcher;
#[cfg(feature = "mcp")]
mod listing;
#[cfg(feature = "mcp")]
mod login;
#[cfg(feature = "mcp")]
mod resources;
#[cfg(feature = "mcp")]
mod server;
#[cfg(feature = "mcp")]
mod session;
#[cfg(feature = "mcp")]
mod stdio;
#[cfg(feature = "mcp")]
mod tokens;
#[cfg(feature = "mcp")]
mod tool;

#[cfg(not(feature = "mcp"))]
pub(crate) use absent::Server;
pub(crate) use declared::{Introduction, contracts, declare};
#[cfg(feature = "mcp")]
pub use login::{Login, LoginOptions};
#[cfg(feature = "mcp")]
pub(crate) use server::Server;
