//! Measures the cost of a step, compared with a minimal loop (the floor) and with any peer.
//! `docs/performance.md` has the method.
//!
//! `cargo bench --bench steps -- [--peer NAME=COMMAND]... [--only PART]... [--plot FILE.svg]`

mod export;
mod figure;
mod mock;
mod parts;
mod plot;
mod race;
mod reading;
mod runner;

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

type Fallible<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
struct Options {
    /// Another loop to compare with. COMMAND gets BASE_URL STEPS JOBS, and prints {"wall": seconds}
    #[arg(long, value_name = "NAME=COMMAND")]
    peer: Vec<String>,
    /// The parts to measure; by default all
    #[arg(long)]
    only: Vec<Part>,
    /// How often each figure is taken
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Where to plot the time per step against the length of the history
    #[arg(long)]
    plot: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Race,
    Growth,
    Turns,
    Effects,
    Policy,
    Token,
    Store,
    Reading,
    Export,
}

/// The roles in which this program starts itself, so that each run has its own process.
#[derive(Subcommand)]
enum Role {
    /// Run the workload over a bare socket
    Floor(runner::Workload),
    /// Run the workload with the library
    Library(runner::Workload),
    /// Run the workload with the library, and export as the `OTEL_*` variables say
    Exporting(runner::Workload),
    /// Run a command, then print its time and peak memory
    Weigh {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

fn main() -> Fallible {
    flyball::worker_main(&[]);
    let options = Options::parse();
    match options.role {
        Some(Role::Floor(workload)) => return runner::floor(&workload),
        Some(Role::Library(workload)) => return runner::library(&workload),
        Some(Role::Exporting(workload)) => {
            let _sent_at_exit = flyball::Telemetry::install(&[], |text| eprintln!("{text}"))?;
            return runner::library(&workload);
        }
        Some(Role::Weigh { command }) => return runner::weigh(&command),
        None => {}
    }
    let (mock, rounds) = (mock::Mock::start()?, options.rounds.into());
    println!("Medians of {rounds}, with the least and the most.");
    for part in if options.only.is_empty() { Part::value_variants() } else { &options.only } {
        match part {
            Part::Race => race::run(&mock, &options.peer, rounds, options.plot.as_deref())?,
            Part::Growth => parts::growth(&mock, rounds)?,
            Part::Turns => parts::turns(&mock, rounds)?,
            Part::Effects => parts::effects(&mock, rounds)?,
            Part::Policy => parts::policy(rounds)?,
            Part::Token => parts::first_token(&mock, rounds)?,
            Part::Export => export::run(&mock, rounds)?,
            Part::Store => parts::store(rounds)?,
            Part::Reading => reading::run(rounds)?,
        }
    }
    Ok(())
}
