//! Keeps private values out of what an entry shows. What a resume needs of them is its raw data.

use std::borrow::Cow;

use flyball_policies::placeholder::Held;
use flyball_policies::privacy::Redactor;
use serde_json::{Value, json};

use crate::entry::Entry;
use crate::image::Image;
use crate::record::Record;

/// Fields that Flyball fills with ids, hashes, times and names of its own. A user's pattern may match
/// them, and the entry could then not be read back. Every other text of every record is scanned.
#[rustfmt::skip]
const OWN_WORDS: &[&str] = &[
    "id", "job", "key", "call", "request", "hash", "capture", "changes", "memory", "author", "opened", "since",
    "status", "decision", "outcome", "rule", "role", "format", "side_effect", "kind", "class", "category",
    "severity", "over_budget", "side", "manifest", "access", "digest",
    "by", "limit", "within", "resume_at", "traceparent",
];

/// Fields whose whole shape is a model's or a provider's.
const FOREIGN: &[&str] = &["arguments", "data"];

/// The entry that tells of `record`. If it is `screened`, the gate has redacted its `text` already.
pub(crate) fn entry(
    redactor: &mut Redactor,
    job: Option<&str>,
    record: &Record,
    screened: bool,
) -> Entry {
    if let Record::ValuesHeld { values } = record {
        return held(job, values);
    }
    let mut entry = Entry::of(job, record);
    let text = entry.data.get_mut("text").filter(|_| screened).map(Value::take);
    if redact(redactor, &mut entry.data) {
        let mut raw = Entry::of(job, record).data;
        redactor.redact_json(&mut raw, &mut Redactor::without_keys);
        entry.raw = Some(raw);
    }
    text.into_iter().for_each(|text| entry.data["text"] = text);
    entry
}

/// The entry that keeps placeholders. Only its raw data has their values.
pub(crate) fn held(job: Option<&str>, values: &[Held]) -> Entry {
    let names = values.iter().map(|held| Held { value: None, files: Vec::new(), ..held.clone() });
    let mut entry = Entry::of(job, &Record::ValuesHeld { values: names.collect() });
    entry.raw = Some(json!({ "values": values }));
    entry
}

/// `redactor` with the placeholders that a job's records have given out or met.
pub(crate) fn recalled<'a>(
    mut redactor: Redactor,
    past: impl Iterator<Item = &'a Record>,
) -> Redactor {
    for record in past {
        match record {
            Record::ValuesHeld { values } => {
                values.iter().for_each(|held| redactor.placeholders().recall(held.clone()));
            }
            Record::CallFinished { result, .. } => redactor.placeholders().avoid(&result.text),
            _ => {}
        }
    }
    redactor
}

/// Tells whether anything was replaced.
pub(crate) fn redact(redactor: &mut Redactor, value: &mut Value) -> bool {
    match value {
        Value::String(text) => match redactor.for_record(text) {
            Cow::Owned(redacted) => {
                *text = redacted;
                true
            }
            Cow::Borrowed(_) => false,
        },
        Value::Array(items) => {
            join_split_values(redactor, items);
            items.iter_mut().fold(false, |any, item| redact(redactor, item) | any)
        }
        Value::Object(fields) => fields.iter_mut().fold(false, |any, (name, value)| {
            any | match name.as_str() {
                name if OWN_WORDS.contains(&name) => false,
                Image::RAW_FIELD => std::mem::replace(value, "".into()) != "",
                name if FOREIGN.contains(&name) => {
                    redactor.redact_json(value, &mut Redactor::for_record)
                }
                _ => redact(redactor, value),
            }
        }),
        _ => false,
    }
}

/// A message's text parts are read as one text.
fn join_split_values(redactor: &Redactor, parts: &mut [Value]) {
    let texts = parts.iter_mut().filter_map(|part| match part.get_mut("text")? {
        Value::String(text) => Some(text),
        _ => None,
    });
    redactor.join_split_values(&mut texts.collect::<Vec<_>>());
}
