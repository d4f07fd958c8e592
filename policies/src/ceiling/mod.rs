//! The ceiling: the most that a job which is submitted over HTTP may ask for.
//!
//! Settings are judged as JSON, key by key. A key that has no rule in `keys` must keep its default, so a
//! new setting is closed until it gets a rule or the operator opens it.

mod judge;
mod keys;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use self::judge::Judge;
use self::keys::BUDGET;
use crate::document::Fault;
use crate::duration;
use crate::isolation::SandboxLevel;
use crate::network::Domains;
use crate::policy::Grant;
use crate::tier::Tier;

/// The most that a submitted job may ask for. What is left out is allowed to no job.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Ceiling {
    /// The folders in or under which a job may work, read and write.
    pub workspaces: Vec<PathBuf>,
    /// Further folders that a job may read.
    pub read: Vec<PathBuf>,
    /// The highest tier.
    pub tier: Tier,
    /// The grants that a job may have, or narrow.
    pub grants: Vec<Grant>,
    /// The weakest level of sandbox.
    pub sandbox: SandboxLevel,
    /// The variables that a job may pass to its commands and servers.
    pub env: Vec<String>,
    /// The hosts that a job's tools may reach, written as in `allowed_domains`.
    pub domains: Vec<String>,
    /// The addresses that a job's models may have.
    pub model_endpoints: Vec<String>,
    /// The addresses that a job's MCP servers, notices and search engine may have.
    pub urls: Vec<String>,
    /// The places from which a job may take a key, such as `env:OPENAI_API_KEY`.
    pub key_sources: Vec<String>,
    /// The highest value for each of these keys of a job's `[budget]`.
    pub budget: BTreeMap<String, Value>,
    /// The lowest rates that a job may give as a model's `price`. A limit on cost needs them.
    pub price: BTreeMap<String, f64>,
    /// Keys that a job may set, and that would otherwise have to keep their defaults.
    pub open_keys: Vec<String>,
}

impl Default for Ceiling {
    fn default() -> Self {
        Self {
            workspaces: Vec::new(),
            read: Vec::new(),
            tier: Tier::Operator,
            grants: Vec::new(),
            sandbox: SandboxLevel::Full,
            env: Vec::new(),
            domains: Vec::new(),
            model_endpoints: Vec::new(),
            urls: Vec::new(),
            key_sources: Vec::new(),
            budget: BTreeMap::new(),
            price: BTreeMap::new(),
            open_keys: Vec::new(),
        }
    }
}

impl Ceiling {
    /// Finds what is wrong with the ceiling itself.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), Fault> {
        Domains::parse(&self.domains).map_err(|error| Fault::new("domains", error))?;
        for (key, urls) in [("model_endpoints", &self.model_endpoints), ("urls", &self.urls)] {
            if let Some(bad) = urls.iter().find(|it| endpoint(it).is_none()) {
                return Err(Fault::new(key, format!("`{bad}` is not a whole URL")));
            }
        }
        if self.budget.contains_key("max_cost_usd") && self.price.is_empty() {
            let why = "a limit on cost needs the lowest `input` and `output` that a job may give, since it names its own";
            return Err(Fault::new("price", why));
        }
        self.budget.iter().try_for_each(|(key, most)| {
            let why = match amount(most) {
                _ if !BUDGET.contains(&key.as_str()) => format!("is none of {}", BUDGET.join(", ")),
                Some(_) if most.is_string() == is_time(key) => return Ok(()),
                _ if is_time(key) => "must be a time above 0, such as \"1h\"".into(),
                _ => "must be a number above 0".into(),
            };
            Err(Fault::new(format!("budget.{key}"), why))
        })
    }

    /// Judges a job's `settings`, in which paths are resolved, and the model's address and key
    /// source are those that would be used. `defaults` are those of a job that says nothing.
    #[doc(hidden)]
    pub fn admit(&self, settings: &Value, defaults: &Value) -> Result<(), Fault> {
        let passed = |(key, most): &(&String, &Value)| !is_at_most(&settings["budget"][key], most);
        if let Some((key, most)) = self.budget.iter().find(passed) {
            return Err(above(
                &format!("budget.{key}"),
                &format!("must be set, to at most {most}"),
            ));
        }
        Judge { ceiling: self, defaults }.walk("", "", settings)
    }
}

fn above(key: &str, why: &str) -> Fault {
    Fault::new(key, format!("is above the service's ceiling: it {why}"))
}

fn is_time(key: &str) -> bool {
    matches!(key, "max_duration" | "idle_timeout")
}

/// A number or a time, unless it is 0, which stands for no limit.
fn amount(value: &Value) -> Option<f64> {
    let time = || duration::deserialize(value).ok().map(|span| span.as_secs_f64());
    value.as_f64().or_else(time).filter(|amount| *amount > 0.0)
}

fn is_at_most(value: &Value, most: &Value) -> bool {
    amount(value).zip(amount(most)).is_some_and(|(value, most)| value <= most)
}

fn endpoint(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(Url::has_host)?;
    Some(url.as_str().trim_end_matches('/').to_owned())
}
