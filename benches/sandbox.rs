//! Measures `sh -c 'echo hi'` in the sandbox, compared with bubblewrap under similar rules.
//!
//! `cargo bench --bench sandbox` needs `bwrap`. The variants take turns, so that noise affects them
//! all alike.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flyball_actors::sandbox::{CallLimits, Confinement, Program, Task, Worker, worker_main};
use flyball_policies::boundary::{Boundary, PathRules};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

type Outcome<T> = Result<T, Box<dyn Error>>;

const ROUNDS: usize = 300;
const LINE: &str = "echo hi";

/// Builds a bubblewrap command with the same namespaces, folders and masks as the sandbox. It uses
/// no Landlock or seccomp, and is told which files to hide.
fn bubblewrap(work: &Path) -> Command {
    let rules = "--unshare-all --die-with-parent --new-session --cap-drop ALL --proc /proc --dev /dev \
                 --tmpfs /tmp --ro-bind /usr /usr --ro-bind /etc /etc --ro-bind-try /bin /bin \
                 --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64 --bind @ @ --chdir @ \
                 --ro-bind /dev/null @/.env --ro-bind @/.git/config @/.git/config \
                 --ro-bind @/.git/hooks @/.git/hooks /bin/sh -c";
    let mut command = Command::new("bwrap");
    command.args(rules.split_whitespace().map(|it| it.replace('@', &work.to_string_lossy())));
    command
}

async fn finish(command: &mut Command) -> Outcome<String> {
    let output = command.arg(LINE).stdin(Stdio::null()).output().await;
    let output =
        output.map_err(|error| format!("{:?}: {error}", command.as_std().get_program()))?;
    Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
}

async fn call(worker: &Worker) -> Outcome<String> {
    let task = Task::Command { line: LINE.to_owned(), env: Vec::new() };
    Ok(worker.run(task, CallLimits::default(), &CancellationToken::new(), &|| ()).await?.output)
}

async fn timed(way: impl Future<Output = Outcome<String>>) -> Outcome<Duration> {
    let began = Instant::now();
    let output = way.await?;
    if output == "hi\n" { Ok(began.elapsed()) } else { Err(output.into()) }
}

async fn compare(folders: usize) -> Outcome<()> {
    let scratch = tempfile::tempdir()?;
    let work = scratch.path().canonicalize()?;
    fs::create_dir_all(work.join(".git/hooks"))?;
    [".env", ".git/config"].iter().try_for_each(|name| fs::write(work.join(name), ""))?;
    for n in 0..folders {
        let folder = work.join(format!("{}/{n}", n / 50));
        fs::create_dir_all(&folder)?;
        (0..5).try_for_each(|file| fs::write(folder.join(format!("{file}.rs")), ""))?;
    }
    // The sandbox rescans a recently changed folder at each call, so wait until the folder is old.
    tokio::time::sleep(Duration::from_secs(4)).await;

    let confinement = Confinement::new(Boundary::new(PathRules::new(&work))?);
    let program = Program::current()?;
    let start = || Worker::start(&program, &confinement, Arc::new(drop));
    let worker = start().await?;
    let mut times: [Vec<Duration>; 4] = Default::default();
    for round in 0..ROUNDS {
        times[0].push(timed(finish(Command::new("/bin/sh").arg("-c"))).await?);
        times[1].push(timed(finish(&mut bubblewrap(&work))).await?);
        times[2].push(timed(call(&worker)).await?);
        if round % 10 == 0 {
            let began = Instant::now();
            let fresh = start().await?;
            timed(call(&fresh)).await?;
            times[3].push(began.elapsed());
            fresh.stop().await;
        }
    }
    let [bare, wrapped, ours, first] = times.map(|mut all| {
        all.sort();
        all[all.len() / 2].as_secs_f64() * 1e3
    });
    let ratio = ours / wrapped;
    println!("{folders:>7} {bare:>8.2} {wrapped:>10.2} {ours:>8.2} {ratio:>6.2} {first:>11.1}");
    Ok(())
}

fn main() -> Outcome<()> {
    worker_main(|name, _| Err(format!("there is no tool called {name}")));
    println!("medians of {ROUNDS}, in milliseconds");
    println!("folders     bare bubblewrap  flyball  ratio  first call");
    let runtime = tokio::runtime::Runtime::new()?;
    [0, 100, 1000, 10_000].into_iter().try_for_each(|folders| runtime.block_on(compare(folders)))
}
