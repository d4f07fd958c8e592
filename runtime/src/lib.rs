//! An agent loop that can be left alone.

mod door;

pub use door::{Model, ModelError, Reply, Request, TextStream, ToolSchema};
