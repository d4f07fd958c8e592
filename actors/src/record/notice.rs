//! What a worker saw that belongs in the audit.

use flyball_policies::boundary::Violation;
use serde::{Deserialize, Serialize};

/// Something that the sandbox saw, and that the audit trail records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Notice {
    /// The proxy was asked for a host.
    Connection {
        /// The name or address that was asked for.
        host: String,
        /// The port that was asked for.
        port: u16,
        /// Whether the rules allowed the connection.
        allowed: bool,
        /// The domain entry that allowed the connection, or the rule that refused it.
        rule: String,
    },
    /// A command made a file that would run outside the sandbox, and the file was disarmed.
    Planted(Violation),
    /// A call ran into a rule: the proxy or a limit stopped it, or its output shows that the kernel did.
    Refused(Violation),
    /// The job made a file with the name of a credential. It stays open to the job until a person changes it.
    CredentialMade {
        /// The path of the new file.
        path: String,
        /// The version by which the file is recognized later.
        version: FileVersion,
    },
}

/// One version of a file, or a folder. The device is left out, since its number can change at a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileVersion {
    pub(crate) inode: u64,
    pub(crate) size: u64,
    /// Seconds and nanoseconds at which a file was last written, or a folder was made.
    pub(crate) time: (u64, u32),
}
