//! What a run's models may see, and what the job has seen.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use flyball_policies::privacy::{Class, Classes, Reveal};

use crate::journal::{Fact, JobLog};
use crate::record::Record;
use crate::sandbox::Notice;

/// Beyond this many hosts between two calls, a further one counts as a stranger's.
const MAX_REACHED: usize = 1024;

/// A run's terms of privacy.
#[derive(Clone, Debug, Default)]
pub struct Clearance {
    pub classes: Classes,
    /// The strictest class of what the run's commands can read.
    pub in_reach: Class,
    pub reveal: Vec<Reveal>,
    /// Whether any of the run's models is sent pictures.
    pub images: bool,
    /// 0 is no limit.
    pub max_request_bytes: u64,
}

/// The door and the gate both need this at once, so no actor keeps it.
pub struct Privacy {
    pub clearance: Clearance,
    exposure: Mutex<Class>,
    requests: AtomicU64,
    /// The hosts that commands have reached, and that the PolicyActor has yet to hear of.
    reached: Mutex<BTreeSet<(String, u16)>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Privacy {
    pub(crate) fn new(clearance: Clearance, past: &[Fact]) -> Self {
        let (mut exposure, mut requests) = (Class::Standard, 0);
        let mut folder = Path::new("");
        for fact in past {
            match &fact.record {
                Record::JobStarted { workspace, .. } => folder = workspace,
                // A file may have been classed since, and a summary may be all that is left of it.
                Record::CallFinished { result, .. } => {
                    let files = result.provenance.iter().flat_map(|it| &it.files);
                    exposure = files
                        .map(|file| clearance.classes.of(&folder.join(file)))
                        .fold(exposure, Class::max);
                }
                Record::ClassedRead { class } => exposure = exposure.max(*class),
                Record::RequestMade(request) => requests = requests.max(request.number),
                _ => {}
            }
        }
        Self {
            clearance,
            exposure: exposure.into(),
            requests: requests.into(),
            reached: Mutex::default(),
        }
    }

    /// The strictest class of what the job has read, in this run or an earlier one.
    pub fn exposure(&self) -> Class {
        *locked(&self.exposure)
    }

    /// The number of the job's next request to a model.
    pub fn next_request(&self) -> u64 {
        self.requests.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) fn expose(&self, log: &JobLog, class: Class) {
        let mut exposure = locked(&self.exposure);
        if class > *exposure {
            *exposure = class;
            log.append(Record::ClassedRead { class });
        }
    }

    pub(crate) fn notice(&self, notice: &Notice) {
        if let Notice::Connection { host, port, allowed: true, .. } = notice {
            let mut reached = locked(&self.reached);
            let host = if reached.len() < MAX_REACHED {
                (host.clone(), *port)
            } else {
                Default::default()
            };
            reached.insert(host);
        }
    }

    pub(crate) fn take_reached(&self) -> BTreeSet<(String, u16)> {
        std::mem::take(&mut locked(&self.reached))
    }
}
