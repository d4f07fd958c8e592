//! Lengths of time as people write them, for `#[serde(with = "duration")]`: `"90s"`, `"1h 30m"` or `0`.

use std::fmt;
use std::time::Duration;

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::de::{self, Unexpected, Visitor};
use serde::{Deserializer, Serializer};

/// The longest duration that is accepted, so that adding one to a clock can never overflow.
pub const LONGEST: Duration = Duration::from_hours(36_525 * 24);

/// Writes at most [`LONGEST`]. A program can set more, and what is stored must be readable again.
pub fn serialize<S: Serializer>(span: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&humantime::format_duration(LONGEST.min(*span)))
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    from.deserialize_any(SpanVisitor)
}

pub fn schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [{ "type": "string" }, { "const": 0 }], "examples": ["90s", "1h 30m"] })
}

/// Reads and writes an `Option<Duration>`. Use it with `default` and `skip_serializing_if`.
pub mod optional {
    use super::{Deserializer, Duration, Serializer};

    pub fn serialize<S: Serializer>(span: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        match span {
            Some(span) => super::serialize(span, to),
            None => to.serialize_none(),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        super::deserialize(from).map(Some)
    }
}

struct SpanVisitor;

impl Visitor<'_> for SpanVisitor {
    type Value = Duration;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a time with its unit, such as "90s", "5m" or "1h""#)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Duration, E> {
        match number {
            0 => Ok(Duration::ZERO),
            _ => Err(E::invalid_value(Unexpected::Signed(number), &self)),
        }
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Duration, E> {
        self.visit_i64(number.try_into().unwrap_or(i64::MAX))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
        let text = text.trim();
        // To the parser "5M" is five months; to most people who type it, five minutes.
        if text.split_whitespace().any(|word| word.ends_with('M')) {
            return Err(E::custom(format!(
                "`{text}` could be minutes or months: write `m` or `months`"
            )));
        }
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(span) if span <= LONGEST => Ok(span),
            Ok(_) => Err(E::custom(format!("`{text}` is longer than 100 years"))),
            Err(_) => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_duration_too_long_to_read_is_written_as_the_longest() {
        let written = serialize(&Duration::MAX, serde_json::value::Serializer).unwrap();
        assert_eq!(deserialize(written).unwrap(), LONGEST);
    }

    #[test]
    fn spans_are_read_as_people_write_them() {
        for (written, seconds) in
            [(json!("90s"), 90), (json!(" 1H 30m "), 5400), (json!(0), 0), (json!("0"), 0)]
        {
            assert_eq!(deserialize(written).unwrap(), Duration::from_secs(seconds));
        }
    }

    #[test]
    fn an_ambiguous_or_endless_span_is_refused() {
        for (written, cause) in
            [(json!(60), "unit"), (json!("5M"), "minutes or months"), (json!("999y"), "100 years")]
        {
            assert!(deserialize(written).unwrap_err().to_string().contains(cause));
        }
    }
}
