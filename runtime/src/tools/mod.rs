//! The built-in tools, a program's own tools, and the entry point that runs either in a worker.
//! This folder knows nothing of the driver or the Supervisor, and leaves permissions to the gate.

pub(crate) mod builtin;
mod custom;
mod encoding;
mod entry;
pub(crate) mod external;
mod file_tool;
mod files;
pub(crate) mod hook_command;
mod parts;
mod read_output;
pub(crate) mod setup_finish;
mod shell;
mod typed;
mod web;
mod worker;

pub use custom::{Tool, ToolError};
pub use entry::{diagnose, worker_main};
pub(crate) use files::decode_text;
pub(crate) use typed::{parse, schema_of};
pub use web::search::{SearchEngine, SearchHit};
