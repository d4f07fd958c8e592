//! The tools that this program runs in its workers.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

pub(crate) fn run(name: &str, input: Value) -> Result<String, String> {
    attempt(name, input.as_str().unwrap_or_default()).map_err(|error| error.to_string())
}

fn attempt(name: &str, text: &str) -> io::Result<String> {
    match name {
        "count" => Ok(text.len().to_string()),
        "read" => std::fs::read_to_string(text),
        "serve" => {
            let listener = UnixListener::bind(text)?;
            std::fs::write("listening", "")?;
            listener.accept().map(|_| String::new())
        }
        "dial" => UnixStream::connect_addr(&address(text)).map(|_| String::new()),
        "shell" => Ok(crate::site::printed(Command::new("sh").args(["-c", text]))),
        "async" => tokio::runtime::Runtime::new()?.block_on(async {
            tokio::spawn(async { tokio::time::sleep(Duration::from_millis(1)).await }).await?;
            let output = tokio::process::Command::new("echo").arg(text).output().await?;
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }),
        _ => panic!("no tool is called {name}"),
    }
}

/// A socket's path, or after `@` its abstract name.
pub(crate) fn address(text: &str) -> SocketAddr {
    let by_path = || SocketAddr::from_pathname(text);
    text.strip_prefix('@').map_or_else(by_path, SocketAddr::from_abstract_name).unwrap()
}
