//! Programs that live on beside a job's calls.

use flyball_actors::sandbox::{DaemonLaunch, Exit, SandboxLevel};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::network::Server;
use crate::site::{Site, Sleeper, fails, sh, succeeds};

pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
    let both = [SandboxLevel::Process, SandboxLevel::Full].map(|level| {
        trials![
            a_program_is_talked_to_over_its_streams(level),
            a_program_ends_with_its_handle_or_its_worker(level),
            a_missing_program_says_so(level),
        ]
    });
    let full = [
        trials![a_program_s_variables_and_folders_are_its_own],
        trials![needs "curl": a_program_s_hosts_are_its_own],
        trials![needs "python3": commands_reach_a_server_on_the_job_s_loopback],
    ];
    both.into_iter().chain(full).flatten().collect()
}

fn shell(line: &str) -> DaemonLaunch {
    DaemonLaunch { command: ["sh", "-c", line].map(String::from).into(), ..DaemonLaunch::default() }
}

async fn all_of(mut stream: impl AsyncRead + Unpin) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

async fn line_of(stream: impl AsyncRead + Unpin) -> String {
    BufReader::new(stream).lines().next_line().await.unwrap().unwrap()
}

async fn a_program_is_talked_to_over_its_streams(level: SandboxLevel) {
    let site = Site::new();
    let worker = site.worker(level).await;
    let launch = shell("while read word; do echo $word$word; done; echo bye >&2; exit 3");
    let (daemon, mut pipes) = worker.spawn(launch).await.unwrap();
    for word in ["a", "b"] {
        pipes.input.write_all(format!("{word}\n").as_bytes()).await.unwrap();
        assert_eq!(line_of(&mut pipes.output).await, word.repeat(2));
        succeeds(&worker, "true").await;
    }
    drop(pipes.input);
    assert_eq!((daemon.wait().await, &*all_of(pipes.errors).await), (Ok(Exit::Code(3)), "bye\n"));
}

async fn a_program_ends_with_its_handle_or_its_worker(level: SandboxLevel) {
    let (site, sleeper) = (Site::new(), Sleeper::new());
    let worker = site.worker(level).await;
    let plain = shell(&format!("setsid {sleeper} & {sleeper}"));
    let apart = DaemonLaunch { read: vec![site.root.join("home")], ..plain.clone() };
    for launch in [&plain, &apart] {
        let (daemon, _pipes) = worker.spawn(launch.clone()).await.unwrap();
        sleeper.reaches(2).await;
        assert_eq!((daemon.stop().await, sleeper.count()), (Ok(Exit::Cancelled), 0));
        let started = worker.spawn(launch.clone()).await.unwrap();
        sleeper.reaches(2).await;
        drop(started);
        sleeper.reaches(0).await;
    }
    let _both = (worker.spawn(plain).await.unwrap(), worker.spawn(apart).await.unwrap());
    sleeper.reaches(4).await;
    drop(worker);
    sleeper.reaches(0).await;
}

async fn a_missing_program_says_so(level: SandboxLevel) {
    let site = Site::new();
    let worker = site.worker(level).await;
    let launch = DaemonLaunch { command: vec!["absent".into()], ..DaemonLaunch::default() };
    let (daemon, pipes) = worker.spawn(launch).await.unwrap();
    assert_eq!(daemon.wait().await, Ok(Exit::Code(126)));
    assert!(all_of(pipes.errors).await.contains("absent: No such file"));
}

async fn a_program_s_variables_and_folders_are_its_own() {
    let site = Site::new();
    site.put("../own/notes", "fig");
    let worker = site.worker(SandboxLevel::Full).await;
    for (read, seen) in [(vec![], "walnut"), (vec![site.root.join("own")], "walnutfig")] {
        let env = vec![("KEY".into(), "walnut".into())];
        let launch = DaemonLaunch { env, read, ..shell("echo $KEY$(cat ../own/notes); read end") };
        let (_daemon, mut pipes) = worker.spawn(launch).await.unwrap();
        assert_eq!(line_of(&mut pipes.output).await, seen);
        assert!(!sh(&worker, "env; cat /proc/*/environ").await.output.contains("walnut"));
        fails(&worker, "cat ../own/notes").await;
    }
}

async fn a_program_s_hosts_are_its_own() {
    let (site, server) = (Site::new(), Server::on("127.0.0.2").await);
    let worker = site.worker(SandboxLevel::Full).await;
    let fetch = format!("curl -sf {}", server.address);
    let launch =
        DaemonLaunch { allowed_domains: server.only(), ..shell(&format!("read go; {fetch}")) };
    let (_daemon, pipes) = worker.spawn(launch).await.unwrap();
    fails(&worker, &fetch).await;
    drop(pipes.input);
    assert_eq!((&*all_of(pipes.output).await, server.hits()), ("plum", 1));
}

async fn commands_reach_a_server_on_the_job_s_loopback() {
    let mut site = Site::new();
    site.rules.home = std::env::home_dir();
    site.put("page", "plum");
    let worker = site.worker(SandboxLevel::Full).await;
    for (port, write) in [(3000, vec![]), (3001, vec![site.root.join("data")])] {
        let launch =
            DaemonLaunch { write, ..shell(&format!("python3 -m http.server -b 127.0.0.1 {port}")) };
        let (_daemon, mut pipes) = worker.spawn(launch).await.unwrap();
        assert!(line_of(&mut pipes.output).await.starts_with("Serving"));
        let fetch = format!(
            "import urllib.request as u; print(u.urlopen('http://localhost:{port}/page').read())"
        );
        assert_eq!(succeeds(&worker, &format!("python3 -c \"{fetch}\"")).await, "b'plum'\n");
    }
}
