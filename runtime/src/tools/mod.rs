//! The built-in tools.

pub mod files;
pub mod web;
