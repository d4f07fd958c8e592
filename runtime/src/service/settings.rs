//! The service's settings: all that its file can say.

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flyball_policies::ceiling::Ceiling;
use flyball_policies::document::{self, Fault};
use flyball_policies::rate::Rate;
use flyball_policies::{duration, named_enum};
use serde::Deserialize;

use crate::error::Error;
use crate::net::key::KeySource;
use crate::settings::paths;

/// As many jobs as a Supervisor runs by default.
const MAX_RUNNING: usize = 10_000;

/// The keys of the service's file. `docs/service.md` describes them.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ServiceSettings {
    /// The address to listen on.
    pub listen: SocketAddr,
    /// The folder of job files whose schedules are kept.
    pub jobs: Option<PathBuf>,
    /// The names by which the service is reached, beside `localhost` and addresses.
    pub hosts: Vec<String>,
    /// How many jobs run at once.
    pub max_running: usize,
    /// How many further jobs may wait before a new one is refused.
    pub max_queued: usize,
    /// How long running jobs have to end when the service is stopped.
    #[serde(with = "duration")]
    pub drain: Duration,
    /// How long a finished job is kept. By default it is kept for ever.
    #[serde(with = "duration::optional")]
    pub retention: Option<Duration>,
    /// The limits on clients' requests and connections.
    pub limits: Limits,
    /// The most that a job from a client may ask for.
    pub ceiling: Option<Ceiling>,
    /// The webhooks that events are posted to.
    #[serde(rename = "webhook")]
    pub webhooks: Vec<Webhook>,
    /// Where and how often the store is backed up.
    pub backup: Option<Backup>,
    /// The file that the settings were read from. No job can see that file.
    #[serde(skip)]
    pub(super) file: Option<PathBuf>,
}

/// The limits on clients' requests and connections.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The rate of requests from one address.
    pub requests: Rate,
    /// The rate of wrong tokens from one address.
    pub failed_attempts: Rate,
    /// The most bytes in a request's body.
    #[serde(with = "flyball_policies::size")]
    pub body: u64,
    /// The most connections that are open at once.
    pub connections: NonZeroU32,
    /// How long a client may take to send a request's head or body, or to go on reading.
    #[serde(with = "duration")]
    pub timeout: Duration,
}

/// Where and how often the service writes a raw export of the store.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Backup {
    /// The folder of the backups. The service's jobs cannot see it.
    pub folder: PathBuf,
    /// The time from one backup to the next.
    #[serde(default = "a_day", with = "duration")]
    pub every: Duration,
    /// How many backups are kept.
    #[serde(default = "seven")]
    pub keep: NonZeroUsize,
}

impl Backup {
    /// A backup into `folder` each day, of which seven are kept.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), every: a_day(), keep: seven() }
    }
}

fn seven() -> NonZeroUsize {
    const { NonZeroUsize::new(7).unwrap() }
}

/// An address that the service posts events to.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Webhook {
    /// The webhook's name in the journal.
    pub name: String,
    /// Where to post, or where that is kept, since such an address can be a secret.
    pub url: KeySource,
    /// The key that signs each post.
    pub secret: KeySource,
    /// The events that are posted.
    #[serde(default = "every_event")]
    pub events: Vec<WebhookEvent>,
    /// An event that is this old is given up when its post fails.
    #[serde(default = "a_day", with = "duration")]
    pub give_up_after: Duration,
}

named_enum! {
    /// What a [`Webhook`] can be told of.
    #[non_exhaustive]
    pub enum WebhookEvent {
        /// A job has completed, failed or stopped.
        JobEnded = "job_ended",
        /// A call waits for an answer.
        ApprovalRequested = "approval_requested",
        /// A schedule's file is broken, or its job could not start.
        ScheduleFailed = "schedule_failed",
    }
}

fn every_event() -> Vec<WebhookEvent> {
    WebhookEvent::ALL.into()
}

fn a_day() -> Duration {
    Duration::from_hours(24)
}

impl Default for ServiceSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 3710).into(),
            jobs: None,
            hosts: Vec::new(),
            max_running: 32,
            max_queued: 10_000,
            drain: Duration::from_secs(20),
            retention: None,
            limits: Limits::default(),
            ceiling: None,
            webhooks: Vec::new(),
            backup: None,
            file: None,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            requests: Rate { max: count(20_000), window: Duration::from_secs(10) },
            failed_attempts: Rate { max: count(20), window: Duration::from_secs(60) },
            body: document::MAX_BYTES as u64,
            connections: count(2048),
            timeout: Duration::from_secs(30),
        }
    }
}

impl ServiceSettings {
    /// Reads a file of settings. Relative paths start at its folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let invalid = |fault| Error::Invalid { fault: Box::new(fault), file: Some(path.into()) };
        let unreadable = |error| invalid(Fault::new("", format!("cannot be read: {error}")));
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(document::MAX_BYTES as u64 + 1).read_to_string(&mut text))
            .map_err(unreadable)?;
        let mut settings: Self = document::from_toml(&text).map_err(invalid)?;
        settings.validate().map_err(|fault| invalid(fault.located_in(&text)))?;
        let file = std::path::absolute(path).map_err(unreadable)?;
        let folder = file.parent().unwrap_or(&file);
        let roots =
            settings.ceiling.iter_mut().flat_map(|it| it.workspaces.iter_mut().chain(&mut it.read));
        roots.chain(&mut settings.jobs).for_each(|path| *path = paths::from(folder, path));
        settings.backup.iter_mut().for_each(|it| it.folder = paths::from(folder, &it.folder));
        for hook in &mut settings.webhooks {
            [&mut hook.url, &mut hook.secret].into_iter().for_each(|key| key.anchor(folder));
        }
        Ok(Self { file: Some(file), ..settings })
    }

    pub(crate) fn validate(&self) -> Result<(), Fault> {
        let require =
            |holds, key: &str, why| if holds { Ok(()) } else { Err(Fault::new(key, why)) };
        let Limits { requests, failed_attempts, timeout, .. } = &self.limits;
        require(
            (1..=MAX_RUNNING).contains(&self.max_running),
            "max_running",
            "must be from 1 to 10000",
        )?;
        for (key, span) in [
            ("requests.window", requests.window),
            ("failed_attempts.window", failed_attempts.window),
            ("timeout", *timeout),
        ] {
            require(!span.is_zero(), &format!("limits.{key}"), "must be more than 0")?;
        }
        require(
            self.retention != Some(Duration::ZERO),
            "retention",
            "must be more than 0; leave it out to keep all jobs",
        )?;
        let is_spaced = self.backup.as_ref().is_none_or(|it| it.every >= Duration::from_secs(1));
        require(is_spaced, "backup.every", "must be at least 1s")?;
        let is_name = |host: &String| {
            !host.is_empty()
                && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        };
        require(self.hosts.iter().all(is_name), "hosts", "give names, with no scheme or port")?;
        for (at, hook) in self.webhooks.iter().enumerate() {
            let is_new = self.webhooks[..at].iter().all(|earlier| earlier.name != hook.name);
            require(
                is_new && is_name(&hook.name),
                &format!("webhook[{at}].name"),
                "must be of letters, digits and `-_.`, and no other webhook's",
            )?;
        }
        self.ceiling.iter().try_for_each(Ceiling::validate).map_err(|fault| fault.within("ceiling"))
    }
}
