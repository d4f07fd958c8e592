//! What capture adds to a command that changes one file, beside `git status` on the same tree.
//!
//! `cargo bench --bench capture`. `docs/performance.md` has the method.

#[path = "steps/figure.rs"]
mod figure;

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use figure::{Figure, compare};
use flyball::{Gate, Grant, Job, Supervisor, Tier};
use serde_json::{Value, json};

type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

const FILES: usize = 50_000;
const FILES_A_FOLDER: usize = 20;
const ROUNDS: usize = 21;

#[tokio::main]
async fn main() -> Fallible {
    flyball::worker_main(&[]);
    let top = tempfile::tempdir()?;
    let tree = top.path().join("tree");
    plant(&tree)?;
    let supervisor = Supervisor::open(top.path().join("state")).await?;
    let open = async |capture| {
        let mut job = Job::new("").workspace(&tree).tier(Tier::Automation);
        job.settings.undo.capture = Some(capture);
        supervisor.gate(job.grant(Grant::tool("shell"))).await
    };
    let command = json!({ "command": "echo more >> 0/0/0.txt" });
    let [mut reads_on, mut reads_off, mut on, mut off, mut git, mut tool] =
        std::array::from_fn(|_| Figure::default());

    println!("{FILES} files. Milliseconds: medians of {ROUNDS}, with the least and the most.");
    for _ in 0..ROUNDS {
        for (capture, figure) in [(true, &mut reads_on), (false, &mut reads_off)] {
            let (start, gate) = (Instant::now(), open(capture).await?);
            for _ in 0..50 {
                timed(&gate, "read_file", &json!({ "path": "0/0/0.txt" })).await?;
            }
            gate.close().await;
            figure.0.push(since(start));
        }
    }
    compare("A job of 50 reads", [("capture on", &reads_on), ("capture off", &reads_off)]);

    let (with, without) = (open(true).await?, open(false).await?);
    let (first, bare) =
        (timed(&with, "shell", &command).await?, timed(&without, "shell", &command).await?);
    println!(
        "\nAdded to the first command in this tree, which stores all of it: {:.0}",
        first - bare
    );
    let later = timed(&open(true).await?, "shell", &command).await?;
    println!("Added to the first command of a later job: {:.0}", later - bare);

    for round in 0..ROUNDS {
        on.0.push(timed(&with, "shell", &command).await?);
        off.0.push(timed(&without, "shell", &command).await?);
        let start = Instant::now();
        run_git(&tree, &["status", "--porcelain"])?;
        git.0.push(since(start));
        let write = json!({ "path": "0/0/1.txt", "content": round.to_string() });
        tool.0.push(
            timed(&with, "write_file", &write).await?
                - timed(&without, "write_file", &write).await?,
        );
    }
    let added: Figure = on.0.iter().zip(&off.0).map(|(on, off)| on - off).collect();
    compare("A command that changes one file", [("capture adds", &added), ("git status", &git)]);
    println!("  the command without capture: {off}\n\nAdded to `write_file`: {tool}");

    let seen = supervisor.diff(with.id(), None).await?.files.len();
    supervisor.shutdown().await?;
    if seen == 2 {
        Ok(())
    } else {
        Err(format!("the capture saw {seen} files change, not 2").into())
    }
}

/// Files of about 1 kB, each unlike the others, all committed.
fn plant(tree: &Path) -> Fallible {
    for file in 0..FILES {
        let folder = file / FILES_A_FOLDER;
        let folder = tree.join(format!("{}/{}", folder / 50, folder % 50));
        std::fs::create_dir_all(&folder)?;
        let text = format!("This is a line of the file number {file}.\n").repeat(25);
        std::fs::write(folder.join(format!("{}.txt", file % FILES_A_FOLDER)), text)?;
    }
    run_git(tree, &["init", "-q"])?;
    run_git(tree, &["add", "."])?;
    let settings = ["user.name=bench", "user.email=bench@example.org", "maintenance.auto=false"];
    let settings = settings.iter().flat_map(|setting| ["-c", setting]);
    run_git(tree, &settings.chain(["commit", "-qm", "Plant"]).collect::<Vec<_>>())?;
    run_git(tree, &["gc", "-q"])
}

fn run_git(tree: &Path, arguments: &[&str]) -> Fallible {
    let mut git = Command::new("git");
    let ran =
        git.args(arguments).current_dir(tree).env("GIT_CONFIG_GLOBAL", "/dev/null").output()?;
    if ran.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&ran.stderr).into()) }
}

async fn timed(gate: &Gate, tool: &str, arguments: &Value) -> Fallible<f64> {
    let start = Instant::now();
    let result = gate.call(tool, arguments.clone()).await?;
    if result.is_ok() { Ok(since(start)) } else { Err(result.text.into()) }
}

fn since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}
