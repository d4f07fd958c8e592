//! The layout of the store. A job's id holds no `/`, and numbers are written so that they sort.

use crate::record::hash::Hash;

/// Entries by id. They sort last, so that no row that often changes shares a page with the newest.
pub(crate) const ENTRIES: &str = "z/";
/// The ids of each job's entries.
pub(crate) const CHAINS: &str = "c/";
/// The head of each job's chain. The head of the store's own chain has the empty name.
pub(crate) const HEADS: &str = "h/";
/// A row for each job.
pub(crate) const JOBS: &str = "j/";
/// A row for each approval request.
pub(crate) const APPROVALS: &str = "a/";
/// The ids of the open approval requests, by job.
pub(crate) const OPEN: &str = "o/";
/// The answers to approval requests that are remembered for later calls.
pub(crate) const REMEMBERED: &str = "g/";
/// The folders that the user has classed.
pub(crate) const CLASSES: &str = "p/";
/// The cache of what was read from the histories of repositories.
pub(crate) const CACHE: &str = "k/";
/// Rows that describe this machine. No export holds them, and an import refuses them.
pub(crate) const LOCAL: &str = "l/";
/// Captured content by its hash.
pub(crate) const OBJECTS: &str = "xo/";
/// The captures that each job needs.
pub(crate) const PINS: &str = "xp/";
/// The prefix of all raw data. No hash covers raw data, and it is exported only on request.
pub(crate) const RAW: &str = "x";
/// The raw data of entries, by id.
pub(crate) const RAW_ENTRIES: &str = "x/";
/// The uses of the rate windows, and what each scope has spent.
pub(crate) const WINDOWS: &str = "r/";
/// A row for each schedule.
pub(crate) const SCHEDULES: &str = "ss/";
/// The last entry that each webhook is done with.
pub(crate) const WEBHOOKS: &str = "sw/";
/// The spending on models, summed by quarters of an hour.
pub(crate) const SPEND: &str = "su/";
/// The same for each job, by the quarter of an hour and then the job.
pub(crate) const JOB_SPEND: &str = "sj/";
/// The names of the schedules that are paused. One stays so while its file is gone.
pub(crate) const PAUSED: &str = "sp/";
/// For each second in which an entry's time passed all earlier ones, the id of that entry.
pub(crate) const TIMES: &str = "t/";
/// The last second in [`TIMES`].
pub(crate) const LATEST_SECOND: &str = "m/second";
/// Since when the files have held the bytes of a pruned job.
pub(crate) const PRUNED_SINCE: &str = "m/pruned";
/// The jobs that were going on while an export was made. Only an export has these rows.
pub(crate) const LIVE: &str = "live/";
/// The calls that were handed outside, by job and id.
pub(crate) const WAITING: &str = "q/";
/// The token of the import that filled the store.
pub(crate) const IMPORT: &str = "m/import";
pub(crate) const LAST_ID: &str = "m/last";
pub(crate) const SIGNAL: &str = "m/signal";

pub(crate) fn named(table: &str, name: &str) -> String {
    format!("{table}{name}")
}

pub(crate) fn numbered(table: &str, number: u64) -> String {
    format!("{table}{number:016x}")
}

/// The raw data of the entry `id`, kept apart from it.
pub(crate) fn raw(id: u64) -> String {
    numbered(RAW_ENTRIES, id)
}

/// The table of a job's entry ids, by `seq`.
pub(crate) fn chain(job: &str) -> String {
    format!("{CHAINS}{job}/")
}

pub(crate) fn open(job: &str) -> String {
    format!("{OPEN}{job}/")
}

pub(crate) fn waiting_in(job: &str) -> String {
    format!("{WAITING}{job}/")
}

/// The row of the waiting call `id`, which starts with the id of its job and an `@`.
pub(crate) fn waiting(id: &str) -> String {
    named(&waiting_in(id.rsplit_once('@').map_or("", |it| it.0)), id)
}

/// The number of the last entry that `writer` committed.
pub(crate) fn writer(writer: &str) -> String {
    format!("w/{writer}")
}

/// The table of a window's uses.
pub(crate) fn window(window: &str) -> String {
    format!("{WINDOWS}{}/", hex::encode(window))
}

/// The name of a window that the jobs of `scope` share. No scope's name can reach into another's.
pub(crate) fn scoped(scope: &str, window: &str) -> String {
    format!("scope {} {scope} {window}", scope.len())
}

/// The prefix of the tables of all windows that the jobs of `scope` share.
pub(crate) fn windows_of(scope: &str) -> String {
    format!("{WINDOWS}{}", hex::encode(scoped(scope, "")))
}

pub(crate) fn object(hash: Hash) -> String {
    format!("{OBJECTS}{hash}")
}

pub(crate) fn pins(job: &str) -> String {
    format!("{PINS}{job}/")
}

pub(crate) fn pin(job: &str, root: Hash) -> String {
    format!("{}{root}", pins(job))
}

/// The key of the row that names the pin of a recent capture of `workspace`.
pub(crate) fn last_capture(workspace: &std::path::Path) -> String {
    format!("xl/{}", Hash::of(workspace.as_os_str().as_encoded_bytes()))
}
