//! The workload, and the two ways in which this program runs it as a peer would.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use flyball::{Job, Supervisor};
use nix::sys::resource::{UsageWho, getrusage};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Fallible;
use crate::mock::read_body;

/// A workload of `jobs` concurrent jobs. Each reads `steps` files of the current folder, one per
/// step.
#[derive(clap::Args)]
pub(crate) struct Workload {
    pub(crate) url: String,
    pub(crate) steps: usize,
    pub(crate) jobs: usize,
    /// The size of each file.
    #[arg(skip)]
    pub(crate) bytes: usize,
}

impl Workload {
    /// Creates a folder with the workload's files. It is on a real disk, which
    /// `/tmp` may not be.
    pub(crate) fn folder(&self) -> Fallible<TempDir> {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        for n in 0..self.steps {
            let text = format!("file {n} {}", "lorem ipsum ".repeat(self.bytes / 10));
            std::fs::write(
                folder.path().join(format!("f{n}.txt")),
                format!("{}\n", &text[..self.bytes - 1]),
            )?;
        }
        Ok(folder)
    }

    /// Returns a job file with Flyball's defaults, except for the limits that would end or compact
    /// so long a turn.
    pub(crate) fn job_file(&self) -> String {
        format!(
            "task = 'Read the files. steps={}'\n\
             [model]\nname = 'mock'\nbase_url = '{}'\ncontext_tokens = 10_000_000\n\
             [budget]\nmax_tool_calls_per_turn = 0\nmax_total_tool_calls = 0\n",
            self.steps, self.url
        )
    }

    pub(crate) fn check(&self, answer: &str) -> Fallible {
        match answer.trim() == format!("done {}", self.steps) {
            true => Ok(()),
            false => Err(format!("the job did not do its steps: {answer}").into()),
        }
    }
}

pub(crate) fn library(workload: &Workload) -> Fallible {
    tokio::runtime::Runtime::new()?.block_on(async {
        let supervisor = Supervisor::open("state").await?;
        let (job, start) = (Job::from_toml(&workload.job_file())?, Instant::now());
        let runs = (0..workload.jobs).map(|_| {
            let (supervisor, job) = (supervisor.clone(), job.clone());
            tokio::spawn(async move { supervisor.run(job).await })
        });
        for outcome in futures_util::future::try_join_all(runs).await? {
            workload.check(&outcome.map(|it| it.output + &it.reason)?)?;
        }
        println!("{}", json!({ "wall": start.elapsed().as_secs_f64() }));
        Ok(supervisor.shutdown().await?)
    })
}

/// Runs the minimum that any loop must do: one open socket per job, and an append-only history.
pub(crate) fn floor(workload: &Workload) -> Fallible {
    let start = Instant::now();
    std::thread::scope(|scope| {
        let jobs: Vec<_> = (0..workload.jobs).map(|_| scope.spawn(|| bare_job(workload))).collect();
        jobs.into_iter().try_for_each(|job| job.join().map_err(|_| "a job panicked")?)
    })?;
    println!("{}", json!({ "wall": start.elapsed().as_secs_f64() }));
    Ok(())
}

fn bare_job(workload: &Workload) -> Fallible {
    let mut link = Link::to(&workload.url)?;
    let prompt =
        json!({ "role": "user", "content": format!("Read the files. steps={}", workload.steps) });
    let mut history = format!(r#"{{"model":"mock","messages":[{prompt}"#);
    loop {
        let reply: Value = serde_json::from_slice(link.post(&[&history, "]}"])?)?;
        let message = &reply["choices"][0]["message"];
        let call = &message["tool_calls"][0];
        let Some(arguments) = call["function"]["arguments"].as_str() else {
            return workload.check(message["content"].as_str().unwrap_or_default());
        };
        let arguments: Value = serde_json::from_str(arguments)?;
        let text = std::fs::read_to_string(arguments["path"].as_str().unwrap_or_default())?;
        let result = json!({ "role": "tool", "tool_call_id": call["id"], "content": text });
        history += &format!(",{message},{result}");
    }
}

/// A bare connection to the mock.
pub(crate) struct Link(BufReader<TcpStream>, Vec<u8>);

impl Link {
    pub(crate) fn to(url: &str) -> Fallible<Self> {
        let stream = TcpStream::connect(url.split('/').nth(2).unwrap_or_default())?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream), Vec::new()))
    }

    pub(crate) fn post(&mut self, body: &[&str]) -> Fallible<&[u8]> {
        let length: usize = body.iter().map(|part| part.len()).sum();
        self.1.clear();
        write!(self.1, "POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {length}\r\n\r\n")?;
        body.iter().for_each(|part| self.1.extend_from_slice(part.as_bytes()));
        self.0.get_mut().write_all(&self.1)?;
        read_body(&mut self.0, &mut self.1)?;
        Ok(&self.1)
    }
}

/// A small process of its own starts the command, since a child's peak memory counts its parent's.
pub(crate) fn weigh(command: &[String]) -> Fallible {
    let (program, arguments) = command.split_first().ok_or("no command")?;
    let start = Instant::now();
    let status = Command::new(program).args(arguments).status()?;
    let (seconds, usage) = (start.elapsed().as_secs_f64(), getrusage(UsageWho::RUSAGE_CHILDREN)?);
    println!("{}", json!({ "seconds": seconds, "kib": usage.max_rss() }));
    status.success().then_some(()).ok_or_else(|| format!("{program}: {status}").into())
}

/// The length of all the files under `path`.
pub(crate) fn bytes_under(path: &Path) -> Fallible<u64> {
    match path.is_dir() {
        true => std::fs::read_dir(path)?.map(|entry| bytes_under(&entry?.path())).sum(),
        false => Ok(path.metadata()?.len()),
    }
}
