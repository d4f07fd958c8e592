//! The record of one artifact.

use std::collections::BTreeMap;
use std::path::PathBuf;

use flyball_policies::provenance::{Checksum, Kind, Pin, Status};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A server, plugin, model or library that Flyball knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Artifact {
    /// `KIND/NAME` for a file that was added, and `KIND/NAME@KEY` for a consent.
    pub id: String,
    /// Its name.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// Where it came from: an address, a path or a command line.
    pub source: String,
    /// Its version, if it has one.
    pub version: Option<String>,
    /// The checksum of the file at `path`.
    pub sha256: Option<Checksum>,
    /// Its file, or its program. A server at a `url` has none.
    pub path: Option<PathBuf>,
    /// How it stood when it was last looked at.
    pub status: Status,
    /// When it was first recorded, or last updated.
    pub installed: Timestamp,
    /// When consent was given for it to run.
    pub consented: Option<Timestamp>,
    /// Anything else.
    pub metadata: BTreeMap<String, String>,
    /// What that consent covers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
}

impl Artifact {
    /// Each of its files, with the checksum that it should have.
    pub(super) fn files(&self) -> BTreeMap<PathBuf, Checksum> {
        let pinned = self.pin.iter().flat_map(|pin| pin.files.clone());
        pinned.chain(self.path.clone().zip(self.sha256)).collect()
    }
}

/// A file to record: one to download, or one on this machine, which stays where it is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewArtifact {
    /// What it is.
    pub kind: Kind,
    /// Its name, of letters, digits and `._-+`.
    pub name: String,
    /// An `https://` or `http://` address, or a path.
    pub source: String,
    /// The checksum that it must have. A download needs one.
    pub sha256: Option<Checksum>,
    /// Its version.
    pub version: Option<String>,
    /// Anything else.
    pub metadata: BTreeMap<String, String>,
    /// The size at which a download is given up; by default 256 GiB.
    pub max_bytes: u64,
}

impl NewArtifact {
    /// One with no checksum, version or metadata.
    pub fn new(kind: Kind, name: impl Into<String>, source: impl Into<String>) -> Self {
        Self {
            kind,
            name: name.into(),
            source: source.into(),
            sha256: None,
            version: None,
            metadata: BTreeMap::new(),
            max_bytes: 256 << 30,
        }
    }
}
