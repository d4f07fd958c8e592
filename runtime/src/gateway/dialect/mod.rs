//! Where each API has its calls and results, and how its streams are joined.
//!
//! An item is one entry of a request's history. This folder knows JSON, and nothing of jobs or their rules.

mod anthropic;
mod chat;
mod responses;
mod shapes;

pub(super) use shapes::{Dialect, Events, Splicer, WireCall, text, texts_of};

/// The dialect of the API whose path ends in `route`.
pub(super) fn of_route(route: &str) -> Option<&'static dyn Dialect> {
    match route {
        "/chat/completions" => Some(&chat::Chat),
        "/responses" => Some(&responses::Responses),
        "/messages" => Some(&anthropic::Anthropic),
        _ => None,
    }
}
