//! What a grant can ask of one argument.

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A test of one argument. All of its parts must hold, and for a list, of each item.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Condition {
    /// The values that it may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub one_of: Option<Vec<Value>>,
    /// A regular expression that the whole of its text must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matches: Option<String>,
    /// The least number that the argument may be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    /// The greatest number that the argument may be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
}

impl Condition {
    /// The argument is one of `values`.
    pub fn one_of(values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self { one_of: Some(values.into_iter().map(Into::into).collect()), ..Self::default() }
    }

    /// The argument is text, all of which `pattern` matches.
    pub fn matches(pattern: impl Into<String>) -> Self {
        Self { matches: Some(pattern.into()), ..Self::default() }
    }

    /// The argument is a number from `min` to `max`, both included.
    pub fn between(min: impl Into<f64>, max: impl Into<f64>) -> Self {
        Self { min: Some(min.into()), max: Some(max.into()), ..Self::default() }
    }

    /// Whether `other` asks all that this does.
    pub(super) fn includes(&self, other: &Self) -> bool {
        let are_among = |all: &Vec<Value>| {
            other.one_of.as_ref().is_some_and(|it| it.iter().all(|it| all.contains(it)))
        };
        self.one_of.as_ref().is_none_or(are_among)
            && (self.matches.is_none() || self.matches == other.matches)
            && self.min.is_none_or(|min| other.min.is_some_and(|it| it >= min))
            && self.max.is_none_or(|max| other.max.is_some_and(|it| it <= max))
    }
}

/// A valid condition on a named argument.
#[derive(Debug)]
pub(super) struct CompiledCondition {
    argument: String,
    condition: Condition,
    pattern: Option<Regex>,
}

impl CompiledCondition {
    pub(super) fn new(argument: &str, condition: &Condition) -> Result<Self, String> {
        let Condition { matches, min, max, .. } = condition;
        if *condition == Condition::default() {
            return Err("give `one_of`, `matches`, `min` or `max`".into());
        } else if !min.iter().chain(max).all(|it| it.is_finite()) || max.is_some() && min > max {
            return Err("`min` and `max` must be numbers, and `min` no more than `max`".into());
        }
        // The pattern is first compiled alone, so that a stray `)` cannot reach out of the anchors.
        let whole =
            |pattern| Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
        let pattern = matches.as_deref().map(whole).transpose().map_err(|it| it.to_string())?;
        Ok(Self { argument: argument.into(), condition: condition.clone(), pattern })
    }

    /// A dot in the argument's name leads into an object. What is missing fails every test.
    pub(super) fn holds(&self, arguments: &Value) -> bool {
        match self.argument.split('.').fold(arguments, |value, name| &value[name]) {
            Value::Null => false,
            Value::Array(items) => !items.is_empty() && items.iter().all(|it| self.holds_of(it)),
            value => self.holds_of(value),
        }
    }

    fn holds_of(&self, value: &Value) -> bool {
        let (Condition { one_of, min, max, .. }, number) = (&self.condition, value.as_f64());
        one_of.as_ref().is_none_or(|values| values.contains(value))
            && self
                .pattern
                .as_ref()
                .is_none_or(|it| value.as_str().is_some_and(|text| it.is_match(text)))
            && min.is_none_or(|min| number.is_some_and(|number| number >= min))
            && max.is_none_or(|max| number.is_some_and(|number| number <= max))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn passing(condition: &Condition, values: Value) -> Value {
        let test = CompiledCondition::new("order.it", condition).unwrap();
        let values = values.as_array().unwrap().iter();
        values.filter(|it| test.holds(&json!({ "order": { "it": it } }))).cloned().collect()
    }

    #[test]
    fn a_range_takes_only_numbers_within_it() {
        let tried =
            json!([-1, 0, 49.99, 50, 50.01, "20", null, true, [], [1, 2], [1, 99], { "a": 1 }]);
        assert_eq!(passing(&Condition::between(0, 50), tried), json!([0, 49.99, 50, [1, 2]]));
    }

    #[test]
    fn a_pattern_must_match_the_whole_text() {
        let tried =
            json!(["a@shop.example", "a@shop.example.evil", "x\na@shop.example", "b", "ab", 7]);
        let condition = Condition::matches(r"\w+@shop\.example|b");
        assert_eq!(passing(&condition, tried), json!(["a@shop.example", "b"]));
    }

    #[test]
    fn a_list_takes_its_values_exactly() {
        let tried = json!(["EUR", "eur", "EUR ", ["EUR", "USD"]]);
        assert_eq!(passing(&Condition::one_of(["EUR", "CHF"]), tried), json!(["EUR"]));
    }

    #[test]
    fn a_condition_that_says_nothing_or_nonsense_is_refused() {
        let faulty = [
            Condition::between(2, 1),
            Condition::between(0, f64::NAN),
            Condition::matches("a)|(.*"),
        ];
        for condition in faulty.iter().chain([&Condition::default()]) {
            assert!(CompiledCondition::new("it", condition).is_err(), "{condition:?}");
        }
    }
}
