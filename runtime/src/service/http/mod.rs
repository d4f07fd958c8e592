//! HTTP apart from the routes: connections, who may ask, and how a refusal looks.

mod access;
mod connection;
mod problem;
mod token;

pub use self::access::Asset;
pub(super) use self::access::guarded;
pub(super) use self::connection::{accept, listen};
pub(super) use self::problem::Problem;
pub(super) use self::token::Token;
