//! Redacts the texts inside JSON, where a field's name may be all that gives a value away.

use std::borrow::Cow;

use serde_json::Value;

use super::Redactor;

/// A longer value is no password, and a longer name no setting's.
const LONGEST_NAMED: usize = 512;

impl Redactor {
    /// Applies `redact` to every text in `value`, including names and long numbers. Returns whether any changed.
    pub fn redact_json(
        &mut self,
        value: &mut Value,
        redact: &mut impl for<'a> FnMut(&mut Self, &'a str) -> Cow<'a, str>,
    ) -> bool {
        self.redact_field("", value, redact)
    }

    fn redact_field(
        &mut self,
        name: &str,
        value: &mut Value,
        redact: &mut impl for<'a> FnMut(&mut Self, &'a str) -> Cow<'a, str>,
    ) -> bool {
        let redacted = match value {
            Value::String(text) => self.redact_named(name, text, redact),
            Value::Number(number) if number.as_u64().is_some_and(|it| it >= 1_000_000) => {
                self.redact_named(name, &number.to_string(), redact)
            }
            Value::Array(items) => {
                return items
                    .iter_mut()
                    .fold(false, |any, it| self.redact_field(name, it, redact) | any);
            }
            Value::Object(fields) => {
                let (mut any, mut renamed) = (false, Vec::new());
                // In `{"name": "API_TOKEN", "value": "..."}` another field has the name.
                let label =
                    ["name", "Name", "key", "Key"].iter().find_map(|it| fields.get(*it)?.as_str());
                let label = label.map(str::to_owned);
                for (name, value) in fields.iter_mut() {
                    let label = label.as_ref().filter(|_| name.eq_ignore_ascii_case("value"));
                    any |= self.redact_field(label.unwrap_or(name), value, redact);
                    if let Cow::Owned(new) = redact(self, name) {
                        renamed.push((name.clone(), new));
                    }
                }
                for (old, new) in &renamed {
                    fields.remove(old).map(|value| fields.insert(new.clone(), value));
                }
                return any || !renamed.is_empty();
            }
            _ => None,
        };
        redacted.map(|text| *value = text.into()).is_some()
    }

    fn redact_named(
        &mut self,
        name: &str,
        text: &str,
        redact: &mut impl for<'a> FnMut(&mut Self, &'a str) -> Cow<'a, str>,
    ) -> Option<String> {
        if let Cow::Owned(redacted) = redact(self, text) {
            return Some(redacted);
        } else if name.is_empty() || name.len() + text.len() > LONGEST_NAMED {
            return None;
        }
        // Scanning first keeps a value from being counted twice where nothing is replaced.
        let opening = format!("\"{name}\": \"");
        let whole = format!("{opening}{text}\"");
        let inside = opening.len()..=whole.len() - 1;
        let named = self.scanner.find(&whole);
        let fits = named.iter().all(|it| inside.contains(&it.start) && inside.contains(&it.end));
        if named.is_empty() || !fits || !self.scanner.find(text).is_empty() {
            return None;
        }
        let redacted = redact(self, &whole);
        let inner = redacted.strip_prefix(&opening)?.strip_suffix('"')?;
        (inner != text).then(|| inner.to_owned())
    }
}
