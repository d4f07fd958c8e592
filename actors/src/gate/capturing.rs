//! Captures the workspace around each call that can change it.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use tokio_util::sync::CancellationToken;

use super::Gate;
use crate::call::CallId;
use crate::ending::Halt;
use crate::history::History;
use crate::journal::Fact;
use crate::record::Record;
use crate::run::Run;
use crate::tool::Call;
use crate::undo::{Capturer, Hash, Limits, Objects};

/// One run's captures. A run that only reads never uses it.
pub(super) struct Capturing {
    capturer: Capturer,
    /// The calls that an earlier run started and never saw the end of.
    cut_short: Vec<(CallId, Hash)>,
}

/// A call, and the capture from before it.
pub(super) struct Span(Arc<Call>, Hash);

impl Capturing {
    pub(super) fn new(run: &Run, limits: Limits, past: &[Fact]) -> Arc<Mutex<Self>> {
        let capturer = Capturer::new(run.terms.confinement.boundary.clone(), limits);
        Arc::new(Mutex::new(Self { capturer, cut_short: History::of(past).cut_short }))
    }

    fn capture(
        &mut self,
        run: &Run,
        objects: &mut Objects,
        call: &Call,
        cancel: &CancellationToken,
    ) -> io::Result<Hash> {
        if call.tool.tool.executor.changes_only_its_paths() {
            return self.capturer.only(objects, &call.paths);
        } else if self.capturer.is_warm() {
            return self.capturer.whole(objects, cancel);
        }
        let (store, workspace) =
            (run.log.journal().store(), run.terms.confinement.boundary.workspace());
        if let Some(last) = store.last_capture(workspace)? {
            self.capturer.start_from(objects, last)?;
        }
        let capture = self.capturer.whole(objects, cancel)?;
        store.note_capture(workspace, run.log.job(), capture).map(|()| capture)
    }
}

impl Gate {
    /// Captures what `call` may change. Its intent, which is synced next, takes the record along.
    pub(super) async fn capture_before(&self, call: &Arc<Call>) -> Result<Option<Span>, Halt> {
        if !call.tool.manifest().side_effect.changes() {
            return Ok(None);
        }
        let call = Arc::clone(call);
        self.with_captures(move |capturing, run, objects| {
            for (call, before) in std::mem::take(&mut capturing.cut_short) {
                let after = match Capturer::again(objects, before) {
                    // An import left the capture behind. The job goes on, and an undo says what it lacks.
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => continue,
                    after => after?,
                };
                run.log.append(objects.record(call, before, after, true)?);
            }
            let capture = capturing.capture(run, objects, &call, &run.halting)?;
            objects.flush()?;
            run.log.append(Record::WorkspaceCaptured { call: call.subject.call.clone(), capture });
            Ok(Span(call, capture))
        })
        .await
    }

    /// Records what the call changed, also if the run has been halted.
    pub(super) async fn capture_after(&self, Span(call, before): Span) -> Result<(), Halt> {
        let closing = self.with_captures(move |capturing, run, objects| {
            let after = capturing.capture(run, objects, &call, &CancellationToken::new())?;
            run.log.append(objects.record(call.subject.call.clone(), before, after, false)?);
            Ok(())
        });
        closing.await.map(drop)
    }

    async fn with_captures<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Capturing, &Run, &mut Objects) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>, Halt> {
        let Some(capturing) = self.capturing.clone() else { return Ok(None) };
        let run = Arc::clone(&self.run);
        let done = tokio::task::spawn_blocking(move || {
            let mut capturing = capturing.lock().unwrap_or_else(PoisonError::into_inner);
            work(&mut capturing, &run, &mut run.log.journal().store().objects(run.log.job())?)
        });
        done.await.map_err(io::Error::other).flatten().map(Some).map_err(|error| {
            self.run.halt(Halt::failed(format!(
                "the workspace could not be captured for undo: {error}; `undo.capture = false` runs without that"
            )))
        })
    }
}
