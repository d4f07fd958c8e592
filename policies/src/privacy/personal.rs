//! Personal data that no built-in rule knows: what a program's detector finds, and the fields that a tool marks.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;

use super::redactor::merged;
use super::{Detector, Redactor, Screened};
use crate::placeholder::drop_within_placeholders;
use crate::scan::{Finding, FindingKind};

impl Redactor {
    pub fn set_detector(&mut self, detector: Option<Detector>) {
        self.detector = detector;
    }

    /// What the rules and the program's detector find in `text`, whatever the job has met before.
    pub fn scan(&self, text: &str) -> Vec<Finding> {
        let mut findings = self.scanner.find(text);
        let Some(detector) = &self.detector else { return findings };
        // A detector that panics has cleared nothing, so the whole text counts.
        let ranges = catch_unwind(AssertUnwindSafe(|| detector(text)))
            .unwrap_or_else(|_| std::iter::once(0..text.len()).collect());
        let finding = |Range { start, end }| {
            Finding::new(
                FindingKind::Personal,
                text.floor_char_boundary(start),
                text.ceil_char_boundary(end),
            )
        };
        let mut own =
            merged(ranges.into_iter().filter(|it| it.start < it.end).map(finding).collect());
        drop_within_placeholders(text, &mut own);
        // A secret keeps its own placeholder, or it would be put back along with the personal data.
        let mut parts = Vec::new();
        for Finding { kind, mut start, end } in own {
            let first = findings.partition_point(|it| it.end <= start);
            for other in findings[first..].iter().take_while(|it| it.start < end) {
                parts.push(Finding::new(kind, start, other.start));
                start = other.end;
            }
            parts.push(Finding::new(kind, start, end));
        }
        findings.extend(parts.into_iter().filter(|it| it.start < it.end));
        findings.sort_by_key(|it| it.start);
        findings
    }

    /// A tool's JSON `result` as a model may be given it, with all that stands under one of `fields` hidden.
    pub fn hide_fields(
        &mut self,
        result: &str,
        fields: &[String],
        screened: &mut Screened,
    ) -> Option<String> {
        let mut value = serde_json::from_str(result).ok()?;
        self.hide_within(&mut value, fields, false, screened);
        Some(value.to_string())
    }

    fn hide_within(
        &mut self,
        value: &mut Value,
        fields: &[String],
        marked: bool,
        screened: &mut Screened,
    ) {
        let text = match value {
            Value::Array(items) => {
                return items
                    .iter_mut()
                    .for_each(|it| self.hide_within(it, fields, marked, screened));
            }
            Value::Object(all) => {
                return all.iter_mut().for_each(|(name, it)| {
                    self.hide_within(it, fields, marked || fields.contains(name), screened);
                });
            }
            Value::String(text) if marked && !text.is_empty() => text.clone(),
            Value::Number(number) if marked => number.to_string(),
            _ => return,
        };
        let (mut findings, mut start) = (Vec::new(), 0);
        for found in self.scanner.find(&text) {
            findings.extend([Finding::new(FindingKind::Personal, start, found.start), found]);
            start = found.end;
        }
        findings.push(Finding::new(FindingKind::Personal, start, text.len()));
        findings.retain(|it| it.start < it.end);
        let hidden = self.for_model(&text, &findings, None, screened);
        if hidden != text {
            *value = hidden.into();
        }
    }
}
