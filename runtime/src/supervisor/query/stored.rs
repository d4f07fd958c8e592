//! Reads one job's records and settings back from the journal.

use flyball_actors::journal::{Journal, TimedRecord};
use flyball_actors::record::Record;
use flyball_actors::store::StoreError;
use flyball_policies::document;
use flyball_policies::policy::Policy;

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

/// The policy that `Control::set_policy` has put in force for the job, with the one of its settings that it replaced.
pub(crate) fn replaced_policy(past: &[TimedRecord]) -> Result<Option<(Policy, Policy)>, Error> {
    if !past.iter().any(|it| matches!(it.record, Record::PolicyChanged(_))) {
        return Ok(None);
    }
    let (mut given, mut set) = (Policy::default(), None::<Policy>);
    for entry in past {
        match &entry.record {
            Record::JobStarted { settings, .. }
            | Record::JobResumed { settings: Some(settings), .. } => {
                let policy: Policy = document::from_value(settings["policy"].clone())?;
                // A run under the policy that was set, or under a narrower one, does not end it.
                match set.take().filter(|set| policy.clone().within(set) == policy) {
                    Some(_) => set = Some(policy),
                    None => given = policy,
                }
            }
            Record::PolicyChanged(policy) => set = Some(policy.clone()),
            _ => {}
        }
    }
    Ok(set.map(|set| (set, given)))
}
