//! `wait`. Its end is on record, so a run that goes on with it waits only for what is left.

use std::time::Duration;

use async_trait::async_trait;
use flyball_actors::call::{CallResult, CallStatus};
use flyball_actors::ending::Halt;
use flyball_actors::journal::Inbox;
use flyball_actors::record::Record;
use flyball_actors::run::Run;
use flyball_actors::tool::{Context, Executor, Lasting, Registered};
use flyball_policies::document::Fault;
use flyball_policies::manifest::SideEffect;
use flyball_policies::span;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::asking::from_now;
use super::crew::{Crew, cut_short};
use crate::tools::{builtin, parse, schema_of};

const NAME: &str = "wait";
const DESCRIPTION: &str = "Let time pass, at no cost, before looking again at something that is \
    not ready. Later calls of the same step run when it has ended.";
const LONGEST: Duration = Duration::from_hours(30 * 24);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// How long, with its unit: "30s", "5m" or "2h".
    #[serde(with = "span")]
    #[schemars(with = "String")]
    duration: Duration,
}

pub(super) fn tool() -> Result<Registered, Fault> {
    let mut manifest =
        builtin::manifest(NAME, SideEffect::None, DESCRIPTION, schema_of::<Arguments>());
    (manifest.in_process, manifest.timeout) = (true, Some(span::LONGEST));
    builtin::registered(manifest, Wait)
}

struct Wait;

#[async_trait]
impl Executor for Wait {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let (Arguments { duration }, crew) = (parse(NAME, arguments)?, Crew::of(&context)?);
        if duration > LONGEST {
            let text = "`wait` did not run: `duration` can be at most 30 days.";
            return Err(CallResult::new(CallStatus::Invalid, text));
        }
        let (run, call) = (context.run(), context.id());
        let until = crew.open().waits.remove(call).unwrap_or_else(|| {
            let until = from_now(duration);
            run.log.append(Record::WaitStarted { call: call.clone(), until });
            until
        });
        // Only the job's own conversation takes messages, and so only it wakes for one.
        let inbox = call.position().map(|_| Inbox::of(&run.log));
        match pass(run, until, inbox).await {
            Ok(true) => Ok(format!("Waited {}.", humantime::format_duration(duration)).into()),
            Ok(false) => Ok("The wait ended early, since a message has come.".into()),
            Err(halt) => {
                crew.gate.park(halt).await;
                Err(cut_short())
            }
        }
    }

    fn lasting(&self) -> Option<Lasting> {
        Some(Lasting::Alone)
    }
}

/// Waits, and tells whether it did so to the end.
async fn pass(run: &Run, until: Timestamp, mut inbox: Option<Inbox>) -> Result<bool, Halt> {
    let _deliberate = (run.clock.hold(), run.clock.waiting());
    let left = Duration::try_from(until.duration_since(Timestamp::now())).unwrap_or_default();
    let mut over = std::pin::pin!(tokio::time::sleep(left));
    loop {
        if let Some(inbox) = &mut inbox
            && inbox.look(&run.log).await?.is_some_and(|waiting| !waiting.is_empty())
        {
            return Ok(left.is_zero());
        } else if run.terms.budget.parks(left) {
            return Err(Halt::parked("waiting", until));
        }
        let stirs = async {
            match &mut inbox {
                Some(inbox) => inbox.stirs().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            halt = run.halted() => return Err(halt),
            () = &mut over => return Ok(true),
            () = stirs => {}
        }
    }
}
