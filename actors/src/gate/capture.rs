//! Records what each call changes: from the change log where the sandbox keeps one, and otherwise by
//! capturing the workspace before and after the call.

use std::io;
use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::RunGate;
use crate::journal::TimedRecord;
use crate::journal::workspace_history::{WorkspaceHistory, record_of, record_of_captures};
use crate::record::Record;
use crate::record::call::CallId;
use crate::record::ending::Halt;
use crate::record::hash::Hash;
use crate::run::Run;
use crate::run::tool::CheckedCall;
use crate::sandbox::is_open_for_writing;
use crate::store::StoreError;
use crate::workspace::undo::{CaptureLimits, Capturer, ChangeLog, Moment, Objects};

/// The state of one run's workspace captures. A run that only reads never uses it.
pub(super) struct Capturing {
    capturer: Capturer,
    /// Keeps the large files that a file tool changes, also where the sandbox writes no log.
    kept: ChangeLog,
    /// The calls that an earlier run started and never saw the end of.
    cut_short: Vec<(CallId, Hash)>,
    /// The last part of the change log that is on record.
    log_part: u64,
    /// The call that started last, to which the changes of background processes are counted.
    last_call: Option<CallId>,
    /// Whether an earlier run may have left entries in the log.
    is_resumed: bool,
}

/// A call that is under way, and what was recorded before it.
pub(super) struct CapturedCall(Arc<CheckedCall>, Before);

enum Before {
    Capture(Hash),
    /// The change log sees the call, and was on record up to this part.
    LogPart(u64),
}

const RUNNING: Moment = Moment::Running(is_open_for_writing);

impl Capturing {
    pub(super) fn new(run: &Run, limits: CaptureLimits, past: &[TimedRecord]) -> Arc<Mutex<Self>> {
        let (boundary, state) =
            (&run.config.confinement.boundary, run.log.journal().store().path());
        let kept = ChangeLog::new(state, &run.config.key, boundary.workspace(), limits);
        let capturer = Capturer::new(boundary.clone(), limits);
        let history = WorkspaceHistory::of(past);
        let (cut_short, log_part, last_call) =
            (history.cut_short, history.log_part, history.last_call);
        let is_resumed = last_call.is_some();
        Arc::new(Mutex::new(Self { capturer, kept, cut_short, log_part, last_call, is_resumed }))
    }

    /// Puts the log's new entries on record. A record of no change is made only if `is_required`.
    fn collect(
        &mut self,
        run: &Run,
        objects: &mut Objects,
        moment: Moment,
        is_required: bool,
    ) -> io::Result<()> {
        let Some(log) = &run.config.confinement.change_log else { return Ok(()) };
        let moment = if std::mem::take(&mut self.is_resumed) { Moment::AfterCrash } else { moment };
        let collected = log.collect(objects, self.log_part, moment)?;
        if is_required || collected.part > self.log_part {
            run.log.append(record_of(self.last_call.clone(), collected));
        }
        self.log_part = collected.part;
        Ok(())
    }

    fn capture(
        &mut self,
        run: &Run,
        objects: &mut Objects,
        call: &CheckedCall,
        cancel: &CancellationToken,
    ) -> io::Result<Hash> {
        if call.tool.tool.executor.changes_only_its_paths() {
            return self.capturer.only(objects, &call.paths);
        } else if self.capturer.is_warm() {
            return self.capturer.whole(objects, cancel);
        }
        let (store, workspace) =
            (run.log.journal().store(), run.config.confinement.boundary.workspace());
        if let Some(last) = store.last_capture(workspace)? {
            self.capturer.start_from(objects, last)?;
        }
        let capture = self.capturer.whole(objects, cancel)?;
        store.note_capture(workspace, run.log.job(), capture).map(|()| capture)
    }
}

impl RunGate {
    /// Captures what `call` may change. The record reaches the disk with the call's intent, which
    /// is synced next.
    pub(super) async fn capture_before(
        &self,
        call: &Arc<CheckedCall>,
    ) -> Result<Option<CapturedCall>, Halt> {
        if !call.tool.manifest().side_effect.changes() {
            return Ok(None);
        }
        let call = Arc::clone(call);
        self.with_captures(move |capturing, run, objects| {
            for (call, before) in std::mem::take(&mut capturing.cut_short) {
                let found = match Capturer::keep_differences_since(objects, before) {
                    // The job was imported without this capture. It goes on, and an undo reports
                    // what is missing.
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => continue,
                    found => found?,
                };
                run.log.append(record_of_captures(call, found, true));
            }
            capturing.collect(run, objects, RUNNING, false)?;
            capturing.last_call = Some(call.subject.call.clone());
            if let Some(log) = &run.config.confinement.change_log
                && !call.tool.manifest().in_process
            {
                log.continue_after(capturing.log_part)?;
                log.add_named(&call.paths)?;
                return Ok(CapturedCall(call, Before::LogPart(capturing.log_part)));
            }
            if call.tool.tool.executor.changes_only_its_paths() {
                let workspace = run.config.confinement.boundary.workspace();
                let mut inside = call.paths.iter().filter(|it| it.starts_with(workspace));
                inside.try_for_each(|it| capturing.kept.keep_if_large(it))?;
            }
            let capture = capturing.capture(run, objects, &call, &run.halting)?;
            objects.flush()?;
            run.log.append(Record::WorkspaceCaptured { call: call.subject.call.clone(), capture });
            Ok(CapturedCall(call, Before::Capture(capture)))
        })
        .await
    }

    /// Records what the call changed, also if the run has been halted.
    pub(super) async fn capture_after(
        &self,
        CapturedCall(call, before): CapturedCall,
    ) -> Result<(), Halt> {
        let closing = self.with_captures(move |capturing, run, objects| {
            let before = match before {
                Before::Capture(capture) => capture,
                Before::LogPart(part) => {
                    // The call's intent was synced, and with it the record of these parts.
                    let log =
                        run.config.confinement.change_log.as_ref().filter(|_| run.check().is_ok());
                    log.map(|log| log.discard(part)).transpose()?;
                    // Another agent's process outlasts the calls that it makes.
                    if capturing
                        .last_call
                        .as_ref()
                        .is_some_and(|it| it.step() > call.subject.call.step())
                    {
                        capturing.collect(run, objects, RUNNING, false)?;
                    }
                    capturing.last_call = Some(call.subject.call.clone());
                    return capturing.collect(run, objects, RUNNING, true);
                }
            };
            let after = capturing.capture(run, objects, &call, &CancellationToken::new())?;
            let found = capturing.capturer.keep_differences(objects, before, after)?;
            run.log.append(record_of_captures(call.subject.call.clone(), found, false));
            Ok(())
        });
        closing.await.map(drop)
    }

    /// Records what the job's processes have changed since its last call. They must have ended.
    pub(super) async fn capture_last(&self) -> Result<(), Halt> {
        let Some(log) = self.run.config.confinement.change_log.clone().filter(ChangeLog::exists)
        else {
            return Ok(());
        };
        let collecting = self.with_captures(|capturing, run, objects| {
            capturing.collect(run, objects, Moment::Ended, false).map(|()| capturing.log_part)
        });
        let part = collecting.await?.unwrap_or_default();
        self.run.log.journal().sync().await?;
        self.with_captures(move |_, _, _| log.discard(part)).await.map(drop)
    }

    async fn with_captures<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Capturing, &Run, &mut Objects) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>, Halt> {
        let Some(capturing) = self.capturing.clone() else { return Ok(None) };
        let run = Arc::clone(&self.run);
        let done = tokio::task::spawn_blocking(move || {
            let mut capturing = capturing.lock();
            work(&mut capturing, &run, &mut run.log.journal().store().objects(run.log.job())?)
        });
        done.await.map_err(io::Error::other).flatten().map(Some).map_err(|error| {
            let why = format!("the workspace could not be captured for undo: {error}; `undo.capture = false` runs without that");
            let is_of_disk = matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
                || matches!(error.downcast(), Ok(StoreError::Io(_)));
            self.run.halt(Halt { is_of_disk, ..Halt::failed(why) })
        })
    }
}
