//! Where the things that Flyball starts came from: their records, checksums and downloads.
//!
//! `registry` keeps the records in the state folder, and `artifacts` is what a program does with them.

mod artifact;
mod artifacts;
mod checksum;
mod download;
mod registry;
mod sources;

pub use artifact::{Artifact, NewArtifact};
pub use artifacts::Artifacts;
pub(crate) use checksum::{Checksums, blocking};
pub use download::Progress;
pub(crate) use registry::Registry;
