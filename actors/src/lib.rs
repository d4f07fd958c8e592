//! Flyball's six actors, the gate that consults them, the journal and the sandbox. Internal:
//! depend on `flyball` instead.
//!
//! This crate knows no model, job file or built-in tool.

mod actor;
mod address;
pub mod attempt;
pub mod bus;
pub mod call;
pub mod conventions;
pub mod conversation;
pub mod ending;
pub mod entry;
pub mod event;
pub mod gate;
pub mod history;
pub mod image;
pub mod journal;
pub mod ledger;
#[cfg(test)]
#[path = "../../tests/fuzz/mutation.rs"]
mod mutation;
pub mod net;
mod permit;
pub mod provenance;
pub mod question;
pub mod record;
pub mod run;
mod ruts;
pub mod sandbox;
pub mod served;
pub mod store;
pub mod tool;
pub mod transmission;
pub mod undo;
mod veil;
pub mod witness;
pub mod workspace;
