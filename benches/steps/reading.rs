//! Measures whether the cost of a read follows what is read, and not all that is stored.

use std::time::{Duration, Instant};

use flyball::{AuditFilter, AuditLevel, Job, Script, Status, Supervisor};
use jiff::Timestamp;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::Fallible;
use crate::figure::{Figure, compare};

const TURNS: usize = 1010;

pub(crate) fn run(rounds: usize) -> Fallible {
    let [mut late, mut early, mut large, mut small]: [Figure; 4] = Default::default();
    for _ in 0..rounds {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        Runtime::new()?.block_on(async {
            let supervisor = Supervisor::open(folder.path().join("state")).await?;
            let script =
                (0..TURNS).fold(Script::new(), |it, turn| it.say(format!("Answer {turn}.")));
            let job = Job::from_toml("task = ''\nbuiltin_tools = false\n[budget]\nmax_turns = 0")?;
            let job = job.id("talk").custom_model(script);
            let mut starts = Vec::new();
            for turn in 0..TURNS {
                let began = Instant::now();
                let running = supervisor.send(job.clone(), format!("Question {turn}.")).await?;
                starts.push(began.elapsed().as_secs_f64() * 1e3);
                let outcome = running.wait().await;
                if outcome.status != Status::Completed {
                    return Err(format!("turn {turn} did not complete: {}", outcome.reason).into());
                } else if turn == 30 {
                    small.0.push(newest_entry(&supervisor).await?);
                }
            }
            large.0.push(newest_entry(&supervisor).await?);
            early.0.push(starts[10..30].iter().copied().collect::<Figure>().median());
            late.0.push(starts[TURNS - 20..].iter().copied().collect::<Figure>().median());
            Fallible::Ok(supervisor.shutdown().await?)
        })?;
    }
    compare("Starting a turn, ms", [("about turn 1,000", &late), ("about turn 20", &early)]);
    compare("Reading the last second, ms", [("after 1,000 turns", &large), ("after 30", &small)]);
    Ok(())
}

/// The median time to find the one entry of the last second, in milliseconds.
async fn newest_entry(supervisor: &Supervisor) -> Fallible<f64> {
    tokio::time::sleep(Duration::from_secs(1)).await;
    let (mut filter, mut times) = (AuditFilter::default(), Figure::default());
    filter.since = Some(Timestamp::now());
    supervisor.note(None, AuditLevel::Info, "mark", "".into()).await?;
    for _ in 0..9 {
        let began = Instant::now();
        if supervisor.audit(filter.clone()).all().await?.len() != 1 {
            return Err("the trail does not have just the newest entry".into());
        }
        times.0.push(began.elapsed().as_secs_f64() * 1e3);
    }
    Ok(times.median())
}
