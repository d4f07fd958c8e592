//! A record as it is kept: stamped, numbered and chained.

use jiff::Timestamp;
use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::record::{AuditLevel, Record};

/// The source of the entries that an embedder adds. Flyball never acts on them.
const EMBEDDER: &str = "program";

/// serde_json reads 128 levels, and an entry travels inside a few more.
const MAX_DEPTH: usize = 100;

/// One entry of the audit trail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AuditEntry {
    /// The entry's number among all entries of the store, from 1.
    pub id: u64,
    /// When the recorded event happened.
    pub time: Timestamp,
    /// The job whose hash chain holds the entry, or `None` for the store's own chain.
    pub job: Option<String>,
    /// The entry's number in its hash chain, from 1.
    pub seq: u64,
    /// How much the entry matters.
    pub level: AuditLevel,
    /// The part of Flyball that the entry comes from, or `program` for an embedder's entry.
    pub source: String,
    /// An id that the entries of one call or step share.
    pub correlation: String,
    /// The id of the trace that the entry's run belongs to, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// The type of the record, such as `call_started`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The record's fields.
    pub data: Value,
    /// The SHA-256 of this entry as JSON, with the hash of the one before it in this field's place.
    pub hash: String,
    /// The data with the private values that a resume needs. No hash covers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) raw: Option<Value>,
}

impl AuditEntry {
    /// An entry that tells of `record`, yet to be numbered and chained by the store.
    pub(crate) fn of(job: Option<&str>, record: &Record) -> Self {
        let tagged = json!(record);
        let (kind, data) = match tagged {
            Value::Object(tagged) => tagged.into_iter().next().unwrap_or_default(),
            other => (String::new(), other),
        };
        Self { source: record.source().into(), ..Self::note(job, record.level(), kind, data) }
    }

    pub(crate) fn note(job: Option<&str>, level: AuditLevel, kind: String, data: Value) -> Self {
        let job_name = job.unwrap_or("store");
        let correlation = match (data["call"].as_str(), data["step"].as_u64()) {
            (Some(call), _) => format!("{job_name}/{call}"),
            (_, Some(step)) => format!("{job_name}/{step}"),
            _ => job_name.to_owned(),
        };
        let (time, job, source) = (Timestamp::now(), job.map(str::to_owned), EMBEDDER.into());
        Self {
            id: 0,
            time,
            job,
            seq: 0,
            level,
            source,
            correlation,
            trace_id: None,
            kind,
            data,
            hash: String::new(),
            raw: None,
        }
    }

    /// The entry with whatever is nested too deeply to be read back turned into text.
    pub(crate) fn readable(mut self) -> Self {
        std::iter::once(&mut self.data).chain(&mut self.raw).for_each(|it| flatten(it, MAX_DEPTH));
        self
    }

    /// Returns the entry's record, with its raw values if they were read too. An embedder's entry
    /// has none.
    #[doc(hidden)]
    pub fn record(&self) -> Result<Option<Record>, serde_json::Error> {
        self.record_in(self.raw.as_ref().unwrap_or(&self.data))
    }

    /// The record as anyone may see it.
    pub(crate) fn shown_record(&self) -> Result<Option<Record>, serde_json::Error> {
        self.record_in(&self.data)
    }

    fn record_in(&self, data: &Value) -> Result<Option<Record>, serde_json::Error> {
        if self.source == EMBEDDER {
            return Ok(None);
        }
        let tagged = std::iter::once((self.kind.as_str(), data));
        Record::deserialize(MapAccessDeserializer::new(MapDeserializer::new(tagged))).map(Some)
    }

    /// Whether an embedder added the entry.
    #[doc(hidden)]
    pub fn is_note(&self) -> bool {
        self.source == EMBEDDER
    }

    /// Returns the entry's JSON and hash as number `id` of the store and `seq` of its chain, after
    /// the hash `previous`.
    pub(crate) fn line(
        &self,
        id: u64,
        seq: u64,
        previous: &str,
    ) -> Result<(String, String), serde_json::Error> {
        let Self { time, job, level, source, correlation, trace_id, kind, data, .. } = self;
        let line = StoredEntry {
            id,
            time,
            job,
            seq,
            level,
            source,
            correlation,
            trace_id,
            kind,
            data,
            hash: previous,
        };
        let mut text = serde_json::to_string(&line)?;
        let hash = hex::encode(Sha256::digest(&text));
        let end = text.len() - r#""}"#.len();
        text.replace_range(end - previous.len()..end, &hash);
        Ok((text, hash))
    }
}

/// An [`AuditEntry`] as it is hashed and stored, made without copying its data.
#[derive(Serialize)]
struct StoredEntry<'a> {
    id: u64,
    time: &'a Timestamp,
    job: &'a Option<String>,
    seq: u64,
    level: &'a AuditLevel,
    source: &'a str,
    correlation: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: &'a Option<String>,
    #[serde(rename = "type")]
    kind: &'a str,
    data: &'a Value,
    hash: &'a str,
}

fn flatten(value: &mut Value, levels: usize) {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => *value = value.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(|it| flatten(it, levels - 1)),
        Value::Object(fields) => fields.values_mut().for_each(|it| flatten(it, levels - 1)),
        _ => {}
    }
}
