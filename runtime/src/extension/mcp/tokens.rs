//! Keeps a hosted server's OAuth tokens in a local row of the store, which no export or job can read.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use flyball_actors::store::LocalRows;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialRefreshGuard, CredentialStore, OAuthClientConfig,
    StoredCredentials,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;

use crate::extension::Reporter;
use crate::extension::provenance::{Registry, blocking};
use crate::net::causes::with_causes;
use crate::net::http::client_builder;

/// How long another process may take to refresh the tokens.
const LOCK_TRIES: u32 = 1200;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct LoginRow {
    credentials: StoredCredentials,
    client_secret: Option<String>,
}

/// The tokens for one address.
#[derive(Clone)]
pub(super) struct Tokens {
    url: Url,
    rows: LocalRows,
    row: String,
    lock: PathBuf,
    /// It is told each token, so that none reaches a model or a record.
    reporter: Option<Reporter>,
    pub(super) client_secret: Option<String>,
}

fn failed(error: impl ToString) -> AuthError {
    AuthError::CredentialStoreError(error.to_string())
}

impl Tokens {
    pub(super) fn new(registry: &Registry, url: &Url, reporter: Option<Reporter>) -> Self {
        let (rows, folder) = registry.local_state();
        let name = hex::encode(&Sha256::digest(url.as_str())[..16]);
        let (row, lock) = (format!("logins/{name}"), folder.join(format!("login-{name}.lock")));
        Self { url: url.clone(), rows, row, lock, reporter, client_secret: None }
    }

    /// A manager that saves its tokens here, and has no client yet.
    pub(super) async fn new_manager(&self) -> Result<AuthorizationManager, AuthError> {
        // This installs the TLS provider, without which rmcp's own client cannot be built.
        drop(client_builder(&self.url));
        let mut manager =
            AuthorizationManager::new_allowing_private_addresses(self.url.clone()).await?;
        manager.set_credential_store(self.clone());
        Ok(manager)
    }

    /// The manager that gives and refreshes the tokens, if the user has logged in.
    pub(super) async fn manager(&self) -> Result<Option<AuthorizationManager>, String> {
        let restored = async {
            let Some(LoginRow { credentials, client_secret }) = self.read().await? else {
                return Ok(None);
            };
            let mut manager =
                Self { client_secret: client_secret.clone(), ..self.clone() }.new_manager().await?;
            if !manager.initialize_from_store().await? {
                return Ok(None);
            }
            let client = OAuthClientConfig::new(credentials.client_id, self.url.as_str());
            manager.configure_client(
                client_secret.into_iter().fold(client, OAuthClientConfig::with_client_secret),
            )?;
            Ok(Some(manager))
        };
        restored.await.map_err(|error: AuthError| {
            format!("its login could not be used: {}", with_causes(&error))
        })
    }

    /// Removes the tokens, and returns whether there were any.
    pub(super) async fn forget(&self) -> Result<bool, AuthError> {
        let (_guard, had) = (self.acquire_refresh_guard().await?, self.read().await?.is_some());
        self.write(None).await.map(|()| had)
    }

    async fn read(&self) -> Result<Option<LoginRow>, AuthError> {
        let (rows, name) = (self.rows.clone(), self.row.clone());
        let text = blocking(move || rows.get(&name)).await.map_err(failed)?.map_err(failed)?;
        // serde's error could quote a token.
        let row = text
            .map(|it| serde_json::from_str(&it).map_err(|_| failed("it is damaged; log in again")));
        row.transpose().inspect(|row| row.iter().for_each(|it| self.conceal(it)))
    }

    async fn write(&self, text: Option<String>) -> Result<(), AuthError> {
        let (rows, name) = (self.rows.clone(), self.row.clone());
        blocking(move || rows.apply([(name, text)].into())).await.map_err(failed)?.map_err(failed)
    }

    fn conceal(&self, row: &LoginRow) {
        let tokens = serde_json::json!(row.credentials.token_response);
        let tokens =
            ["access_token", "refresh_token"].map(|key| tokens[key].as_str().map(str::to_owned));
        if let Some(reporter) = &self.reporter {
            reporter.conceal(tokens.into_iter().flatten().chain(row.client_secret.clone()));
        }
    }
}

#[async_trait]
impl CredentialStore for Tokens {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().await?.map(|it| it.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let row = LoginRow { credentials, client_secret: self.client_secret.clone() };
        self.conceal(&row);
        self.write(Some(serde_json::to_string(&row).map_err(failed)?)).await
    }

    /// rmcp asks for this when a server names another issuer, as it seems to during an outage. The tokens go unused
    /// meanwhile, and are kept for when it is over.
    async fn clear(&self) -> Result<(), AuthError> {
        Ok(())
    }

    /// A refresh token may be good for one use only, so the jobs of all processes take turns.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        self.lock.parent().map(std::fs::create_dir_all).transpose().map_err(failed)?;
        let file = File::create(&self.lock).map_err(failed)?;
        for _ in 0..LOCK_TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(Some(CredentialRefreshGuard::new(file))),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            }
        }
        Err(failed("another job has been refreshing it for a minute"))
    }
}
