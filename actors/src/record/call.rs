//! The id and the result of a tool call.

use std::fmt;
use std::sync::Arc;

use flyball_policies::named_enum;
use serde::{Deserialize, Serialize};

use super::image::Image;
use super::provenance::Provenance;

/// A call's place in its job, such as `7.0`: the step, then the position in that step.
///
/// A call made by a tool has one more number for each level. A call made by a delegate has the id
/// of the `delegate` call, followed by the step and position in that conversation, as in `7.0.3.1`.
/// A provider's own ids are never used for this, because they repeat.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CallId {
    step: u64,
    positions: Vec<usize>,
}

impl CallId {
    /// The call at `position`, from 0, of `step`, from 1.
    #[doc(hidden)]
    pub fn new(step: u64, position: usize) -> Self {
        Self { step, positions: vec![position] }
    }

    /// The step that the call belongs to.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The call's position in its step, or `None` if a tool or a delegate made the call.
    pub fn position(&self) -> Option<usize> {
        match self.positions[..] {
            [position] => Some(position),
            _ => None,
        }
    }

    pub(crate) fn child(&self, position: usize) -> Self {
        Self { step: self.step, positions: [&self.positions[..], &[position]].concat() }
    }

    /// Whether this call is made within `other`, at any depth.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.step == other.step && self.positions.starts_with(&other.positions) && self != other
    }

    /// Returns the id and the position from which [`child`](Self::child) would make this id.
    pub(crate) fn parent(&self) -> Option<(Self, usize)> {
        let (position, above) = self.positions.split_last().filter(|it| !it.1.is_empty())?;
        Some((Self { step: self.step, positions: above.to_vec() }, *position))
    }

    /// The call at `position` of `step` in the job's own conversation, or in that of a `delegate` call.
    #[doc(hidden)]
    pub fn within(delegate: Option<&Self>, step: u64, position: usize) -> Self {
        match delegate {
            Some(call) => call.child(step.try_into().unwrap_or(usize::MAX)).child(position),
            None => Self::new(step, position),
        }
    }

    /// Returns the arguments from which [`within`](Self::within) would make this id.
    #[doc(hidden)]
    pub fn place(&self) -> Option<(Option<Self>, u64, usize)> {
        match &self.positions[..] {
            [position] => Some((None, self.step, *position)),
            [call @ .., step, position] if !call.is_empty() => {
                let call = Self { step: self.step, positions: call.to_vec() };
                Some((Some(call), *step as u64, *position))
            }
            _ => None,
        }
    }

    /// How many numbers follow the step.
    #[doc(hidden)]
    pub fn depth(&self) -> usize {
        self.positions.len()
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.step)?;
        self.positions.iter().try_for_each(|position| write!(f, ".{position}"))
    }
}

impl From<CallId> for String {
    fn from(id: CallId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for CallId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (step, positions) = text.split_once('.').unwrap_or((&text, ""));
        Ok(Self {
            step: step.parse()?,
            positions: positions.split('.').map(str::parse).collect::<Result<_, _>>()?,
        })
    }
}

named_enum! {
    /// How a call ended.
    #[non_exhaustive]
    pub enum CallStatus {
        /// The tool ran and succeeded.
        Ok = "ok",
        /// The tool ran and failed, panicked or was too slow.
        Failed = "failed",
        /// There is no such tool, or the arguments do not fit it.
        Invalid = "invalid",
        /// A rule, a budget or a person refused the call.
        Denied = "denied",
        /// The job halted before the call could change anything.
        Interrupted = "interrupted",
        /// The call started and was cut short, so it may or may not have had its effect.
        Unknown = "unknown",
    }
}

/// The one result that each call gets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallResult {
    /// How the call ended.
    pub status: CallStatus,
    /// The tool's output or the reason for its absence, in words that a model can act on.
    pub text: String,
    /// Where the text came from, if the tool ran, and what was found in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Arc<Provenance>>,
    /// The pictures that the tool has attached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

impl CallResult {
    /// Creates a result with no provenance and no pictures.
    pub fn new(status: CallStatus, text: impl Into<String>) -> Self {
        Self { status, text: text.into(), provenance: None, images: Vec::new() }
    }

    /// The text for display: without the delimiters and the reminder that a model is given.
    pub fn plain(&self) -> &str {
        self.provenance.as_ref().map_or(&self.text, |it| it.inspection.plain(&self.text))
    }

    /// Whether the tool ran and succeeded.
    pub fn is_ok(&self) -> bool {
        self.status == CallStatus::Ok
    }

    #[doc(hidden)]
    pub fn not_run(tool: &str, cause: impl fmt::Display) -> Self {
        Self::new(
            CallStatus::Interrupted,
            format!("This `{tool}` call was interrupted and changed nothing: {cause}."),
        )
    }

    #[doc(hidden)]
    pub fn unknown(tool: &str, cause: impl fmt::Display) -> Self {
        let advice = "It may or may not have had its effect, and it was not run again. Check before you repeat it.";
        Self::new(
            CallStatus::Unknown,
            format!("The outcome of this `{tool}` call is unknown: {cause}. {advice}"),
        )
    }
}

/// The call that an entry is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub call: CallId,
    pub tool: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
}
