//! Logs a person in to a hosted server, with OAuth's authorization code and a redirect to loopback.

use std::net::Ipv4Addr;
use std::time::Duration;

use flyball_policies::document::Fault;
use futures_util::stream::{FuturesUnordered, StreamExt};
use rmcp::transport::auth::{AuthError, AuthorizationRequest, AuthorizationSession};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use url::Url;

use super::tokens::Tokens;
use crate::error::Error;
use crate::extension::provenance::Registry;
use crate::net::causes::with_causes;
use crate::net::key::KeySource;

const LOGIN_TIMEOUT: Duration = Duration::from_mins(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const MAX_CONNECTIONS: usize = 16;

/// What a server needs that does not let a client register itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoginOptions {
    /// The id under which the user has registered Flyball with the server.
    pub client_id: Option<String>,
    /// The secret of that registration, if it has one.
    pub client_secret: Option<KeySource>,
    /// The port of the redirect address `http://127.0.0.1:PORT/callback`. With 0, any free one is taken.
    pub port: u16,
}

/// A login that waits for a person to open its [`address`](Self::address).
pub struct Login {
    session: AuthorizationSession,
    listener: TcpListener,
    redirect: Url,
}

fn failed(error: AuthError) -> Error {
    Error::Mcp(format!("the login failed: {}", with_causes(&error)))
}

impl Login {
    pub(crate) async fn begin(
        registry: &Registry,
        url: &Url,
        options: LoginOptions,
    ) -> Result<Self, Error> {
        let unusable = |error: &dyn std::fmt::Display| Fault::new("port", error);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))
            .await
            .map_err(|it| unusable(&it))?;
        let redirect =
            format!("http://{}/callback", listener.local_addr().map_err(|it| unusable(&it))?);
        let mut tokens = Tokens::new(registry, url, None);
        let mut manager = tokens.new_manager().await.map_err(failed)?;
        manager.set_metadata(manager.resolve_metadata().await.map_err(failed)?.metadata);
        let secret = options
            .client_secret
            .map(|it| it.fetch().map_err(|why| Fault::new("client_secret", why)));
        // rmcp would register the client too, but then forgets a secret that each refresh needs.
        let (id, secret) = match options.client_id {
            Some(id) => (id, secret.transpose()?),
            None => {
                let scopes = manager.select_scopes(None, &[]);
                let scopes = Vec::from_iter(scopes.iter().map(String::as_str));
                let client = manager.register_client("Flyball", &redirect, &scopes).await.map_err(|error| {
                    Error::Mcp(format!("the server did not register Flyball ({error}); if it has OAuth, register it there and give `--client-id`"))
                })?;
                (client.client_id, client.client_secret)
            }
        };
        tokens.client_secret.clone_from(&secret);
        manager.set_credential_store(tokens);
        let request = AuthorizationRequest::new(&redirect).with_preregistered_client(id);
        let request = secret.into_iter().fold(request, AuthorizationRequest::with_client_secret);
        let session = AuthorizationSession::new(manager, request)
            .await
            .map_err(|(_, error)| failed(error))?;
        Ok(Self { session, listener, redirect: redirect.parse().map_err(|it| unusable(&it))? })
    }

    pub(crate) async fn forget(registry: &Registry, url: &Url) -> Result<bool, Error> {
        Tokens::new(registry, url, None).forget().await.map_err(failed)
    }

    /// The page on which the person logs in.
    pub fn address(&self) -> &str {
        self.session.get_authorization_url()
    }

    /// Waits up to ten minutes for the browser to come back, and returns the address that it came to.
    pub async fn redirected(&self) -> Result<String, Error> {
        let waiting = async {
            let mut open = FuturesUnordered::new();
            loop {
                tokio::select! {
                    accepted = self.listener.accept(), if open.len() < MAX_CONNECTIONS => {
                        open.push(timeout(REQUEST_TIMEOUT, self.answer(accepted.map_err(|it| Error::Mcp(it.to_string()))?.0)));
                    }
                    Some(answered) = open.next() => if let Ok(Some(address)) = answered {
                        return Ok(address);
                    },
                }
            }
        };
        timeout(LOGIN_TIMEOUT, waiting)
            .await
            .map_err(|_| Error::Mcp("nobody logged in within ten minutes".into()))?
    }

    /// Exchanges the code in the `redirected` address for tokens, and stores those.
    pub async fn finish(&self, redirected: &str) -> Result<(), Error> {
        let url = Url::parse(redirected.trim()).map_err(|error| Fault::new("address", error))?;
        if let Some((_, why)) = url.query_pairs().find(|it| it.0 == "error") {
            return Err(Error::Mcp(format!("the server refused the login: {why}")));
        }
        self.session.handle_callback_url(url.as_str()).await.map(drop).map_err(failed)
    }

    /// Answers one request, and returns its address if it belongs to this login.
    async fn answer(&self, mut stream: TcpStream) -> Option<String> {
        let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
        let address = self.redirect.join(lines.next_line().await.ok()??.split(' ').nth(1)?).ok()?;
        while !lines.next_line().await.ok()??.is_empty() {}
        let state =
            |url: &Url| url.query_pairs().find(|it| it.0 == "state").map(|it| it.1.into_owned());
        let is_own = state(&address) == state(&self.address().parse().ok()?);
        let (status, text) = if is_own {
            ("200 OK", "You can close this page and go back to Flyball.")
        } else {
            ("404 Not Found", "")
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {}",
            text.len()
        );
        // The code has arrived, whether or not the browser still listens.
        _ = stream.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await;
        is_own.then(|| address.into())
    }
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}
