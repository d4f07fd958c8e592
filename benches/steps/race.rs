//! Runs Flyball, the floor and the peers on the same workload, in turns.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::figure::Figure;
use crate::mock::Mock;
use crate::runner::{Workload, bytes_under};
use crate::{Fallible, plot};

const MEASURES: [&str; 8] = [
    "start to exit, one step, ms",
    "ms a step, 50 steps",
    "ms a step, 500 steps",
    "steps a second, 200 jobs",
    "peak MiB, 200 jobs",
    "kB stored, 500 steps",
    "ms a step, 50 steps of 10 kB",
    "ms a step, 200 steps of 10 kB",
];

struct Entrant {
    name: String,
    /// The command line. `None` means the `flyball` command, which runs one job from a file.
    command: Option<Vec<String>>,
    figures: [Figure; MEASURES.len()],
    /// The milliseconds of each of 500 steps.
    curve: BTreeMap<usize, Figure>,
}

/// The measurements of one process.
struct Lap {
    /// The seconds that the process reports for its jobs. For the `flyball` command, it is the time
    /// from start to exit.
    wall: f64,
    seconds: f64,
    kib: f64,
    stored: Option<u64>,
}

pub(crate) fn run(mock: &Mock, peers: &[String], rounds: usize, plot: Option<&Path>) -> Fallible {
    let myself = std::env::current_exe()?.to_string_lossy().into_owned();
    let mut entrants = vec![
        Entrant::new("library", Some(vec![myself.clone(), "library".into()])),
        Entrant::new("command", None),
        Entrant::new("bare HTTP", Some(vec![myself, "floor".into()])),
    ];
    for peer in peers {
        let (name, command) = peer.split_once('=').ok_or("a peer is given as NAME=COMMAND")?;
        entrants
            .push(Entrant::new(name, Some(command.split_whitespace().map(Into::into).collect())));
    }
    for _ in 0..rounds {
        let small = [(1, 1), (50, 1), (500, 1), (10, 200)].map(|(steps, jobs)| (steps, jobs, 200));
        for (steps, jobs, bytes) in small.into_iter().chain([(50, 1, 10_000), (200, 1, 10_000)]) {
            let workload = Workload { url: mock.url.clone(), steps, jobs, bytes };
            entrants.iter_mut().try_for_each(|entrant| entrant.measure(mock, &workload))?;
        }
    }
    println!("\n| | {} |\n|---{}|", MEASURES.join(" | "), "|---".repeat(MEASURES.len()));
    let row = |name: &str, figures: &[Figure]| {
        println!(
            "| {name} | {} |",
            Vec::from_iter(figures.iter().map(Figure::to_string)).join(" | ")
        );
    };
    entrants.iter().for_each(|entrant| row(&entrant.name, &entrant.figures));
    let (ours, others) = entrants.split_at(2);
    for (other, ours) in others.iter().flat_map(|other| ours.iter().map(move |it| (other, it))) {
        let ratios: Vec<_> =
            ours.figures.iter().zip(&other.figures).map(|(a, b)| a.over(b)).collect();
        row(&format!("{} ÷ {}", ours.name, other.name), &ratios);
    }
    let curves = entrants.iter().filter(|entrant| entrant.command.is_some()).map(|entrant| {
        let name = if entrant.name == "library" { "Flyball" } else { &entrant.name };
        (name, entrant.curve.iter().map(|(step, ms)| (*step as f64, ms.median())).collect())
    });
    Ok(plot.map_or(Ok(()), |file| std::fs::write(file, plot::svg(&Vec::from_iter(curves))))?)
}

impl Entrant {
    fn new(name: &str, command: Option<Vec<String>>) -> Self {
        Self { name: name.into(), command, figures: Default::default(), curve: BTreeMap::new() }
    }

    fn measure(&mut self, mock: &Mock, workload: &Workload) -> Fallible {
        if self.command.is_none() && workload.jobs > 1 {
            return Ok(());
        }
        let (lap, visits) = (self.lap(workload)?, mock.visits());
        let [start, short, long, rate, memory, stored, short_large, long_large] = &mut self.figures;
        let steps = (workload.steps * workload.jobs) as f64;
        match workload.steps {
            1 => start.0.push(lap.seconds * 1e3),
            50 if workload.bytes > 200 => short_large.0.push(lap.wall * 1e3 / steps),
            200 => long_large.0.push(lap.wall * 1e3 / steps),
            50 => short.0.push(lap.wall * 1e3 / steps),
            500 => {
                long.0.push(lap.wall * 1e3 / steps);
                stored.0.extend(lap.stored.map(|bytes| bytes as f64 / 1e3));
                for (step, pair) in visits.windows(2).enumerate() {
                    let ms = (pair[1].asked - pair[0].asked).as_secs_f64() * 1e3;
                    self.curve.entry(step / 20 * 20 + 10).or_default().0.push(ms);
                }
            }
            _ => {
                rate.0.push(steps / lap.wall);
                memory.0.push(lap.kib / 1024.0);
            }
        }
        Ok(())
    }

    fn lap(&self, workload: &Workload) -> Fallible<Lap> {
        let folder = workload.folder()?;
        let (state, mut weigh) =
            (folder.path().join("state"), Command::new(std::env::current_exe()?));
        weigh.arg("weigh").current_dir(&folder).env("FLYBALL_STATE_DIR", &state);
        if let Some(command) = &self.command {
            weigh.args(command).arg(&workload.url);
            weigh.args([workload.steps, workload.jobs].map(|number| number.to_string()));
        } else {
            std::fs::write(folder.path().join("job.toml"), workload.job_file())?;
            weigh.args([env!("CARGO_BIN_EXE_flyball"), "run", "job.toml"]);
        }
        // The disk is synced first, so that no run pays for writing out its input files.
        nix::unistd::sync();
        let output = weigh.stderr(Stdio::inherit()).output()?;
        let text = String::from_utf8(output.stdout)?;
        let (said, weight) =
            (text.trim_end().rsplit_once('\n').filter(|_| output.status.success()))
                .ok_or_else(|| format!("{} failed", self.name))?;
        let number = |line: &str, key: &str| -> Fallible<f64> {
            Ok(serde_json::from_str::<Value>(line)?[key]
                .as_f64()
                .ok_or(format!("no `{key}` in {line}"))?)
        };
        let seconds = number(weight, "seconds")?;
        let wall = match self.command {
            Some(_) => number(said, "wall")?,
            None => workload.check(said).map(|()| seconds)?,
        };
        let stored = state.exists().then(|| bytes_under(&state)).transpose()?;
        Ok(Lap { wall, seconds, kib: number(weight, "kib")?, stored })
    }
}
