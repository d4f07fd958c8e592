//! Lists the calls that wait for a result from outside, and gives one its result. Any process can do so.

use flyball_actors::record::outside::WaitingCall;
use flyball_policies::document::Fault;
use flyball_policies::manifest::{Contract, Manifest, SideEffect};
use flyball_policies::scan::SHORTEST_EXACT;

use crate::error::Error;
use crate::supervisor::Supervisor;

const MAX_REPLY_BYTES: usize = 1 << 20;

impl Supervisor {
    /// The calls that wait for a reply, of one job or of all, oldest first.
    pub async fn waiting_calls(&self, job: Option<&str>) -> Result<Vec<WaitingCall>, Error> {
        let mut calls = Vec::new();
        for entry in self.journal().waiting_index(job).await? {
            calls.push(self.journal().waiting_at(entry).await?);
        }
        Ok(calls)
    }

    /// Gives the waiting call `id` its result, of at most 1 MiB. It is on disk on return, and the first one stands.
    ///
    /// For a tool with an `output_schema`, `text` must be JSON that fits. A job that has parked goes on with
    /// [`resume`](Self::resume).
    pub async fn reply(&self, id: &str, text: impl Into<String>) -> Result<WaitingCall, Error> {
        self.give_reply(id, text.into(), false).await
    }

    /// Does what [`reply`](Self::reply) does, for a call that has failed. The model is told `error`.
    pub async fn reply_error(
        &self,
        id: &str,
        error: impl Into<String>,
    ) -> Result<WaitingCall, Error> {
        self.give_reply(id, error.into(), true).await
    }

    async fn give_reply(
        &self,
        id: &str,
        text: String,
        is_error: bool,
    ) -> Result<WaitingCall, Error> {
        let closed =
            || Error::NotOpen(format!("no call `{id}` waits for a reply; it may have had one"));
        let Some((call, None)) = self.journal().outside_call(id).await? else {
            return Err(closed());
        };
        if text.len() > MAX_REPLY_BYTES {
            return Err(Fault::new("text", "a reply is at most 1 MiB").into());
        } else if call.output_schema.is_some() && !is_error {
            let mut manifest = Manifest::new(&call.tool, SideEffect::None, &call.tool);
            manifest.output_schema.clone_from(&call.output_schema);
            let (contract, value) = (Contract::new(manifest)?, serde_json::from_str(&text));
            let fits = value
                .map_err(|it| format!("it is no JSON: {it}"))
                .and_then(|it| contract.check_output(&it));
            fits.map_err(|why| {
                Fault::new(
                    "text",
                    format!("does not fit the `output_schema` of `{}`: {why}", call.tool),
                )
            })?;
        }
        // The reply is stored before a run can redact it, and a key must not be stored at all.
        let settings = self.load(&call.job).await?.settings;
        let sources = settings.models().filter_map(|(_, it)| it.key_source());
        let keys = sources
            .filter(|it| it.variable().is_some() || it.file().is_some())
            .filter_map(|it| it.fetch().ok());
        let keys = keys.filter(|key| key.len() >= SHORTEST_EXACT);
        let text = keys.fold(text, |text, key| text.replace(&key, "[REDACTED]"));
        self.journal().reply(&call, text, is_error).await?.then_some(call).ok_or_else(closed)
    }
}
