//! The gateway without the sandbox, for an agent that runs elsewhere on this machine.

use std::fmt;
use std::net::{SocketAddr, TcpListener};

use flyball_actors::record::ending::Halt;
use flyball_policies::document::Fault;

use super::Supervisor;
use super::running::Running;
use crate::error::Error;
use crate::gateway::{AgentPlace, variables};
use crate::job::Job;
use crate::net::random::random_hex;
use crate::settings::ExecSettings;

const MIN_TOKEN_BYTES: usize = 16;

/// A job that serves its model's API to another program, behind its door, its gate's verdicts and its budgets.
///
/// It goes on until its budget ends, or until it is [`finish`](Self::finish)ed, cancelled or interrupted.
#[non_exhaustive]
pub struct Gateway {
    /// The job's run.
    pub running: Running,
    /// The `base_url` for an SDK. It holds the token, so that any key will do.
    pub url: String,
    /// The environment variables that point the SDKs of OpenAI and Anthropic at the gateway.
    pub variables: Vec<(String, String)>,
}

impl Gateway {
    /// Ends the job as completed.
    pub fn finish(&self) {
        self.running.control.iter().for_each(|it| _ = it.0.run().halt(Halt::completed()));
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gateway").field(&self.running.id()).finish()
    }
}

impl Supervisor {
    /// Serves `job`'s model at a loopback `address`, to whoever has `token`. Without one, a random token is made.
    ///
    /// If a stored job has `job`'s id, it goes on, and so does what it has spent.
    pub async fn gateway(
        &self,
        mut job: Job,
        address: SocketAddr,
        token: Option<String>,
    ) -> Result<Gateway, Error> {
        let token = token.map_or_else(|| random_hex(16), Ok)?;
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || it == b'-' || it == b'_';
        if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(is_plain) {
            let why = format!("must have {MIN_TOKEN_BYTES} or more letters, digits, `-` or `_`");
            return Err(Fault::new("token", why).into());
        } else if !address.ip().is_loopback() {
            return Err(Fault::new(
                "listen",
                "must be a loopback address, since requests come unencrypted",
            )
            .into());
        }
        let unusable = |error| Fault::new("listen", format!("cannot listen at {address}: {error}"));
        let listener = TcpListener::bind(address).map_err(unusable)?;
        let url = format!("http://{}/{token}", listener.local_addr().map_err(unusable)?);
        let variables =
            variables(&url, &token, job.settings.model.as_ref().map_or("", |it| &it.name));
        job.settings.exec = Some(ExecSettings::default());
        job.agent_place = AgentPlace::Outside(listener.into(), token);
        let running = match self.new_lease(&job).await {
            Err(Error::IdInUse(id)) => self.continue_job(self.lease(&id).await?, job, None).await?,
            lease => self.begin(lease?, &job, None).await?,
        };
        Ok(Gateway { running, url: format!("{url}/v1"), variables })
    }
}
