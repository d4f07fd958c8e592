//! The seam between a run and the loop that drives it, for the tools that only the loop can serve.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use serde_json::Value;

use super::tool::{Context, Executor, Resumable};
use crate::record::call::{CallResult, CallStatus};

/// A tool whose calls need the state of the loop, so that the run's [`Driver`] serves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverTool {
    /// Lets time pass.
    Wait,
    /// Runs a further conversation.
    Delegate,
    /// Ends the conversation as failed.
    GiveUp,
    /// Replaces the conversation's plan.
    UpdatePlan,
    /// Lets another agent lead the conversation.
    HandOff,
    /// Finds the tools that are too many to offer at once.
    SearchTools,
    /// Runs another agent, whose requests the driver serves.
    Agent,
}

/// The loop that drives a run.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Runs a call of `tool` that has passed the gate.
    async fn serve(
        self: Arc<Self>,
        tool: DriverTool,
        context: Context,
        arguments: Value,
    ) -> Result<Value, CallResult>;
}

#[async_trait]
impl Executor for DriverTool {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        match context.run.driver.get().and_then(Weak::upgrade) {
            Some(driver) => driver.serve(*self, context, arguments).await,
            // The run is over. The gate keeps the call open, or words its result.
            None => Err(CallResult::new(CallStatus::Interrupted, "")),
        }
    }

    fn resumable(&self) -> Option<Resumable> {
        Some(match self {
            Self::Wait | Self::GiveUp | Self::UpdatePlan | Self::HandOff => Resumable::Alone,
            Self::Delegate | Self::SearchTools => Resumable::Together,
            Self::Agent => return None,
        })
    }
}
