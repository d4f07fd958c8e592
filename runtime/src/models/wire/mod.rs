//! What all the APIs share: one attempt over HTTP, from the encoded history to a reply or a
//! classified failure.
//!
//! This folder must not import any one API. It sees them through the `Api` and `Decoder` traits.

mod api;
mod body;
mod calls;
mod failure;
mod frames;
#[cfg(test)]
mod fuzz;
mod headers;
mod remote;
mod schema;
#[cfg(test)]
mod tests;
mod traced;

pub(super) use api::{
    Api, Decoder, Items, NO_TEXT, count, has_only_results, keep, kept, object, or_no_text, text,
    under, usage, user_content,
};
pub(crate) use calls::call_from_text;
pub(super) use calls::{
    call_from_value, check_call_count, declare_tools, function_tools, wire_name,
};
pub(super) use failure::ReplyError;
#[cfg(feature = "mcp")]
pub(crate) use headers::fetch_header;
pub(crate) use headers::headers;
pub(super) use remote::Remote;
pub(crate) use schema::{closed, openai_format};
