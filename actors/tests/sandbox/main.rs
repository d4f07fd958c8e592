//! Real workers, running real programs. This executable is also the worker.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

/// Lists async test functions as trials, each named after its function.
macro_rules! trials {
    ($($test:ident $(($level:expr))?),* $(,)?) => {
        vec![$(libtest_mimic::Trial::test(
            [module_path!().trim_start_matches("sandbox::"), stringify!($test) $(, $level.as_str())?].join("::"),
            move || Ok(tokio::runtime::Runtime::new()?.block_on($test($($level)?))),
        )),*]
    };
}

mod calls;
mod site;

use flyball_actors::sandbox::Level;
use serde_json::Value;

fn run_tool(name: &str, input: Value) -> Result<String, String> {
    let text = input.as_str().unwrap_or_default();
    match name {
        "count" => Ok(text.len().to_string()),
        "read" => std::fs::read_to_string(text).map_err(|error| error.to_string()),
        _ => panic!("no tool is called {name}"),
    }
}

fn main() {
    flyball_actors::sandbox::worker_main(run_tool);
    site::act_as_runtime_if_asked();
    let trials = [calls::trials(Level::Process), calls::trials(Level::Full)];
    libtest_mimic::run(
        &libtest_mimic::Arguments::from_args(),
        trials.into_iter().flatten().collect(),
    )
    .exit();
}
