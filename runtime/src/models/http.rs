//! The connections that all the jobs of a runtime share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Connections to model servers. Making one costs nothing, and clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Http {
    /// By whether the server is on loopback, then by whether it speaks TLS.
    clients: Arc<[[OnceLock<Client>; 2]; 2]>,
}

impl Http {
    pub(super) fn client(&self, url: &Url) -> reqwest::Result<Client> {
        let (loopback, tls) = (is_loopback(url), url.scheme() == "https");
        let slot = &self.clients[usize::from(loopback)][usize::from(tls)];
        if let Some(client) = slot.get() {
            return Ok(client.clone());
        }
        let client = client_builder(url).build()?;
        Ok(slot.get_or_init(|| client).clone())
    }
}

/// The start of any client that is to speak to the server of `url`.
pub(crate) fn client_builder(url: &Url) -> ClientBuilder {
    // This fails only if the program has chosen a provider already, which then serves.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    drop(rustls::crypto::ring::default_provider().install_default());
    let mut builder = Client::builder()
        .user_agent(concat!("flyball/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect would take the key and the conversation to a place that the job never named.
        .redirect(Policy::none());
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() != "https" {
        // Loading the system's roots takes longer than all the rest of a start.
        builder = builder.tls_certs_only([]);
    }
    builder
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
