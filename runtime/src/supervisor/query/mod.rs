//! The Supervisor's methods that read, answer or remove what is stored. None of them runs a job.

mod audit;
pub(crate) mod changes;
mod outside;
pub(crate) mod owner;
mod privacy;
mod records;
mod retention;
pub(crate) mod stored;
pub(super) mod transcript;
