//! Drives one run of a job: does what its state says is next, and records it.

mod state;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use flyball_actors::ending::Halt;
use flyball_actors::gate::Gate;
use flyball_actors::record::Record;
use flyball_policies::verdict::Decision;
use futures_util::FutureExt;
pub(crate) use state::JobState;

use self::state::Next;
use crate::door::{Addressee, Door, Heard, Prompt, ToolSchema};
use crate::settings::Settings;

const CUT_OFF: &str = "the model's answer was cut off at its limit on output; \
    raise `model.max_output_tokens` and resume";

pub(crate) struct Driver {
    gate: Arc<Gate>,
    door: Door,
    state: JobState,
    system: Arc<str>,
    /// They change only with a new turn, so that a provider's prompt cache keeps hitting.
    offered: Arc<[ToolSchema]>,
}

impl Driver {
    pub(crate) fn new(
        gate: Arc<Gate>,
        model: Addressee,
        settings: &Settings,
        state: JobState,
    ) -> Self {
        let (door, system) = (Door::new(model, &state.messages), settings.system.as_str().into());
        Self { gate, door, state, system, offered: Arc::default() }
    }

    /// Goes on until the job halts, and tells why, with the model's last words.
    pub(crate) async fn drive(mut self) -> (Halt, String) {
        // A plugged-in model is the program's own code, and may panic.
        let halt = match AssertUnwindSafe(self.steps()).catch_unwind().await {
            Ok(Ok(halt) | Err(halt)) => halt,
            Err(_) => Halt::failed("the model's code panicked"),
        };
        (halt, self.state.output)
    }

    async fn steps(&mut self) -> Result<Halt, Halt> {
        self.offered = offered(&self.gate).await?;
        loop {
            match self.state.next() {
                Next::StartTurn { turn, message } => {
                    self.gate.admit_turn().await?;
                    self.record(Record::TurnStarted { turn, message }).await?;
                    self.offered = offered(&self.gate).await?;
                }
                Next::AskModel { step } => {
                    let Heard { message, usage, cut_off } = self.ask().await?;
                    self.record(Record::ModelReplied { step, message, usage, cut_off }).await?;
                }
                Next::RunCalls { step, reply } => {
                    let calls: Vec<_> = reply.calls().collect();
                    let results = self.gate.step(step, "model", &calls).await?;
                    (0..).zip(results).for_each(|(at, result)| self.state.answer(at, result));
                }
                Next::FailCutOff => return Ok(Halt::failed(CUT_OFF)),
                Next::Complete => return Ok(Halt::completed()),
            }
        }
    }

    async fn ask(&mut self) -> Result<Heard, Halt> {
        self.gate.admit_request().await?;
        let (run, messages) = (self.gate.run(), &self.state.messages);
        let prompt = Prompt {
            system: &self.system,
            tools: &self.offered,
            messages,
            purpose: "step",
            shown: true,
        };
        Ok(run.unless_halted(self.door.ask(run, prompt)).await??)
    }

    async fn record(&mut self, record: Record) -> Result<(), Halt> {
        self.gate.spend(&record).await?;
        self.state.apply(&record);
        Ok(())
    }
}

/// The tools that the present policy does not always deny.
pub(crate) async fn offered(gate: &Gate) -> Result<Arc<[ToolSchema]>, Halt> {
    let verdicts = gate.verdicts().await?.into_iter();
    let usable = verdicts.filter(|(_, verdict)| verdict.decision != Decision::Deny);
    let schemas = usable.map(|(manifest, _)| ToolSchema {
        name: manifest.name.clone(),
        description: manifest.description.clone(),
        parameters: manifest.input_schema.clone(),
    });
    Ok(schemas.collect())
}
