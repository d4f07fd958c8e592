//! The record of one artifact.

use std::collections::BTreeMap;
use std::path::PathBuf;

use flyball_policies::provenance::{ArtifactKind, ArtifactStatus, Checksum, Pin};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A server, plugin, model or library that Flyball knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Artifact {
    /// `KIND/NAME` for a file that was added, and `KIND/NAME@KEY` for a consent.
    pub id: String,
    /// The artifact's name.
    pub name: String,
    /// The artifact's kind.
    pub kind: ArtifactKind,
    /// Where the artifact came from: an address, a path or a command line.
    pub source: String,
    /// The artifact's version, if it has one.
    pub version: Option<String>,
    /// The checksum of the file at `path`.
    pub sha256: Option<Checksum>,
    /// The artifact's file or program. A server at a `url` has none.
    pub path: Option<PathBuf>,
    /// The status that the last check found.
    pub status: ArtifactStatus,
    /// When the artifact was first recorded, or last updated.
    pub installed: Timestamp,
    /// When consent was given for the artifact to run.
    pub consented: Option<Timestamp>,
    /// Further facts about the artifact, as keys and values.
    pub metadata: BTreeMap<String, String>,
    /// What the consent covers, if this record is a consent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
}

impl Artifact {
    /// Lists the artifact's files, each with the checksum that it should have.
    pub(super) fn files(&self) -> BTreeMap<PathBuf, Checksum> {
        let pinned = self.pin.iter().flat_map(|pin| pin.files.clone());
        pinned.chain(self.path.clone().zip(self.sha256)).collect()
    }
}

/// A file to record: one to download, or one on this machine, which stays where it is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewArtifact {
    /// The artifact's kind.
    pub kind: ArtifactKind,
    /// The artifact's name, made of letters, digits and `._-+`.
    pub name: String,
    /// An `https://` or `http://` address, or a path.
    pub source: String,
    /// The checksum that the file must have. A download needs one.
    pub sha256: Option<Checksum>,
    /// The artifact's version.
    pub version: Option<String>,
    /// Further facts about the artifact, as keys and values.
    pub metadata: BTreeMap<String, String>,
    /// The size at which a download is given up; by default 256 GiB.
    pub max_bytes: u64,
}

impl NewArtifact {
    /// Describes a file with no checksum, version or metadata.
    pub fn new(kind: ArtifactKind, name: impl Into<String>, source: impl Into<String>) -> Self {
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
