//! What this program does as a job's command.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio, exit};

pub(crate) fn play_if_asked() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["--role", "variables"] => {
            std::env::vars().for_each(|(name, value)| println!("{name}={value}"))
        }
        ["--role", "echo", ref words @ ..] => println!("{}", words.join("|")),
        ["--role", "fail", code] => {
            eprintln!("it went wrong");
            exit(code.parse().unwrap());
        }
        ["--role", "append", file] => {
            writeln!(
                std::fs::File::options().append(true).create(true).open(file).unwrap(),
                "once"
            )
            .unwrap();
        }
        ["--role", "hold", port] => {
            let mut witness = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
            println!("connected");
            // The test's end closes the connection, so this never outlives it.
            _ = witness.read(&mut [0]);
        }
        ["--role", "leave", port] => leave(port),
        // In the place of `sandbox-exec`, it runs the command as it is.
        ["-p", ref rest @ ..] => {
            let words = &rest[rest.iter().position(|it| *it == "--").unwrap() + 1..];
            let status = Command::new(words[0]).args(&words[1..]).status().unwrap();
            // The only signal that a trial dies of is the one for a file that is too large.
            exit(status.code().unwrap_or(128 + 25));
        }
        _ => return,
    }
    exit(0);
}

/// Starts a process in a group of its own that holds a connection, and leaves it behind.
#[allow(clippy::zombie_processes, reason = "the job must end it")]
fn leave(port: &str) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--role", "hold", port]).stdout(Stdio::piped()).stderr(Stdio::null());
    flyball_actors::os::detach(&mut command);
    let mut child = command.spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
}
