//! The whole trail at once: verified in the store, written out as JSON Lines, and read in again.
//!
//! An export is a header, the entries as they are stored, the rows that do not follow from
//! entries, the jobs' kept files, and a last line with a digest of those rows and files.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;

use super::Journal;
use super::chain::{Broken, Checker, Flaw, Verified};
use super::held::{self, CountSpent};
use super::kept_files::{self, Piece};
use crate::record::Record;
use crate::record::ending::{ParkReason, Status};
use crate::record::entry::AuditEntry;
use crate::store::protocol::{MAX_FRAME_BYTES, Scan, Seal};
use crate::store::rows::{JobRow, JobSummary};
use crate::store::{Lock, SERVICE_LEASE, Staging, StoreError, keys};

/// The version of an export's format.
const FORMAT: u32 = 1;

/// The longest line of an entry that is read. It is well above the largest reply of a model.
const MAX_ENTRY_BYTES: usize = 256 << 20;

/// Why a trail could not be verified, exported or imported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuditError {
    /// The trail was read, and fails its check.
    #[error(transparent)]
    Broken(#[from] Broken),
    /// The input does not start as an export does.
    #[error("this is not the output of `flyball export`: its first line is no header")]
    NotAnExport,
    /// The export could not be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The store failed or refused, or the export's format is a newer one.
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Serialize, Deserialize)]
struct Header {
    flyball_export: u32,
    last_id: u64,
    head: String,
}

/// A line that follows the entries.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TrailingLine {
    Row(String, String),
    File(Piece),
    End(String),
}

/// Whether a row may be in an export whose last entry is `last_id`.
fn is_exported(key: &str, last_id: u64) -> bool {
    let is_later = key.starts_with(keys::RAW_ENTRIES) && key > keys::raw(last_id).as_str();
    [keys::RAW, keys::WINDOWS, keys::LIVE].iter().any(|table| key.starts_with(table))
        && !is_later
        && !key.contains('\0')
}

/// A table, read a row at a time.
struct TableReader<'a> {
    journal: &'a Journal,
    prefix: &'static str,
    after: String,
    page: std::vec::IntoIter<(String, String)>,
}

impl TableReader<'_> {
    async fn next(&mut self) -> Result<Option<(String, String)>, StoreError> {
        if self.page.len() == 0 {
            let scan = Scan { prefix: self.prefix.into(), after: self.after.clone() };
            let page = self.journal.ask(scan).await?;
            page.last().into_iter().for_each(|(last, _)| self.after.clone_from(last));
            self.page = page.into_iter();
        }
        Ok(self.page.next())
    }

    /// The text of the next entry, up to the one with `last_id`.
    async fn entry(&mut self, last_id: u64) -> Result<Option<String>, StoreError> {
        let row = self.next().await?;
        Ok(row.filter(|(key, _)| *key <= keys::numbered(keys::ENTRIES, last_id)).map(|row| row.1))
    }
}

async fn write_line(to: &mut (impl AsyncWrite + Unpin), line: &str) -> io::Result<()> {
    to.write_all(line.as_bytes()).await?;
    to.write_all(b"\n").await
}

fn json(line: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(line)?)
}

impl Journal {
    /// Checks every chain. With `known`, a head from an earlier check, also that they pass through it.
    pub async fn verify(&self, known: Option<&str>) -> Result<Verified, AuditError> {
        let (Header { last_id, head, .. }, _kept) = self.seal().await?;
        let (mut checker, mut entries) = (Checker::new(known), self.rows_of(keys::ENTRIES));
        while let Some(text) = entries.entry(last_id).await? {
            checker.check(&text)?;
        }
        // No hash covers the other rows, but reading them checks the files' own checksums.
        let mut rows = self.rows_of("");
        while rows.next().await?.is_some_and(|(key, _)| !key.starts_with(keys::ENTRIES)) {}
        Ok(checker.finish(last_id, &head)?)
    }

    /// Writes the state as it stands now, with its raw values and kept files only if `raw`.
    ///
    /// An export verifies nothing, so that a broken trail can still be copied and examined.
    pub async fn export(&self, to: impl AsyncWrite + Unpin, raw: bool) -> Result<(), AuditError> {
        let (began, (header, _kept)) = (Timestamp::now(), self.seal().await?);
        let (is_served, mut live) = (self.store().is_leased(SERVICE_LEASE)?, Vec::new());
        self.each_job(|job| {
            let is_carried_on = is_served && job.origin.is_some() && !job.status.is_finished();
            if job.status == Status::Running || is_carried_on || job.updated >= began {
                live.push((keys::named(keys::LIVE, &job.id), String::new()));
            }
        })
        .await?;
        let mut to = BufWriter::with_capacity(1 << 16, to);
        write_line(&mut to, &json(&header)?).await?;
        let (mut entries, mut job_keys) = (self.rows_of(keys::ENTRIES), Vec::new());
        while let Some(text) = entries.entry(header.last_id).await? {
            job_keys.extend(raw.then(|| kept_files::key_in(&text)).flatten());
            write_line(&mut to, &text).await?;
        }
        // Captured content is stored before its pin, so it is whole if it is read after the pins.
        let tables = [keys::WINDOWS, keys::PINS, keys::RAW];
        let mut digest = Sha256::new();
        for (key, value) in live {
            let line = json(&TrailingLine::Row(key, value))?;
            digest.update(&line);
            write_line(&mut to, &line).await?;
        }
        for table in tables.into_iter().filter(|table| raw || !table.starts_with(keys::RAW)) {
            let mut rows = self.rows_of(table);
            while let Some((key, value)) = rows.next().await? {
                let is_written = table == keys::RAW && key.starts_with(keys::PINS);
                if is_exported(&key, header.last_id) && !is_written {
                    let line = json(&TrailingLine::Row(key, value))?;
                    digest.update(&line);
                    write_line(&mut to, &line).await?;
                }
            }
        }
        // A file is kept before the entry that needs it is written, so these are all there.
        let (state, (sender, mut pieces)) = (self.store().path().to_owned(), mpsc::channel(1));
        let reading = tokio::task::spawn_blocking(move || {
            let send = |piece: Piece| {
                sender.blocking_send(piece).or(Err(io::ErrorKind::BrokenPipe.into()))
            };
            job_keys.iter().try_for_each(|key| kept_files::read(&state, key, send))
        });
        while let Some(piece) = pieces.recv().await {
            let line = json(&TrailingLine::File(piece))?;
            digest.update(&line);
            write_line(&mut to, &line).await?;
        }
        reading.await.map_err(io::Error::other)??;
        write_line(&mut to, &json(&TrailingLine::End(hex::encode(digest.finalize())))?).await?;
        Ok(to.flush().await?)
    }

    /// Fills this store, which must have no entries, with all of the export in `from` or none of it.
    /// With `known`, its chain must pass through that head.
    pub async fn import(
        &self,
        from: impl Read + Send + 'static,
        known: Option<&str>,
        spent: CountSpent,
    ) -> Result<Verified, AuditError> {
        self.sync().await?;
        let (store, known) = (self.store().clone(), known.map(str::to_owned));
        let from = BufReader::with_capacity(1 << 16, from);
        let fill = move || {
            store.fill(|staging| {
                let files = store.staged_files();
                let (verified, live) =
                    read(from, known.as_deref(), Some((&mut *staging, &*files)))?;
                hold(staging, &live, spent)?;
                kept_files::adopt(&files, store.path())?;
                Ok(verified)
            })
        };
        tokio::task::spawn_blocking(fill).await.map_err(|_| StoreError::Closed)?
    }

    /// Binds every job's last entry into the store's chain, and keeps retention away from them.
    async fn seal(&self) -> Result<(Header, Lock), StoreError> {
        let kept = self.store().share_history().await?;
        self.sync().await?;
        let (last_id, head) = self.ask(Seal).await?;
        Ok((Header { flyball_export: FORMAT, last_id, head }, kept))
    }

    fn rows_of(&self, prefix: &'static str) -> TableReader<'_> {
        TableReader { journal: self, prefix, after: String::new(), page: Vec::new().into_iter() }
    }
}

/// Stops those of the `live` jobs that would do again, unasked, what they did after the export.
fn hold(staging: &mut Staging, live: &[String], spent: CountSpent) -> Result<(), StoreError> {
    let mut entries = Vec::new();
    for job in live {
        if let Some(JobRow { summary: JobSummary { status, reason, .. }, .. }) =
            staging.row(&keys::named(keys::JOBS, job))?
            && !status.is_finished()
            && !(ParkReason::of(status, &reason) == Some(ParkReason::Approval)
                && is_unanswered(staging, job)?)
        {
            let records = [Record::EntriesLost {}, held::ending(staging, job, spent)?];
            entries.extend(records.iter().map(|record| AuditEntry::of(Some(job), record)));
        }
    }
    if entries.is_empty() { Ok(()) } else { staging.append(entries) }
}

/// Whether a parked job has an open request, and no answer since it parked that would let it go on.
fn is_unanswered(staging: &mut Staging, job: &str) -> Result<bool, StoreError> {
    let (mut after, mut is_answered) = (0, false);
    loop {
        let page = staging.entries(job, after)?;
        let Some(last) = page.last() else { break };
        after = last.seq;
        let turning = page.iter().rfind(|it| it.kind == "approval_ended" || it.kind == "job_ended");
        is_answered = turning.map_or(is_answered, |it| it.kind == "approval_ended");
    }
    Ok(!is_answered && !staging.table::<u64>(&keys::open(job))?.is_empty())
}

/// An export that was read into memory and verified, ready to be imported.
pub struct Export {
    text: Vec<u8>,
    verified: Verified,
}

impl Export {
    /// Reads and verifies an export. With `known`, its chain must pass through that head.
    pub fn read(from: impl BufRead, known: Option<&str>) -> Result<Self, AuditError> {
        let mut kept = Kept { from, text: Vec::new() };
        let (verified, _) = read(BufReader::new(&mut kept), known, None)?;
        Ok(Self { text: kept.text, verified })
    }

    /// Verifies an export, as [`read`](Self::read) does, without keeping it.
    pub fn verify(from: impl BufRead, known: Option<&str>) -> Result<Verified, AuditError> {
        Ok(read(from, known, None)?.0)
    }

    #[doc(hidden)]
    pub fn into_parts(self) -> (Vec<u8>, Verified) {
        (self.text, self.verified)
    }
}

/// A reader that keeps all that is read from it.
struct Kept<R> {
    from: R,
    text: Vec<u8>,
}

impl<R: Read> Read for Kept<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.from.read(bytes).inspect(|count| self.text.extend_from_slice(&bytes[..*count]))
    }
}

impl std::fmt::Debug for Export {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Export").field("verified", &self.verified).finish_non_exhaustive()
    }
}

/// Reads one line. Bytes that are not UTF-8 are replaced, so that the line then fails its check.
fn read_line(from: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    let mut read_on = |line: &mut Vec<u8>, most: usize| {
        from.take((most - line.len()) as u64).read_until(b'\n', line)?;
        io::Result::Ok(line.len() < most || line.ends_with(b"\n"))
    };
    // Only a row, which may hold a captured file, can be as large as the store takes.
    let is_whole = read_on(&mut line, MAX_ENTRY_BYTES)?
        || (line.starts_with(b"{\"row\":") && read_on(&mut line, MAX_FRAME_BYTES)?);
    if !is_whole {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "a line is longer than any of an export",
        ));
    }
    Ok((!line.is_empty()).then(|| String::from_utf8_lossy(line.trim_ascii_end()).into_owned()))
}

fn read_header(from: &mut impl BufRead) -> Result<Header, AuditError> {
    let mut line = Vec::new();
    from.take(1 << 16).read_until(b'\n', &mut line)?;
    let header: serde_json::Value =
        serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line))
            .unwrap_or_default();
    match header["flyball_export"].as_u64() {
        Some(found) if found != u64::from(FORMAT) => {
            let (what, found) = ("the export".into(), found.to_string());
            Err(StoreError::Format { what, found, known: FORMAT }.into())
        }
        _ => serde_json::from_value(header).map_err(|_| AuditError::NotAnExport),
    }
}

/// Verifies an export line by line, and adds each line to `staging` if that is given. Its path is
/// the folder for files. It also gives the jobs that were going on while the export was made.
fn read(
    mut from: impl BufRead,
    known: Option<&str>,
    staging: Option<(&mut Staging, &Path)>,
) -> Result<(Verified, Vec<String>), AuditError> {
    let (mut staging, files) = staging.unzip();
    let Header { last_id, head, .. } = read_header(&mut from)?;
    let (mut checker, mut digest, mut end) = (Checker::new(known), Sha256::new(), None);
    let mut live = Vec::new();
    let changed = |detail: String| Err(Broken::new(Flaw::Changed, None, detail).into());
    while let Some(text) = read_line(&mut from)? {
        match serde_json::from_str(&text) {
            _ if text.is_empty() => {}
            _ if end.is_some() => return changed("the export goes on after its last line".into()),
            Ok(TrailingLine::End(claimed)) => end = Some(claimed),
            Ok(TrailingLine::Row(key, value)) if is_exported(&key, last_id) => {
                digest.update(&text);
                match key.strip_prefix(keys::LIVE) {
                    Some(job) => live.push(job.to_owned()),
                    None => staging.as_mut().map_or(Ok(()), |it| it.add_row(key, value))?,
                }
            }
            Ok(TrailingLine::Row(key, _)) => {
                return changed(format!("no export has the row {key:?}"));
            }
            Ok(TrailingLine::File(piece)) if piece.has_valid_name() => {
                digest.update(&text);
                files.map_or(Ok(()), |folder| piece.stage(folder))?;
            }
            Ok(TrailingLine::File(_)) => {
                return changed("no export has a file of that name".into());
            }
            Err(_) => {
                checker.check(&text)?;
                if checker.holds_so_far() {
                    staging.as_mut().map_or(Ok(()), |it| it.add_entry(text))?;
                }
            }
        }
    }
    let verified = checker.finish(last_id, &head)?;
    match end {
        Some(claimed) if claimed == hex::encode(digest.finalize()) => Ok((verified, live)),
        Some(_) => changed("the rows that follow the entries do not match their digest".into()),
        None => Err(Broken::new(Flaw::Removed, None, "the export is cut short").into()),
    }
}
