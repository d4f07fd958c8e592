//! The command `doctor`, which tries each of the sandbox's protections on this machine.

use std::process::ExitCode;

use clap::Args;
use serde_json::json;

use crate::failure::{CommandError, Done};
use crate::output::Output;

#[derive(Args)]
pub(crate) struct Doctor {}

impl Doctor {
    pub(crate) async fn run(self, out: Output) -> Done {
        let diagnosis = flyball::diagnose().await.map_err(CommandError::failed)?;
        let report = |name: &str, about: &str, fault: Option<&str>, remedy: Option<&str>| {
            let mark = if fault.is_none() { "ok" } else { "FAILED" };
            let notes = fault
                .into_iter()
                .map(str::to_owned)
                .chain(remedy.map(|it| format!("to repair it, {it}")));
            let notes: String = notes.map(|note| format!("\n{:7}{note}", "")).collect();
            let value =
                json!({ "check": name, "ok": fault.is_none(), "fault": fault, "remedy": remedy });
            out.item(&value, &format!("{mark:7}{about}{notes}"))
        };
        for found in &diagnosis.mechanisms {
            let (mechanism, fault) = (found.mechanism, found.fault.as_deref());
            let about = format!("the kernel gives {mechanism}");
            report(mechanism.as_str(), &about, fault, fault.map(|_| mechanism.remedy()))?;
        }
        for trial in &diagnosis.trials {
            report(trial.name, trial.promise, trial.fault.as_deref(), None)?;
        }
        if crate::os::IS_WINDOWS {
            crate::output::tell(
                "Windows has no full sandbox. These are the protections of the level `process`.",
            );
        }
        if diagnosis.is_sound() {
            return Ok(ExitCode::SUCCESS);
        }
        Err(CommandError::failed(match diagnosis.mechanisms.iter().any(|it| it.fault.is_some()) {
            true => "a job at level `full` is refused here, unless it sets `sandbox.allow_weaker`",
            false => "the sandbox starts here, but does not keep every rule",
        }))
    }
}
