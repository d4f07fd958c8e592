//! What all the APIs share: one attempt over HTTP, from the encoded history to a reply or a
//! classified failure.

mod api;
mod body;
mod calls;
mod failure;
mod frames;
#[cfg(test)]
mod fuzz;
mod remote;
#[cfg(test)]
mod tests;
mod traced;

pub(super) use api::{
    Api, Decoder, Items, NO_TEXT, count, keep, kept, object, or_no_text, text, under, usage,
    user_content,
};
pub(super) use calls::{
    call_from_text, call_from_value, function_tools, parameters, room_for_a_call, wire_name,
};
pub(super) use failure::Fault;
pub(super) use remote::Remote;
pub(crate) use remote::with_causes;
