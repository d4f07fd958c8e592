//! What a plan has if another agent takes the place of Flyball's loop.

use std::time::Duration;

use flyball_actors::gate::Plan;
use flyball_actors::record::approval::OnTimeout;
use flyball_policies::command::Shell;
use flyball_policies::document::Fault;

use crate::gateway;
use crate::job::Job;
use crate::settings::{Settings, paths};

pub(super) fn add_to(plan: &mut Plan, job: &Job, settings: &Settings) -> Result<(), Fault> {
    let Some(exec) = &settings.exec else { return Ok(()) };
    if Shell::HOST != Shell::Posix {
        let why = "another agent cannot be guarded on Windows, where it runs its commands in a shell whose lines \
            Flyball cannot read; run both under WSL";
        return Err(Fault::new("exec", why));
    } else if job.decider.is_some() || !job.hooks.is_empty() {
        return Err(Fault::new(
            "exec",
            "another agent has no `after_turn`, and only the hooks of `[[hook]]`",
        ));
    }
    let config = &mut plan.config;
    // The agent's process cannot be parked, nor be given a call later.
    config.budget.park_after = Duration::ZERO;
    if config.approval.on_timeout != OnTimeout::Stop {
        config.approval.on_timeout = OnTimeout::Deny;
    }
    let Some(program) = exec.command.first() else { return Ok(()) };
    config.confinement.ports = vec![0];
    // Under a ceiling, the name of a program must not open a folder.
    if flyball_actors::os::has_separator(program) && job.hosting.vet.is_none() {
        config.confinement.program_folders =
            paths::program_folders(&settings.workspace.join(program));
    }
    plan.add_command(gateway::agent_command()?);
    Ok(())
}
