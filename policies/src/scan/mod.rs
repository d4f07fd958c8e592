//! Finds secrets and personal data in a text or a stream.
//!
//! ```
//! use flyball_policies::scan::{Kind, Scanner};
//!
//! let text = "Write to kim@example.org about build 20270314.";
//! let found = Scanner::default().find(text);
//! assert_eq!((found.len(), found[0].kind, &text[found[0].range()]), (1, Kind::Email, "kim@example.org"));
//! ```
//!
//! A sieve picks the places worth a look, and rules written by hand judge them. Every rule reads a
//! bounded stretch around its place, so the time is linear in the text.

mod builtin;
mod cuts;
mod kind;
mod pattern;
mod rules;
mod scanner;
mod sieve;
mod stream;
#[cfg(test)]
mod tests;
mod text;

pub use cuts::Cuts;
pub use kind::{Category, Finding, Kind};
pub use pattern::LONGEST_MATCH;
pub(crate) use rules::PLACEHOLDER_OPENING;
pub(crate) use scanner::SHORTEST_EXACT;
pub use scanner::{Options, OptionsError, Scanner};
pub use stream::{Settled, Stream};
