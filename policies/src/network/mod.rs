//! Decides which hosts a job may reach, and at which addresses. It must not resolve a name: the caller does.
//!
//! A connection passes two checks: [`Domains::check_host`] before its name is resolved, so that a
//! refused name never reaches a name server, and [`Domains::check_address`] on each result.

#[cfg(test)]
mod tests;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::Host;

/// Top-level domains that private networks use, and under which no public host lies.
const PRIVATE_TOP_LEVELS: &[&str] =
    &["arpa", "corp", "home", "internal", "intranet", "lan", "local", "localdomain", "svc"];

/// One entry of `allowed_domains`: a name, `*.name`, `*` or an address, with any port or one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Domain {
    hosts: HostPattern,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum HostPattern {
    Public,
    /// Names below this one, at any depth, but not this name itself.
    Below(String),
    Name(String),
    Address(IpAddr),
}

/// An entry that names no host.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{0}` is not a host; write it like `example.com`, `*.example.com` or `127.0.0.2:8080`, \
     with no scheme or path"
)]
pub struct BadDomain(String);

/// Why a connection may not be made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum NetworkRefusal {
    /// No entry matches this host and port.
    #[error(
        "`{0}` is not among the allowed domains; the job can add it to `sandbox.allowed_domains`"
    )]
    NotListed(String),
    /// The host is, or resolves to, an address that is not on the public internet.
    #[error(
        "`{0}` is a loopback, private or link-local address; the job can add that exact address \
         to `sandbox.allowed_domains`"
    )]
    NotPublic(SocketAddr),
}

impl NetworkRefusal {
    /// The name of the deciding rule.
    pub fn rule(&self) -> &'static str {
        match self {
            Self::NotListed(_) => "domain_not_listed",
            Self::NotPublic(_) => "address_not_public",
        }
    }
}

/// The hosts that may be reached. The default allows none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Domains(Vec<Domain>);

impl Domains {
    /// Reads a list of entries.
    pub fn parse(entries: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, BadDomain> {
        entries.into_iter().map(|entry| entry.as_ref().parse()).collect::<Result<_, _>>().map(Self)
    }

    /// Whether nothing may be reached.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The entry that allows this host and port.
    pub fn check_host(
        &self,
        host: &Host<impl AsRef<str>>,
        port: u16,
    ) -> Result<&Domain, NetworkRefusal> {
        let wanted = Domain { hosts: HostPattern::of(host), port: Some(port) };
        let found = self.0.iter().find(|entry| entry.covers(&wanted));
        found.ok_or_else(|| match wanted.hosts {
            HostPattern::Address(ip) if !is_public(ip) => {
                NetworkRefusal::NotPublic(SocketAddr::new(ip, port))
            }
            _ => NetworkRefusal::NotListed(wanted.to_string()),
        })
    }

    /// Decides an address to which an allowed name resolved.
    pub fn check_address(&self, address: SocketAddr) -> Result<(), NetworkRefusal> {
        let ip = address.ip().to_canonical();
        let wanted = Domain { hosts: HostPattern::Address(ip), port: Some(address.port()) };
        if is_public(ip) || self.0.iter().any(|entry| entry.covers(&wanted)) {
            return Ok(());
        }
        Err(NetworkRefusal::NotPublic(SocketAddr::new(ip, address.port())))
    }

    /// Whether an entry names this very host, on whatever port.
    pub fn names(&self, host: &Host<impl AsRef<str>>) -> bool {
        let hosts = HostPattern::of(host);
        self.0.iter().any(|entry| entry.hosts == hosts)
    }

    /// Whether an entry is a loopback address.
    pub fn names_loopback(&self) -> bool {
        self.0
            .iter()
            .any(|entry| matches!(entry.hosts, HostPattern::Address(ip) if ip.is_loopback()))
    }

    /// The ports of `127.0.0.1` that entries name.
    pub fn loopback_ports(&self) -> Vec<u16> {
        let own = HostPattern::Address(std::net::Ipv4Addr::LOCALHOST.into());
        let ports = self.0.iter().filter(|it| it.hosts == own).filter_map(|it| it.port);
        Vec::from_iter(std::collections::BTreeSet::from_iter(ports))
    }

    /// Decides an allowed name whose address only the machine's proxy will see.
    ///
    /// `*` stands for public hosts, so it does not cover a name that can only be a private one.
    pub fn check_unresolved(&self, name: &str, port: u16) -> Result<(), NetworkRefusal> {
        let name = name.trim_end_matches('.').to_ascii_lowercase();
        let may_be_public =
            name.rsplit_once('.').is_some_and(|(_, top)| !PRIVATE_TOP_LEVELS.contains(&top));
        let wanted = Domain { hosts: HostPattern::Name(name), port: Some(port) };
        let mut entries =
            self.0.iter().filter(|it| may_be_public || it.hosts != HostPattern::Public);
        let is_covered = entries.any(|entry| entry.covers(&wanted));
        if is_covered { Ok(()) } else { Err(NetworkRefusal::NotListed(wanted.to_string())) }
    }

    /// Whether all that `entry` allows is allowed here.
    pub fn covers(&self, entry: &Domain) -> bool {
        self.0.iter().any(|it| it.covers(entry))
    }

    /// What either list allows.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat())
    }

    /// Whether `other` allows all that this list does.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|it| other.covers(it))
    }

    /// What both lists allow, such as a job's and a manifest's.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.iter().flat_map(|a| other.0.iter().filter_map(|b| a.meet(b))).collect())
    }
}

impl Domain {
    fn covers(&self, other: &Self) -> bool {
        self.hosts.covers(&other.hosts) && (self.port.is_none() || self.port == other.port)
    }

    fn meet(&self, other: &Self) -> Option<Self> {
        let (narrow, wide) =
            if self.hosts.covers(&other.hosts) { (other, self) } else { (self, other) };
        let both = Self { hosts: narrow.hosts.clone(), port: narrow.port.or(wide.port) };
        wide.covers(&both).then_some(both)
    }
}

impl HostPattern {
    fn of(host: &Host<impl AsRef<str>>) -> Self {
        match host {
            Host::Domain(name) => {
                let name = name.as_ref();
                Self::Name(name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase())
            }
            Host::Ipv4(ip) => Self::Address(IpAddr::V4(*ip)),
            Host::Ipv6(ip) => Self::Address(ip.to_canonical()),
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self == other => true,
            (Self::Public, Self::Address(ip)) => is_public(*ip),
            (Self::Public, _) => true,
            (Self::Below(parent), Self::Name(name) | Self::Below(name)) => {
                name.strip_suffix(parent).is_some_and(|start| start.ends_with('.'))
            }
            _ => false,
        }
    }
}

impl FromStr for Domain {
    type Err = BadDomain;

    fn from_str(entry: &str) -> Result<Self, BadDomain> {
        let bad = || BadDomain(entry.to_owned());
        let text = entry.trim();
        if let Ok(ip) = text.parse::<IpAddr>() {
            return Ok(Self { hosts: HostPattern::Address(ip.to_canonical()), port: None });
        }
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| bad())?)),
            None => (text, None),
        };
        if host == "*" {
            return Ok(Self { hosts: HostPattern::Public, port });
        }
        let parent = host.strip_prefix("*.");
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        let hosts = match HostPattern::of(&Host::parse(parent.unwrap_or(host)).map_err(|_| bad())?)
        {
            HostPattern::Name(name) if !name.split('.').all(is_label) => return Err(bad()),
            HostPattern::Name(name) if parent.is_some() => HostPattern::Below(name),
            _ if parent.is_some() => return Err(bad()),
            hosts => hosts,
        };
        Ok(Self { hosts, port })
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            HostPattern::Public => f.write_str("*"),
            HostPattern::Below(parent) => write!(f, "*.{parent}"),
            HostPattern::Name(name) => f.write_str(name),
            HostPattern::Address(IpAddr::V4(ip)) => write!(f, "{ip}"),
            HostPattern::Address(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl TryFrom<String> for Domain {
    type Error = BadDomain;

    fn try_from(entry: String) -> Result<Self, BadDomain> {
        entry.parse()
    }
}

impl From<Domain> for String {
    fn from(domain: Domain) -> Self {
        domain.to_string()
    }
}

/// Whether an address is on the public internet, going by IANA's special-purpose registries.
pub fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => is_public_v4(ip),
        IpAddr::V6(ip) => is_public_v6(ip),
    }
}

fn is_public_v4(ip: Ipv4Addr) -> bool {
    let special = matches!(
        ip.octets(),
        [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [192, 88, 99, _] | [198, 18 | 19, ..]
        // Azure serves a machine's own settings from this address, in an otherwise public range.
        | [168, 63, 129, 16]
    );
    !(special || ip.is_loopback() || ip.is_private() || ip.is_link_local() || ip.is_documentation())
}

fn is_public_v6(ip: Ipv6Addr) -> bool {
    let carried = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match ip.segments() {
        // NAT64 and 6to4 deliver to the IPv4 address that they carry.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(carried(high, low))
        }
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}
