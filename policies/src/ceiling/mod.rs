//! The most that a job which comes over HTTP may ask for.
//!
//! Settings are judged as JSON, key by key. A key that has no rule here must keep its default, so a
//! new setting is closed until it gets a rule or the operator opens it.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::command::Command;
use crate::document::Fault;
use crate::isolation::Level;
use crate::network::Domains;
use crate::policy::Grant;
use crate::span;
use crate::tier::Tier;

/// Keys, with all below them, by which a job can reach nothing further.
const HARMLESS: &[&str] = &[
    "name",
    "task",
    "system",
    "builtin_tools",
    "approval.timeout",
    "approval.on_timeout",
    "rate_limit",
    "retry",
    "auto_chat",
    "output.max_retries",
    "delegate.max_depth",
    "budget.park_after",
    "budget.stuck",
    "privacy.sensitive",
    "privacy.restricted",
    "privacy.secret_patterns",
    "privacy.max_request_size",
    "policy.allow_tools",
    "policy.deny_tools",
    "sandbox.deny",
    "sandbox.protect",
    "sandbox.links",
    "sandbox.max_depth",
    "sandbox.timeout",
    "model.provider",
    "model.name",
    "model.stream",
    "model.context_tokens",
    "model.max_output_tokens",
    "model.temperature",
    "model.top_p",
    "model.reasoning_effort",
    "model.timeout",
];
/// Limits that are the job's to choose, unless the ceiling's budget has them.
const BUDGET: &[&str] = &[
    "max_turns",
    "max_duration",
    "max_tool_calls_per_turn",
    "max_total_tool_calls",
    "idle_timeout",
    "max_tokens",
    "max_cost_usd",
];
/// Limits that a job may lower from their defaults.
const SIZES: &[&str] = &["sandbox.memory", "sandbox.max_processes", "sandbox.max_file_size"];

/// The most that a submitted job may ask for. What is left out is allowed to none.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Ceiling {
    /// The folders in or under which a job may work, read and write.
    pub workspaces: Vec<PathBuf>,
    /// Further folders that it may read.
    pub read: Vec<PathBuf>,
    /// The highest tier.
    pub tier: Tier,
    /// The grants that it may have, or narrow.
    pub grants: Vec<Grant>,
    /// The weakest level of sandbox.
    pub sandbox: Level,
    /// The variables that it may pass to its workers.
    pub env: Vec<String>,
    /// The hosts that its tools may reach, written as in `allowed_domains`.
    pub domains: Vec<String>,
    /// The addresses that its models may have.
    pub model_endpoints: Vec<String>,
    /// The places from which it may take a key, such as `env:OPENAI_API_KEY`.
    pub key_sources: Vec<String>,
    /// The highest value for each of these keys of its `[budget]`.
    pub budget: BTreeMap<String, Value>,
    /// The lowest rates that it may give as a model's `price`. A limit on cost needs them.
    pub price: BTreeMap<String, f64>,
    /// Keys that the ceiling has no rule for, and that a job may set all the same.
    pub open_keys: Vec<String>,
}

impl Default for Ceiling {
    fn default() -> Self {
        Self {
            workspaces: Vec::new(),
            read: Vec::new(),
            tier: Tier::Operator,
            grants: Vec::new(),
            sandbox: Level::Full,
            env: Vec::new(),
            domains: Vec::new(),
            model_endpoints: Vec::new(),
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
        if let Some(bad) = self.model_endpoints.iter().find(|it| endpoint(it).is_none()) {
            return Err(Fault::new("model_endpoints", format!("`{bad}` is not a whole URL")));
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
        for (key, most) in &self.budget {
            require(is_at_most(&settings["budget"][key], most), || {
                format!("must be set, to at most {most}")
            })
            .map_err(|why| above(&format!("budget.{key}"), &why))?;
        }
        // Every further model is judged as the first is.
        let mut settings = settings.clone();
        let fallbacks = settings.as_object_mut().and_then(|all| all.remove("fallback"));
        let fallbacks = fallbacks.iter().filter_map(Value::as_array).flatten().enumerate();
        let delegated =
            settings.get_mut("delegate").and_then(|it| it.as_object_mut()?.remove("model"));
        let further = fallbacks.map(|(at, model)| (format!("fallback[{at}]"), model));
        for (table, model) in
            further.chain(delegated.iter().map(|it| ("delegate.model".into(), it)))
        {
            let renamed =
                |fault: Fault| Fault { key: fault.key.replacen("model", &table, 1), ..fault };
            self.walk("model", model, &defaults["model"]).map_err(renamed)?;
        }
        self.walk("", &settings, defaults)
    }

    fn walk(&self, table: &str, values: &Value, defaults: &Value) -> Result<(), Fault> {
        for (name, value) in values.as_object().into_iter().flatten() {
            let key = if table.is_empty() { name.clone() } else { format!("{table}.{name}") };
            let default = &defaults[name];
            match self.judge(&key, value, default) {
                Some(verdict) => verdict.map_err(|why| above(&key, &why))?,
                None if value.is_object() && default.is_object() => {
                    self.walk(&key, value, default)?
                }
                None if value == default || self.opens(&key) => {}
                None => return Err(above(&key, "must be left as it is by default")),
            }
        }
        Ok(())
    }

    fn opens(&self, key: &str) -> bool {
        let holds = |open: &String| {
            key.strip_prefix(open.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.open_keys.iter().any(holds)
    }

    /// The verdict on `key`, if there is a rule for it.
    fn judge(&self, key: &str, value: &Value, default: &Value) -> Option<Result<(), String>> {
        let writable = |path: &PathBuf| is_under(path, &self.workspaces);
        let readable = |path: &PathBuf| writable(path) || is_under(path, &self.read);
        let may_use = |source: &String| {
            let is_lookup = ["env:", "file:", "keychain:"].iter().any(|it| source.starts_with(it));
            !is_lookup || self.key_sources.contains(source)
        };
        Some(match key {
            _ if HARMLESS.contains(&key) => Ok(()),
            _ if key.strip_prefix("budget.").is_some_and(|it| BUDGET.contains(&it)) => Ok(()),
            _ if SIZES.contains(&key) => {
                require(is_at_most(value, default) || self.opens(key), || {
                    format!("must be from 1 to {default}")
                })
            }
            "workspace" | "sandbox.write" => each(value, "workspaces", writable),
            "sandbox.read" | "model.script" => each(value, "workspaces or `read`", readable),
            "policy.tier" => require(read(value).is_some_and(|it: Tier| it <= self.tier), || {
                format!("may be at most `{}`", self.tier)
            }),
            "sandbox.level" => {
                require(read(value).is_some_and(|it: Level| it >= self.sandbox), || {
                    format!("must be at least `{}`", self.sandbox)
                })
            }
            "policy.grants" => {
                each(value, "grants", |it| self.grants.iter().any(|most| covers(most, it)))
            }
            "sandbox.env" => each(value, "`env`", |name| self.env.contains(name)),
            "sandbox.allowed_domains" => each(value, "domains", |it| {
                Domains::parse(&self.domains).is_ok_and(|domains| domains.covers(it))
            }),
            "model.base_url" => each(value, "model endpoints", |url: &String| {
                endpoint(url).is_some()
                    && self.model_endpoints.iter().any(|it| endpoint(it) == endpoint(url))
            }),
            "model.api_key" => each(value, "key sources", may_use),
            "model.headers" if self.opens(key) => {
                value.as_object()?.values().try_for_each(|it| each(it, "key sources", may_use))
            }
            "model.price" => value.as_object()?.iter().try_for_each(|(name, rate)| {
                let least =
                    self.price.get(name).or(self.price.get("input")).copied().unwrap_or(0.0);
                let fits = rate.is_null() || rate.as_f64().is_some_and(|rate| rate >= least);
                require(fits, || format!("must have a rate for `{name}` of at least {least}"))
            }),
            "policy.on_taint" if value == "deny" => Ok(()),
            "privacy.mode" if value == "block" => Ok(()),
            // A path would be read from anywhere.
            "output.schema" if !value.is_string() => Ok(()),
            _ => return None,
        })
    }
}

fn above(key: &str, why: &str) -> Fault {
    Fault::new(key, format!("is above the service's ceiling: it {why}"))
}

fn require(holds: bool, why: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why()) }
}

fn read<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

/// Requires that `value`, or each item if it is a list, is among what the ceiling calls `list`.
fn each<T: DeserializeOwned>(
    value: &Value,
    list: &str,
    fits: impl Fn(&T) -> bool,
) -> Result<(), String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().try_for_each(|item| {
        require(read(item).is_some_and(|it| fits(&it)), || {
            format!("has {item}, which is outside the ceiling's {list}")
        })
    })
}

fn is_under(path: &Path, roots: &[PathBuf]) -> bool {
    !path.iter().any(|part| part == "..") && roots.iter().any(|root| path.starts_with(root))
}

fn is_time(key: &str) -> bool {
    matches!(key, "max_duration" | "idle_timeout")
}

/// A number or a time, unless it is 0, which stands for no limit.
fn amount(value: &Value) -> Option<f64> {
    let time = || span::deserialize(value).ok().map(|span| span.as_secs_f64());
    value.as_f64().or_else(time).filter(|amount| *amount > 0.0)
}

fn is_at_most(value: &Value, most: &Value) -> bool {
    amount(value).zip(amount(most)).is_some_and(|(value, most)| value <= most)
}

fn endpoint(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(Url::has_host)?;
    Some(url.as_str().trim_end_matches('/').to_owned())
}

/// Whether `most` grants every call that `grant` does.
fn covers(most: &Grant, grant: &Grant) -> bool {
    let tool = most
        .tool
        .strip_suffix('*')
        .map_or(most.tool == grant.tool, |it| grant.tool.starts_with(it));
    let path = most.path.is_none() || most.path == grant.path;
    let words = |grant: &Grant| Command::plain(grant.command.as_deref()?);
    let command = most.command.is_none()
        || words(grant).zip(words(most)).is_some_and(|(words, start)| words.starts_with(&start));
    tool && path && command
}
