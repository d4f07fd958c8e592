//! Runs one of the embedding program's own tools, in the process that was made for the call.

use std::io::Write;
use std::thread;

use serde_json::Value;

/// Runs one of the embedding program's own tools, by its name and input.
pub(super) type RunTool<'a> = &'a (dyn Fn(&str, Value) -> Result<String, String> + Sync);

/// A tool gets as much stack as a main thread has on Linux.
const TOOL_STACK: usize = 8 << 20;

/// Runs the tool and gives the exit status. It gets a new thread, since this one may belong to a tokio runtime.
pub(super) fn call_tool(
    tool: impl FnOnce() -> Result<String, String> + Send,
    output: &mut impl Write,
) -> i32 {
    let ended = thread::scope(|scope| {
        let started = thread::Builder::new().stack_size(TOOL_STACK).spawn_scoped(scope, tool);
        started.map_or_else(
            |error| Ok(Err(format!("the tool could not be started: {error}"))),
            |it| it.join(),
        )
    });
    let (code, text) = match ended {
        Ok(Ok(text)) => (0, text),
        Ok(Err(text)) => (1, text),
        Err(panic) => {
            let owned = panic.downcast_ref::<String>().map(String::as_str);
            let message = owned.or_else(|| panic.downcast_ref::<&str>().copied());
            (101, format!("the tool panicked: {}", message.unwrap_or("no message")))
        }
    };
    output.write_all(text.as_bytes()).and_then(|()| output.flush()).map_or(1, |()| code)
}
