//! Where a placeholder becomes its value on the way into a tool.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::placeholder::{Placeholders, RestoreRefusal};
use crate::scan::FindingKind;

/// One entry of `privacy.reveal`: the tool gets the real value where the model wrote a placeholder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Reveal {
    /// The tool's name.
    pub tool: String,
    /// The arguments, each with all the text inside it.
    pub arguments: Vec<String>,
    /// The kinds of value. A placeholder of another kind still keeps the call from running.
    pub kinds: Vec<FindingKind>,
}

impl Reveal {
    /// Reveals values of `kinds` in those `arguments` of `tool`.
    pub fn new(
        tool: impl Into<String>,
        arguments: impl IntoIterator<Item = impl Into<String>>,
        kinds: impl IntoIterator<Item = FindingKind>,
    ) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { tool: tool.into(), arguments, kinds: kinds.into_iter().collect() }
    }

    /// Puts the values into `arguments`, and adds the placeholders that they replace to `used`.
    #[doc(hidden)]
    pub fn apply(
        &self,
        job: &Placeholders,
        arguments: &mut Value,
        used: &mut Vec<String>,
    ) -> Result<(), RestoreRefusal> {
        let fields = arguments.as_object_mut().into_iter().flatten();
        fields
            .filter(|(name, _)| self.arguments.contains(name))
            .try_for_each(|(_, it)| self.within(job, it, used))
    }

    fn within(
        &self,
        job: &Placeholders,
        value: &mut Value,
        used: &mut Vec<String>,
    ) -> Result<(), RestoreRefusal> {
        match value {
            Value::String(text) => job.reveal(text, &self.kinds, used).map(|real| *text = real),
            Value::Array(items) => items.iter_mut().try_for_each(|it| self.within(job, it, used)),
            Value::Object(fields) => {
                fields.values_mut().try_for_each(|it| self.within(job, it, used))
            }
            _ => Ok(()),
        }
    }
}
