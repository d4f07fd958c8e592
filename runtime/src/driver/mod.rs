//! Drives one run of a job: does what its state says is next, and records it.
//!
//! `state` decides, with no I/O. `conversation` acts on that, through `asking` for each request and
//! `summary` for a compaction. `wait` and `delegate` are the two tools that the driver serves.

mod asking;
mod conversation;
mod crew;
mod delegate;
mod state;
mod summary;
mod wait;
mod words;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock, Mutex};

pub(crate) use conversation::{UNTIL, offered};
pub use crew::Turn;
pub(crate) use crew::{Choice, Decider, Models};
use flyball_actors::ending::Halt;
use flyball_actors::gate::Gate;
use flyball_actors::tool::Registered;
use flyball_policies::answer::{Shape, Stricter};
use flyball_policies::document::Fault;
use futures_util::FutureExt;
pub(crate) use state::JobState;

use self::conversation::Conversation;
use self::crew::Crew;
use self::state::Course;
use crate::settings::Settings;

/// What a job is to do beyond taking steps, checked.
pub(crate) struct Brief {
    course: Course,
    decider: Option<Decider>,
}

impl Brief {
    pub(crate) fn new(
        settings: &Settings,
        decider: Option<Decider>,
        stricter: Option<Stricter>,
    ) -> Result<Self, Fault> {
        let shape = settings.output.schema.as_ref().map(|schema| Shape::new(schema, stricter));
        let course = Course {
            until: settings.until.as_ref().map(|until| until.command.clone()),
            setup: settings.setup.clone(),
            finish: settings.finish.clone(),
            auto_chat: settings.auto_chat.clone(),
            is_decided: decider.is_some(),
            shape: shape.transpose().map_err(|fault| fault.within("output"))?,
            max_retries: settings.output.max_retries,
        };
        Ok(Self { course, decider })
    }
}

/// The built-in tools that the driver serves.
pub(crate) fn tools(settings: &Settings) -> Result<Vec<Registered>, Fault> {
    static TOOLS: LazyLock<Result<[Registered; 2], Fault>> =
        LazyLock::new(|| Ok([wait::tool()?, delegate::tool()?]));
    let wanted =
        [settings.builtin_tools, settings.builtin_tools && settings.delegate.max_depth > 0];
    Ok(TOOLS.clone()?.into_iter().zip(wanted).filter_map(|(tool, it)| it.then_some(tool)).collect())
}

/// Goes on until the job halts, and tells why, with the model's last words.
pub(crate) async fn drive(
    gate: Arc<Gate>,
    (models, brief): (Models, Brief),
    settings: Settings,
    mut state: JobState,
) -> (Halt, String) {
    let crew = Arc::new(Crew {
        gate,
        retry: settings.retry.clone(),
        decider: brief.decider,
        delegate_models: models.delegated,
        delegate_system: words::delegate_system(&settings).into(),
        max_depth: settings.delegate.max_depth,
        has_warned: false.into(),
        open: Mutex::new(std::mem::take(&mut state.open)),
    });
    crew.gate.run().driver.get_or_init(|| Arc::downgrade(&crew) as _);
    let mut own = Conversation::new(crew, models.own, words::system(&settings).into(), state);
    // A plugged-in model or decision is the program's own code, and may panic.
    let halt = match AssertUnwindSafe(own.go_on(&brief.course)).catch_unwind().await {
        Ok(Ok(())) => Halt::completed(),
        Ok(Err(halt)) => halt,
        Err(_) => Halt::failed("the model's code panicked, or the function given to `after_turn`"),
    };
    (halt, own.state.output)
}
