//! Reads one job's records and settings back from the journal.

use flyball_actors::journal::{Journal, TimedRecord};
use flyball_actors::record::Record;
use flyball_actors::store::StoreError;
use flyball_policies::document;

use crate::error::Error;
use crate::settings::Settings;

/// The job's records as anyone may see them: without raw values.
pub(crate) async fn records(journal: &Journal, id: &str) -> Result<Vec<Record>, Error> {
    journal.sync().await?;
    let (mut records, mut after) = (Vec::new(), 0);
    loop {
        let entries = journal.entries(Some(id), after).await?;
        match entries.last() {
            Some(last) => after = last.seq,
            None if records.is_empty() => return Err(Error::NoSuchJob(id.into())),
            None => return Ok(records),
        }
        for entry in entries {
            records.extend(entry.record().map_err(StoreError::from)?);
        }
    }
}

/// A stored job's records, with their raw values.
pub(crate) async fn past(journal: &Journal, id: &str) -> Result<Vec<TimedRecord>, Error> {
    let past = journal.past(id).await?;
    if past.is_empty() { Err(Error::NoSuchJob(id.into())) } else { Ok(past) }
}

/// A job's unique key, and its settings as they stood at the end of `past`.
pub(crate) fn key_and_settings(
    id: &str,
    past: &[TimedRecord],
) -> Result<(String, Settings), Error> {
    let (mut key, mut settings, mut policy) = (None, None, None);
    for entry in past {
        match &entry.record {
            Record::JobStarted { key: first, settings: stored, .. } => {
                (key, settings) = (Some(first), Some(stored));
            }
            Record::JobResumed { settings: Some(stored), .. } => {
                (settings, policy) = (Some(stored), None);
            }
            Record::PolicyChanged(changed) => policy = Some(changed),
            _ => {}
        }
    }
    let (key, settings) = key.zip(settings).ok_or_else(|| Error::NoSuchJob(id.into()))?;
    let mut settings: Settings = document::from_value(settings.clone())?;
    policy.into_iter().for_each(|policy| settings.policy = policy.clone());
    Ok((key.clone(), settings))
}
