//! Measures single costs within Flyball, each compared with a baseline.

use std::hint::black_box;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use flyball::{
    Decision, EventKind, Grant, Job, Manifest, Policy, Script, SideEffect, Status, Supervisor, Tier,
};
use flyball_policies::policy::{CallFacts, CompiledPolicy};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::Fallible;
use crate::figure::{Figure, compare};
use crate::mock::{Mock, Visit};
use crate::runner::{Link, Workload};

fn micros(from: Instant, to: Instant) -> f64 {
    (to - from).as_secs_f64() * 1e6
}

/// The median time of `times` calls of `work`, in microseconds.
fn typical(times: usize, mut work: impl FnMut() -> Fallible) -> Fallible<f64> {
    let timed = (0..times).map(|_| {
        let start = Instant::now();
        work().map(|()| micros(start, Instant::now()))
    });
    Ok(timed.collect::<Fallible<Figure>>()?.median())
}

/// Returns the median time from a reply to the first byte of the next request. That is a whole
/// step, less the transfer.
fn own_work(visits: &[Visit]) -> f64 {
    visits
        .windows(2)
        .map(|pair| micros(pair[0].answered, pair[1].asked))
        .collect::<Figure>()
        .median()
}

/// Runs one job of `steps` steps with the library, and gives its requests.
fn visits_of(mock: &Mock, steps: usize, change: impl Fn(Job) -> Job) -> Fallible<Vec<Visit>> {
    let workload = Workload { url: mock.url.clone(), steps, jobs: 1, bytes: 200 };
    let folder = workload.folder()?;
    let job = change(Job::from_toml(&workload.job_file())?.workspace(folder.path()));
    nix::unistd::sync();
    Runtime::new()?.block_on(async {
        let supervisor = Supervisor::open(folder.path().join("state")).await?;
        workload.check(&supervisor.run(job).await.map(|it| it.output + &it.reason)?)?;
        supervisor.shutdown().await?;
        Ok(mock.visits())
    })
}

pub(crate) fn growth(mock: &Mock, rounds: usize) -> Fallible {
    let (mut late, mut early) = (Figure::default(), Figure::default());
    for _ in 0..rounds {
        let visits = visits_of(mock, 5025, |job| job)?;
        early.0.push(own_work(&visits[25..75]));
        late.0.push(own_work(&visits[4975..]));
    }
    compare("Own work in a step, µs", [("about step 5,000", &late), ("about step 50", &early)]);
    Ok(())
}

pub(crate) fn turns(mock: &Mock, rounds: usize) -> Fallible {
    const MESSAGE: &str = "Tell me more about the order, and what came of it in the end. steps=0";
    let (mut late, mut early, runtime) = (Figure::default(), Figure::default(), Runtime::new()?);
    for _ in 0..rounds {
        let workload = Workload { url: mock.url.clone(), steps: 0, jobs: 1, bytes: 200 };
        let folder = workload.folder()?;
        let job = Job::from_toml(&workload.job_file())?.workspace(folder.path()).id("talk");
        let mut times = Vec::new();
        runtime.block_on(async {
            let supervisor = Supervisor::open(folder.path().join("state")).await?;
            for _ in 0..610 {
                let start = Instant::now();
                let outcome = supervisor.send(job.clone(), MESSAGE).await?.wait().await;
                times.push(micros(start, Instant::now()));
                workload.check(&(outcome.output + &outcome.reason))?;
            }
            Fallible::Ok(supervisor.shutdown().await?)
        })?;
        mock.visits();
        early.0.push(times[20..40].iter().copied().collect::<Figure>().median());
        late.0.push(times[590..].iter().copied().collect::<Figure>().median());
    }
    compare("A turn of a conversation, µs", [("about turn 600", &late), ("about turn 30", &early)]);
    Ok(())
}

pub(crate) fn effects(mock: &Mock, rounds: usize) -> Fallible {
    let step_with = |tool: &str| -> Fallible<f64> {
        let visits = visits_of(mock, 100, |mut job| {
            job.settings.task += &format!(" tool={tool}");
            job.tier(Tier::Automation).grant(Grant::tool("shell"))
        });
        Ok(own_work(&visits?))
    };
    let [mut write, mut append, mut command, mut spawn]: [Figure; 4] = Default::default();
    let mut file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR"))?;
    for _ in 0..rounds {
        write.0.push(step_with("write_file")?);
        append.0.push(typical(100, || {
            Ok(file.write_all(&[b'x'; 200]).and_then(|()| file.sync_data())?)
        })?);
        command.0.push(step_with("shell")?);
        spawn.0.push(typical(100, || {
            Ok(Command::new("/bin/sh").args(["-c", "echo 1"]).output().map(drop)?)
        })?);
    }
    compare("Writing a file, µs", [("a step", &write), ("a synced append", &append)]);
    compare("Running a command, µs", [("a step", &command), ("a bare spawn", &spawn)]);
    Ok(())
}

pub(crate) fn policy(rounds: usize) -> Fallible {
    const BATCH: usize = 1000;
    // Every rule is looked at: no name matches, and only the last glob does.
    let mut policy = Policy::new(Tier::Operator);
    policy.deny_tools.extend((0..50).map(|n| format!("tool_{n}")));
    policy
        .grants
        .extend((0..50).map(|n| Grant::tool("write_file").path(format!("part{n}/**/*.md"))));
    let (rules, tool) = (
        CompiledPolicy::new(policy, Path::new("/w"))?,
        Manifest::new("write_file", SideEffect::Write, "-"),
    );
    let (paths, arguments) = ([PathBuf::from("/w/part49/notes/a.md")], json!({}));
    let judge = || {
        rules.judge(black_box(&tool), CallFacts { paths: &paths, arguments: &arguments }).decision
    };

    let runtime = Runtime::new()?;
    let gate =
        runtime.block_on(async { Supervisor::temporary().await?.gate(Job::new("")).await })?;
    let (mut decision, mut call) = (Figure::default(), Figure::default());
    for _ in 0..rounds {
        let decide = || (0..BATCH).all(|_| judge() == Decision::Allow).then_some(());
        decision
            .0
            .push(typical(50, || Ok(decide().ok_or("the grant did not hold")?))? / BATCH as f64);
        let batch = typical(50, || {
            let control = gate.control().clone();
            let calls = async move {
                for _ in 0..BATCH {
                    control.spent().await?;
                }
                Ok(())
            };
            runtime.block_on(runtime.spawn(calls))?
        });
        call.0.push(batch? / BATCH as f64);
    }
    compare("A policy decision, µs", [("with 100 rules", &decision), ("an actor call", &call)]);
    Ok(())
}

pub(crate) fn first_token(mock: &Mock, rounds: usize) -> Fallible {
    let workload = Workload { url: mock.url.clone(), steps: 0, jobs: 1, bytes: 200 };
    let (runtime, folder, mut link) = (Runtime::new()?, workload.folder()?, Link::to(&mock.url)?);
    let supervisor = runtime.block_on(Supervisor::open(folder.path().join("state")))?;
    let job = Job::from_toml(&workload.job_file())?.workspace(folder.path());
    let since_answer = |seen: Instant| -> Fallible<f64> {
        Ok(micros(mock.visits().last().ok_or("no request came")?.answered, seen))
    };
    let through_door = || {
        let (supervisor, job) = (supervisor.clone(), job.clone());
        let watch = async move {
            let (mut running, mut seen) = (supervisor.start(job).await?, None);
            while let Some(event) = running.next_event().await {
                if matches!(event.kind, EventKind::TextDelta { .. }) {
                    seen.get_or_insert_with(Instant::now);
                }
            }
            Fallible::Ok(seen.ok_or("no text came")?)
        };
        since_answer(runtime.block_on(runtime.spawn(watch))??)
    };
    let mut bare = || link.post(&[r#"{"stream":true}"#]).and_then(|_| since_answer(Instant::now()));
    let (mut door, mut socket) = (Figure::default(), Figure::default());
    for _ in 0..rounds {
        door.0.push((0..100).map(|_| through_door()).collect::<Fallible<Figure>>()?.median());
        socket.0.push((0..100).map(|_| bare()).collect::<Fallible<Figure>>()?.median());
    }
    let title = "From the server's first token to the reader, µs";
    compare(title, [("through the door, as an event", &door), ("from a bare socket", &socket)]);
    Ok(())
}

pub(crate) fn store(rounds: usize) -> Fallible {
    let (runtime, folder) = (Runtime::new()?, tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?);
    let script = Script::new().call("list_dir", json!({ "path": "." })).say("One.").say("Two.");
    let job = Job::new("List.").workspace(folder.path()).tier(Tier::Assistant).custom_model(script);
    let state = |jobs: usize| folder.path().join(jobs.to_string());
    let fill = async |jobs: usize| -> Fallible {
        let supervisor = Supervisor::open(state(jobs)).await?;
        let runs = stream::iter(0..jobs).map(|n| supervisor.run(job.clone().id(n.to_string())));
        runs.buffer_unordered(50).try_for_each(async |_| Ok(())).await?;
        Ok(supervisor.shutdown().await?)
    };
    let carry_on = async |jobs: usize, id: usize| -> Fallible<f64> {
        let start = Instant::now();
        let supervisor = Supervisor::open(state(jobs)).await?;
        let outcome = supervisor.send(job.clone().id(id.to_string()), "More.").await?.wait().await;
        let ms = micros(start, Instant::now()) / 1e3;
        supervisor.shutdown().await?;
        (outcome.status == Status::Completed).then_some(ms).ok_or_else(|| outcome.reason.into())
    };
    let (mut large, mut small) = (Figure::default(), Figure::default());
    runtime.block_on(async {
        fill(10_000).await?;
        fill(1000).await?;
        for round in 0..rounds {
            large.0.push(carry_on(10_000, round).await?);
            small.0.push(carry_on(1000, round).await?);
        }
        Fallible::Ok(())
    })?;
    compare(
        "Opening a store and carrying one job on, ms",
        [("10,000 jobs", &large), ("1,000 jobs", &small)],
    );
    Ok(())
}
