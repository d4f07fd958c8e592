//! A worker's only way out: an HTTP proxy that runs in the runtime and listens on the job's loopback.
//!
//! Commands and their background processes share one list of hosts, that of the latest command. A
//! tool or a long-lived program has a list of its own, chosen by a password in its proxy address.

mod request;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use flyball_policies::network::{Domains, Refusal};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use url::Host;

use self::request::Request;
use super::{Notice, Notices};
use crate::net::{self, NotAdmitted};

/// More wait to be accepted. Each costs the runtime two descriptors.
const MAX_CONNECTIONS: usize = 128;
/// Each connection is audited, so after a burst they are spaced, lest a loop flood the journal.
const BURST: u32 = 2000;
const SPACING: Duration = Duration::from_millis(20);
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_PATIENCE: Duration = Duration::from_secs(30);

/// Programs disagree on the letter case of these.
const ADDRESS_VARIABLES: &[&str] =
    &["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];

pub(super) struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    serving: AbortOnDropHandle<()>,
}

struct Shared {
    lists: watch::Sender<Lists>,
    refusals: broadcast::Sender<Refusal>,
    notices: Notices,
}

#[derive(Default)]
struct Lists {
    of_commands: Domains,
    /// What a call since the latest command has left of that.
    narrowed: Option<Domains>,
    by_pass: HashMap<String, (Domains, Holder)>,
}

/// Who a list is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holder {
    Command,
    Tool,
    Resident,
}

/// One call's use of the proxy. Dropping it ends the connections made with its password.
pub(super) struct Pass {
    pub env: Vec<(String, String)>,
    password: Option<String>,
    refusals: broadcast::Receiver<Refusal>,
    shared: Arc<Shared>,
}

impl Proxy {
    pub(super) fn start(listener: std::net::TcpListener, notices: Notices) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let (lists, refusals) = (watch::Sender::default(), broadcast::Sender::new(8));
        let shared = Arc::new(Shared { lists, refusals, notices });
        let serving = tokio::spawn(serve(TcpListener::from_std(listener)?, shared.clone()));
        Ok(Self { port, shared, serving: AbortOnDropHandle::new(serving) })
    }

    pub(super) fn stop(&self) {
        self.serving.abort();
    }

    /// Holds what commands have left running to those of its hosts that are among `domains`.
    pub(super) fn narrow(&self, domains: &Domains) {
        self.shared.lists.send_modify(|lists| lists.narrowed = Some(domains.clone()));
    }

    /// Lets a call reach these hosts.
    pub(super) fn admit(&self, domains: Domains, holder: Holder) -> Pass {
        // The job's own servers are reached directly, unless the job means the machine's.
        let is_own = |name: &&str| Host::parse(name).is_ok_and(|host| !domains.names(&host));
        let own = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"].into_iter().filter(is_own);
        let own = own.map(|name| name.trim_matches(['[', ']'])).collect::<Vec<_>>().join(",");

        let password = (holder != Holder::Command).then(|| {
            // The standard hasher is keyed from the system's randomness.
            let key = RandomState::new();
            format!("{:016x}{:016x}", key.hash_one(0), key.hash_one(1))
        });
        self.shared.lists.send_modify(|lists| match &password {
            Some(password) => _ = lists.by_pass.insert(password.clone(), (domains, holder)),
            None => (lists.of_commands, lists.narrowed) = (domains, None),
        });
        let login = password.as_ref().map(|it| format!("flyball:{it}@")).unwrap_or_default();
        let address = format!("http://{login}127.0.0.1:{}", self.port);
        let env = ADDRESS_VARIABLES.iter().map(|name| (*name, address.as_str()));
        let env =
            env.chain([("no_proxy", &*own), ("NO_PROXY", &*own), ("NODE_USE_ENV_PROXY", "1")]);
        Pass {
            env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            password,
            refusals: self.shared.refusals.subscribe(),
            shared: self.shared.clone(),
        }
    }
}

impl Pass {
    /// The latest of the refusals since this pass was given.
    pub(super) fn refusals(&mut self) -> Vec<Refusal> {
        (0..self.refusals.len().min(16) + 1).filter_map(|_| self.refusals.try_recv().ok()).collect()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if let Some(password) = &self.password {
            self.shared.lists.send_modify(|lists| _ = lists.by_pass.remove(password));
        }
    }
}

impl Lists {
    /// What an open connection is held to.
    fn standing(&self, request: &Request) -> Domains {
        match (&request.pass, &self.narrowed) {
            (Some(pass), _) => self.by_pass.get(pass).map(|it| it.0.clone()).unwrap_or_default(),
            (None, Some(narrowed)) => self.of_commands.intersection(narrowed),
            (None, None) => self.of_commands.clone(),
        }
    }

    /// What a new one is held to. A tool must not gain by leaving out its password.
    fn opening(&self, request: &Request) -> Domains {
        let tools =
            self.by_pass.values().filter(|it| it.1 == Holder::Tool && request.pass.is_none());
        tools.fold(self.standing(request), |list, tool| list.intersection(&tool.0))
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    let mut due = Instant::now();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => {
                    connections.spawn(relay(client, shared.clone()));
                    due = due.max(Instant::now()) + SPACING;
                    if due > Instant::now() + SPACING * BURST {
                        sleep(SPACING).await;
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "the proxy cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            },
            // A broken connection is between its two ends, which both see it.
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn relay(mut client: TcpStream, shared: Arc<Shared>) -> io::Result<()> {
    let request = match timeout(HEAD_PATIENCE, read_request(&mut client)).await?? {
        Ok(request) => request,
        Err(fault) => return answer(client, "400 Bad Request", fault).await,
    };
    let mut lists = shared.lists.subscribe();
    let domains = lists.borrow().opening(&request);
    let admitted = net::admit(&domains, &request.host, request.port).await;
    let port = request.port;
    Notice::of_connection(request.host.to_string(), port, &admitted).for_each(&*shared.notices);

    let mut server = match admitted {
        Ok(admitted) => match admitted.connect().await {
            Ok(server) => server,
            Err(error) => {
                let fault = format!("cannot connect to `{}`: {error}", request.host);
                return answer(client, "502 Bad Gateway", &fault).await;
            }
        },
        Err(NotAdmitted::Refused(refusal)) => {
            // With no call in flight, there is no result to put it in.
            _ = shared.refusals.send(refusal.clone());
            return answer(client, "403 Forbidden", &refusal.to_string()).await;
        }
        Err(error) => return answer(client, "502 Bad Gateway", &error.to_string()).await,
    };
    let address = server.peer_addr()?;
    let is_withdrawn = |lists: &Lists| {
        let domains = lists.standing(&request);
        domains.check_host(&request.host, port).and(domains.check_address(address)).is_err()
    };
    let exchange = async {
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        if request.tunnel {
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
        }
        server.write_all(&request.opening).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    };
    tokio::select! {
        biased;
        _ = lists.wait_for(is_withdrawn) => Ok(()),
        ended = exchange => ended,
    }
}

async fn read_request(client: &mut TcpStream) -> io::Result<Result<Request, &'static str>> {
    let mut bytes = Vec::with_capacity(4096);
    loop {
        if client.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match request::parse(&bytes).transpose() {
            Some(outcome) => return Ok(outcome),
            None if bytes.len() > MAX_HEAD_BYTES => return Ok(Err("its head is over 64 KiB")),
            None => {}
        }
    }
}

async fn answer(mut client: TcpStream, status: &str, reason: &str) -> io::Result<()> {
    let body = format!("Flyball's sandbox: {reason}\n");
    let headers = "Content-Type: text/plain; charset=utf-8\r\nConnection: close";
    let length = body.len();
    let reply = format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}");
    client.write_all(reply.as_bytes()).await?;
    client.shutdown().await?;
    // Closing with a request's body unread would reset the connection and lose the answer.
    let mut sink = tokio::io::sink();
    timeout(Duration::from_secs(1), tokio::io::copy(&mut client, &mut sink)).await?.map(drop)
}
