//! Builds Flyball's HTTP clients, and holds the connections that all the jobs of a runtime share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flyball_actors::sandbox::egress::{BadProxy, Scheme, Upstream};
use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Proxy};
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The pools of connections to model servers. Creating this value costs nothing, and clones share
/// the pools.
#[derive(Clone, Debug, Default)]
pub(crate) struct Http {
    /// The clients, indexed by whether the server is reached directly, then by whether it uses TLS.
    clients: Arc<[[OnceLock<Client>; 2]; 2]>,
}

impl Http {
    pub(crate) fn client(&self, url: &Url) -> reqwest::Result<Client> {
        let (direct, tls) = (upstream(url) == Ok(None), url.scheme() == "https");
        let slot = &self.clients[usize::from(direct)][usize::from(tls)];
        if let Some(client) = slot.get() {
            return Ok(client.clone());
        }
        let client = client_builder(url).build()?;
        Ok(slot.get_or_init(|| client).clone())
    }
}

/// Returns a client builder for the server of `url`, which uses the machine's proxy if that
/// applies.
pub(crate) fn client_builder(url: &Url) -> ClientBuilder {
    let builder = direct_client_builder(url);
    match upstream(url) {
        Ok(None) => builder,
        Ok(Some(upstream)) => through(builder, &upstream),
        Err(fault) => failing(builder, fault.to_string()),
    }
}

/// Returns a client builder for the server of `url`, which uses no proxy.
pub(crate) fn direct_client_builder(url: &Url) -> ClientBuilder {
    // This fails only if the program has already installed a crypto provider, which is then used.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    drop(rustls::crypto::ring::default_provider().install_default());
    let builder = Client::builder()
        .user_agent(concat!("flyball/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .no_proxy()
        // A redirect would take the key and the conversation to a place that the job never named.
        .redirect(Policy::none());
    let is_behind_tls = |it: Upstream| it.address.scheme_str() == Some("https");
    let needs_roots =
        url.scheme() == "https" || named_proxy(url).is_ok_and(|it| it.is_some_and(is_behind_tls));
    // Loading the system's root certificates takes longer than all the rest of startup.
    if needs_roots { builder } else { builder.tls_certs_only([]) }
}

/// Sends all of a client's requests through the machine's proxy.
pub(crate) fn through(builder: ClientBuilder, upstream: &Upstream) -> ClientBuilder {
    match (Proxy::all(upstream.address.to_string()), upstream.login.clone()) {
        (Ok(proxy), Some(login)) => builder.proxy(proxy.custom_http_auth(login)),
        (Ok(proxy), None) => builder.proxy(proxy),
        (Err(error), _) => failing(builder, format!("the machine's proxy is unusable: {error}")),
    }
}

/// Makes every request fail with `why`, so that none goes around a proxy that cannot be used.
fn failing(builder: ClientBuilder, why: String) -> ClientBuilder {
    struct Failing(String);
    impl Resolve for Failing {
        fn resolve(&self, _: Name) -> Resolving {
            Box::pin(std::future::ready(Err(self.0.clone().into())))
        }
    }
    // The proxy has a host name so that even a request for an IP address goes to the failing
    // resolver.
    builder.proxy(Proxy::custom(|_| Some("http://proxy.invalid"))).dns_resolver(Failing(why))
}

/// Returns the proxy for a server that the job names. A server on loopback is reached directly.
fn upstream(url: &Url) -> Result<Option<Upstream>, BadProxy> {
    if is_loopback(url) { Ok(None) } else { named_proxy(url) }
}

fn named_proxy(url: &Url) -> Result<Option<Upstream>, BadProxy> {
    let Some((host, port)) = url.host().zip(url.port_or_known_default()) else { return Ok(None) };
    Upstream::find(Scheme::of(url), &host, port)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => {
            name.trim_end_matches('.').rsplit('.').next() == Some("localhost")
        }
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => {
            address.to_canonical().is_loopback() || address.is_unspecified()
        }
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_known_in_each_spelling() {
        let on_loopback = |host| is_loopback(&format!("http://{host}/").parse().unwrap());
        for host in
            ["LocalHost", "a.localhost.", "127.0.0.2", "0.0.0.0", "[::1]", "[::ffff:127.0.0.1]"]
        {
            assert!(on_loopback(host), "{host}");
        }
        for host in ["localhost.example.com", "notlocalhost", "192.0.2.1"] {
            assert!(!on_loopback(host), "{host}");
        }
    }
}
