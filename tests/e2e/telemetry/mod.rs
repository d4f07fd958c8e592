//! What a collector gets of a job, and what an embedder's own subscriber and recorder do.

pub(crate) mod collector;

mod content;
mod delivery;
mod embedded;
mod endurance;
mod metrics;
mod traces;
