//! Turns the entries that were found in a damaged store into chains that verify. It does no I/O.
//!
//! Every entry keeps its id. A chain stands as it is up to its first missing entry, and is hashed anew
//! from there. A job's entries after that point become notes, since its state cannot be told from them.

use std::collections::BTreeMap;

use serde_json::json;

use super::chain::hash_holds;
use crate::record::Record;
use crate::record::entry::AuditEntry;
use crate::store::StoreError;

/// The type of the note that holds an entry on which Flyball must no longer act.
const SALVAGED: &str = "salvaged";

#[derive(Default)]
pub(super) struct Chain {
    seq: u64,
    hash: String,
    /// How many entries stand as they were, which are the first ones.
    intact: u64,
    /// The greatest `seq` that the chain is known to have had.
    known: u64,
    pub(super) last_id: u64,
    /// The key of the job, if its first entry stands.
    pub(super) key: Option<String>,
}

impl Chain {
    /// How many entries the chain is known to lack.
    pub(super) fn lost(&self) -> u64 {
        self.known.saturating_sub(self.seq)
    }

    fn is_followed_by(&self, entry: &AuditEntry, text: &str) -> bool {
        self.intact == self.seq
            && entry.seq == self.seq + 1
            && hash_holds(text, &entry.hash, &self.hash)
    }

    /// Adds `entry`, as its `original` text if that is given.
    fn add(&mut self, entry: &AuditEntry, original: Option<String>) -> Result<String, StoreError> {
        (self.seq, self.last_id) = (self.seq + 1, entry.id);
        self.known = self.known.max(entry.seq);
        self.intact += u64::from(original.is_some());
        let text;
        (text, self.hash) = match original {
            Some(text) => (text, entry.hash.clone()),
            None => entry.line(entry.id, self.seq, &self.hash)?,
        };
        Ok(text)
    }
}

#[derive(Default)]
pub(super) struct Rechainer {
    /// For each pruned job, the id of the last entry that says so.
    pruned: BTreeMap<String, u64>,
    pub(super) own: Chain,
    pub(super) jobs: BTreeMap<String, Chain>,
    pub(super) last_id: u64,
    /// The greatest id below `last_id` that has no entry.
    pub(super) last_gap: u64,
    pub(super) kept: u64,
    /// How many entries were pruned, or were lost before an earlier repair.
    pub(super) accounted_for: u64,
}

impl Rechainer {
    /// Looks at an entry. All are shown to this before any is shown to [`add`](Self::add).
    pub(super) fn preview(&mut self, text: &str) {
        let entry = text.contains("job_pruned").then(|| serde_json::from_str::<AuditEntry>(text));
        if let Some(Ok(entry)) = entry
            && let Ok(Some(Record::JobPruned { job, .. })) = entry.record()
        {
            self.pruned.insert(job, entry.id);
        }
    }

    fn is_pruned_after(&self, job: &str, id: u64) -> bool {
        self.pruned.get(job).is_some_and(|at| *at > id)
    }

    /// Gives the text under which an entry is kept, or `None` if it is left out.
    pub(super) fn add(&mut self, text: String) -> Result<Option<String>, StoreError> {
        let Ok(entry) = serde_json::from_str::<AuditEntry>(&text) else { return Ok(None) };
        let is_pruned = entry.job.as_ref().is_some_and(|job| self.is_pruned_after(job, entry.id));
        if entry.id <= self.last_id || is_pruned {
            return Ok(None);
        } else if entry.id > self.last_id + 1 {
            self.last_gap = entry.id - 1;
        }
        (self.last_id, self.kept) = (entry.id, self.kept + 1);
        let (chain, stands) = match &entry.job {
            Some(job) => {
                let chain = self.jobs.entry(job.clone()).or_default();
                let stands = chain.is_followed_by(&entry, &text);
                if stands
                    && entry.kind == "job_started"
                    && let Ok(Some(Record::JobStarted { key, .. })) = entry.record()
                {
                    chain.key = Some(key);
                }
                (chain, stands)
            }
            None => {
                let stands = self.is_still_true(&entry);
                (&mut self.own, stands)
            }
        };
        if stands {
            let original = chain.is_followed_by(&entry, &text).then_some(text);
            return chain.add(&entry, original).map(Some);
        }
        let data = json!({ "type": entry.kind, "source": entry.source, "data": entry.data });
        let note = AuditEntry::note(entry.job.as_deref(), entry.level, SALVAGED.into(), data);
        let note = AuditEntry { id: entry.id, seq: entry.seq, time: entry.time, ..note };
        chain.add(&note.readable(), None).map(Some)
    }

    /// Takes in what an entry of the store's own chain says of the jobs, and whether that still holds.
    fn is_still_true(&mut self, entry: &AuditEntry) -> bool {
        match entry.record() {
            Ok(Some(Record::JobHead { job, seq, hash }))
                if !self.is_pruned_after(&job, entry.id) =>
            {
                let chain = self.jobs.entry(job).or_default();
                chain.known = chain.known.max(seq);
                return chain.hash == hash;
            }
            Ok(Some(
                Record::JobPruned { seq: count, .. }
                | Record::StoreRepaired { lost_entries: count, .. },
            )) => self.accounted_for = self.accounted_for.saturating_add(count),
            Ok(_) => {}
            Err(_) => return false,
        }
        true
    }
}
