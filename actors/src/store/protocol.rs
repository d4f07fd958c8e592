//! The requests to the store, the response type of each, and their framing on the socket.
//!
//! Processes of different releases can share a store, so the JSON of these types must not change.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::sync::Arc;

use flyball_policies::rate::{Rate, Standing};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::StoreError;
use super::scope_spend::{Reservation, ReservationResult};
use super::storage::RowChanges;
use crate::record::entry::AuditEntry;

/// The largest request or response.
pub(crate) const MAX_FRAME_BYTES: usize = 1 << 30;

/// A request to the store, with the type of its response.
pub(crate) trait Request: Into<StoreRequest> {
    type Response;

    /// Extracts this request's response, and fails if the server sent one of another kind.
    fn response(response: StoreResponse) -> Result<Self::Response, StoreError>;
}

/// Defines a struct for each request, and implements [`Request`] for it.
macro_rules! requests {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($field:ident: $type:ty),* } -> $response:ty { $pattern:pat => $value:expr }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub(crate) struct $name { $(pub(crate) $field: $type),* }

        impl From<$name> for StoreRequest {
            fn from(request: $name) -> Self {
                Self::$name(request)
            }
        }

        response!($name -> $response { $pattern => $value });
    )*};
}

macro_rules! response {
    ($name:ident -> $response:ty { $pattern:pat => $value:expr }) => {
        impl Request for $name {
            type Response = $response;

            fn response(response: StoreResponse) -> Result<$response, StoreError> {
                match response {
                    $pattern => Ok($value),
                    _ => Err(StoreError::Io(
                        "its server sent a response that does not fit the request".into(),
                    )),
                }
            }
        }
    };
}

requests! {
    /// Appends entries that `writer` has numbered from `first`, skipping those that it has sent
    /// before. `driven` names the jobs whose lease it holds. The response is that of [`Signal`].
    Commit { writer: String, first: u64, entries: Vec<Arc<AuditEntry>>, driven: BTreeSet<String> }
        -> u64 { StoreResponse::Signal(id) => id }

    /// Closes a writer's handle. No request may follow it.
    Leave { writer: String } -> () { StoreResponse::Done => () }

    /// Reads one row.
    Get { key: String }
        -> Option<String> { StoreResponse::Rows(mut rows) => rows.pop().map(|(_, value)| value) }

    /// Reads a page of the rows whose keys start with `prefix` and sort after `after`.
    Scan { prefix: String, after: String }
        -> Vec<(String, String)> { StoreResponse::Rows(rows) => rows }

    /// Reads a page of one job's entries with `seq` above `after`, or of all with `id` above it.
    Entries { job: Option<String>, after: u64, raw: bool }
        -> Vec<AuditEntry> { StoreResponse::Entries(entries) => entries }

    /// Takes a slot in all the windows or in none, and gives the state of each before that.
    /// With `take` off, it changes nothing.
    Slots { windows: Vec<(String, Rate)>, take: bool }
        -> Vec<Standing> { StoreResponse::Standings(standings) => standings }

    /// Forgets the uses of a rate window.
    ClearWindow { window: String } -> () { StoreResponse::Done => () }

    /// Removes the rate windows and the spending of a scope.
    ClearScope { scope: String } -> () { StoreResponse::Done => () }

    /// Removes a job if it has finished and has no entry from `before` on, and says whether it did.
    Prune { job: String, before: jiff::Timestamp } -> bool { StoreResponse::Pruned(gone) => gone }

    /// Takes one step of the compaction that `token` names, and says whether that was the last.
    Compact { token: String } -> bool { StoreResponse::Compacted(is_done) => is_done }

    /// Fills a store that has no entries with the staged rows. `token` makes a retry idempotent.
    Adopt { token: String } -> () { StoreResponse::Done => () }

    /// Writes or removes rows that are not derived from entries, such as captured content.
    Keep { rows: RowChanges } -> () { StoreResponse::Done => () }

    /// Gives those of `keys` that have a value.
    Present { keys: Vec<String> }
        -> Vec<String> { StoreResponse::Rows(rows) => rows.into_iter().map(|(key, _)| key).collect() }
}

/// Gives the id of the last entry that a running job may be waiting for.
pub(crate) struct Signal;
response!(Signal -> u64 { StoreResponse::Signal(id) => id });

/// Binds every job's head into the store's chain, and gives the last id and that chain's head.
pub(crate) struct Seal;
response!(Seal -> (u64, String) { StoreResponse::Sealed { last_id, head } => (last_id, head) });

/// Reserves a model request's worst case in its scope's budget, if it fits.
pub(crate) struct Hold(pub(crate) Reservation);
response!(Hold -> ReservationResult { StoreResponse::Room(result) => result });

/// Replaces a reservation with what was really spent.
pub(crate) struct Settle(pub(crate) Reservation);
response!(Settle -> () { StoreResponse::Done => () });

impl From<Signal> for StoreRequest {
    fn from(_: Signal) -> Self {
        Self::Signal
    }
}

impl From<Seal> for StoreRequest {
    fn from(_: Seal) -> Self {
        Self::Seal
    }
}

impl From<Hold> for StoreRequest {
    fn from(Hold(reservation): Hold) -> Self {
        Self::Hold(reservation)
    }
}

impl From<Settle> for StoreRequest {
    fn from(Settle(reservation): Settle) -> Self {
        Self::Settle(reservation)
    }
}

/// Any request, as it travels to the server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum StoreRequest {
    Commit(Commit),
    Leave(Leave),
    Signal,
    Get(Get),
    Scan(Scan),
    Entries(Entries),
    Slots(Slots),
    ClearWindow(ClearWindow),
    Hold(Reservation),
    Settle(Reservation),
    ClearScope(ClearScope),
    Seal,
    Prune(Prune),
    Compact(Compact),
    Adopt(Adopt),
    Keep(Keep),
    Present(Present),
}

impl StoreRequest {
    /// Whether a store that cannot be written can answer this.
    pub(super) fn only_reads(&self) -> bool {
        match self {
            Self::Commit(commit) => commit.entries.is_empty(),
            Self::Slots(slots) => !slots.take,
            Self::Get(_) | Self::Scan(_) | Self::Entries(_) | Self::Present(_) => true,
            Self::Leave(_) | Self::Signal | Self::Seal => true,
            _ => false,
        }
    }
}

/// Code that only forwards a request leaves it to the original caller to extract the response.
impl Request for StoreRequest {
    type Response = StoreResponse;

    fn response(response: StoreResponse) -> Result<StoreResponse, StoreError> {
        Ok(response)
    }
}

/// Any response, as it travels from the server.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum StoreResponse {
    Done,
    Pruned(bool),
    Compacted(bool),
    Signal(u64),
    Rows(Vec<(String, String)>),
    Entries(Vec<AuditEntry>),
    Standings(Vec<Standing>),
    Room(ReservationResult),
    Sealed { last_id: u64, head: String },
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
