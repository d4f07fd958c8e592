//! An agent loop that can be left alone.

mod door;
mod models;

#[doc(hidden)]
pub mod tools;

pub use door::{Model, ModelError, Reply, Request, TextStream, ToolSchema};
pub use models::{
    ConnectError, Connected, Effort, Http, KeySource, Locality, ModelSettings, Price, Provider,
    Script, connect,
};
