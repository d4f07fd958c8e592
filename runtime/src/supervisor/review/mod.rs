//! Looking back on a job: what it changed, the way back, and what another policy makes of its calls.

mod branch;
mod diff;
mod draft;
mod remains;
mod replay;
mod suggest;
mod undo;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

pub use diff::{ChangeStatus, ChangedFile, Diff, FileKind, Patch};
use flyball_actors::call::CallId;
use flyball_actors::gate::Recorded;
use flyball_actors::journal::Fact;
use flyball_actors::record::Record;
use flyball_actors::sandbox::Notice;
use flyball_actors::store::Store;
use flyball_actors::undo::Objects;
pub use remains::Remainder;
pub use replay::Difference;
use serde::Serializer;
use serde_json::Value;
pub use suggest::{Suggestion, Uncovered};
pub use undo::{Undo, Undone};

use super::Supervisor;
use crate::error::Error;

impl Supervisor {
    /// A stored job's records, with their raw values.
    async fn past(&self, id: &str) -> Result<Vec<Fact>, Error> {
        let past = self.journal().past(id).await?;
        if past.is_empty() { Err(Error::NoSuchJob(id.into())) } else { Ok(past) }
    }

    /// The arguments of each of a job's calls, as anyone may see them.
    async fn shown_arguments(&self, id: &str) -> Result<BTreeMap<CallId, Value>, Error> {
        let requests = self.records(id).await?.into_iter().filter_map(|record| match record {
            Record::CallRequested { subject, arguments, .. } => Some((subject.call, arguments)),
            _ => None,
        });
        Ok(requests.collect())
    }
}

/// Does blocking `work` with the captured content, to which it adds in the name of `job`.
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
fn last_step(past: &[Fact]) -> u64 {
    let steps = past.iter().filter_map(|fact| match &fact.record {
        Record::ModelReplied { step, attempt, .. } if attempt.delegate.is_none() => Some(*step),
        Record::CallRequested { subject, .. } => Some(subject.call.step()),
        _ => None,
    });
    steps.max().unwrap_or(0)
}

/// Each host and port that the job reached, after the step in which it did.
fn reached(past: &[Fact]) -> impl Iterator<Item = (u64, &str, u16)> {
    let mut step = 0;
    past.iter().filter_map(move |fact| {
        match &fact.record {
            Record::CallStarted { subject, .. } => step = subject.call.step(),
            Record::SandboxNoticed(Notice::Connection { host, port, allowed: true, .. }) => {
                return Some((step, host.as_str(), *port));
            }
            _ => {}
        }
        None
    })
}

/// What started with no policy's verdict: the commands of the job's author.
fn unjudged<'a>(past: &'a [Fact], calls: &'a [Recorded]) -> impl Iterator<Item = &'a CallId> {
    let judged: BTreeSet<_> = calls.iter().map(|call| &call.subject.call).collect();
    past.iter().filter_map(move |fact| match &fact.record {
        Record::CallStarted { subject, .. } => {
            Some(&subject.call).filter(|it| !judged.contains(it))
        }
        _ => None,
    })
}

fn check_step(id: &str, past: &[Fact], step: Option<u64>) -> Result<(), Error> {
    match (step, last_step(past)) {
        (Some(step), last) if !(1..=last).contains(&step) => {
            Err(Error::Unfit(format!("the job `{id}` has no step {step}; it made {last}")))
        }
        _ => Ok(()),
    }
}

/// A path from the workspace, of which the workspace itself is `.`.
fn named(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

/// JSON cannot hold a name that is not UTF-8.
fn lossy<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&path.display())
}
