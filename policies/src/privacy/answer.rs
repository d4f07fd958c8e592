//! Makes the two forms of a job's answer: the one for its owner, and the one for the record.

use std::borrow::Cow;

use serde_json::Value;

use super::{Delivery, Mode, Redactor};
use crate::answer::{Shape, unfenced};
use crate::placeholder::has_placeholder;

/// A job's answer. Secrets are masked in both forms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FinalAnswer {
    /// With the job's own personal data put back.
    pub delivered: String,
    /// With placeholders.
    pub recorded: String,
}

impl Redactor {
    pub fn set_delivery(&mut self, delivery: Delivery) {
        self.delivery = delivery;
    }

    /// A redacted `text` as the job's owner gets it.
    pub fn for_owner(&self, text: &str) -> String {
        if self.delivery.redacted {
            text.to_owned()
        } else {
            self.placeholders.with_personal_data(text)
        }
    }

    /// The answer of a job whose model's last text is `text`.
    pub fn final_answer(&mut self, text: &str) -> FinalAnswer {
        let recorded = self.for_display(text);
        if self.delivery.structured
            && let Some(answer) = self.json_answer(unfenced(text.trim()), &recorded)
        {
            return answer;
        }
        FinalAnswer { delivered: self.for_owner(&recorded), recorded }
    }

    /// Redacts value by value, since a placeholder in the place of a number, or a value with a quote, is no JSON.
    fn json_answer(&mut self, json: &str, shown: &str) -> Option<FinalAnswer> {
        let shown = unfenced(shown.trim());
        let (written, is_bare) = match serde_json::from_str::<Value>(json) {
            Ok(value) => (value, false),
            // The model may have written a placeholder where a number belongs.
            Err(_) => (serde_json::from_str(&self.for_owner(json)).ok()?, true),
        };
        if !has_placeholder(shown) {
            return Some(FinalAnswer { delivered: json.to_owned(), recorded: json.to_owned() });
        }
        let (mut recorded, mut delivered) = (written.clone(), written);
        self.redact_json(&mut recorded, &mut Self::for_screen);
        self.redact_json(&mut delivered, &mut |redactor, text| {
            let shown = redactor.for_screen(text);
            Some(redactor.for_owner(&shown))
                .filter(|it| it != text)
                .map_or(Cow::Borrowed(text), Cow::Owned)
        });
        let recorded = if is_bare { shown.to_owned() } else { recorded.to_string() };
        Some(FinalAnswer { delivered: delivered.to_string(), recorded })
    }

    fn for_screen<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        if self.scan_output && self.mode != Mode::Warn {
            self.for_record(text)
        } else {
            self.without_keys(text)
        }
    }

    /// Checks the answer as it would be delivered. The reason for a mismatch has placeholders again.
    pub fn check_answer(&mut self, shape: &Shape, text: &str) -> Result<(), String> {
        let FinalAnswer { delivered, recorded } = self.final_answer(text);
        shape.check(&delivered).map(drop).map_err(|mut why| {
            let mut held = self.placeholders.held_in(&recorded);
            held.sort_by_key(|it| std::cmp::Reverse(it.value.as_ref().map(String::len)));
            for (name, value) in
                held.iter().filter_map(|it| Some((&it.placeholder, it.value.as_ref()?)))
            {
                let quoted = Value::from(value.as_str()).to_string();
                why = why.replace(&quoted[1..quoted.len() - 1], name).replace(value, name);
            }
            why
        })
    }
}
