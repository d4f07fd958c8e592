//! A run as a person sees it, and what that person types.

mod input;
mod questions;
#[cfg(feature = "cluster")]
mod relay;
mod view;
mod watcher;
pub(crate) mod words;

pub(crate) use view::View;
pub(crate) use watcher::Watcher;
