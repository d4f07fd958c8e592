//! What the requests of one run share.

use std::sync::Arc;

use flyball_actors::gate::RunGate;
use flyball_policies::document::Fault;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::dialect::{self, Dialect};
use super::history::History;
use super::progress::Numbers;
use super::sizes::Sizes;
use crate::door::{RawApi, RawDoor};
use crate::driver::ModelConfig;
use crate::settings::GatewaySettings;

/// The most requests to the provider that are under way at once. Further ones wait.
const LANES: u32 = 16;

/// A model that the agent may ask.
pub(super) struct Upstream {
    pub(super) config: ModelConfig,
    pub(super) api: RawApi,
    pub(super) dialect: &'static dyn Dialect,
    pub(super) door: RawDoor,
    pub(super) sizes: Mutex<Sizes>,
}

impl Upstream {
    pub(super) fn new(key: &str, config: &ModelConfig) -> Result<Self, Fault> {
        let api = config.target.model.profile().and_then(|it| it.raw);
        let (api, dialect) = api.and_then(|it| Some((it, dialect::of_route(it.route)?))).ok_or_else(|| {
            let why = "another agent needs a provider with Chat Completions, Responses or Anthropic's Messages; \
                for Ollama or Gemini, use `openai` with their address for that API";
            Fault::new(key, why)
        })?;
        let door = RawDoor::new(config.target.clone());
        Ok(Self { config: config.clone(), api, dialect, door, sizes: Mutex::default() })
    }
}

pub(super) struct Shared {
    pub(super) gate: Arc<RunGate>,
    pub(super) models: Vec<Upstream>,
    pub(super) settings: GatewaySettings,
    pub(super) history: tokio::sync::Mutex<History>,
    /// It is held while a number is given out and its record appended, so that the records are in order.
    pub(super) numbers: tokio::sync::Mutex<Numbers>,
    pub(super) seen: Mutex<Seen>,
    pub(super) lanes: Lanes,
}

/// What the run has learnt from the agent's requests.
#[derive(Default)]
pub(super) struct Seen {
    /// Whether a request has offered tools. Those that offer none, such as for a title, are then no part of the work.
    pub(super) has_tools: bool,
    /// The last item of the request that has begun a turn, until that is answered.
    pub(super) prompt: Option<u64>,
    /// The model's last text.
    pub(super) answer: String,
    pub(super) is_unanswered: bool,
    pub(super) is_estimated: bool,
}

/// Numbers the requests that are under way, so that each has a reservation of its own.
pub(super) struct Lanes {
    room: Semaphore,
    free: Mutex<Vec<u32>>,
}

pub(super) struct Lane<'a>(pub(super) u32, &'a Lanes);

impl Default for Lanes {
    fn default() -> Self {
        Self { room: Semaphore::new(LANES as usize), free: Mutex::new((1..=LANES).rev().collect()) }
    }
}

impl Lanes {
    pub(super) async fn take(&self) -> Option<Lane<'_>> {
        self.room.acquire().await.ok()?.forget();
        Some(Lane(self.free.lock().pop()?, self))
    }
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        self.1.free.lock().push(self.0);
        self.1.room.add_permits(1);
    }
}
