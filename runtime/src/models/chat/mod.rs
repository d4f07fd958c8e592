//! OpenAI's Chat Completions API, as it and the many servers like it really speak it.

mod calls;
mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(super) use request::Chat;
