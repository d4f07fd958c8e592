//! Real `kill -9`s of the real command, while three processes share one state folder.
//!
//! `FLYBALL_KILLS` sets how many.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::mock::{Server, call, completion, say, with_role};
use crate::site::{Ran, Site};

const CALLS: usize = 20;
const PROCESSES: u64 = 3;

/// Runs or resumes a job, and may kill it. Returns whether it completed first.
fn attempt(
    site: &Site,
    id: &str,
    is_stored: &mut bool,
    mut dice: Option<&mut fastrand::Rng>,
) -> bool {
    let task = format!("task={id}");
    let words: &[&str] = match is_stored {
        true => &["resume", id, "--json"],
        false => &["run", "job.toml", "--json", "--id", id, "--set", &task],
    };
    let mut child = site.command(words).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    if let Some(dice) = &mut dice {
        // One kill in four comes while the process starts and recovers the store. The rest come
        // among its calls.
        let (events, micros) =
            if dice.u8(..4) == 0 { (0, 80_000) } else { (dice.usize(1..24), 8000) };
        // An event comes only from a job that is on disk.
        *is_stored |= lines.by_ref().take(events).count() > 0;
        std::thread::sleep(Duration::from_micros(dice.u64(..micros)));
        child.kill().unwrap();
    }
    lines.for_each(drop);
    let output = child.wait_with_output().unwrap();
    if output.status.signal() == Some(9) {
        return false;
    }
    let ran = Ran::from(output);
    if !*is_stored && ran.err.contains("already exists") {
        *is_stored = true;
        return attempt(site, id, is_stored, dice);
    }
    ran.exits(0);
    true
}

/// Checks the job. Returns how many of its calls ended as unknown, and how many of those had taken
/// effect.
fn check(site: &Site, id: &str) -> (usize, usize) {
    let log = site.read(id).unwrap_or_default();
    let done: Vec<usize> = log.lines().map(|line| line.parse().unwrap()).collect();
    assert!(done.is_sorted_by(|a, b| a < b), "{id} repeated an effect: {done:?}");
    let results = site.flyball(&["audit", "--json", "--job", id, "--type", "call_finished"]);
    let results = results.exits(0).lines();
    assert_eq!(results.len(), CALLS, "{id}");
    let (mut unknown, mut took_effect) = (0, 0);
    for (n, result) in results.iter().map(|entry| &entry["data"]).enumerate() {
        assert_eq!(result["call"], format!("{}.0", n + 1), "{id}");
        let is_unknown = result["status"] == "unknown";
        assert!(is_unknown || result["status"] == "ok" && done.contains(&n), "{id}: {result}");
        unknown += usize::from(is_unknown);
        took_effect += usize::from(is_unknown && done.contains(&n));
    }
    (unknown, took_effect)
}

#[test]
fn real_kills_repeat_nothing_and_leave_a_chain_that_verifies() {
    let wanted = std::env::var("FLYBALL_KILLS").map_or(24, |count| count.parse().unwrap());
    let server = Server::answering(|request| {
        let log = with_role(request, "user").next().unwrap()["content"].as_str().unwrap();
        let reply = match with_role(request, "assistant").count() {
            CALLS => say("Done."),
            n => call("shell", json!({ "command": format!("echo {n} >> {log}") })),
        };
        completion(request, reply)
    });
    let (site, kills) = (Site::new(), AtomicUsize::new(0));
    site.job_file(&server.model(), "[policy]\ntier = 'automation'\ngrants = [{ tool = 'shell' }]");
    let work = |process| {
        let (mut dice, mut jobs) = (fastrand::Rng::with_seed(process), Vec::new());
        let wants_more = || kills.load(Ordering::Relaxed) < wanted;
        while wants_more() {
            let (id, mut is_stored) = (format!("job-{process}-{}", jobs.len()), false);
            while !attempt(&site, &id, &mut is_stored, wants_more().then_some(&mut dice)) {
                kills.fetch_add(1, Ordering::Relaxed);
            }
            jobs.push(id);
        }
        jobs
    };
    let jobs: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..PROCESSES).map(|it| scope.spawn(move || work(it))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });

    let (unknown, took_effect): (Vec<_>, Vec<_>) = jobs.iter().map(|id| check(&site, id)).unzip();
    let verified = site.flyball(&["audit", "verify", "--json"]).exits(0).last();
    assert_eq!(verified["jobs"], jobs.len());
    println!(
        "{} kills, {} jobs, {} calls, none repeated; {} unknown, of which {} had their effect; \
         {} entries verify",
        kills.into_inner(),
        jobs.len(),
        jobs.len() * CALLS,
        unknown.iter().sum::<usize>(),
        took_effect.iter().sum::<usize>(),
        verified["entries"],
    );
}
