//! Reads what a client asks of the proxy.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use url::{Host, Position, Url};

use super::body::BodyFraming;
use crate::sandbox::egress::Upstream;

const MAX_HEADERS: usize = 128;

/// Headers that are meant for the proxy, or that it replaces.
const NOT_PASSED: &[&str] =
    &["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"];

#[derive(Debug, PartialEq)]
pub(super) struct ProxyRequest {
    pub host: Host,
    pub port: u16,
    /// The password in the request's `Proxy-Authorization`.
    pub pass: Option<String>,
    /// `None` for a `CONNECT`.
    pub head: Option<RequestHead>,
    /// The bytes that arrived after the head.
    pub rest: Vec<u8>,
}

/// The head of a plain HTTP request, as it is passed on.
#[derive(Debug, PartialEq)]
pub(super) struct RequestHead {
    method: String,
    /// The host, and the port unless it is 80.
    authority: String,
    path: String,
    minor_version: u8,
    headers: Vec<u8>,
    body: Option<BodyFraming>,
}

impl RequestHead {
    /// The head as it is sent to the host, or to the machine's proxy.
    pub(super) fn bytes(&self, upstream: Option<&Upstream>) -> Vec<u8> {
        let Self { method, authority, path, minor_version, headers, .. } = self;
        let origin = upstream.map(|_| format!("http://{authority}")).unwrap_or_default();
        let login = upstream.map(Upstream::login_header).unwrap_or_default();
        // The `Host` is the one that was checked, since a server may answer to many.
        let start =
            format!("{method} {origin}{path} HTTP/1.{minor_version}\r\nHost: {authority}\r\n");
        // One request a connection, since the next might be for another host.
        [start.as_bytes(), headers, &login, b"Connection: close\r\n\r\n"].concat()
    }

    /// How the body is framed, or why the request may not go to the machine's proxy.
    pub(super) fn body_for_upstream(&self) -> Result<BodyFraming, &'static str> {
        // The answer to `TRACE` repeats the request, with the user's login.
        if ["TRACE", "CONNECT"].iter().any(|it| self.method.eq_ignore_ascii_case(it)) {
            return Err("this method is not passed on to the machine's proxy");
        }
        self.body.ok_or("a body needs one `Content-Length` or chunks, and a method that takes one")
    }
}

/// The request that `bytes` begin with, or `None` if more of it is to come.
pub(super) fn parse(bytes: &[u8]) -> Result<Option<ProxyRequest>, &'static str> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let status = head.parse(bytes).map_err(|_| "this is not an HTTP/1 request")?;
    let (httparse::Status::Complete(length), Some(method), Some(target), Some(minor)) =
        (status, head.method, head.path, head.version)
    else {
        return Ok(None);
    };

    let mut plain = None;
    let (host, port) = if method == "CONNECT" {
        let read = |(host, port): (&str, &str)| Host::parse(host).ok().zip(port.parse().ok());
        target.rsplit_once(':').and_then(read).ok_or("CONNECT takes a host and a port")?
    } else {
        let url = Url::parse(target).ok().filter(|url| url.scheme() == "http");
        let url =
            url.ok_or("the target must be a whole http:// address; use CONNECT for others")?;
        let is_passed = |name: &str| !NOT_PASSED.iter().any(|it| name.eq_ignore_ascii_case(it));
        let passed = head.headers.iter().filter(|it| is_passed(it.name));
        let lines = passed.flat_map(|it| [it.name.as_bytes(), b": ", it.value, b"\r\n"].concat());
        plain = Some(RequestHead {
            method: method.to_owned(),
            authority: url[Position::BeforeHost..Position::AfterPort].to_owned(),
            path: url[Position::BeforePath..Position::AfterQuery].to_owned(),
            minor_version: minor,
            headers: lines.collect(),
            body: BodyFraming::of(method, minor, head.headers),
        });
        (url.host().ok_or("the target names no host")?.to_owned(), url.port().unwrap_or(80))
    };

    let login = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case("proxy-authorization"));
    let pass = login.and_then(|header| {
        let encoded = str::from_utf8(header.value).ok()?.split_ascii_whitespace().nth(1)?;
        let login = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
        Some(login.split_once(':')?.1.to_owned())
    });
    Ok(Some(ProxyRequest { host, port, pass, head: plain, rest: bytes[length..].to_vec() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a host that is reached directly is sent first.
    fn opening(request: &ProxyRequest) -> Vec<u8> {
        let head = request.head.as_ref().map(|it| it.bytes(None)).unwrap_or_default();
        [&head[..], &request.rest].concat()
    }

    #[test]
    fn a_request_is_passed_on_for_the_host_that_was_checked_and_without_the_proxy_s_headers() {
        let asked = "POST http://a.example:81/x?y HTTP/1.1\r\nHost: b.example\r\nX-Kept: 1\r\n\
                     proxy-authorization: Basic dTpw\r\nConnection: keep-alive\r\n\r\nbody";
        let request = parse(asked.as_bytes()).unwrap().unwrap();
        let sent = "POST /x?y HTTP/1.1\r\nHost: a.example:81\r\nX-Kept: 1\r\nConnection: close\r\n\r\nbody";
        assert_eq!(String::from_utf8(opening(&request)).unwrap(), sent);
        assert_eq!((request.port, request.pass.as_deref()), (81, Some("p")));
        for end in 0..asked.len() - "\nbody".len() {
            assert_eq!(parse(&asked.as_bytes()[..end]), Ok(None));
        }
    }

    #[test]
    fn an_address_is_known_as_one_however_it_is_spelled() {
        for target in ["CONNECT 0x7f.1:80", "CONNECT 2130706433:80", "GET http://a.example@127.1/"]
        {
            let request = parse(format!("{target} HTTP/1.1\r\n\r\n").as_bytes()).unwrap().unwrap();
            assert_eq!(request.host, Host::<String>::Ipv4([127, 0, 0, 1].into()), "{target}");
        }
    }

    #[test]
    fn a_request_that_names_no_host_is_an_error() {
        for target in
            ["GET /", "CONNECT a.example", "CONNECT a.example:99999", "GET ftp://a/", "\0"]
        {
            assert!(parse(format!("{target} HTTP/1.1\r\n\r\n").as_bytes()).is_err(), "{target}");
        }
    }

    #[test]
    fn a_fuzzed_request_is_passed_on_as_one_for_the_host_that_is_checked() {
        let samples = [
            "GET http://example.com/a?b=c HTTP/1.1\r\nHost: other.test\r\nAccept: */*\r\n\r\n",
            "POST http://u:p@[2001:db8::1]:81/ HTTP/1.0\r\nContent-Length: 2\r\nConnection: keep-alive\r\n\r\nhi",
            "CONNECT example.com:443 HTTP/1.1\r\nProxy-Authorization: Basic Zmx5YmFsbDp3b3Jk\r\n\r\n",
        ];
        crate::mutation::fuzz(&samples, |bytes, dice| {
            let Ok(Some(request)) = parse(bytes) else { return false };
            // However the network cuts it, a start of it is never taken for another request.
            let early = parse(&bytes[..dice.usize(..bytes.len())]).unwrap();
            assert!(early.is_none_or(|it| (&it.host, it.port) == (&request.host, request.port)));
            let opening = opening(&request);
            if request.head.is_none() {
                assert!(bytes.ends_with(&opening));
                return true;
            }
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS + 2];
            let mut passed = httparse::Request::new(&mut headers);
            let length = passed.parse(&opening).unwrap().unwrap();
            assert!(bytes.ends_with(&opening[length..]));
            let values = |name| {
                let named = passed.headers.iter().filter(|it| it.name.eq_ignore_ascii_case(name));
                named.map(|it| str::from_utf8(it.value).unwrap()).collect::<Vec<_>>()
            };
            let port =
                if request.port == 80 { String::new() } else { format!(":{}", request.port) };
            assert_eq!(values("host"), [format!("{}{port}", request.host)]);
            assert_eq!(
                (values("connection"), values("proxy-authorization")),
                (vec!["close"], vec![])
            );
            true
        });
    }
}
