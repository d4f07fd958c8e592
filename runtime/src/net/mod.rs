//! What Flyball's own HTTP requests share: the client, the keys that they carry, and the causes of
//! their errors.
//!
//! This folder must not know any model, tool or job.

pub(crate) mod causes;
pub(crate) mod http;
pub(crate) mod key;
mod key_command;
pub(crate) mod post;
pub(crate) mod random;
pub(crate) mod template;
