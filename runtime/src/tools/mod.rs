//! Tools: Flyball's own, a program's, and the entry point through which either runs in a worker.

pub(crate) mod builtin;
pub(crate) mod chore;
mod custom;
mod entry;
mod file_tool;
mod files;
mod parts;
mod read_output;
mod shell;
mod typed;
mod web;
mod worker;

pub use custom::{Tool, ToolError};
pub use entry::{diagnose, worker_main};
pub(crate) use typed::{parse, schema_of};
pub use web::search::{SearchEngine, SearchHit};
