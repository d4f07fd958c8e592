//! OpenAI's Chat Completions API, with the deviations of the many servers that imitate it.

mod calls;
mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(super) use request::Chat;
