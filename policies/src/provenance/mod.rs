//! What consent pins, when a pin is broken, and where a download may come from. This folder must not read or
//! download a file: the caller brings the checksums.

mod checksum;
mod pin;
mod source;

pub use checksum::Checksum;
pub use pin::{Pin, ToolChange, tool_changes};
pub use source::{DEFAULT_SOURCES, TrustedSource};

crate::named_enum! {
    /// What an artifact is.
    #[non_exhaustive]
    pub enum ArtifactKind {
        /// An MCP server.
        McpServer = "mcp_server",
        /// A tool that is an executable.
        Plugin = "plugin",
        /// A model's weights.
        Model = "model",
        /// A native library.
        Library = "library",
    }
}

crate::named_enum! {
    /// The state of an artifact when it was last checked.
    #[non_exhaustive]
    pub enum ArtifactStatus {
        /// It has consent to run, and its files are as they were.
        Trusted = "trusted",
        /// Its file has the expected checksum.
        Verified = "verified",
        /// A file has another checksum.
        Changed = "changed",
        /// A file is gone, or cannot be read.
        Missing = "missing",
    }
}

/// Whether an artifact may have this name, which is also that of its file.
pub fn is_artifact_name(name: &str) -> bool {
    name.len() <= 128
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
}
