//! Records where servers, plugins and models came from, and checks and downloads their files.
//!
//! `registry` keeps the records in the store, and `artifacts` is the public API over it. This folder
//! knows nothing of jobs, or of how an extension is started.

mod artifact;
mod artifacts;
mod checksum;
mod download;
mod files;
mod legacy;
mod registry;

pub use artifact::{Artifact, NewArtifact};
pub use artifacts::Artifacts;
pub(crate) use checksum::{Checksums, blocking};
pub use download::Progress;
pub(crate) use registry::Registry;
