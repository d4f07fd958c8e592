//! Anthropic's Messages API.

mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(super) use request::Anthropic;
