//! Walks a job's settings, and checks each key against its rule.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::keys::{COLLECTIONS, KeyRule, OPTIONAL, rule};
use super::{Ceiling, above, endpoint, is_at_most};
use crate::document::Fault;
use crate::isolation::SandboxLevel;
use crate::network::Domains;
use crate::policy::Grant;
use crate::tier::Tier;

pub(super) struct Judge<'a> {
    pub(super) ceiling: &'a Ceiling,
    pub(super) defaults: &'a Value,
}

impl Judge<'_> {
    /// Checks one value. `place` is its path in the job, and `key` is that path as the rules write it.
    pub(super) fn walk(&self, place: &str, key: &str, value: &Value) -> Result<(), Fault> {
        // All further models are judged by the rules of the main model.
        let key = if matches!(key, "fallback.*" | "delegate.model" | "agent.*.model") {
            "model"
        } else {
            key
        };
        let default = key.split('.').fold(self.defaults, |table, name| &table[name]);
        let (is_open, is_optional) =
            (self.ceiling.open_keys.iter().any(|it| it == key), OPTIONAL.contains(&key));
        let closed = || {
            Err(above(place, &format!("must keep its default, since `open_keys` lacks `{key}`")))
        };
        if is_optional && !is_open && value != default {
            return closed();
        } else if let Some(verdict) = rule(key).and_then(|it| self.verdict(it, value, default)) {
            return verdict.map_err(|why| above(place, &why));
        }
        let is_collection = COLLECTIONS.contains(&key);
        match value {
            Value::Array(items) if is_collection => {
                items.iter().enumerate().try_for_each(|(at, it)| {
                    self.walk(&format!("{place}[{at}]"), &joined(key, "*"), it)
                })
            }
            _ if is_open && !(is_optional || is_collection || default.is_object()) => Ok(()),
            Value::Object(all) if is_collection || key.ends_with('*') || !all.is_empty() => {
                all.iter().try_for_each(|(name, it)| {
                    let key = joined(key, if is_collection { "*" } else { name });
                    self.walk(&joined(place, name), &key, it)
                })
            }
            _ if value == default => Ok(()),
            _ => closed(),
        }
    }

    /// Judges a value by its rule. `None` means that it must keep its default, unless `open_keys` lists it.
    fn verdict(&self, rule: KeyRule, value: &Value, default: &Value) -> Option<Result<(), String>> {
        let most = self.ceiling;
        let writable = |path: &PathBuf| is_under(path, &most.workspaces);
        let is_key = |source: &String| most.key_sources.contains(source);
        let is_key_or_text = |source: &str| {
            is_key(&source.into())
                || !["env:", "file:", "keychain:", "command:", "template:"]
                    .iter()
                    .any(|it| source.starts_with(it))
        };
        let is_among = |urls: &[String], url: &String| {
            endpoint(url).is_some() && urls.iter().any(|it| endpoint(it) == endpoint(url))
        };
        Some(match rule {
            KeyRule::Free => Ok(()),
            KeyRule::Size => return is_at_most(value, default).then_some(Ok(())),
            KeyRule::Strictest(word) => return (value == word).then_some(Ok(())),
            KeyRule::Only(flag) => return (*value == flag).then_some(Ok(())),
            KeyRule::Inline => return (!value.is_string()).then_some(Ok(())),
            KeyRule::Writable => each(value, "`workspaces`", writable),
            KeyRule::Readable => each(value, "`workspaces` and `read`", |it| {
                writable(it) || is_under(it, &most.read)
            }),
            KeyRule::Tier => require(read(value).is_some_and(|it: Tier| it <= most.tier), || {
                format!("may be at most `{}`", most.tier)
            }),
            KeyRule::Level => {
                require(read(value).is_some_and(|it: SandboxLevel| it >= most.sandbox), || {
                    format!("must be at least `{}`", most.sandbox)
                })
            }
            KeyRule::Grants => each(value, "`grants`", |it: &Grant| {
                most.grants.iter().any(|most| most.includes(it))
            }),
            KeyRule::Variables => each(value, "`env`", |name| most.env.contains(name)),
            KeyRule::Domains => each(value, "`domains`", |it| {
                Domains::parse(&most.domains).is_ok_and(|domains| domains.covers(it))
            }),
            KeyRule::ModelEndpoint => {
                each(value, "`model_endpoints`", |it| is_among(&most.model_endpoints, it))
            }
            KeyRule::Url => each(value, "`urls`", |it| is_among(&most.urls, it)),
            KeyRule::UrlOrKey => {
                each(value, "`urls` and `key_sources`", |it| is_among(&most.urls, it) || is_key(it))
            }
            KeyRule::Key => each(value, "`key_sources`", |source: &String| is_key_or_text(source)),
            KeyRule::VariablesOrKeys => each(value, "`env` and `key_sources`", |entry: &String| {
                entry
                    .split_once('=')
                    .map_or_else(|| most.env.contains(entry), |(_, source)| is_key_or_text(source))
            }),
            KeyRule::Price => value.as_object()?.iter().try_for_each(|(name, rate)| {
                let least =
                    most.price.get(name).or(most.price.get("input")).copied().unwrap_or(0.0);
                let fits = rate.is_null() || rate.as_f64().is_some_and(|rate| rate >= least);
                require(fits, || format!("must have a rate for `{name}` of at least {least}"))
            }),
        })
    }
}

fn joined(table: &str, name: &str) -> String {
    if table.is_empty() { name.into() } else { format!("{table}.{name}") }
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
