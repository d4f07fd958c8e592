//! The `wait` tool. Its end time is recorded, so a resumed run waits only for the time that is
//! left.

use std::sync::Arc;
use std::time::Duration;

use flyball_actors::journal::Inbox;
use flyball_actors::record::Record;
use flyball_actors::record::call::{CallResult, CallStatus};
use flyball_actors::record::ending::{Halt, ParkReason};
use flyball_actors::run::tool::{Context, Registered};
use flyball_actors::run::{DriverTool, Run};
use flyball_policies::document::Fault;
use flyball_policies::duration;
use flyball_policies::manifest::SideEffect;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::context::{DriverContext, cut_short};
use super::model_caller::from_now;
use crate::tools::{builtin, parse, schema_of};

const NAME: &str = "wait";
const DESCRIPTION: &str = "Let time pass, at no cost, before looking again at something that is \
    not ready. Later calls of the same step run when it has ended.";
const MAX_WAIT: Duration = Duration::from_hours(30 * 24);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// How long, with its unit: "30s", "5m" or "2h".
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    duration: Duration,
}

pub(super) fn tool() -> Result<Registered, Fault> {
    let mut manifest =
        builtin::manifest(NAME, SideEffect::None, DESCRIPTION, schema_of::<Arguments>());
    (manifest.in_process, manifest.timeout) = (true, Some(duration::LONGEST));
    builtin::registered(manifest, DriverTool::Wait)
}

pub(super) async fn serve(
    driver: Arc<DriverContext>,
    context: Context,
    arguments: Value,
) -> Result<Value, CallResult> {
    let Arguments { duration } = parse(NAME, arguments)?;
    if duration > MAX_WAIT {
        let text = "`wait` did not run: `duration` can be at most 30 days.";
        return Err(CallResult::new(CallStatus::Invalid, text));
    }
    let (run, call) = (context.run(), context.id());
    // An end that lies further ahead than the whole wait comes from a clock that was wrong.
    let latest = from_now(duration);
    let until = driver.open().waits.remove(call).filter(|it| *it <= latest).unwrap_or_else(|| {
        run.log.append(Record::WaitStarted { call: call.clone(), until: latest });
        latest
    });
    // Only the job's own conversation takes messages, and so only it wakes for one.
    let inbox = call.position().map(|_| Inbox::of(&run.log));
    match pass(run, until, inbox).await {
        Ok(true) => Ok(format!("Waited {}.", humantime::format_duration(duration)).into()),
        Ok(false) => Ok("The wait ended early, since a message has come.".into()),
        Err(halt) => {
            driver.gate.park(halt).await;
            Err(cut_short())
        }
    }
}

/// Waits until `until`. Returns whether the wait ran to its end.
async fn pass(run: &Run, until: Timestamp, mut inbox: Option<Inbox>) -> Result<bool, Halt> {
    let _deliberate = (run.clock.hold(), run.clock.waiting());
    let left = Duration::try_from(until.duration_since(Timestamp::now())).unwrap_or_default();
    let mut over = std::pin::pin!(tokio::time::sleep(left));
    loop {
        if let Some(inbox) = &mut inbox
            && inbox.look(&run.log).await?.is_some_and(|waiting| !waiting.is_empty())
        {
            return Ok(left.is_zero());
        } else if run.config.budget.parks(left) {
            return Err(Halt::parked(ParkReason::Waiting, Some(until)));
        }
        let stirs = async {
            match &mut inbox {
                Some(inbox) => inbox.changed().await,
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
