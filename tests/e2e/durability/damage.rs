//! A seeded store is damaged in many ways. Each time it is whole or refused, and a repair saves the rest.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use flyball::{
    Context, Job, Manifest, Repaired, Script, SideEffect, Status, Supervisor, Tier, Tool,
};
use serde_json::{Value, json};
use tempfile::TempDir;

const STEPS: u64 = 3;

/// The bytes of each file of a state folder.
pub(super) type Files = BTreeMap<PathBuf, Vec<u8>>;
/// The lines of each job in an export.
type Lines = BTreeMap<String, Vec<String>>;

pub(super) fn files_in(state: &Path) -> Files {
    let walk = ignore::WalkBuilder::new(state).standard_filters(false).build();
    let file = |path: PathBuf| Some((path.strip_prefix(state).ok()?.into(), fs::read(&path).ok()?));
    walk.filter_map(|found| file(found.unwrap().into_path())).collect()
}

pub(super) fn write_files(state: &Path, files: &Files) {
    for (name, bytes) in files {
        fs::create_dir_all(state.join(name).parent().unwrap()).unwrap();
        fs::write(state.join(name), bytes).unwrap();
    }
}

/// How often each call has had its effect.
#[derive(Clone, Default)]
struct Effects(Arc<Mutex<BTreeMap<(String, u64), u32>>>);

impl Effects {
    /// A job that sends three times. Every fifth has only two calls in its budget at first.
    fn job(&self, id: &str) -> Job {
        let (effects, name) = (self.clone(), id.to_owned());
        let send = move |_: Context, arguments: Value| {
            let n = arguments["n"].as_u64().unwrap();
            *effects.0.lock().unwrap().entry((name.clone(), n)).or_default() += 1;
            let mut dice = Rng::with_seed(name[1..].parse::<u64>().unwrap() * STEPS + n);
            let words = (0..6000).map(|at| if at % 7 == 6 { ' ' } else { dice.lowercase() });
            let text = format!("Sent to {name}.{n}@post-office.org: {}", String::from_iter(words));
            async move { Ok(text) }
        };
        let script = (0..STEPS).fold(Script::new(), |it, n| it.call("send", json!({ "n": n })));
        let job = Job::from_toml("task = 'Send.'\nworkspace = '/usr'\nbuiltin_tools = false");
        let tool = Tool::new(Manifest::new("send", SideEffect::Write, "Sends."), send).unwrap();
        job.unwrap().id(id).tier(Tier::Automation).tool(tool).custom_model(script.say("Sent."))
    }

    async fn run(&self, supervisor: &Supervisor, numbers: std::ops::Range<usize>) {
        for number in numbers {
            let limit =
                format!("budget.max_total_tool_calls={}", if number % 5 == 0 { 2 } else { 9 });
            supervisor.run(self.job(&format!("j{number}")).set(&[&limit]).unwrap()).await.unwrap();
        }
    }

    /// Resumes every job that the store has. All have had all their effects before.
    async fn resume_all(&self, supervisor: &Supervisor, case: &str) {
        for job in supervisor.jobs().await.unwrap_or_default() {
            if let Ok(running) = supervisor.resume(self.job(&job.id)).await {
                running.wait().await;
            }
        }
        let effects = self.0.lock().unwrap();
        assert_eq!(effects.iter().find(|(_, count)| **count > 1), None, "{case}");
    }
}

async fn lines(supervisor: &Supervisor) -> Result<Lines, String> {
    let (mut export, mut lines) = (Vec::new(), Lines::new());
    supervisor.verify(None).await.map_err(|it| it.to_string())?;
    supervisor.export(&mut export, true).await.map_err(|it| it.to_string())?;
    for line in String::from_utf8(export).unwrap().lines() {
        let job = line.split_once(",\"job\":\"").filter(|(start, _)| start.len() < 70);
        let raw = line.starts_with("{\"row\":[\"x").then_some("raw");
        let owner = job.and_then(|(_, rest)| rest.split('"').next()).or(raw);
        owner.into_iter().for_each(|it| lines.entry(it.into()).or_default().push(line.into()));
    }
    Ok(lines)
}

struct Original {
    effects: Effects,
    /// The folder some jobs before its end, at its end while it was still open, and closed.
    earlier: Files,
    live: Files,
    closed: Files,
    lines: Lines,
}

impl Original {
    async fn write(jobs: usize) -> Self {
        let (state, effects) = (TempDir::new().unwrap(), Effects::default());
        let first = Supervisor::open(state.path()).await.unwrap();
        effects.run(&first, 1..3).await;
        first.prune(Duration::ZERO).await.unwrap();
        effects.run(&first, 3..jobs / 2).await;
        first.shutdown().await.unwrap();
        let second = Supervisor::open(state.path()).await.unwrap();
        effects.run(&second, jobs / 2..jobs * 3 / 4).await;
        let earlier = files_in(state.path());
        effects.run(&second, jobs * 3 / 4..jobs).await;
        for job in second.jobs().await.unwrap().iter().filter(|it| it.status == Status::Stopped) {
            let outcome = second.resume(effects.job(&job.id)).await.unwrap().wait().await;
            assert_eq!(outcome.status, Status::Completed);
        }
        let (lines, live) = (lines(&second).await.unwrap(), files_in(state.path()));
        second.shutdown().await.unwrap();
        Self { effects, earlier, live, closed: files_in(state.path()), lines }
    }

    fn damaged(&self, round: u64) -> (&'static str, Files) {
        let mut dice = Rng::with_seed(round);
        let mut files = if dice.bool() { self.live.clone() } else { self.closed.clone() };
        let others = files.iter().filter(|(name, bytes)| !bytes.is_empty() && *name != "data/db");
        let other = dice.choice(Vec::from_iter(others)).unwrap().0.clone();
        let name = if round % 8 == 7 { other } else { "data/db".into() };
        let bytes = files.get_mut(&name).unwrap();
        let (at, size) = (dice.usize(..bytes.len()), bytes.len());
        let kind = match round % 8 {
            0 | 1 => "one bit",
            2 => "many bits",
            3 => "a sector",
            4 => "cut",
            5 | 6 => "half copied",
            _ if dice.bool() => "one bit of another file",
            _ => "another file cut",
        };
        match kind {
            "one bit" | "one bit of another file" => bytes[at] ^= 1 << dice.u8(..8),
            "many bits" => (0..30).for_each(|_| bytes[dice.usize(..size)] ^= 1 << dice.u8(..8)),
            "a sector" => bytes[at - at % 4096..].iter_mut().take(4096).for_each(|it| *it = 0),
            // As `tar` reads it: the size and the start from before, and the rest from after.
            "half copied" => {
                let earlier = &self.earlier[&name];
                let at = at * earlier.len() / size;
                bytes.resize(if dice.bool() { earlier.len() } else { size.max(at) }, 0);
                bytes[..at].copy_from_slice(&earlier[..at]);
            }
            _ => bytes.truncate(at),
        }
        (kind, files)
    }

    /// Says whether the store is whole. If it is not, it has refused.
    async fn is_whole(&self, state: &Path, files: &Files, case: &str) -> bool {
        let is_plain =
            |error: &str| error.contains("flyball repair") || error.contains("newer flyball");
        let supervisor = match Supervisor::open(state).await {
            Ok(supervisor) => supervisor,
            Err(refusal) => {
                assert!(is_plain(&refusal.to_string()), "{case}: {refusal}");
                assert!(files_in(state) == *files, "{case}: opening it changed it");
                return false;
            }
        };
        self.effects.resume_all(&supervisor, case).await;
        let found = lines(&supervisor).await;
        assert!(supervisor.shutdown().await.is_ok() || found.is_err(), "{case}");
        match &found {
            Ok(found) => assert!(*found == self.lines, "{case}: something was lost in silence"),
            Err(refusal) => assert!(is_plain(refusal), "{case}: {refusal}"),
        }
        found.is_ok()
    }

    /// Repairs the store, and gives how many jobs came out with all their entries.
    async fn repair(&self, state: &Path, case: &str) -> (Repaired, usize) {
        let (new, before) = (TempDir::new().unwrap(), files_in(state));
        let repaired = Supervisor::repair(state, new.path()).await.unwrap();
        assert!(files_in(state) == before, "{case}: the repair changed it");
        let supervisor = Supervisor::open(new.path()).await.unwrap();
        let found = lines(&supervisor).await.unwrap_or_else(|error| panic!("{case}: {error}"));
        self.effects.resume_all(&supervisor, case).await;
        let listed = supervisor.jobs().await.unwrap();
        supervisor.erase("nobody").await.unwrap_or_else(|error| panic!("{case}: {error}"));
        supervisor.shutdown().await.unwrap();
        assert_eq!(listed.len() as u64, repaired.jobs, "{case}");
        assert!(!repaired.is_whole || found == self.lines, "{case}: {repaired:?}");
        assert!(
            repaired.raw_data_lost
                || repaired.lost_entries > 0
                || found["raw"] == self.lines["raw"],
            "{case}"
        );
        let mut whole = 0;
        for (id, lines) in self.lines.iter().filter(|(id, _)| *id != "raw") {
            let status = listed.iter().find(|job| job.id == *id).map(|job| job.status);
            if found.get(id).is_some_and(|found| found.starts_with(lines)) {
                assert_eq!(status, Some(Status::Completed), "{case}: {id}");
                whole += 1;
            } else {
                let is_named =
                    repaired.damaged_jobs.contains(id) || repaired.held_jobs.contains(id);
                assert!(
                    is_named || (status.is_none() && repaired.lost_entries > 0),
                    "{case}: {id}: {repaired:?}"
                );
            }
        }
        (repaired, whole)
    }
}

/// `FLYBALL_DAMAGE=500` makes that many rounds, on a larger store.
#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_store_is_whole_or_refused_and_a_repair_saves_the_rest() {
    static SLED_PANICS: AtomicUsize = AtomicUsize::new(0);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_sleds = panic.location().is_some_and(|it| it.file().contains("sled-"));
        SLED_PANICS.fetch_add(is_sleds.into(), Ordering::Relaxed);
        report(panic);
    }));
    let rounds = std::env::var("FLYBALL_DAMAGE").ok().map(|it| it.parse().unwrap());
    let original = Original::write(if rounds.is_some() { 64 } else { 20 }).await;
    let (jobs, size) = (original.lines.len() - 1, original.closed[Path::new("data/db")].len());
    // For each kind: whole, refused, repaired with nothing lost, and jobs that lost entries.
    let mut counts = BTreeMap::<_, [usize; 4]>::new();
    for round in 0..rounds.unwrap_or(16) {
        let ((kind, files), state) = (original.damaged(round), TempDir::new().unwrap());
        let (case, counts) = (format!("round {round}, {kind}"), counts.entry(kind).or_default());
        write_files(state.path(), &files);
        if original.is_whole(state.path(), &files, &case).await {
            counts[0] += 1;
        } else {
            let (repaired, whole) = original.repair(state.path(), &case).await;
            counts[1] += 1;
            counts[2] += usize::from(repaired.is_whole);
            counts[3] += jobs - whole;
            let most_lost = match kind {
                "one bit" | "one bit of another file" | "another file cut" => 0,
                // A sector touches two pages at most, and a page has no more than three of these jobs.
                "a sector" => 6,
                _ => jobs,
            };
            assert!(jobs - whole <= most_lost, "{case}: {repaired:?}");
            assert!(kind != "one bit" || repaired.is_whole, "{case}: {repaired:?}");
        }
        assert_eq!(SLED_PANICS.load(Ordering::Relaxed), 0, "{case}");
    }
    println!("{jobs} jobs in {size} bytes; [whole, refused, nothing lost, jobs hurt]: {counts:?}");
    assert!(counts.values().any(|it| it[3] > 0));
}
