//! Real workers, running real programs. This executable is also the worker.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

/// Lists async test functions as trials, each named after its function. Those that need a program
/// which this machine lacks are reported as skipped.
macro_rules! trials {
    (needs $program:literal: $($rest:tt)*) => {{
        let missing = !crate::site::has($program);
        trials![$($rest)*].into_iter().map(|it| it.with_ignored_flag(missing)).collect::<Vec<_>>()
    }};
    ($($test:ident $(($level:expr))?),* $(,)?) => {
        vec![$(libtest_mimic::Trial::test(
            [module_path!().trim_start_matches("sandbox::"), stringify!($test) $(, $level.as_str())?].join("::"),
            move || Ok(tokio::runtime::Runtime::new()?.block_on($test($($level)?))),
        )),*]
    };
}

mod calls;
mod daemons;
mod files;
mod fixtures;
mod git;
mod limits;
mod network;
mod programs;
mod repositories;
mod site;
mod tools;
mod weaker;

use flyball_actors::sandbox::SandboxLevel;

/// The harder way to become a worker: with a runtime's threads already started.
#[tokio::main]
async fn serve_if_worker() {
    flyball_actors::sandbox::worker_main(tools::run);
}

fn main() {
    serve_if_worker();
    weaker::lose_a_system_call_if_asked();
    site::act_as_runtime_if_asked();
    let trials = [
        calls::trials(SandboxLevel::Process),
        calls::trials(SandboxLevel::Full),
        files::trials(),
        fixtures::trials(),
        git::trials(),
        repositories::trials(),
        limits::trials(),
        network::trials(),
        programs::trials(),
        daemons::trials(),
        weaker::trials(),
    ];
    let trials = trials.into_iter().flatten().collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit();
}
