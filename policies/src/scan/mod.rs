//! Finds secrets and personal data in a text or a stream.
//!
//! ```
//! use flyball_policies::scan::{FindingKind, Scanner};
//!
//! let text = "Write to kim@mailbox.org about build 20270314.";
//! let found = Scanner::default().find(text);
//! assert_eq!((found.len(), found[0].kind, &text[found[0].range()]), (1, FindingKind::Email, "kim@mailbox.org"));
//! ```
//!
//! A prefilter picks the candidate positions, and hand-written rules judge them. Every rule reads a bounded
//! stretch around its position, so the time is linear in the text. This folder must not know what becomes of a
//! finding.

mod builtin;
mod cuts;
mod kind;
mod known;
mod pattern;
mod prefilter;
mod rules;
mod scanner;
mod stream;
#[cfg(test)]
mod tests;
mod text;

pub use cuts::Cuts;
pub use kind::{Category, Finding, FindingKind};
pub(crate) use known::{LONGEST_KNOWN, LONGEST_LEAD, MatchContext, Values};
pub use pattern::LONGEST_MATCH;
pub(crate) use rules::{PLACEHOLDER_OPENING, generated_parts, is_among, looks_generated, parts};
pub use scanner::SHORTEST_EXACT;
pub use scanner::{OptionsError, ScanOptions, Scanner};
pub use stream::{Settled, Stream};
