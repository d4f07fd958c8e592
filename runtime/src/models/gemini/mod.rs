//! Google's Gemini API.

mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(super) use request::Gemini;
