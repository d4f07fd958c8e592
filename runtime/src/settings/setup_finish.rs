//! What a job's author has run around the model's work: commands before and after it, services
//! beside it, and notices about it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use flyball_actors::run::ServiceSpec;
use flyball_policies::boundary::PathRules;
use flyball_policies::document::Fault;
use flyball_policies::duration;
use flyball_policies::network::Domains;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::turns::{CommandSettings, require};
use super::{SandboxSettings, Settings};

/// One of `[[setup]]` or `[[finish]]`. It runs in a sandbox of its own, with the job's folders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Chore {
    /// The shell text.
    pub command: String,
    /// The names of variables that are passed to this command, and to none of the model's commands.
    pub env: Vec<String>,
    /// Files and folders that this command may read, and the model's tools may not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<PathBuf>,
    /// Files and folders that this command may write, and the model's tools may not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<PathBuf>,
    /// The only hosts that this command may reach. Taint does not narrow them.
    pub allowed_domains: Vec<String>,
    /// How long the command may take. By default, `sandbox.max_timeout`.
    #[serde(with = "duration::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::schema")]
    pub timeout: Option<Duration>,
    /// Whether the command may run again after it was cut short.
    pub idempotent: bool,
}

impl Chore {
    /// The path rules of `sandbox` with this command's own paths added. `state` is the state
    /// folder.
    pub(crate) fn rules(
        &self,
        settings: &Settings,
        sandbox: &SandboxSettings,
        state: &Path,
    ) -> Result<PathRules, Fault> {
        if self.read.is_empty() && self.write.is_empty() {
            return Ok(PathRules::new(&settings.workspace));
        }
        let rules_with = |write: Vec<PathBuf>| {
            let mut sandbox = sandbox.clone();
            sandbox.read.extend(self.read.iter().cloned());
            sandbox.write.extend(write);
            sandbox.rules(&settings.workspace, state).map_err(|fault| {
                Fault::new(fault.key.trim_start_matches("sandbox."), fault.message)
            })
        };
        // This refuses a path through a link that another of the commands could point elsewhere.
        rules_with(settings.setup_and_finish().flat_map(|(.., it)| it.write.clone()).collect())?;
        rules_with(self.write.clone())
    }
}

impl<T: Into<String>> From<T> for Chore {
    fn from(command: T) -> Self {
        Self { command: command.into(), ..Self::default() }
    }
}

/// A `[service.NAME]` table: a program that runs in the job's sandbox for as long as the job does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JobService {
    /// The shell text. It must stay in the foreground.
    pub command: String,
    /// A command that passes once the service can be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// How long the service may take to become ready.
    #[serde(with = "duration")]
    #[schemars(schema_with = "duration::schema")]
    pub timeout: Duration,
}

impl Default for JobService {
    fn default() -> Self {
        Self { command: String::new(), ready: None, timeout: Duration::from_secs(60) }
    }
}

/// One of `[[notify]]`: who is told that the job has ended, or waits for an approval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Notify {
    /// Where the notice is posted as JSON. A secret URL is given as `env:NAME` or `keychain:ENTRY`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Shell text that gets the notice as JSON on its standard input, instead of a `url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The names of variables that are passed to the command.
    pub env: Vec<String>,
    /// The hosts that the command may reach.
    pub allowed_domains: Vec<String>,
}

/// The variables and hosts that an author's command gets, and the model's commands do not.
#[derive(Clone, Debug)]
pub(crate) struct Rights {
    env: Vec<String>,
    pub(crate) domains: Domains,
}

impl Rights {
    pub(crate) fn new(env: &[String], domains: &[String]) -> Result<Self, Fault> {
        let are_names = env.iter().all(|name| !name.is_empty() && !name.contains(['=', '\0']));
        require(are_names, "env", "give the names of variables, without values")?;
        let domains =
            Domains::parse(domains).map_err(|error| Fault::new("allowed_domains", error))?;
        Ok(Self { env: env.into(), domains })
    }

    /// The command's variables with their present values.
    pub(crate) fn variables(&self) -> Result<Vec<(String, String)>, Fault> {
        // `VarError` would print a value that is not Unicode.
        let unset =
            |name| Fault::new("env", format!("the variable {name} is not set, or is not text"));
        self.env
            .iter()
            .map(|name| Ok((name.clone(), std::env::var(name).map_err(|_| unset(name))?)))
            .collect()
    }

    /// The values that are secrets, going by their variables' names.
    pub(crate) fn secrets(&self) -> Result<impl Iterator<Item = String> + use<>, Fault> {
        let is_secret = |(name, value): &(String, String)| {
            let name = name.to_uppercase();
            value.len() >= 8
                && ["TOKEN", "KEY", "SECRET", "PASS", "CREDENTIAL"]
                    .iter()
                    .any(|it| name.contains(it))
        };
        Ok(self.variables()?.into_iter().filter(is_secret).map(|(_, value)| value))
    }
}

impl Settings {
    /// Each of `[[setup]]` and `[[finish]]`, with its table's name and its index there.
    pub(crate) fn setup_and_finish(&self) -> impl Iterator<Item = (&'static str, usize, &Chore)> {
        let tables = [("setup", &self.setup), ("finish", &self.finish)].into_iter();
        tables.flat_map(|(table, commands)| {
            commands.iter().enumerate().map(move |(at, it)| (table, at, it))
        })
    }

    pub(crate) fn services(&self) -> Vec<ServiceSpec> {
        let services =
            self.service.iter().map(|(name, JobService { command, ready, timeout })| ServiceSpec {
                name: name.clone(),
                command: command.clone(),
                ready: ready.clone(),
                timeout: *timeout,
                env: self.input_variables().collect(),
            });
        services.collect()
    }

    pub(super) fn validate_commands(&self) -> Result<(), Fault> {
        let check = |key: String, command: &str, timeout| {
            CommandSettings { command: command.into(), timeout }.validate(&key)
        };
        self.setup_and_finish().try_for_each(|(table, at, it)| {
            check(format!("{table}[{at}]"), &it.command, it.timeout)
        })?;
        for (name, service) in &self.service {
            check(format!("service.{name}"), &service.command, Some(service.timeout))?;
            service
                .ready
                .iter()
                .try_for_each(|it| check(format!("service.{name}.ready"), it, None))?;
        }
        for (at, notify) in self.notify.iter().enumerate() {
            let key = format!("notify[{at}]");
            require(
                notify.url.is_some() != notify.command.is_some(),
                &key,
                "needs one of `url` and `command`",
            )?;
            notify.command.iter().try_for_each(|it| check(key.clone(), it, None))?;
        }
        Ok(())
    }
}
