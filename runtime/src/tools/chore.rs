//! Runs one of `[[setup]]` or `[[finish]]`.

use async_trait::async_trait;
use flyball_actors::call::CallResult;
use flyball_actors::sandbox::{Limits, Task};
use flyball_actors::tool::{Context, Executor, Registered};
use flyball_policies::document::Fault;
use flyball_policies::manifest::SideEffect;
use serde_json::{Value, json};

use super::typed::failed;
use super::{builtin, shell};
use crate::settings::{Chore, Rights, Settings};

/// What the command at that place in that table is called in the journal.
pub(crate) fn name(table: &str, at: usize) -> String {
    format!("{table}_{at}")
}

/// Each of the job's chores, as a command that only its driver can give.
pub(crate) fn commands(settings: &Settings) -> Result<Vec<Registered>, Fault> {
    let command = |(table, at, chore): (&str, usize, &Chore)| {
        let key = format!("{table}[{at}]");
        let rights =
            Rights::new(&chore.env, &chore.allowed_domains).map_err(|it| it.within(&key))?;
        let (about, schema) = ("A command of the job's author.", json!({ "type": "object" }));
        let mut manifest =
            builtin::manifest(&name(table, at), SideEffect::Destructive, about, schema);
        (manifest.idempotent, manifest.timeout) = (chore.idempotent, chore.timeout);
        builtin::registered(
            manifest,
            Apart { key, rights, inputs: settings.input_variables().collect() },
        )
    };
    settings.chores().map(command).collect()
}

/// It has a worker of its own, so that nothing which the model has started shares its variables or its network.
struct Apart {
    key: String,
    rights: Rights,
    inputs: Vec<(String, String)>,
}

#[async_trait]
impl Executor for Apart {
    async fn run(&self, context: Context, arguments: Value) -> Result<Value, CallResult> {
        let mut env = self.rights.variables().map_err(|fault| failed(&self.key, fault))?;
        env.extend(
            self.inputs.iter().cloned().chain([("FLYBALL_JOB".into(), context.job().into())]),
        );
        let task =
            Task::Command { line: arguments["command"].as_str().unwrap_or_default().into(), env };
        let limits =
            Limits { allowed_domains: self.rights.domains.clone(), ..shell::limits(&context) };
        let (timeout, answer) = (limits.timeout, arguments["answer"].as_str().unwrap_or_default());
        shell::result(
            context.in_own_worker(task, answer.as_bytes(), limits).await?,
            &self.key,
            timeout,
        )
    }
}
