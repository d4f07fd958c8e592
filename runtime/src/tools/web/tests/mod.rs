mod fetching;
mod pages;
mod searching;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use flyball_actors::record::notice::Notice;
use flyball_policies::network::Domains;
use flyball_policies::scan::Scanner;
use tokio::net::TcpListener;

use super::download::NetworkAccess;
use super::fetch::{FetchUrl, fetch_url};

/// A server on loopback, and what it was asked for.
struct Site {
    address: SocketAddr,
    hits: Arc<Mutex<Vec<String>>>,
}

impl Site {
    async fn new<R: IntoResponse>(answer: impl Fn(&str) -> R + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = Self { address: listener.local_addr().unwrap(), hits: Arc::default() };
        let (hits, answer) = (Arc::clone(&site.hits), Arc::new(answer));
        let handler = move |request: Request| {
            hits.lock().unwrap().push(request.uri().to_string());
            std::future::ready::<Response>(answer(request.uri().path()).into_response())
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
        site
    }

    /// Starts a server that gives this response to every request.
    async fn of(kind: &'static str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self::new(move |_| ([("content-type", kind)], body.clone())).await
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    fn hits(&self) -> Vec<String> {
        self.hits.lock().unwrap().clone()
    }

    /// Fetches from this server, as a job that allows no other host.
    async fn part(&self, path: &str, part: usize) -> Result<String, String> {
        fetch(&[self.address.to_string()], &self.url(path), part).await.0
    }

    async fn get(&self, path: &str) -> Result<String, String> {
        self.part(path, 1).await
    }
}

/// The result, and whether each host that was asked for was audited as allowed, with the rule.
async fn fetch(
    allowed: &[String],
    url: &str,
    part: usize,
) -> (Result<String, String>, Vec<(bool, String)>) {
    let audited = Mutex::new(Vec::new());
    let audit = |notice| {
        if let Notice::Connection { allowed, rule, .. } = notice {
            audited.lock().unwrap().push((allowed, rule));
        }
    };
    let reach = NetworkAccess { domains: &Domains::parse(allowed).unwrap(), audit: &audit };
    let arguments = FetchUrl { url: url.to_owned(), part: Some(part) };
    let result = fetch_url(reach, Scanner::default(), arguments).await;
    (result.map_err(|error| error.to_string()), audited.into_inner().unwrap())
}
