//! What survives crashes, failing disks and dying actors.
//!
//! `world` is a job whose every effect is counted; the other modules hold tests.

mod world;

mod actors;
mod approvals;
mod audit;
mod crashes;
mod damage;
mod embedded;
mod erasure;
mod kills;
mod processes;
mod repair;
mod suspended;
