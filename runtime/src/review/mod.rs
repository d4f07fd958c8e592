//! Reviews a stored job: its diff, undo, branching, and how another policy would decide its calls.
//!
//! This folder reads the journal and the captured files. It knows no model, driver loop or service.

mod branch;
mod copies;
mod diff;
mod draft;
mod irreversible;
mod replay;
mod suggest;
mod transcript;
mod undo;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

pub use diff::{ChangeStatus, ChangedFile, Diff, FileKind, Patch};
use flyball_actors::gate::Recorded;
use flyball_actors::journal::TimedRecord;
use flyball_actors::record::Record;
use flyball_actors::record::call::CallId;
use flyball_actors::record::notice::Notice;
use flyball_actors::store::Store;
use flyball_actors::workspace::undo::Objects;
pub use irreversible::Remainder;
pub use replay::Difference;
use serde::Serializer;
pub use suggest::{Suggestion, Uncovered};
pub use undo::{Undo, Undone};

use crate::error::Error;

/// Runs blocking `work` on the store of captured content. Content that it adds belongs to `job`.
async fn with_objects<T: Send + 'static>(
    store: &Store,
    job: &str,
    work: impl FnOnce(&mut Objects) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let (store, job) = (store.clone(), job.to_owned());
    let done = tokio::task::spawn_blocking(move || work(&mut store.objects(&job)?)).await;
    done.map_err(io::Error::other).flatten().map_err(|error| Error::Workspace(error.to_string()))
}

/// The number of the job's last step; 0 if it made none.
fn last_step(past: &[TimedRecord]) -> u64 {
    let steps = past.iter().filter_map(|entry| match &entry.record {
        Record::ModelReplied { step, attempt, .. } if attempt.delegate.is_none() => Some(*step),
        Record::CallRequested { subject, .. } => Some(subject.call.step()),
        _ => None,
    });
    steps.max().unwrap_or(0)
}

/// Each connection that the job made, as its step, host and port.
fn reached(past: &[TimedRecord]) -> impl Iterator<Item = (u64, &str, u16)> {
    let mut step = 0;
    past.iter().filter_map(move |entry| {
        match &entry.record {
            Record::CallStarted { subject, .. } => step = subject.call.step(),
            Record::SandboxNoticed(Notice::Connection { host, port, allowed: true, .. }) => {
                return Some((step, host.as_str(), *port));
            }
            _ => {}
        }
        None
    })
}

/// The calls that started without a verdict of the policy, which are the commands of the job's
/// author.
fn unjudged<'a>(
    past: &'a [TimedRecord],
    calls: &'a [Recorded],
) -> impl Iterator<Item = &'a CallId> {
    let judged: BTreeSet<_> = calls.iter().map(|call| &call.subject.call).collect();
    past.iter().filter_map(move |entry| match &entry.record {
        Record::CallStarted { subject, .. } => {
            Some(&subject.call).filter(|it| !judged.contains(it))
        }
        _ => None,
    })
}

fn check_step(id: &str, past: &[TimedRecord], step: Option<u64>) -> Result<(), Error> {
    match (step, last_step(past)) {
        (Some(step), last) if !(1..=last).contains(&step) => {
            Err(Error::Unfit(format!("the job `{id}` has no step {step}; it made {last}")))
        }
        _ => Ok(()),
    }
}

/// Shows the empty path, which stands for the workspace itself, as `.`.
fn named(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

/// JSON cannot hold a name that is not UTF-8.
fn lossy<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&path.display())
}
