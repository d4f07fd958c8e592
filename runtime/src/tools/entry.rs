//! The entry point of a sandboxed worker process.

use flyball_actors::sandbox;
use flyball_actors::sandbox::{Diagnosis, Program};

use super::custom::Tool;
use super::{builtin, file_tool};
use crate::error::Error;

/// Lets this program act as its own sandboxed worker. Call it first in `main`.
///
/// It returns at once, unless this process was started as a worker: then it serves its job and
/// exits. `tools` are those made by [`Tool::in_worker`]; the built-in ones are always there.
///
/// ```no_run
/// #[tokio::main]
/// async fn main() {
///     flyball::worker_main(&[]);
///     // The program itself.
/// }
/// ```
pub fn worker_main(tools: &[Tool]) {
    sandbox::worker_main(|name, input| {
        let served = match name.strip_prefix(file_tool::IN_WORKER) {
            Some(name) => builtin::serve(name, input),
            None => {
                tools.iter().find(|it| it.manifest().name == name).and_then(|it| it.serve(input))
            }
        };
        served.ok_or_else(|| format!("`{name}` was not given to `flyball::worker_main`"))
    });
}

/// Tries each of the sandbox's protections on this machine. It needs [`worker_main`].
pub async fn diagnose() -> Result<Diagnosis, Error> {
    Ok(sandbox::diagnose(&Program::current()?, sandbox::best_level()).await?)
}
