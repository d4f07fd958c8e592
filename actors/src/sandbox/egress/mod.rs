//! The one way to a host that a job names: the proxy and the web tools both go through here.
//!
//! A name is resolved once, and the connection goes to an address that was checked, so a name server
//! cannot give one answer to the check and another to the connection. Where the machine has a proxy of
//! its own, that is given the name after the same checks.

mod upstream;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use flyball_policies::network::{Domains, NetworkRefusal};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use url::Host;

pub use self::upstream::{BadProxy, Scheme, Upstream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// How long to look up a name that the machine's proxy resolves anyway. Behind a proxy, DNS may never answer.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);

/// How long one address has to itself before the next is tried as well (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// A host that the rules allow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admitted {
    /// The entry of `allowed_domains` that allows it.
    pub rule: String,
    /// The only addresses at which it may be reached. Without `upstream` there is at least one.
    pub addresses: Vec<SocketAddr>,
    /// The machine's proxy, if the connection must go through that.
    pub upstream: Option<Upstream>,
}

/// Why a host was not admitted.
#[derive(Debug, thiserror::Error)]
pub enum NotAdmitted {
    /// The rules do not allow the host.
    #[error(transparent)]
    Refused(#[from] NetworkRefusal),
    /// The rules allow the name, but it has no address, or the machine's proxy variable cannot be used.
    #[error("cannot resolve `{host}`: {cause}")]
    Unresolved {
        /// The host's name.
        host: String,
        /// The entry of `allowed_domains` that allows the name.
        rule: String,
        /// What went wrong.
        cause: io::Error,
    },
}

/// Checks a host, and finds the way to it that the rules and the machine's proxy variables allow.
pub async fn admit(
    domains: &Domains,
    scheme: Scheme,
    host: &Host<impl AsRef<str>>,
    port: u16,
) -> Result<Admitted, NotAdmitted> {
    let rule = domains.check_host(host, port)?.to_string();
    let unresolved =
        |cause| NotAdmitted::Unresolved { host: host.to_string(), rule: rule.clone(), cause };
    let upstream =
        Upstream::find(scheme, host, port).map_err(io::Error::other).map_err(unresolved)?;
    let mut addresses = match (host, &upstream) {
        (Host::Ipv4(ip), _) => vec![(*ip, port).into()],
        (Host::Ipv6(ip), _) => vec![(*ip, port).into()],
        (Host::Domain(name), None) => {
            resolve(name.as_ref(), port, CONNECT_TIMEOUT).await.map_err(unresolved)?
        }
        (Host::Domain(name), Some(_)) => match resolve(name.as_ref(), port, BRIEF_TIMEOUT).await {
            Ok(addresses) => addresses,
            // On many networks with a proxy, only the proxy can resolve public names.
            Err(_) => domains.check_unresolved(name.as_ref(), port).map(|()| Vec::new())?,
        },
    };
    let mut refusal = None;
    addresses.retain(|it| domains.check_address(*it).map_err(|why| refusal = Some(why)).is_ok());
    match refusal {
        // The machine's proxy could choose any of the addresses.
        Some(refusal) if addresses.is_empty() || upstream.is_some() => Err(refusal.into()),
        _ => Ok(Admitted { rule, addresses, upstream }),
    }
}

async fn resolve(name: &str, port: u16, patience: Duration) -> io::Result<Vec<SocketAddr>> {
    let found: Vec<_> = timeout(patience, lookup_host((name, port))).await??.collect();
    if found.is_empty() { Err(io::ErrorKind::NotFound.into()) } else { Ok(found) }
}

impl Admitted {
    /// Connects directly, to whichever of the addresses answers first.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let attempt = |(turn, address): (u32, SocketAddr)| async move {
            sleep(HEAD_START * turn).await;
            timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await?
        };
        let mut attempts: FuturesUnordered<_> =
            (0..8).zip(self.addresses.iter().copied()).map(attempt).collect();
        let mut outcome = Err(io::ErrorKind::NotFound.into());
        while let Some(next) = attempts.next().await {
            outcome = next;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}
