//! Runs the agent's process in the job's worker, with the gateway as its provider.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use flyball_actors::os::OwnedStream;
use flyball_actors::record::call::{CallResult, CallStatus};
use flyball_actors::run::tool::Context;
use flyball_actors::sandbox::{DaemonLaunch, Exit, Pipes, SandboxLevel, Worker};
use flyball_policies::scan::Cuts;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use url::Host;

use super::launchers;
use super::server::serve_during;
use super::state::Shared;
use crate::net::random::random_hex;

/// How much of the end of each of an agent's outputs is kept, if nobody else gets them.
const KEPT_BYTES: usize = 16 << 10;
/// More is read than is kept, so that the cut can avoid a private value.
const READ_BYTES: usize = 4 * KEPT_BYTES;
/// Linux refuses to start a program with a variable of 128 KiB.
const MAX_VARIABLE_BYTES: usize = 100_000;

/// The standard input, output and error that an agent is given.
pub(crate) type AgentStreams = Arc<[OwnedStream; 3]>;

pub(super) struct Agent {
    pub(super) command: Vec<String>,
    pub(super) inputs: Vec<(String, String)>,
    pub(super) streams: Option<AgentStreams>,
}

/// The variables that point an SDK at the gateway at `url`, which ends before `/v1`.
pub(crate) fn variables(url: &str, token: &str, model: &str) -> Vec<(String, String)> {
    let with_version = format!("{url}/v1");
    let all = [
        ("OPENAI_BASE_URL OPENAI_API_BASE", with_version.as_str()),
        ("ANTHROPIC_BASE_URL ANTHROPIC_API_BASE", url),
        ("OPENAI_API_KEY ANTHROPIC_API_KEY", token),
        ("FLYBALL_MODEL OPENAI_DEFAULT_MODEL ANTHROPIC_MODEL CLAUDE_CODE_SUBAGENT_MODEL", model),
        (
            "ANTHROPIC_DEFAULT_OPUS_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL ANTHROPIC_DEFAULT_HAIKU_MODEL",
            model,
        ),
        // These would send to their makers, past the door.
        ("OPENAI_AGENTS_DISABLE_TRACING CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ];
    let each = |(names, value): (&'static str, &str)| {
        Vec::from_iter(names.split(' ').map(|it| (it.into(), value.into())))
    };
    all.into_iter().flat_map(each).collect()
}

impl Agent {
    /// Runs the agent to its end. Without streams of its own, it reads `task`.
    pub(super) async fn run(
        &self,
        shared: &Arc<Shared>,
        context: &Context,
        task: &str,
    ) -> Result<Value, CallResult> {
        let worker = context.worker().await?;
        let ended = self.attend(shared, context, &worker, task).await;
        shared.history.lock().await.abandon_calls();
        let failed = |text| CallResult::new(CallStatus::Failed, text);
        match ended.map_err(|error| failed(format!("could not be started: {error}")))? {
            (Some(Exit::Code(0)), output) => Ok(output.into()),
            (Some(Exit::Cancelled), output) => Err(failed(output)),
            (Some(exit), output) => Err(failed(format!("{exit}\n{output}").trim_end().into())),
            (None, _) => Err(CallResult::unknown(&context.manifest().name, "its worker was lost")),
        }
    }

    async fn attend(
        &self,
        shared: &Arc<Shared>,
        context: &Context,
        worker: &Worker,
        task: &str,
    ) -> io::Result<(Option<Exit>, String)> {
        let (listener, token) = (worker.listener()?, random_hex(16).map_err(io::Error::other)?);
        // A name that the job lists means the machine's loopback, and goes through the proxy.
        let is_own = |name: &&str| Host::parse(name).is_ok_and(|it| !context.domains().names(&it));
        let host = ["127.0.0.1", "localhost"].into_iter().find(is_own).unwrap_or("0.0.0.0");
        let url = format!("http://{host}:{}", listener.local_addr()?.port());
        let model = shared.models.first().map_or("", |it| &it.config.target.name);
        let launch = self.launch(context, (&url, &token, model), task);
        let (daemon, pipes) = match &self.streams {
            Some(streams) => {
                let [input, output, errors] = streams.each_ref().map(OwnedStream::try_clone);
                (
                    worker
                        .spawn_on(launch, [input?, output?, errors?])
                        .await
                        .map_err(io::Error::other)?,
                    None,
                )
            }
            None => worker
                .spawn(launch)
                .await
                .map(|(daemon, it)| (daemon, Some(it)))
                .map_err(io::Error::other)?,
        };
        let ending = async {
            tokio::select! {
                exit = daemon.wait() => exit.ok(),
                () = context.cancelled() => daemon.stop().await.ok(),
            }
        };
        let work = async { tokio::join!(ending, talk(context, pipes, task)) };
        serve_during(shared, listener, &token, work).await
    }

    fn launch(
        &self,
        context: &Context,
        (url, token, model): (&str, &str, &str),
        task: &str,
    ) -> DaemonLaunch {
        let (confinement, limits) = (&context.run().config.confinement, context.limits());
        let is_confined = confinement.level == SandboxLevel::Full && !confinement.allow_weaker;
        let command = launchers::command(&self.command, url, model, is_confined);
        let mut env = [variables(url, token, model), self.inputs.clone(), limits.trace].concat();
        env.push(("FLYBALL_JOB".into(), context.job().into()));
        let fits = !task.is_empty() && task.len() <= MAX_VARIABLE_BYTES && !task.contains('\0');
        env.extend(fits.then(|| ("FLYBALL_TASK".into(), task.into())));
        // The sandbox's own values are for commands that nobody watches.
        let of_terminal =
            ["TERM", "COLORTERM", "NO_COLOR"].into_iter().filter(|_| self.streams.is_some());
        env.extend(of_terminal.map(|name| (name.into(), std::env::var(name).unwrap_or_default())));
        DaemonLaunch {
            command,
            env,
            allowed_domains: limits.allowed_domains,
            is_alone: true,
            ..DaemonLaunch::default()
        }
    }
}

/// Gives the agent its `task`, and returns the end of what it prints.
async fn talk(context: &Context, pipes: Option<Pipes>, task: &str) -> String {
    let Some(Pipes { mut input, output, errors }) = pipes else { return String::new() };
    // An agent need not read its input.
    let writing = async move { _ = input.write_all(task.as_bytes()).await };
    let ((), output, errors) = tokio::join!(writing, end_of(output), end_of(errors));
    let scanner = context.scanner();
    let kept = [output, errors].map(|text| {
        let at = text.floor_char_boundary(text.len().saturating_sub(KEPT_BYTES));
        let at = if at == 0 {
            Some(0)
        } else {
            Cuts::new(&scanner, &text, at..at).after(at, text.len())
        };
        text[at.unwrap_or(text.len())..].to_owned()
    });
    kept.concat()
}

async fn end_of(mut stream: impl AsyncRead + Unpin) -> String {
    let (mut end, mut buffer) = (VecDeque::new(), [0; 8192]);
    while let Ok(read @ 1..) = stream.read(&mut buffer).await {
        end.extend(&buffer[..read]);
        end.drain(..end.len().saturating_sub(READ_BYTES));
    }
    String::from_utf8_lossy(end.make_contiguous()).into_owned()
}
