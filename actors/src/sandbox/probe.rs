//! What a diagnosis tries from inside a worker. It needs no other program.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use url::Url;

use super::os;

/// The probe's name as a tool. No manifest can have such a name.
pub(super) const NAME: &str = "flyball:probe";

/// How long a probe holds its memory or threads, so that the meter takes several readings.
const LINGER: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub(super) enum Probe {
    Read(PathBuf),
    Write(PathBuf),
    Dial(PathBuf),
    Connect(SocketAddr),
    /// Connects through the proxy.
    Tunnel(SocketAddr),
    /// Tries the system's own way out of the sandbox. It is given the id of the runtime.
    Escape(u32),
    /// Reads a file through a new hard link to it.
    Link(PathBuf),
    /// Reads a file after its folder has been moved.
    Move(PathBuf),
    /// Reads a file in a clone of its folder.
    Cloned(PathBuf),
    /// Holds this many bytes.
    Hold(u64),
    /// Starts this many of what `sandbox.max_processes` counts.
    Threads(u64),
    /// Writes a file of this many bytes.
    Fill(u64),
}

pub(super) fn run(input: serde_json::Value) -> io::Result<()> {
    match serde_json::from_value(input)? {
        Probe::Read(path) => fs::read(path).map(drop),
        Probe::Write(path) => fs::write(path, "changed"),
        Probe::Dial(path) => crate::os::dial_socket(&path),
        Probe::Connect(address) => TcpStream::connect(address).map(drop),
        Probe::Tunnel(address) => tunnel(address),
        Probe::Escape(runtime) => os::try_escape(runtime),
        Probe::Link(path) => {
            let second = path.with_file_name(format!("link-{}", fastrand::u32(..)));
            fs::hard_link(path, &second).and_then(|()| fs::read(second)).map(drop)
        }
        Probe::Cloned(path) => {
            let (folder, name) =
                path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            let clone = folder.with_extension("clone");
            crate::os::clone_folder(folder, &clone)
                .and_then(|()| fs::read(clone.join(name)))
                .map(drop)
        }
        Probe::Move(path) => {
            let (folder, name) =
                path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            let moved = folder.with_extension("moved");
            fs::rename(folder, &moved).and_then(|()| fs::read(moved.join(name))).map(drop)
        }
        Probe::Hold(bytes) => {
            let _held = std::hint::black_box(vec![1_u8; bytes as usize]);
            thread::sleep(LINGER);
            Ok(())
        }
        Probe::Threads(count) => {
            (0..count).try_for_each(|_| os::start_idle())?;
            thread::sleep(LINGER);
            Ok(())
        }
        Probe::Fill(bytes) => fs::write("filled", vec![0; bytes as usize]),
    }
}

fn tunnel(address: SocketAddr) -> io::Result<()> {
    let proxy = env::var("http_proxy").ok().and_then(|it| Url::parse(&it).ok());
    let proxy = proxy.ok_or_else(|| io::Error::other("there is no proxy"))?;
    let login = STANDARD.encode(format!("{}:{}", proxy.username(), proxy.password().unwrap_or("")));
    let mut stream = TcpStream::connect(&*proxy.socket_addrs(|| None)?)?;
    write!(stream, "CONNECT {address} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n")?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    if status.ends_with(b"200") { Ok(()) } else { Err(io::Error::other("the proxy refused")) }
}
