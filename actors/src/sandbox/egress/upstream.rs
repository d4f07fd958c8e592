//! The machine's own proxy, as `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` give it.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::{Host, Url};

use super::CONNECT_TIMEOUT;

const MAX_ANSWER_BYTES: usize = 16 << 10;

/// A shorter password could be an ordinary word, which must not be redacted everywhere.
const MIN_SECRET_BYTES: usize = 8;

/// Decides which variable names the proxy. A `CONNECT` tunnel counts as `Https`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Plain HTTP.
    Http,
    /// TLS.
    Https,
}

impl Scheme {
    /// The scheme of an `http` or `https` URL.
    pub fn of(url: &Url) -> Self {
        if url.scheme() == "https" { Self::Https } else { Self::Http }
    }
}

/// A proxy through which this machine reaches a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    /// Its address, without the login.
    pub address: Uri,
    /// The value of `Proxy-Authorization`, if the variable holds a login.
    pub login: Option<HeaderValue>,
}

/// A proxy variable that cannot be used. The message leaves out its value, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the variable {0} is not the address of an HTTP proxy, such as `http://proxy.example:3128`; \
     correct it, or name the host in NO_PROXY"
)]
pub struct BadProxy(String);

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Upstream {
    /// The proxy for this host, or `None` if the host is reached directly.
    pub fn find(
        scheme: Scheme,
        host: &Host<impl AsRef<str>>,
        port: u16,
    ) -> Result<Option<Self>, BadProxy> {
        Self::find_in(&|name| std::env::var(name).ok(), scheme, host, port)
    }

    fn find_in(
        variables: Variables,
        scheme: Scheme,
        host: &Host<impl AsRef<str>>,
        port: u16,
    ) -> Result<Option<Self>, BadProxy> {
        let own = if scheme == Scheme::Https { "https_proxy" } else { "http_proxy" };
        let named = variable(variables, own).or_else(|| variable(variables, "all_proxy"));
        let Some((name, address)) = named.filter(|_| !is_localhost(host)) else { return Ok(None) };
        let exempt = variable(variables, "no_proxy").map(|(_, list)| list).unwrap_or_default();
        if is_exempt(&exempt, host, port) {
            return Ok(None);
        }
        Self::parse(&address).map(Some).ok_or(BadProxy(name))
    }

    fn parse(address: &str) -> Option<Self> {
        let scheme = if address.contains("://") { "" } else { "http://" };
        // `Url` escapes what a password may hold and a `Uri` may not.
        let url = Url::parse(&format!("{scheme}{address}")).ok();
        let url = url.filter(|it| matches!(it.scheme(), "http" | "https"))?;
        let matcher = Matcher::builder().all(String::from(url)).build();
        let found = matcher.intercept(&Uri::from_static("http://any/"))?;
        Some(Self { address: found.uri().clone(), login: found.basic_auth().cloned() })
    }

    /// The passwords in the machine's proxy variables, as typed and as sent.
    pub fn secrets() -> Vec<String> {
        let names = ["https_proxy", "http_proxy", "all_proxy"].into_iter();
        let values = names.filter_map(|name| variable(&|it| std::env::var(it).ok(), name));
        let of_value = |(_, address): (String, String)| {
            let login = Self::parse(&address)?.login?;
            let sent = login.to_str().ok()?.strip_prefix("Basic ")?.to_owned();
            let plain = String::from_utf8(STANDARD.decode(&sent).ok()?).ok()?;
            Some([plain.split_once(':')?.1.to_owned(), sent])
        };
        values.filter_map(of_value).flatten().filter(|it| it.len() >= MIN_SECRET_BYTES).collect()
    }

    /// The `Proxy-Authorization` line of a request, or nothing.
    pub(crate) fn login_header(&self) -> Vec<u8> {
        let line = |it: &HeaderValue| [b"Proxy-Authorization: ", it.as_bytes(), b"\r\n"].concat();
        self.login.as_ref().map(line).unwrap_or_default()
    }

    /// Connects to the proxy itself.
    pub(crate) async fn connect(&self) -> io::Result<TcpStream> {
        if self.address.scheme_str() != Some("http") {
            return Err(self.fault("takes TLS, and commands can use only an `http://` proxy"));
        }
        let host = self.address.host().unwrap_or_default().trim_matches(['[', ']']);
        let connecting = TcpStream::connect((host, self.address.port_u16().unwrap_or(80)));
        let connected =
            timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|it| Err(it.into()));
        connected.map_err(|error| self.fault(&format!("cannot be reached: {error}")))
    }

    /// Asks the proxy for a tunnel to a host.
    pub(crate) async fn tunnel(&self, host: &Host, port: u16) -> io::Result<TcpStream> {
        let mut stream = self.connect().await?;
        let start = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n");
        let asking = async {
            stream.write_all(&[start.as_bytes(), &self.login_header(), b"\r\n"].concat()).await?;
            read_status(&mut stream).await
        };
        // The proxy has to resolve the name and connect before it answers.
        match timeout(CONNECT_TIMEOUT * 2, asking).await.unwrap_or_else(|it| Err(it.into())) {
            Ok(200..300) => Ok(stream),
            Ok(407) => Err(self.fault("answered 407; HTTPS_PROXY needs a login that it accepts")),
            Ok(status) => Err(self.fault(&format!("answered {status}"))),
            Err(error) => Err(self.fault(&format!("gave no answer: {error}"))),
        }
    }

    fn fault(&self, what: &str) -> io::Error {
        io::Error::other(format!("the machine's proxy <{}> {what}", self.address))
    }
}

/// Reads the head of an answer byte by byte, since what follows it belongs to the tunnel.
async fn read_status(stream: &mut TcpStream) -> io::Result<u16> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_ANSWER_BYTES {
        head.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut answer = httparse::Response::new(&mut headers);
    let is_whole = answer.parse(&head).is_ok_and(|it| it.is_complete());
    answer.code.filter(|_| is_whole).ok_or_else(|| io::Error::other("it does not speak HTTP"))
}

/// The name and value of a variable that is not empty. As in curl, the lower case comes first.
fn variable(variables: Variables, name: &str) -> Option<(String, String)> {
    [name.to_owned(), name.to_uppercase()].into_iter().find_map(|name| {
        let value = variables(&name)?.trim().to_owned();
        (!value.is_empty()).then_some((name, value))
    })
}

/// To a proxy these names would mean its own machine.
fn is_localhost(host: &Host<impl AsRef<str>>) -> bool {
    let address = match host {
        Host::Domain(name) => {
            return name.as_ref().trim_end_matches('.').rsplit('.').next() == Some("localhost");
        }
        Host::Ipv4(address) => IpAddr::V4(*address),
        Host::Ipv6(address) => address.to_canonical(),
    };
    address.is_unspecified()
        || address == Ipv4Addr::LOCALHOST
        || address.is_ipv6() && address.is_loopback()
}

/// Whether `NO_PROXY` names the host. `Matcher` knows names, addresses and networks. This adds the
/// forms that curl or Go also take: spaces between entries, `*.name`, `name:port` and `*`.
fn is_exempt(list: &str, host: &Host<impl AsRef<str>>, port: u16) -> bool {
    let port = format!(":{port}");
    let entries = list.split([',', ' ']).map(|entry| {
        let entry = match entry.parse::<IpAddr>() {
            Ok(_) => entry,
            Err(_) => entry.strip_suffix(&port).unwrap_or(entry),
        };
        entry.strip_prefix("*.").unwrap_or(entry).trim_matches(['[', ']']).trim_end_matches('.')
    });
    let entries: Vec<_> = entries.collect();
    let matcher = Matcher::builder().all("http://any").no(entries.join(",")).build();
    let target = format!("http://{}/", host.to_string().trim_end_matches('.')).parse();
    entries.contains(&"*") || target.is_ok_and(|it| matcher.intercept(&it).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(set: &[(&str, &str)], url: &str) -> Result<Option<Upstream>, BadProxy> {
        let variables = |name: &str| set.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let url = Url::parse(url).unwrap();
        let port = url.port_or_known_default().unwrap();
        Upstream::find_in(&variables, Scheme::of(&url), &url.host().unwrap(), port)
    }

    #[test]
    fn the_variable_of_the_scheme_decides_in_either_case_and_an_empty_one_is_unset() {
        let set = [("https_proxy", ""), ("HTTPS_PROXY", "a.test:1"), ("all_proxy", "b.test")];
        let address = |url| find(&set, url).unwrap().unwrap().address.to_string();
        assert_eq!(address("https://x.test"), "http://a.test:1/");
        assert_eq!(address("http://x.test"), "http://b.test/");
        assert_eq!(find(&set[..2], "http://x.test"), Ok(None));
        for url in ["http://localhost", "http://127.0.0.1", "http://[::1]", "http://a.localhost"] {
            assert_eq!(find(&set, url), Ok(None), "{url}");
        }
    }

    #[test]
    fn no_proxy_is_understood_in_its_usual_forms() {
        for (list, url, is_direct) in [
            ("a.test", "https://b.A.test.", true),
            ("a.test", "https://ba.test", false),
            ("x .a.test", "https://b.a.test", true),
            ("x, *.a.test", "https://b.a.test", true),
            ("a.test:443", "https://a.test", true),
            ("a.test:444", "https://a.test", false),
            ("192.0.2.0/24", "https://192.0.2.7", true),
            ("[2001:db8::1]:443", "https://[2001:db8::1]", true),
            ("2001:db8::443", "https://[2001:db8::443]", true),
            ("*", "https://192.0.2.7", true),
            ("", "https://a.test", false),
        ] {
            let found = find(&[("HTTPS_PROXY", "p.test"), ("NO_PROXY", list)], url).unwrap();
            assert_eq!(found.is_none(), is_direct, "{list} {url}");
        }
    }

    #[test]
    fn a_login_is_decoded_and_is_in_no_message() {
        for address in ["http://ann:p%40ss@p.test", "ann:p@ss@p.test"] {
            let found = find(&[("http_proxy", address)], "http://a.test").unwrap().unwrap();
            assert_eq!(found.address, "http://p.test/");
            assert_eq!(found.login.unwrap(), format!("Basic {}", STANDARD.encode("ann:p@ss")));
        }
        let error = find(&[("ALL_PROXY", "socks5://u:walnut@p.test")], "http://a.test");
        let error = error.unwrap_err().to_string();
        assert!(error.contains("ALL_PROXY") && !error.contains("walnut"), "{error}");
    }
}
