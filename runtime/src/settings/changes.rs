//! Changes to settings, by dotted key.

use std::collections::BTreeSet;

use flyball_policies::document::{self, Fault};
use serde_json::{Map, Value};

use super::Settings;
use super::defaults::parts;

/// With the deepest value that TOML reads, settings then stay shallow enough to be stored as they
/// are.
const MAX_KEY_PARTS: usize = 16;

impl Settings {
    /// The settings after all of the `KEY=VALUE` in `assignments`.
    ///
    /// A value is read as TOML where that fits its key, and otherwise as text.
    pub(crate) fn with(&self, assignments: &[&str]) -> Result<Self, Fault> {
        let mut document = self.to_value()?;
        let (mut typed, mut given) = (Vec::new(), Vec::new());
        for assignment in assignments {
            let (key, text) = assignment
                .split_once('=')
                .ok_or_else(|| Fault::new("", "a setting is written KEY=VALUE"))?;
            let parsed = document::toml_value(text);
            typed.extend(parsed.is_some().then_some((key.trim(), text)));
            let value = parsed.unwrap_or_else(|| text.into());
            put(&mut document, key.trim(), value.clone())?;
            given.push((key.trim(), value));
        }
        let mut first: Option<Fault> = None;
        loop {
            let fault = match document::from_value::<Self>(document.clone()) {
                Ok(mut changed) => {
                    changed.keep_raw_keys(self);
                    given.iter().for_each(|(key, value)| changed.note_explicit(key, value));
                    return Ok(changed);
                }
                Err(fault) => first.take().filter(|it| it.key == fault.key).unwrap_or(fault),
            };
            let Some(at) = typed.iter().rposition(|(key, _)| parts(key).eq(parts(&fault.key)))
            else {
                return Err(fault);
            };
            let (key, text) = typed.remove(at);
            put(&mut document, key, text.into())?;
            first = Some(fault);
        }
    }

    /// Restores the raw keys that storing `earlier` left out.
    pub(crate) fn keep_raw_keys(&mut self, earlier: &Self) {
        let tables = Vec::from_iter(self.models().map(|(table, _)| table));
        for (table, model) in tables.iter().zip(self.models_mut()) {
            earlier
                .models()
                .filter(|it| it.0 == *table)
                .for_each(|(_, it)| model.keep_raw_keys(it));
        }
        self.mcp.iter_mut().for_each(|(name, it)| it.keep_raw_keys(earlier.mcp.get(name)));
    }

    /// The keys whose values differ from those in `earlier`.
    pub(crate) fn changes_from(&self, earlier: &Self) -> Result<Vec<String>, Fault> {
        Ok(differing(&earlier.to_value()?, &self.to_value()?))
    }
}

fn put(document: &mut Value, key: &str, value: Value) -> Result<(), Fault> {
    if parts(key).nth(MAX_KEY_PARTS).is_some() {
        return Err(Fault::new("", format!("a setting's key has at most {MAX_KEY_PARTS} parts")));
    }
    let mut place = document;
    for part in parts(key) {
        if place.is_null() {
            *place = Map::new().into();
        }
        let inner = match place {
            Value::Object(table) => Some(table.entry(part).or_insert(Value::Null)),
            Value::Array(list) => part.parse().ok().and_then(|at: usize| list.get_mut(at)),
            _ => None,
        };
        place = inner.ok_or_else(|| {
            Fault::new(key, format!("what stands before `{part}` has no such part; set it whole"))
        })?;
    }
    *place = value;
    Ok(())
}

fn differing(a: &Value, b: &Value) -> Vec<String> {
    let tables = a.as_object().into_iter().chain(b.as_object());
    let keys: BTreeSet<_> = tables.flat_map(Map::keys).collect();
    let changed = keys.into_iter().filter(|key| a[key] != b[key]);
    changed
        .flat_map(|key| match a[key].is_object() && b[key].is_object() {
            true => differing(&a[key], &b[key]).iter().map(|it| format!("{key}.{it}")).collect(),
            false => vec![key.clone()],
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_toml_where_that_fits_and_otherwise_text() {
        let set = ["budget.max_turns=3", "task=42", "system=be brief", "policy.deny_tools=['a']"];
        let settings = Settings::default().with(&set).unwrap();
        assert_eq!((settings.budget.max_turns, settings.task.as_str()), (3, "42"));
        assert_eq!(settings.system, "be brief");
        assert_eq!(
            settings.changes_from(&Settings::default()).unwrap(),
            ["budget.max_turns", "policy.deny_tools", "system", "task"]
        );
    }

    #[test]
    fn a_place_in_a_list_is_named_as_faults_name_it_or_after_a_dot() {
        let two = Settings::default().with(&["setup=[{command='a'},{command='b'}]"]).unwrap();
        let changed = two.with(&["setup[0].command=true", "setup.1.idempotent=true"]).unwrap();
        assert!(changed.setup[0].command == "true" && changed.setup[1].idempotent);
        assert_eq!(two.with(&["setup[2].command=c"]).unwrap_err().key, "setup[2].command");
    }

    #[test]
    fn keys_that_need_each_other_are_set_together() {
        let set = ["rate_limit.model.max=2", "rate_limit.model.window=1m"];
        assert_eq!(Settings::default().with(&set).unwrap().rate_limit.model.unwrap().max.get(), 2);
    }

    #[test]
    fn a_fault_is_told_of_the_value_as_it_was_typed() {
        let fault = Settings::default().with(&["budget.max_turns=-1"]).unwrap_err();
        assert!(
            fault.key == "budget.max_turns" && fault.message.contains("integer `-1`"),
            "{fault}"
        );
        let fault = Settings::default().with(&["budget.max_trns=1"]).unwrap_err();
        assert_eq!(fault.suggestion.as_deref(), Some("max_turns"));
    }

    #[test]
    fn a_value_that_a_job_file_would_refuse_is_text() {
        let deep = format!("{}1{}", format!("{{{}a=", "a.".repeat(78)).repeat(79), "}".repeat(79));
        for value in ["nan", &deep] {
            let set = |key| Settings::default().with(&["model.name=m", &format!("{key}={value}")]);
            assert_eq!(set("task").unwrap().task, value);
            assert_eq!(set("model.temperature").unwrap_err().key, "model.temperature");
        }
    }

    #[test]
    fn a_raw_key_outlasts_a_change_but_is_not_stored() {
        let settings = Settings::default().with(&["model.api_key=hunter2"]).unwrap();
        let settings = settings.with(&["model.name=other"]).unwrap();
        assert!(settings.model.as_ref().unwrap().has_raw_key());
        assert!(!settings.to_value().unwrap().to_string().contains("hunter2"));
    }
}
