//! Ollama's own chat API. Its OpenAI-compatible one cannot set the size of the context.

mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(super) use request::Ollama;
