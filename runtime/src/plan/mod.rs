//! Checks a job and turns it into everything that its run needs, before any of it is stored.
//!
//! `build` makes a [`Planned`] from the settings, and `prepare` lists the steps that follow:
//! `connect` for the models, `privacy`, a trial of the sandbox, `model_pin`, `extensions`, and the
//! `briefing` of the model.
//!
//! This folder does not know the Supervisor: it takes no lease, and starts no run.

mod briefing;
mod build;
pub(crate) mod classes;
mod connect;
mod extensions;
mod lint;
pub(crate) mod made_files;
mod model_pin;
mod notify;
mod other_agent;
mod planned;
mod planner;
mod prepare;
mod privacy;
mod trust;
mod unstarted;
pub(crate) mod workspace_copy;

pub(crate) use notify::Notifier;
pub(crate) use planned::Planned;
pub(crate) use planner::Planner;
pub(crate) use prepare::Loop;
pub(crate) use privacy::LogPrivacy;
pub use trust::Proposal;
