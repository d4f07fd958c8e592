//! OpenAI's Responses API, with nothing stored at the provider.

mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(super) use request::Responses;
