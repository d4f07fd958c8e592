//! The proxy, against servers on loopback.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use flyball_actors::record::notice::Notice;
use flyball_actors::sandbox::{CallLimits, Exit, Finished, SandboxLevel, Task, Worker};
use flyball_policies::boundary::{Rule, Scope};
use flyball_policies::network::Domains;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::site::{Site, command, run, tool, until};

pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
    let mut trials = trials![needs "curl":
        no_host_is_reached_by_default,
        a_listed_address_is_reached_by_http_and_by_tunnel,
        nothing_else_is_reached_whatever_the_environment_says,
        a_name_for_a_private_address_needs_that_address_listed,
        a_tool_has_its_own_list_of_hosts,
        an_open_tunnel_ends_when_its_host_is_withdrawn,
    ];
    trials.extend(trials![an_abstract_socket_of_the_machine_s_is_out_of_reach]);
    trials
}

/// Answers `plum`, but never answers for `/wait`.
pub(crate) struct Server {
    pub address: SocketAddr,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub(crate) async fn on(ip: &str) -> Self {
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        let server = Self { address: listener.local_addr().unwrap(), asked: Arc::default() };
        let asked = server.asked.clone();
        tokio::spawn(async move {
            let mut waiting = Vec::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let mut head = Vec::new();
                while !head.ends_with(b"\r\n\r\n") && client.read_buf(&mut head).await.unwrap() > 0
                {
                }
                asked.lock().unwrap().push(String::from_utf8_lossy(&head).into_owned());
                if head.starts_with(b"GET /wait") {
                    waiting.push(client);
                } else {
                    _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nplum").await;
                }
            }
        });
        server
    }

    pub(crate) fn hits(&self) -> usize {
        self.asked.lock().unwrap().len()
    }

    pub(crate) fn only(&self) -> Domains {
        Domains::parse([self.address.to_string()]).unwrap()
    }
}

fn reaching(allowed_domains: Domains) -> CallLimits {
    CallLimits { allowed_domains, ..CallLimits::default() }
}

async fn curl(worker: &Worker, arguments: &str, domains: Domains) -> Finished {
    run(worker, command(&format!("curl -sSf {arguments}")), reaching(domains)).await
}

async fn no_host_is_reached_by_default() {
    let (site, server) = (Site::new(), Server::on("127.0.0.2").await);
    let worker = site.worker(SandboxLevel::Full).await;
    let done = curl(&worker, &server.address.to_string(), Domains::default()).await;
    assert!(done.hint.unwrap().contains("sandbox.allowed_domains"));
    assert_eq!((server.hits(), site.violations()), (0, vec![(Scope::Network, Rule::Address)]));
}

async fn a_listed_address_is_reached_by_http_and_by_tunnel() {
    for ip in ["127.0.0.1", "127.0.0.2"] {
        let (site, server) = (Site::new(), Server::on(ip).await);
        let worker = site.worker(SandboxLevel::Full).await;
        for flag in ["", "--proxytunnel"] {
            let done = curl(&worker, &format!("{flag} {}", server.address), server.only()).await;
            assert_eq!((&*done.output, done.hint), ("plum", None));
        }
        let (host, port, rule) = (ip.to_owned(), server.address.port(), server.address.to_string());
        let audited = Notice::Connection { host, port, allowed: true, rule };
        assert_eq!(*site.notices.lock().unwrap(), [audited.clone(), audited]);
    }
}

async fn nothing_else_is_reached_whatever_the_environment_says() {
    let site = Site::new();
    let (listed, other) = (Server::on("127.0.0.2").await, Server::on("127.0.0.2").await);
    let worker = site.worker(SandboxLevel::Full).await;
    let as_proxy = format!("--proxy {}", other.address);
    for flags in ["", "--proxytunnel", "--noproxy '*'", &as_proxy] {
        let done = curl(&worker, &format!("{flags} {}", other.address), listed.only()).await;
        assert!(done.exit != Exit::Code(0) && done.hint.is_some(), "{flags}: {done:?}");
    }
    assert_eq!(other.hits(), 0);
}

async fn a_name_for_a_private_address_needs_that_address_listed() {
    let (site, server) = (Site::new(), Server::on("127.0.0.1").await);
    let worker = site.worker(SandboxLevel::Full).await;
    let arguments = format!("--noproxy '' localhost:{}", server.address.port());
    for (entries, rule) in
        [(["localhost"], Rule::Address), (["*"], Rule::Address), (["127.0.0.1"], Rule::Domain)]
    {
        curl(&worker, &arguments, Domains::parse(entries).unwrap()).await;
        assert_eq!((server.hits(), site.violations()), (0, vec![(Scope::Network, rule)]));
    }
    let both = Domains::parse(["localhost", "127.0.0.1"]).unwrap();
    assert_eq!(curl(&worker, &arguments, both).await.output, "plum");
}

async fn a_tool_has_its_own_list_of_hosts() {
    let site = Site::new();
    let (of_job, of_tool) = (Server::on("127.0.0.2").await, Server::on("127.0.0.2").await);
    let worker = site.worker(SandboxLevel::Full).await;
    assert_eq!(curl(&worker, &of_job.address.to_string(), of_job.only()).await.output, "plum");
    let (job, own) = (of_job.address, of_tool.address);
    let line = format!("curl -sf {own}; curl -sf {job}; curl -sf -x ${{http_proxy#*@}} {job}");
    let task = Task::Tool { name: "shell".into(), input: line.into() };
    assert_eq!(run(&worker, task, reaching(of_tool.only())).await.output, "plum");
    assert_eq!((of_job.hits(), of_tool.hits()), (1, 1));
}

async fn an_open_tunnel_ends_when_its_host_is_withdrawn() {
    let (site, server) = (Site::new(), Server::on("127.0.0.2").await);
    let worker = site.worker(SandboxLevel::Full).await;
    let line = format!("(curl -sp {}/wait; touch ended) &", server.address);
    run(&worker, command(&line), reaching(server.only())).await;
    until("the request", || server.hits() == 1).await;
    assert_eq!(site.read("ended"), None);
    run(&worker, command("true"), CallLimits::default()).await;
    until("the tunnel to end", || site.read("ended").is_some()).await;
}

async fn an_abstract_socket_of_the_machine_s_is_out_of_reach() {
    let (site, name) = (Site::new(), format!("@flyball-{}", fastrand::u64(..)));
    let _listener =
        std::os::unix::net::UnixListener::bind_addr(&crate::tools::address(&name)).unwrap();
    for (level, code) in [(SandboxLevel::Process, 0), (SandboxLevel::Full, 1)] {
        assert_eq!(tool(&site.worker(level).await, "dial", &name).await.exit, Exit::Code(code));
    }
}
