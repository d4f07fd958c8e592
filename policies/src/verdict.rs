//! What the gate decides about a call, and by which rule.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::named_enum;

named_enum! {
    /// What may become of a call, from the most lenient to the strictest.
    pub enum Decision {
        /// The call runs.
        Allow = "allow",
        /// The call runs if a person or an approver says yes.
        Ask = "ask",
        /// The call does not run.
        Deny = "deny",
    }
}

/// A decision with the rule that made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// What was decided.
    pub decision: Decision,
    /// The rule, such as `tier:operator`, `deny_tools` or `grants[2]`.
    pub rule: String,
}

impl Verdict {
    /// The verdict of `rule`.
    #[doc(hidden)]
    pub fn new(decision: Decision, rule: impl Into<String>) -> Self {
        Self { decision, rule: rule.into() }
    }

    /// Weighs in a remembered answer. A remembered no beats any yes; a remembered yes only settles a question.
    #[must_use]
    #[doc(hidden)]
    pub fn with_remembered(self, remembered: Option<Self>) -> Self {
        match (self.decision, remembered) {
            (Decision::Ask, Some(answer)) => answer,
            (Decision::Allow, Some(answer)) if answer.decision == Decision::Deny => answer,
            _ => self,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.decision, self.rule)
    }
}
