//! Fills an empty store with all that can be read from a damaged one, and works out what is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use flyball_policies::privacy::Classed;
use flyball_policies::verdict::Decision;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Journal;
use super::held::{self, CountSpent};
use super::rechain::{Chain, Rechainer};
use crate::record::Record;
use crate::record::approval::Remembered;
use crate::record::ending::Status;
use crate::record::entry::AuditEntry;
use crate::store::rows::JobRow;
use crate::store::{DamagedFolder, Part, Salvage, Staging, StoreError, keys};
use crate::workspace::undo::ChangeLog;

/// What a repair has saved, and what is lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Repaired {
    /// Whether all that the store had acknowledged is known to be saved.
    pub is_whole: bool,
    /// How many jobs the new store has.
    pub jobs: u64,
    /// How many entries were saved.
    pub entries: u64,
    /// How many entries are known to be lost.
    pub lost_entries: u64,
    /// Whether the record of the last commit was unreadable, so that further entries may be lost.
    pub end_unknown: bool,
    /// The jobs that are known to have lost entries. They go on only with a new message.
    pub damaged_jobs: Vec<String>,
    /// The jobs whose last entries may be among the lost ones. They too go on only with a new message.
    pub held_jobs: Vec<String>,
    /// Whether redacted values or captured files may be lost.
    pub raw_data_lost: bool,
    /// Whether consents, artifacts or trusted sources may be lost or out of date.
    pub consents_lost: bool,
    /// Whether rate windows or the spending of scopes may count less than was used.
    pub windows_lost: bool,
    /// The remembered approvals that were revoked, since their revocation may be among the lost entries.
    pub revoked_grants: Vec<String>,
    /// The files beside the store that could not be copied.
    pub lost_files: Vec<PathBuf>,
}

impl Journal {
    /// Fills this store, which must have no entries, from the state folder `damaged`, which stays as it is.
    pub async fn repair(&self, damaged: &Path, spent: CountSpent) -> Result<Repaired, StoreError> {
        let (store, damaged) = (self.store().clone(), damaged.to_owned());
        let repair = move || {
            let damaged = DamagedFolder::open(&damaged)?;
            store.fill(|staging| {
                let (mut repaired, job_keys) = stage(&damaged.rows, staging, spent)?;
                // Only a job's key leads to its change log, so one without a job could never be erased.
                let log_of = |key: &str| ChangeLog::folder_of(store.path(), key);
                let logs = BTreeSet::from_iter(job_keys.iter().map(|key| log_of(key)));
                let any_log = log_of("");
                let is_wanted = |it: &Path| it.parent() != any_log.parent() || logs.contains(it);
                repaired.lost_files = damaged.copy_files(store.path(), is_wanted);
                repaired.is_whole &= repaired.lost_files.is_empty();
                Ok(repaired)
            })
        };
        tokio::task::spawn_blocking(repair).await.map_err(|_| StoreError::Closed)?
    }
}

/// Stages the rows and the entries that account for the loss. It also gives the keys of the jobs.
fn stage(
    salvage: &Salvage,
    staging: &mut Staging,
    spent: CountSpent,
) -> Result<(Repaired, Vec<String>), StoreError> {
    let mut chains = Rechainer::default();
    salvage.rows(keys::ENTRIES, |_, text| {
        chains.preview(&text);
        Ok(())
    })?;
    salvage.rows(keys::ENTRIES, |_, text| {
        let added = chains.add(text).and_then(|it| it.map_or(Ok(()), |it| staging.add_entry(it)));
        added.map_err(io::Error::other)
    })?;
    let last_id = chains.last_id.max(salvage.last_id().unwrap_or(0));
    stage_other_rows(salvage, staging, &chains, last_id)?;

    let lost_entries = last_id.saturating_sub(chains.kept.saturating_add(chains.accounted_for));
    let mut repaired = Repaired {
        jobs: chains.jobs.len() as u64,
        entries: chains.kept,
        lost_entries,
        end_unknown: salvage.last_id().is_none(),
        raw_data_lost: !salvage.has_all(Part::Raw),
        consents_lost: !salvage.has_all(Part::Local),
        windows_lost: !salvage.has_all(Part::Windows),
        ..Repaired::default()
    };
    let has_all_entries = lost_entries == 0 && !repaired.end_unknown;
    repaired.is_whole = has_all_entries
        && !(repaired.raw_data_lost || repaired.consents_lost || repaired.windows_lost);
    let record = Record::StoreRepaired { lost_entries, is_whole: has_all_entries };
    let mut entries = vec![AuditEntry::of(None, &record)];

    // The lost entries that no chain is known to lack may be the last ones of any chain that ends before them.
    let of_jobs: u64 = chains.jobs.values().map(Chain::lost).sum();
    let doubt_before = match () {
        () if repaired.end_unknown || last_id > chains.last_id => u64::MAX,
        () if lost_entries > of_jobs + chains.own.lost() => chains.last_gap,
        () => 0,
    };
    let (mut rows, mut found) =
        (staged::<JobRow>(staging, keys::JOBS)?, salvaged(salvage, keys::JOBS)?);
    for (job, chain) in &chains.jobs {
        let row = rows.remove(job);
        let is_damaged = chain.lost() > 0 || row.is_none();
        let can_go_on =
            |row: &JobRow| row.summary.status != Status::Completed || !row.inbox.is_empty();
        let is_held = row.as_ref().is_some_and(|row| {
            // In a copy of a live folder, a running job went on beyond all that the copy can show.
            (chain.last_id < doubt_before && can_go_on(row))
                || (!has_all_entries && row.summary.status == Status::Running)
        });
        if !is_damaged && !is_held {
            continue;
        }
        if is_damaged { &mut repaired.damaged_jobs } else { &mut repaired.held_jobs }
            .push(job.clone());
        let mut records = Vec::new();
        if row.is_none() {
            records.push(start_in_place_of_lost(job, found.remove(job))?);
        }
        records.push(Record::EntriesLost {});
        if is_damaged || row.is_some_and(|row| !row.summary.status.is_finished()) {
            records.push(held::ending(staging, job, spent)?);
        }
        entries.extend(records.iter().map(|record| AuditEntry::of(Some(job), record)));
    }
    if chains.own.lost() > 0 || chains.own.last_id < doubt_before {
        let records = withdraw_what_may_be_stale(salvage, staging, &mut repaired)?;
        entries.extend(records.iter().map(|record| AuditEntry::of(None, record)));
    }
    staging.append(entries)?;
    Ok((repaired, chains.jobs.into_values().filter_map(|chain| chain.key).collect()))
}

/// Stages the rows that do not follow from entries, but for those whose entry or job is gone.
fn stage_other_rows(
    salvage: &Salvage,
    staging: &mut Staging,
    chains: &Rechainer,
    last_id: u64,
) -> Result<(), StoreError> {
    for table in [keys::LOCAL, keys::WINDOWS, keys::RAW] {
        salvage.rows(table, |key, value| {
            let mut add = || {
                let is_orphan =
                    match (key.strip_prefix(keys::RAW_ENTRIES), key.strip_prefix(keys::PINS)) {
                        (Some(id), _) => !staging.has_entry(&keys::named(keys::ENTRIES, id))?,
                        (_, Some(pin)) => pin
                            .split_once('/')
                            .is_none_or(|(job, _)| !chains.jobs.contains_key(job)),
                        _ => false,
                    };
                if is_orphan { Ok(()) } else { staging.add_row(key.clone(), value.clone()) }
            };
            add().map_err(io::Error::other)
        })?;
    }
    // The ids of lost entries are not given out again.
    staging.add_row(keys::LAST_ID.into(), last_id.to_string())
}

/// The store's own chain may lack a revocation or a privacy class, so the stricter reading holds.
fn withdraw_what_may_be_stale(
    salvage: &Salvage,
    staging: &mut Staging,
    repaired: &mut Repaired,
) -> Result<Vec<Record>, StoreError> {
    let answers = staged::<Remembered>(staging, keys::REMEMBERED)?.into_values();
    repaired.revoked_grants =
        answers.filter(|it| it.decision != Decision::Deny).map(|it| it.id).collect();
    let revoked = repaired.revoked_grants.iter().map(|id| Record::AnswerRevoked { id: id.clone() });
    let known = staged::<Classed>(staging, keys::CLASSES)?;
    let found = salvaged::<Classed>(salvage, keys::CLASSES)?.into_iter();
    let stricter =
        found.filter(|(path, it)| known.get(path).is_none_or(|known| known.class < it.class));
    Ok(revoked.chain(stricter.map(|(_, it)| Record::FolderClassed(it))).collect())
}

/// A first record without settings. It keeps the job's id taken, and lets its entries be pruned and erased.
fn start_in_place_of_lost(job: &str, row: Option<JobRow>) -> Result<Record, StoreError> {
    let (name, scope, workspace) = row.map_or((job.to_owned(), None, PathBuf::new()), |row| {
        (row.summary.name, row.summary.scope, row.summary.workspace)
    });
    let started =
        json!({ "name": name, "scope": scope, "workspace": workspace, "key": "", "settings": {} });
    Ok(serde_json::from_value(json!({ "job_started": started }))?)
}

fn staged<T: DeserializeOwned>(
    staging: &mut Staging,
    table: &str,
) -> Result<BTreeMap<String, T>, StoreError> {
    Ok(staging.table(table)?.into_iter().collect())
}

/// The rows of a table that can be read in the damaged store.
fn salvaged<T: DeserializeOwned>(
    salvage: &Salvage,
    table: &str,
) -> io::Result<BTreeMap<String, T>> {
    let mut rows = BTreeMap::new();
    salvage.rows(table, |key, value| {
        rows.extend(serde_json::from_str(&value).ok().map(|row| (key[table.len()..].into(), row)));
        Ok(())
    })?;
    Ok(rows)
}
