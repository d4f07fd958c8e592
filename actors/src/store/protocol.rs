//! What is asked of the store's holder, and how it travels.

use std::io::{self, Read, Write};

use flyball_policies::rate::{Rate, Standing};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::outlays::{Hold, Room};
use crate::ending::Halt;
use crate::entry::Entry;

/// The largest request or response. An import is one request.
pub(crate) const MAX_FRAME_BYTES: usize = 1 << 30;

/// Why the store could not do what it was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The disk is full or failing, or the state folder cannot be used.
    #[error("the store failed: {0}")]
    Io(String),
    /// The store is in a format that this version does not know.
    #[error(
        "{what} has format {found}, and this flyball reads format {known}; use a newer flyball"
    )]
    Format {
        /// The folder or file.
        what: String,
        /// Its format.
        found: String,
        /// The newest format that is known.
        known: u32,
    },
    /// What is stored makes no sense.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// An import needs a store with no entries.
    #[error("this store already has entries; import into an empty state folder")]
    NotEmpty,
    /// The runtime was shut down.
    #[error("the store is closed")]
    Closed,
    /// The actor that was asked is not there to answer.
    #[error("{0}")]
    Down(String),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::failed(error)
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Appends entries that `writer` has numbered from `first`. Those that it has sent before are skipped.
    Commit {
        writer: String,
        first: u64,
        entries: Vec<std::sync::Arc<Entry>>,
        /// The jobs that it writes as their driver.
        driven: std::collections::BTreeSet<String>,
    },
    /// The writer's last request.
    Leave {
        writer: String,
    },
    /// The id of the last entry that a running job may be waiting for.
    Signal,
    Get {
        key: String,
    },
    Scan {
        prefix: String,
        after: String,
    },
    /// A page of the entries of one job with `seq` above `after`, or of all with `id` above it.
    Entries {
        job: Option<String>,
        after: u64,
        raw: bool,
    },
    /// Takes a slot in all the windows, or in none. With `take` off it only looks.
    Slots {
        windows: Vec<(String, Rate)>,
        take: bool,
    },
    ClearWindow {
        window: String,
    },
    /// Sets a request's worst case aside in its scope's budget, if it fits.
    Hold(Hold),
    Settle(Hold),
    /// Removes the windows and the spending of a scope.
    ClearScope {
        scope: String,
    },
    /// Binds every job's head into the store's chain.
    Seal,
    /// Removes a job if it has finished, and has no entry from `before` on.
    Prune {
        job: String,
        before: jiff::Timestamp,
    },
    /// Fills an empty store with entries, as their text, and rows. `token` tells a second sending.
    Import {
        token: String,
        entries: Vec<String>,
        rows: Vec<(String, String)>,
    },
    /// Writes or removes rows of captured content.
    Keep {
        rows: super::Changes,
    },
    /// Those of these keys that have a value, without it.
    Present {
        keys: Vec<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Response {
    Done,
    Pruned(bool),
    Signal(u64),
    Rows(Vec<(String, String)>),
    Entries(Vec<Entry>),
    /// How each window stood before a slot was taken.
    Standings(Vec<Standing>),
    Room(Room),
    Sealed {
        last_id: u64,
        head: String,
    },
}

impl Response {
    /// The error for an answer that does not fit its request.
    pub(crate) fn unexpected(&self) -> StoreError {
        StoreError::Io("its holder gave an answer that does not fit the request".into())
    }
}

pub(super) fn send(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, message)?;
    let length = checked_length(frame.len() - 4)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    to.write_all(&frame)
}

pub(super) fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let length = checked_length(u32::from_be_bytes(header) as usize)?;
    let mut frame = Vec::new();
    if from.take(length.into()).read_to_end(&mut frame)? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(serde_json::from_slice(&frame)?)
}

fn checked_length(length: usize) -> io::Result<u32> {
    let fitting = u32::try_from(length).ok().filter(|_| length <= MAX_FRAME_BYTES);
    fitting.ok_or_else(|| {
        io::Error::new(io::ErrorKind::InvalidData, "a message to the store is larger than 1 GiB")
    })
}
