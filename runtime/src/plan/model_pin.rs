//! Checks a job's model against its `pin`.

use flyball_actors::record::Record;
use flyball_policies::document::Fault;

use super::planner::Planner;
use crate::error::Error;
use crate::extension::provenance::blocking;
use crate::job::Job;
use crate::models::{ModelSettings, ollama_digest};

impl Planner {
    /// Fails unless the model has the weights that it is pinned to. A mismatch is audited as
    /// critical.
    pub(super) async fn check_model(
        &self,
        job: &Job,
        table: &str,
        model: &ModelSettings,
    ) -> Result<(), Error> {
        let Some(pin) = &model.pin else { return Ok(()) };
        let fault = |why: String| job.invalid(Fault::new("pin", why).within(table));
        pin.validate(model.provider).map_err(|error| fault(error.message))?;
        let mut readings = Vec::new();
        if let Some((file, expected)) = pin.file.clone().zip(pin.sha256) {
            let (source, checksums) = (file.display().to_string(), self.checksums.clone());
            let found = blocking(move || checksums.of(&file)).await?;
            let found = found.map_err(|error| fault(format!("cannot read {source}: {error}")))?;
            readings.push((source, expected.to_string(), found.to_string()));
        }
        if let Some(expected) = pin.digest_digits() {
            let found = ollama_digest(model, &self.http).await;
            let found = found.map_err(|why| fault(format!("Ollama gave no digest: {why}")))?;
            readings.push((format!("`{}` in Ollama", model.name), expected, found));
        }
        let Some((source, expected, found)) =
            readings.into_iter().find(|it| !it.2.starts_with(&it.1))
        else {
            return Ok(());
        };
        let why =
            format!("checksum mismatch: {source} has the SHA-256 {found}, and not {expected}");
        let id = format!("model/{}", model.name);
        self.registry().audit(Record::ChecksumMismatched { id, source, expected, found }).await?;
        Err(fault(why))
    }
}
