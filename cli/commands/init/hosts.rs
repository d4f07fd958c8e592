//! The hosts that a job's package managers download from.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use url::{Host, Url};

/// How long resolving the names of all registries and mirrors may take.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
/// The most hosts that are taken from a repository's files.
const MAX_NAMED: usize = 40;

/// GitHub sends archives and the files of releases from other hosts than its own.
#[rustfmt::skip]
const GITHUB: &[&str] =
    &["codeload.github.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com"];

/// Gives the addresses of a name and port.
pub(super) type Lookup = fn(&(String, u16)) -> io::Result<Vec<SocketAddr>>;

/// Asks the machine's resolver.
pub(super) const SYSTEM_LOOKUP: Lookup = |place| Ok(place.to_socket_addrs()?.collect());

/// Who named a host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HostSource {
    /// The user's own settings, which may name a mirror on the local network.
    User,
    /// A file of the repository, which must not open the user's machine or network to the job.
    Repository,
}

#[derive(Default)]
pub(super) struct RegistryHosts {
    /// The hosts, in the form that `sandbox.allowed_domains` takes.
    entries: BTreeSet<String>,
    /// The entries that are public registries or the user's own.
    trusted: BTreeSet<String>,
    /// The names and ports of the user's mirrors.
    mirrors: BTreeSet<(String, u16)>,
    /// The names and ports of the public registries.
    registries: BTreeSet<(String, u16)>,
    /// How many entries the repository's files have added.
    named: usize,
    left_out: BTreeSet<String>,
}

/// The hosts of a job.
pub(super) struct HostLists {
    /// The entries for `sandbox.allowed_domains`.
    pub(super) allowed: Vec<String>,
    /// The entries for `policy.trusted_domains`. The repository's author must not choose those.
    pub(super) trusted: Vec<String>,
}

impl RegistryHosts {
    pub(super) fn add_public(&mut self, names: &[&str]) {
        self.add_registries(names, true);
    }

    fn add_registries(&mut self, names: &[&str], is_trusted: bool) {
        for name in names {
            self.registries.insert(((*name).to_owned(), 443));
            self.add_entry((*name).to_owned(), is_trusted);
        }
    }

    fn add_entry(&mut self, entry: String, is_trusted: bool) {
        if entry == "github.com" {
            self.add_registries(GITHUB, is_trusted);
        }
        self.trusted.extend(is_trusted.then(|| entry.clone()));
        self.entries.insert(entry);
    }

    /// Adds the host of each web address in `text`. Logins and paths are dropped.
    pub(super) fn add_urls(&mut self, text: &str, source: HostSource) {
        for word in text.split(|it: char| it.is_whitespace() || "\"'<>,|()".contains(it)) {
            let start = ["https://", "http://"].iter().filter_map(|it| word.find(it)).min();
            if let Some(url) = start.and_then(|start| Url::parse(&word[start..]).ok()) {
                self.add_url(&url, source);
            }
        }
    }

    fn add_url(&mut self, url: &Url, source: HostSource) {
        let (Some(host), Some(port)) = (url.host(), url.port_or_known_default()) else { return };
        let is_name = |name: &str| {
            let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
            name.split('.').all(|label| !label.is_empty() && label.chars().all(is_plain))
        };
        let entry = match (&host, url.port()) {
            // The address has a variable or a wildcard in the place of its host.
            (Host::Domain(name), _) if !is_name(name) => return,
            (Host::Domain(name), None) => (*name).to_owned(),
            _ => format!("{host}:{port}"),
        };
        match (source, host) {
            (HostSource::User, Host::Domain(name)) => _ = self.mirrors.insert((name.into(), port)),
            (HostSource::User, _) => {}
            _ if self.entries.contains(&entry) => return,
            (HostSource::Repository, Host::Domain(name))
                if name != "localhost" && self.named < MAX_NAMED =>
            {
                self.named += 1;
            }
            (HostSource::Repository, _) => {
                self.left_out.insert(entry);
                return;
            }
        }
        self.add_entry(entry, source == HostSource::User);
    }

    /// Adds the private addresses of mirrors and registries, which a job reaches only if it lists
    /// them. Some networks answer for a public registry with the address of their own cache. Names
    /// from the repository are not looked up, since their owner chooses where they lead.
    fn add_private_addresses(&mut self, lookup: Lookup) {
        let (sender, receiver) = mpsc::channel();
        for place in self.mirrors.union(&self.registries).cloned() {
            let sender = sender.clone();
            // The resolver has no timeout of its own, so it runs in a thread. The send fails harmlessly once our
            // timeout has passed.
            thread::spawn(move || _ = sender.send((lookup(&place), place)));
        }
        drop(sender);
        let deadline = Instant::now() + LOOKUP_TIMEOUT;
        let time_left = || deadline.saturating_duration_since(Instant::now());
        while let Ok((found, place)) = receiver.recv_timeout(time_left()) {
            let Ok(addresses) = found else { continue };
            let is_mirror = self.mirrors.remove(&place);
            // A public name that resolves to this machine has been blocked on purpose, so its address is not
            // added.
            let is_needed =
                |it: &&SocketAddr| is_private(it) || (is_mirror && it.ip().is_loopback());
            for address in addresses.iter().filter(is_needed) {
                self.add_entry(address.to_string(), true);
            }
        }
    }

    /// Gives the job's hosts. What the user should know is added to `notes`.
    pub(super) fn finish(
        mut self,
        lookup: Option<Lookup>,
        notes: &mut BTreeSet<String>,
    ) -> HostLists {
        if let Some(lookup) = lookup {
            self.add_private_addresses(lookup);
        }
        notes.extend(self.mirrors.iter().map(|(name, _)| {
            format!(
                "The name of the mirror {name} was not resolved. If its address is a private one, \
                 add that to `allowed_domains` and `trusted_domains`."
            )
        }));
        let left_out = Vec::from_iter(self.left_out.difference(&self.entries).take(10).cloned());
        if !left_out.is_empty() {
            notes.insert(format!(
                "The repository's files also name {}. Add to `allowed_domains` and \
                 `trusted_domains` those that you trust.",
                left_out.join(", ")
            ));
        }
        let named = Vec::from_iter(self.entries.difference(&self.trusted).cloned());
        if !named.is_empty() {
            notes.insert(format!(
                "Only the repository's files name {}. Once the job has read untrusted text, its \
                 commands reach those only if you add them to `trusted_domains`.",
                named.join(", ")
            ));
        }
        HostLists { allowed: Vec::from_iter(self.entries), trusted: Vec::from_iter(self.trusted) }
    }
}

/// Whether an address is in a range that local networks and VPNs use. Link-local addresses are left out, since
/// no mirror has one.
fn is_private(address: &SocketAddr) -> bool {
    match address.ip() {
        IpAddr::V4(ip) => {
            let is_reserved = matches!(ip.octets(), [100, 64..128, ..] | [198, 18 | 19, ..]);
            ip.is_private() || ip.is_documentation() || is_reserved
        }
        IpAddr::V6(ip) => ip.is_unique_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_listed_for_registries_and_mirrors_but_not_for_the_repositorys_names() {
        let lookup: Lookup = |(name, port)| {
            let ip = match name.as_str() {
                "cached.test" => [10, 0, 0, 1],
                "blocked.test" | "own.test" => [127, 0, 0, 1],
                "public.test" => [1, 2, 3, 4],
                "link.test" => [169, 254, 0, 1],
                "theirs.test" => [10, 0, 0, 2],
                _ => return Err(io::ErrorKind::NotFound.into()),
            };
            Ok(vec![(ip, *port).into()])
        };
        let (mut hosts, mut notes) = (RegistryHosts::default(), BTreeSet::new());
        hosts.add_public(&["cached.test", "blocked.test", "public.test"]);
        hosts.add_urls("http://own.test:81 https://link.test https://gone.test", HostSource::User);
        hosts.add_urls("https://theirs.test", HostSource::Repository);
        let mut entries = hosts.finish(Some(lookup), &mut notes).trusted;
        entries.retain(|entry| !entry.contains(".test"));
        assert_eq!(entries, ["10.0.0.1:443", "127.0.0.1:81"]);
        notes.retain(|note| note.contains("not resolved"));
        assert!(notes.len() == 1 && notes.iter().all(|it| it.contains("gone.test")), "{notes:?}");
    }
}
