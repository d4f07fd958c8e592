//! The shell, the user's programs and mirrors, and the machine's proxy, as a job meets them.

mod mirrors;
mod programs;
mod proxies;
mod setup_finish;
mod shell;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::mock::{Server, call};
use crate::site::{Ran, Site};

const OPEN: &str =
    "policy = { tier = 'automation', on_taint = 'allow', grants = [{ tool = 'shell' }] }";

fn shell(line: &str) -> Value {
    call("shell", json!({ "command": line }))
}

/// Runs a job with these settings, variables and calls to its end, and gives the calls' results.
fn results(site: &Site, settings: &str, env: &[(&str, &str)], calls: &[Value]) -> Vec<String> {
    let model = Server::playing(calls);
    site.job_file(&model.model(), &format!("{OPEN}\n{settings}"));
    std::fs::create_dir_all(site.root().join("home")).unwrap();
    let mut run = site.command(&["run", "job.toml"]);
    Ran::from(run.envs(env.iter().copied()).output().unwrap()).exits(0);
    model.results()
}

fn put_program(site: &Site, path: &str, text: &str) {
    site.put(path, text);
    std::fs::set_permissions(site.workspace().join(path), PermissionsExt::from_mode(0o755))
        .unwrap();
}

/// A server that is on loopback but is not `localhost`. It serves as a site, a mirror or a proxy.
struct Host {
    address: String,
    received: Arc<Mutex<String>>,
}

impl Host {
    /// Gives one answer to every request. It accepts a `CONNECT`, and then answers inside the tunnel.
    fn answering(status: u16, body: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.2:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let received = Arc::<Mutex<String>>::default();
        let log = Arc::clone(&received);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (mut reader, log) = (BufReader::new(stream.try_clone().unwrap()), log.clone());
                std::thread::spawn(move || {
                    let mut read_head = || {
                        let mut head = String::new();
                        while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
                        *log.lock().unwrap() += &head;
                        std::io::Result::Ok(head)
                    };
                    let mut head = read_head()?;
                    if head.starts_with("CONNECT") && status == 200 {
                        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                        head = read_head()?;
                    }
                    // An answer that came first would end the exchange with the body unsent.
                    let length = head.lines().find_map(|it| it.strip_prefix("Content-Length: "));
                    let mut rest = vec![0; length.map_or(0, |it| it.parse().unwrap())];
                    reader.read_exact(&mut rest)?;
                    let headers =
                        format!("Content-Type: text/plain\r\nContent-Length: {}", body.len());
                    write!(
                        stream,
                        "HTTP/1.1 {status} X\r\n{headers}\r\nConnection: close\r\n\r\n{body}"
                    )?;
                    stream.shutdown(std::net::Shutdown::Write)?;
                    let ended = reader.read_to_end(&mut rest);
                    *log.lock().unwrap() += &String::from_utf8_lossy(&rest);
                    ended
                });
            }
        });
        Self { address, received }
    }

    fn received(&self) -> String {
        self.received.lock().unwrap().clone()
    }

    /// Returns the setting that lets a job reach this server.
    fn allowed(&self) -> String {
        format!("sandbox.allowed_domains = ['{}']", self.address)
    }
}
