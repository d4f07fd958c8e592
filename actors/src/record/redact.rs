//! Keeps private values out of what an entry shows. The values that a resume needs go into the
//! entry's raw data.

use std::borrow::Cow;

use flyball_policies::placeholder::HeldValue;
use flyball_policies::privacy::Redactor;
use serde_json::{Value, json};

use super::entry::AuditEntry;
use super::places::{Place, RECORD, SCANNED};
use crate::record::Record;

/// The entry that tells of `record`. If it is `screened`, the gate has redacted its `text` already.
pub(crate) fn entry(
    redactor: &mut Redactor,
    job: Option<&str>,
    record: &Record,
    screened: bool,
) -> AuditEntry {
    if let Record::ValuesHeld { values } = record {
        return held(job, values);
    }
    let mut entry = AuditEntry::of(job, record);
    let text = entry.data.get_mut("text").filter(|_| screened).map(Value::take);
    if redact_at(RECORD, redactor, &mut entry.data) {
        let mut raw = AuditEntry::of(job, record).data;
        redactor.redact_json(&mut raw, &mut Redactor::without_keys);
        entry.raw = Some(raw);
    }
    text.into_iter().for_each(|text| entry.data["text"] = text);
    entry
}

/// The entry that keeps placeholders. Only its raw data has their values.
pub(crate) fn held(job: Option<&str>, values: &[HeldValue]) -> AuditEntry {
    let names =
        values.iter().map(|held| HeldValue { value: None, files: Vec::new(), ..held.clone() });
    let mut entry = AuditEntry::of(job, &Record::ValuesHeld { values: names.collect() });
    entry.raw = Some(json!({ "values": values }));
    entry
}

/// Returns `redactor` with the placeholders that a job's records have given out or contain.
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

/// Whether `redactor` would replace anything in what `entry` shows.
pub(crate) fn finds_any(redactor: &mut Redactor, entry: &AuditEntry) -> bool {
    redact_at(if entry.is_note() { SCANNED } else { RECORD }, redactor, &mut entry.data.clone())
}

/// Redacts the `value` that stands at `place`, and returns whether anything was replaced.
fn redact_at(place: Place, redactor: &mut Redactor, value: &mut Value) -> bool {
    match (place, value) {
        (Place::Own, Value::String(_)) => false,
        (Place::Picture, value) => std::mem::replace(value, "".into()) != "",
        (Place::Foreign, value) => redactor.redact_json(value, &mut Redactor::for_record),
        (_, Value::String(text)) => match redactor.for_record(text) {
            Cow::Owned(redacted) => {
                *text = redacted;
                true
            }
            Cow::Borrowed(_) => false,
        },
        (_, Value::Array(items)) => {
            join_split_values(redactor, items);
            let place = if matches!(place, Place::Own) { SCANNED } else { place };
            items.iter_mut().fold(false, |any, item| redact_at(place, redactor, item) | any)
        }
        (_, Value::Object(fields)) => fields
            .iter_mut()
            .fold(false, |any, (name, value)| redact_at(place.field(name), redactor, value) | any),
        _ => false,
    }
}

/// Handles a value that is split across text parts, since a message's text parts are read as one
/// text.
fn join_split_values(redactor: &Redactor, parts: &mut [Value]) {
    let texts = parts.iter_mut().filter_map(|part| match part.get_mut("text")? {
        Value::String(text) => Some(text),
        _ => None,
    });
    redactor.join_split_values(&mut texts.collect::<Vec<_>>());
}
