//! What a run's models may see, and what the job has seen.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use flyball_policies::privacy::{Class, Classes, Credentials, Reveal};
use parking_lot::Mutex;

use super::credential_file::CredentialFile;
use crate::journal::{JobLog, TimedRecord};
use crate::record::Record;
use crate::record::ending::Halt;
use crate::record::notice::Notice;

/// The most hosts that are tracked between two calls. Any further host counts as untrusted.
const MAX_REACHED: usize = 1024;

/// What follows from the classes that a person has set since the last call.
#[derive(Debug)]
pub enum ClassChange {
    /// The run goes on as it is.
    None,
    /// The run's boundary hides more, so its worker must start again.
    Hidden,
    /// The run's local model can reach content of this class.
    InReach(Class),
}

/// Tells a run of the classes that a person sets while it lasts.
#[async_trait]
pub trait ClassWatcher: fmt::Debug + Send + Sync {
    /// Binds the run's boundary to any new classes. It fails if the run cannot keep them.
    async fn catch_up(&self) -> Result<ClassChange, Halt>;
}

/// The privacy settings of a run.
#[derive(Clone, Debug, Default)]
pub struct Clearance {
    pub classes: Classes,
    pub watcher: Option<Arc<dyn ClassWatcher>>,
    /// The strictest class of what the run's commands can read.
    pub in_reach: Class,
    /// The readable files whose content the redactor knows, as they were when the run started.
    pub credential_files: Vec<CredentialFile>,
    pub reveal: Vec<Reveal>,
    /// Whether any of the run's models is sent pictures.
    pub images: bool,
    /// The largest request that may be sent to a model, or 0 for no limit.
    pub max_request_bytes: u64,
}

/// A run's privacy state. The door and the gate both need it without waiting, so no actor owns it.
pub struct RunPrivacy {
    pub clearance: Clearance,
    exposure: Mutex<Class>,
    requests: AtomicU64,
    /// Held while new classes are bound, so that no call starts in a worker that lacks them.
    pub(crate) binding: tokio::sync::Mutex<()>,
    credential_files: Mutex<Vec<CredentialFile>>,
    /// The hosts that commands have reached, and that the PolicyActor has yet to hear of.
    reached: Mutex<BTreeSet<(String, u16)>>,
}

impl RunPrivacy {
    pub(crate) fn new(clearance: Clearance, past: &[TimedRecord]) -> Self {
        let (mut exposure, mut requests) = (Class::Standard, 0);
        let mut folder = Path::new("");
        for timed in past {
            match &timed.record {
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
            credential_files: clearance.credential_files.clone().into(),
            clearance,
            exposure: exposure.into(),
            requests: requests.into(),
            binding: tokio::sync::Mutex::default(),
            reached: Mutex::default(),
        }
    }

    /// The strictest class of what the job has read, in this run or an earlier one.
    pub fn exposure(&self) -> Class {
        *self.exposure.lock()
    }

    /// The number of the job's next request to a model.
    pub fn next_request(&self) -> u64 {
        self.requests.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) fn expose(&self, log: &JobLog, class: Class) {
        let mut exposure = self.exposure.lock();
        if class > *exposure {
            *exposure = class;
            log.append(Record::ClassedRead { class });
        }
    }

    /// Teaches the redactor the credential files that a person or a command has changed. This blocks.
    pub(crate) fn learn_changed_credentials(&self, log: &JobLog) -> Result<(), Halt> {
        // The lock is held until the redactor knows, so that no other call's result passes it before.
        let (mut files, mut changed) = (self.credential_files.lock(), Credentials::default());
        let read = files.iter_mut().try_for_each(|file| {
            file.add_if_changed(&mut changed).map_err(|error| {
                let path = file.path().display();
                Halt::failed(format!(
                    "{path} has changed and cannot be redacted: {error}; a resume goes on with that file hidden"
                ))
            })
        });
        log.redacting(|redactor| redactor.know(changed));
        read
    }

    pub(crate) fn notice(&self, notice: &Notice) {
        if let Notice::Connection { host, port, allowed: true, .. } = notice {
            let mut reached = self.reached.lock();
            let host = if reached.len() < MAX_REACHED {
                (host.clone(), *port)
            } else {
                Default::default()
            };
            reached.insert(host);
        }
    }

    pub(crate) fn take_reached(&self) -> BTreeSet<(String, u16)> {
        std::mem::take(&mut self.reached.lock())
    }
}
