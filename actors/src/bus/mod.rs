//! The typed bus: requests to an actor by its address, and events to observers.
//!
//! This folder knows no actor, and nothing of the journal or the store.

pub(crate) mod address;
pub mod event;
