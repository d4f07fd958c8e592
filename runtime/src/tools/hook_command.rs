//! Runs the commands in `[[hook]]`, each in a worker of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use flyball_actors::record::call::CallResult;
use flyball_actors::record::conversation::{Message, ToolCall};
use flyball_actors::run::RunConfig;
use flyball_actors::run::hook::{Action, Hook, HookContext, HookResult};
use flyball_actors::sandbox::{CallLimits, Exit, Finished, Task, Worker};
use flyball_policies::document::Fault;
use flyball_policies::privacy::Redactor;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::settings::{HookCommand, HookPoint, Rights, Settings};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The time for a worker to start and to stop, beside the command's own.
const WORKER_TIME: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: usize = 1 << 20;
const SCRIPT_ENDINGS: &[&str] =
    &["py", "sh", "bash", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "lua", "jq", "awk", "jar"];

struct CommandHook {
    key: String,
    settings: HookCommand,
    rights: Rights,
}

/// What a command prints, unless it prints nothing.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
enum Printed<T> {
    Continue {},
    Rewrite {
        #[serde(alias = "arguments")]
        text: T,
    },
    Refuse {
        reason: String,
    },
    Stop {
        reason: String,
    },
}

pub(crate) fn hooks(settings: &Settings) -> Result<Vec<Arc<dyn Hook>>, Fault> {
    let hook = |(at, settings): (usize, &HookCommand)| {
        let key = format!("hook[{at}]");
        let rights =
            Rights::new(&settings.env, &settings.allowed_domains).map_err(|it| it.within(&key))?;
        Ok(Arc::new(CommandHook { key, settings: settings.clone(), rights }) as _)
    };
    settings.hook.iter().enumerate().map(hook).collect()
}

/// The programs and scripts that the commands run. A job must not be able to change what checks it.
pub(crate) fn scripts(settings: &Settings) -> impl Iterator<Item = PathBuf> {
    let words = settings.hook.iter().flat_map(|hook| {
        let words = hook.command.split(|it: char| it.is_whitespace() || "\"';&|()".contains(it));
        words.filter(|it| !it.is_empty() && !it.starts_with('-')).enumerate()
    });
    let is_code = |path: &Path| {
        path.extension().is_some_and(|it| SCRIPT_ENDINGS.iter().any(|ending| it == *ending))
            || flyball_actors::os::is_program(path)
    };
    let files = words.map(|(at, word)| (at, settings.workspace.join(word)));
    files.filter(move |(at, it)| it.is_file() && (*at < 2 || is_code(it))).map(|it| it.1)
}

/// Puts the `real` values back wherever `new` has kept what a command was `shown` in their place.
fn restore(new: &mut Value, shown: &Value, real: &Value) {
    match new {
        _ if new == shown => new.clone_from(real),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, it)| restore(it, &shown[name], &real[name]));
        }
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(at, it)| restore(it, &shown[at], &real[at]));
        }
        _ => {}
    }
}

impl CommandHook {
    async fn ask<T: DeserializeOwned>(
        &self,
        job: &HookContext,
        point: HookPoint,
        input: impl FnOnce() -> Value + Send,
    ) -> HookResult<T> {
        if !self.settings.on.contains(&point) {
            return Ok(Action::Continue);
        }
        let (mut input, key) = (input(), &self.key);
        // The command may have hosts to reach, so it is shown what a record would show.
        job.run().log.redacting(|it| it.redact_json(&mut input, &mut Redactor::for_record));
        (input["on"], input["job"], input["scope"]) =
            (json!(point), json!(job.job()), json!(job.scope()));
        (input["call"], input["agent"]) = (json!(job.call()), json!(job.agent()));
        let Finished { exit, output, .. } =
            self.run(job, format!("{input}\n")).await.map_err(|it| format!("{key}: {it}"))?;
        if exit != Exit::Code(0) {
            return Err(format!("{key}: {exit}: {}", output.trim()).into());
        } else if output.trim().is_empty() {
            return Ok(Action::Continue);
        }
        Ok(
            match serde_json::from_str(&output)
                .map_err(|it| format!("{key} printed no action: {it}"))?
            {
                Printed::Continue {} => Action::Continue,
                Printed::Rewrite { text } => Action::Rewrite(text),
                Printed::Refuse { reason } => Action::Refuse(reason),
                Printed::Stop { reason } => Action::Stop(reason),
            },
        )
    }

    async fn run(
        &self,
        job: &HookContext,
        input: String,
    ) -> Result<Finished, Box<dyn std::error::Error + Send + Sync>> {
        let RunConfig { program, confinement, .. } = &job.run().config;
        let mut env = self.rights.variables()?;
        // Python would otherwise import a `json.py` that the model has put beside the script.
        env.push(("PYTHONSAFEPATH".into(), "1".into()));
        // A worker joins the two outputs, so standard error is passed on only after a failure.
        let line = format!(
            "exec 3>&1; errors=$(\n{{\n{}\n}} 2>&1 >&3\n); status=$?; [ $status = 0 ] || printf %s \"$errors\"; exit $status",
            self.settings.command
        );
        let limits = CallLimits {
            timeout: self.settings.timeout.unwrap_or(DEFAULT_TIMEOUT),
            max_output_bytes: MAX_OUTPUT_BYTES,
            allowed_domains: self.rights.domains.clone(),
            scanner: job.run().log.redacting(|it| it.scanner().clone()),
            ..CallLimits::default()
        };
        let worker = Worker::start(&program.clone()?, confinement, Arc::new(drop)).await?;
        let never = CancellationToken::new();
        let finished = worker
            .run_with_input(Task::Command { line, env }, input.as_bytes(), limits, &never, &|| {})
            .await;
        worker.stop().await;
        Ok(finished.map_err(|it| it.to_string())?)
    }
}

fn call_json(call: &ToolCall) -> Value {
    json!({ "tool": call.tool, "arguments": call.arguments })
}

#[async_trait]
impl Hook for CommandHook {
    async fn before_request(
        &self,
        job: &HookContext,
        text: &str,
        _: &[Arc<Message>],
    ) -> HookResult<String> {
        self.ask(job, HookPoint::BeforeRequest, || json!({ "text": text })).await
    }

    async fn after_request(&self, job: &HookContext, reply: &Message) -> HookResult<String> {
        let input = || json!({ "text": reply.text(), "calls": Vec::from_iter(reply.calls().map(call_json)) });
        self.ask(job, HookPoint::AfterRequest, input).await
    }

    async fn before_call(&self, job: &HookContext, call: &ToolCall) -> HookResult<Value> {
        let mut action = self.ask(job, HookPoint::BeforeCall, || call_json(call)).await?;
        if let Action::Rewrite(new) = &mut action {
            let mut shown = call.arguments.clone();
            job.run().log.redacting(|it| it.redact_json(&mut shown, &mut Redactor::for_record));
            restore(new, &shown, &call.arguments);
        }
        Ok(action)
    }

    async fn after_call(
        &self,
        job: &HookContext,
        call: &ToolCall,
        result: &CallResult,
    ) -> HookResult<String> {
        let input = || json!({ "tool": call.tool, "arguments": call.arguments, "status": result.status, "text": result.text });
        self.ask(job, HookPoint::AfterCall, input).await
    }

    async fn on_answer(&self, job: &HookContext, answer: &str) -> HookResult<String> {
        self.ask(job, HookPoint::Answer, || json!({ "text": answer })).await
    }

    fn holds_text(&self) -> bool {
        self.settings.on.iter().any(|it| matches!(it, HookPoint::AfterRequest | HookPoint::Answer))
    }

    fn timeout(&self) -> Duration {
        self.settings.timeout.unwrap_or(DEFAULT_TIMEOUT).saturating_add(WORKER_TIME)
    }
}
