//! What a job's author has run around the model's work: commands before and after it, services beside
//! it, and notices about it.

use std::time::Duration;

use flyball_actors::run::Service;
use flyball_policies::document::Fault;
use flyball_policies::network::Domains;
use flyball_policies::span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Settings;
use super::course::{CommandSettings, require};

/// One of `[[setup]]` or `[[finish]]`. It runs in a sandbox of its own, with the job's folders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Chore {
    /// The shell text.
    pub command: String,
    /// The names of variables that are passed to it, and to none of the model's commands.
    pub env: Vec<String>,
    /// The only hosts that it may reach. Taint does not narrow them.
    pub allowed_domains: Vec<String>,
    /// How long it may take. By default, `sandbox.timeout`.
    #[serde(with = "span::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "span::schema")]
    pub timeout: Option<Duration>,
    /// Whether it may run again after it was cut short.
    pub idempotent: bool,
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
    /// How long that may take.
    #[serde(with = "span")]
    #[schemars(schema_with = "span::schema")]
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
    /// Where the notice is posted as JSON. One that is a secret is given as `env:NAME` or `keychain:ENTRY`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Or shell text, which gets that JSON on its standard input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The names of variables that are passed to the command.
    pub env: Vec<String>,
    /// The hosts that the command may reach.
    pub allowed_domains: Vec<String>,
}

/// What a command of the author's has that the model's do not.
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

    /// Its variables with their present values.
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
    /// Each of `[[setup]]` and `[[finish]]`, after its table's name and its place there.
    pub(crate) fn chores(&self) -> impl Iterator<Item = (&'static str, usize, &Chore)> {
        let tables = [("setup", &self.setup), ("finish", &self.finish)].into_iter();
        tables.flat_map(|(table, chores)| {
            chores.iter().enumerate().map(move |(at, it)| (table, at, it))
        })
    }

    pub(crate) fn services(&self) -> Vec<Service> {
        let services =
            self.service.iter().map(|(name, JobService { command, ready, timeout })| Service {
                name: name.clone(),
                command: command.clone(),
                ready: ready.clone(),
                timeout: *timeout,
                env: self.input_variables().collect(),
            });
        services.collect()
    }

    pub(super) fn validate_chores(&self) -> Result<(), Fault> {
        let check = |key: String, command: &str, timeout| {
            CommandSettings { command: command.into(), timeout }.validate(&key)
        };
        self.chores().try_for_each(|(table, at, it)| {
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
