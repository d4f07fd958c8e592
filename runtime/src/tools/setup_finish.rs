//! Runs the commands in `[[setup]]` and `[[finish]]`.

use std::path::Path;

use async_trait::async_trait;
use flyball_actors::record::call::CallResult;
use flyball_actors::run::tool::{Context, Executor, PlaceholderUse, Registered};
use flyball_actors::sandbox::{CallLimits, Task};
use flyball_policies::boundary::PathRules;
use flyball_policies::document::Fault;
use flyball_policies::manifest::SideEffect;
use serde_json::{Value, json};

use super::typed::failed;
use super::{builtin, shell};
use crate::settings::{Chore, Rights, SandboxSettings, Settings};

/// The name that the journal uses for the command at this index of this table.
pub(crate) fn name(table: &str, at: usize) -> String {
    format!("{table}_{at}")
}

/// Makes a tool of each setup and finish command. Only the job's driver can call these tools.
///
/// `sandbox` is the one that the job runs in, and `state` is the state folder.
pub(crate) fn commands(
    settings: &Settings,
    sandbox: &SandboxSettings,
    state: &Path,
) -> Result<Vec<Registered>, Fault> {
    let command = |(table, at, step): (&str, usize, &Chore)| {
        let key = format!("{table}[{at}]");
        let rights = Rights::new(&step.env, &step.allowed_domains).map_err(|it| it.within(&key))?;
        let paths = step.rules(settings, sandbox, state).map_err(|it| it.within(&key))?;
        let (about, schema) = ("A command of the job's author.", json!({ "type": "object" }));
        let mut manifest =
            builtin::manifest(&name(table, at), SideEffect::Destructive, about, schema);
        manifest.idempotent = step.idempotent;
        manifest.timeout = step.timeout.or(Some(sandbox.longest_timeout()));
        builtin::registered(
            manifest,
            Apart { key, rights, paths, inputs: settings.input_variables().collect() },
        )
    };
    settings.setup_and_finish().map(command).collect()
}

/// A setup or finish command has its own worker, so that no process of the model's shares its
/// variables or network.
struct Apart {
    key: String,
    rights: Rights,
    paths: PathRules,
    inputs: Vec<(String, String)>,
}

#[async_trait]
impl Executor for Apart {
    fn placeholder_use(&self) -> Option<PlaceholderUse> {
        Some(PlaceholderUse::Answer)
    }

    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let mut env = self.rights.variables().map_err(|fault| failed(&self.key, fault))?;
        env.extend(
            self.inputs.iter().cloned().chain([("FLYBALL_JOB".into(), context.job().into())]),
        );
        let task =
            Task::Command { line: arguments["command"].as_str().unwrap_or_default().into(), env };
        let limits =
            CallLimits { allowed_domains: self.rights.domains.clone(), ..shell::limits(&context) };
        let (timeout, answer) = (limits.timeout, arguments["answer"].as_str().unwrap_or_default());
        let answer = context.run().log.redacting(|it| it.final_answer(answer).delivered);
        let mut finished =
            context.in_own_worker(task, answer.as_bytes(), &self.paths, limits).await?;
        // The sandbox's keys would open the place to the model too, and its hosts are not this command's.
        for name in ["allowed_domains", "read", "write"] {
            let (usual, own) = (format!("`sandbox.{name}`"), format!("`{}.{name}`", self.key));
            finished.hint = finished.hint.map(|hint| hint.replace(&usual, &own));
        }
        shell::result(finished, timeout, &format!("`{}.timeout`", self.key))
    }
}
