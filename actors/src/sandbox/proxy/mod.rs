//! A worker's only way out: an HTTP proxy that runs in the runtime and listens on the job's loopback.
//!
//! Commands and their background processes share one list of hosts, that of the latest command. A
//! tool or a long-lived program has a list of its own, chosen by a password in its proxy address.

mod body;
mod request;
mod variables;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use flyball_policies::network::{Domains, NetworkRefusal};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::body::BodyFraming;
use self::request::ProxyRequest;
use super::egress::{NotAdmitted, Scheme};
use super::{Notices, egress};
use crate::record::notice::Notice;

/// The most open connections; further ones wait to be accepted. Each costs the runtime two descriptors.
const MAX_CONNECTIONS: usize = 128;
/// Each connection is audited, so after a burst they are spaced, lest a loop flood the journal.
const BURST: u32 = 2000;
const SPACING: Duration = Duration::from_millis(20);
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Proxy {
    port: u16,
    shared: Arc<ProxyState>,
    serving: Vec<AbortOnDropHandle<()>>,
}

struct ProxyState {
    lists: watch::Sender<DomainLists>,
    refusals: broadcast::Sender<NetworkRefusal>,
    notices: Notices,
}

#[derive(Default)]
struct DomainLists {
    of_commands: Domains,
    /// The hosts to which a later call has limited the commands' list.
    narrowed: Option<Domains>,
    by_pass: HashMap<String, (Domains, PassHolder)>,
}

/// The kind of program that a list of hosts is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PassHolder {
    Command,
    Tool,
    Daemon,
}

/// One call's use of the proxy. Dropping it ends the connections made with its password.
pub(super) struct ProxyPass {
    pub env: Vec<(String, String)>,
    password: Option<String>,
    refusals: broadcast::Receiver<NetworkRefusal>,
    shared: Arc<ProxyState>,
}

impl Proxy {
    /// Each of the `forwarded` listeners leads to that port of the machine, for programs that cannot use a proxy.
    pub(super) fn start(
        listener: std::net::TcpListener,
        forwarded: Vec<(u16, std::net::TcpListener)>,
        notices: Notices,
    ) -> io::Result<Self> {
        let port = listener.local_addr()?.port();
        let (lists, refusals) = (watch::Sender::default(), broadcast::Sender::new(8));
        let shared = Arc::new(ProxyState { lists, refusals, notices });
        let all =
            forwarded.into_iter().map(|(port, it)| (Some(port), it)).chain([(None, listener)]);
        let serving = all.map(|(to, listener)| {
            listener.set_nonblocking(true)?;
            let serving = serve(TcpListener::from_std(listener)?, to, shared.clone());
            Ok(AbortOnDropHandle::new(tokio::spawn(serving)))
        });
        Ok(Self { port, serving: serving.collect::<io::Result<_>>()?, shared })
    }

    pub(super) fn stop(&self) {
        self.serving.iter().for_each(AbortOnDropHandle::abort);
    }

    /// Holds what commands have left running to those of its hosts that are among `domains`.
    pub(super) fn narrow(&self, domains: &Domains) {
        self.shared.lists.send_modify(|lists| lists.narrowed = Some(domains.clone()));
    }

    /// Lets a call reach these hosts.
    pub(super) fn admit(&self, domains: Domains, holder: PassHolder) -> io::Result<ProxyPass> {
        let password = (holder != PassHolder::Command).then(new_password).transpose()?;
        let env = variables::variables(self.port, password.as_deref(), &domains);
        self.shared.lists.send_modify(|lists| match &password {
            Some(password) => _ = lists.by_pass.insert(password.clone(), (domains, holder)),
            None => (lists.of_commands, lists.narrowed) = (domains, None),
        });
        Ok(ProxyPass {
            env,
            password,
            refusals: self.shared.refusals.subscribe(),
            shared: self.shared.clone(),
        })
    }
}

/// Returns 128 bits from the kernel, so that one call cannot guess the password of another.
fn new_password() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(hex::encode(bytes))
}

impl ProxyPass {
    /// The latest of the refusals since this pass was given.
    pub(super) fn refusals(&mut self) -> Vec<NetworkRefusal> {
        (0..self.refusals.len().min(16) + 1).filter_map(|_| self.refusals.try_recv().ok()).collect()
    }
}

impl Drop for ProxyPass {
    fn drop(&mut self) {
        if let Some(password) = &self.password {
            self.shared.lists.send_modify(|lists| _ = lists.by_pass.remove(password));
        }
    }
}

impl DomainLists {
    /// The hosts that an open connection may go on using.
    fn standing(&self, request: &ProxyRequest) -> Domains {
        match (&request.pass, &self.narrowed) {
            (Some(pass), _) => self.by_pass.get(pass).map(|it| it.0.clone()).unwrap_or_default(),
            (None, Some(narrowed)) => self.of_commands.intersection(narrowed),
            (None, None) => self.of_commands.clone(),
        }
    }

    /// The hosts that a new connection may reach. A tool must not gain any by leaving out its password.
    fn opening(&self, request: &ProxyRequest) -> Domains {
        let tools =
            self.by_pass.values().filter(|it| it.1 == PassHolder::Tool && request.pass.is_none());
        tools.fold(self.standing(request), |list, tool| list.intersection(&tool.0))
    }
}

async fn serve(listener: TcpListener, to: Option<u16>, shared: Arc<ProxyState>) {
    let mut connections = JoinSet::new();
    let mut due = Instant::now();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => {
                    match to {
                        Some(port) => connections.spawn(forward(client, port, shared.clone())),
                        None => connections.spawn(relay(client, shared.clone())),
                    };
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
            // Both ends see a broken connection, so its error needs no report.
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn forward(mut client: TcpStream, port: u16, shared: Arc<ProxyState>) -> io::Result<()> {
    let host = url::Host::<String>::Ipv4(std::net::Ipv4Addr::LOCALHOST);
    let domains = shared.lists.borrow().of_commands.clone();
    let admitted = egress::admit(&domains, Scheme::Https, &host, port).await;
    Notice::of_connection(host.to_string(), port, &admitted).for_each(&*shared.notices);
    let mut server = admitted.map_err(io::Error::other)?.connect().await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

async fn relay(mut client: TcpStream, shared: Arc<ProxyState>) -> io::Result<()> {
    let request = match timeout(HEAD_TIMEOUT, read_request(&mut client)).await?? {
        Ok(request) => request,
        Err(fault) => return answer(client, "400 Bad Request", fault).await,
    };
    let mut lists = shared.lists.subscribe();
    let domains = lists.borrow().opening(&request);
    let scheme = if request.head.is_some() { Scheme::Http } else { Scheme::Https };
    let admitted = egress::admit(&domains, scheme, &request.host, request.port).await;
    let port = request.port;
    Notice::of_connection(request.host.to_string(), port, &admitted).for_each(&*shared.notices);

    let admitted = match admitted {
        Ok(admitted) => admitted,
        Err(NotAdmitted::Refused(refusal)) => {
            // With no call in flight, there is no result to put it in.
            _ = shared.refusals.send(refusal.clone());
            return answer(client, "403 Forbidden", &refusal.to_string()).await;
        }
        Err(error) => return answer(client, "502 Bad Gateway", &error.to_string()).await,
    };
    let body = match (&admitted.upstream, &request.head) {
        (Some(_), Some(head)) => match head.body_for_upstream() {
            Ok(body) => Some(body),
            Err(fault) => return answer(client, "400 Bad Request", fault).await,
        },
        _ => None,
    };
    let connected = match &admitted.upstream {
        None => admitted.connect().await,
        Some(upstream) if request.head.is_some() => upstream.connect().await,
        Some(upstream) => upstream.tunnel(&request.host, port).await,
    };
    let mut server = match connected {
        Ok(server) => server,
        Err(error) => {
            let fault = format!("cannot connect to `{}`: {error}", request.host);
            return answer(client, "502 Bad Gateway", &fault).await;
        }
    };
    let addresses = match admitted.upstream {
        Some(_) => admitted.addresses,
        None => vec![server.peer_addr()?],
    };
    let is_withdrawn = |lists: &DomainLists| {
        let domains = lists.standing(&request);
        domains.check_host(&request.host, port).is_err()
            || addresses.iter().any(|address| domains.check_address(*address).is_err())
    };
    let exchange = async {
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        match &request.head {
            Some(head) => server.write_all(&head.bytes(admitted.upstream.as_ref())).await?,
            None => client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?,
        }
        if let Some(body) = body {
            return exchange_once(body, &request.rest, &mut client, &mut server).await;
        }
        server.write_all(&request.rest).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    };
    tokio::select! {
        biased;
        _ = lists.wait_for(is_withdrawn) => Ok(()),
        ended = exchange => ended,
    }
}

/// Sends the machine's proxy one body, which begins with `start`, and sends the client the answer.
async fn exchange_once(
    body: BodyFraming,
    start: &[u8],
    client: &mut TcpStream,
    server: &mut TcpStream,
) -> io::Result<()> {
    let ((from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let mut from_client = BufReader::new(start.chain(from_client));
    let asking = async {
        body.copy(&mut from_client, &mut to_server).await?;
        // A client that has closed its side may still wait for the answer, but not for ever.
        tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await?;
        sleep(HEAD_TIMEOUT).await;
        Ok(())
    };
    tokio::select! {
        biased;
        answered = tokio::io::copy(&mut from_server, &mut to_client) => answered.map(drop),
        asked = asking => asked,
    }
}

async fn read_request(client: &mut TcpStream) -> io::Result<Result<ProxyRequest, &'static str>> {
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
