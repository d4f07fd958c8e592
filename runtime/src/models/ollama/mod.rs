//! Ollama's own chat API. It is used because Ollama's OpenAI-compatible API cannot set the context
//! size.

mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(super) use request::Ollama;
