//! The one way to a host that a job names: the proxy and the web tools both go through here.
//!
//! A name is resolved once, and the connection goes to an address that was checked, so a name server
//! cannot give one answer to the check and another to the connection.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use flyball_policies::network::{Domains, Refusal};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use url::Host;

const PATIENCE: Duration = Duration::from_secs(15);

/// How long one address has to itself before the next is tried as well (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// A host that the rules allow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admitted {
    /// The entry of `allowed_domains` that allows it.
    pub rule: String,
    /// The only addresses at which it may be reached. There is at least one.
    pub addresses: Vec<SocketAddr>,
}

/// Why a host was not admitted.
#[derive(Debug, thiserror::Error)]
pub enum NotAdmitted {
    /// The rules do not allow it.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The rules allow its name, which has no address.
    #[error("cannot resolve `{host}`: {cause}")]
    Unresolved {
        /// The name.
        host: String,
        /// The entry that allows it.
        rule: String,
        /// What the resolver said.
        cause: io::Error,
    },
}

/// Checks a host, resolves it, and keeps the addresses that the rules allow.
///
/// Use [`Admitted::connect`], or hold an HTTP client to [`Admitted::addresses`].
pub async fn admit(
    domains: &Domains,
    host: &Host<impl AsRef<str>>,
    port: u16,
) -> Result<Admitted, NotAdmitted> {
    let rule = domains.check_host(host, port)?.to_string();
    let mut addresses = match host {
        Host::Ipv4(ip) => vec![(*ip, port).into()],
        Host::Ipv6(ip) => vec![(*ip, port).into()],
        Host::Domain(name) => resolve(name.as_ref(), port).await.map_err(|cause| {
            NotAdmitted::Unresolved { host: name.as_ref().to_owned(), rule: rule.clone(), cause }
        })?,
    };
    let mut refusal = None;
    addresses.retain(|it| domains.check_address(*it).map_err(|why| refusal = Some(why)).is_ok());
    match refusal {
        Some(refusal) if addresses.is_empty() => Err(refusal.into()),
        _ => Ok(Admitted { rule, addresses }),
    }
}

async fn resolve(name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let found: Vec<_> = timeout(PATIENCE, lookup_host((name, port))).await??.collect();
    if found.is_empty() { Err(io::ErrorKind::NotFound.into()) } else { Ok(found) }
}

impl Admitted {
    /// Connects to whichever of the addresses answers first.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let attempt = |(turn, address): (u32, SocketAddr)| async move {
            sleep(HEAD_START * turn).await;
            timeout(PATIENCE, TcpStream::connect(address)).await?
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
