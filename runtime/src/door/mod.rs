//! The one way to a model.

mod model;

pub use model::{Model, ModelError, Reply, Request, TextStream, ToolSchema};
