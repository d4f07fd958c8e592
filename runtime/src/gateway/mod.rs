//! Runs another agent in the place of Flyball's loop, and serves it the API of the job's model.
//!
//! `lifecycle` takes the job from its setup to its ending, and `agent` starts the agent's process. `server` takes each
//! request, `exchange` answers it, and `round` asks the model once. `request` and `content` decide what of a request
//! may pass, `history` takes it through the door once, `refused` adds the rounds that the agent has not seen, and
//! `sizes` bounds its tokens. `dialect` has the shapes of the
//! three APIs, `relay` passes replies on, and `tools` turns the agent's calls into those that the gate judges.
//!
//! This folder must not know how a job is planned or started, and holds no rule on which calls may run or on what is
//! private. It reaches models only through the door.

mod agent;
mod content;
mod dialect;
mod exchange;
mod failure;
mod history;
mod launchers;
mod lifecycle;
mod progress;
mod recent;
mod refused;
mod relay;
mod request;
mod round;
mod server;
mod sizes;
mod state;
mod tools;

pub(crate) use agent::variables;
pub(crate) use lifecycle::{AgentPlace, GatewayConfig, agent_command, drive};
pub(crate) use tools::judged_as;
