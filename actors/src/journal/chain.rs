//! Checks the hash chains, given the text of each entry in turn. It does no I/O.
//!
//! The text is what is hashed, so the check does not depend on how a build of serde_json orders keys.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::record::Record;
use crate::record::entry::AuditEntry;

/// An audit trail whose chains hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// How many entries the trail has.
    pub entries: u64,
    /// How many jobs have entries in the trail.
    pub jobs: u64,
    /// How many further jobs retention has removed.
    pub pruned_jobs: u64,
    /// How many entries were lost to damage, as a repair has recorded.
    pub lost_entries: u64,
    /// The id of the last entry.
    pub last_id: u64,
    /// The hash of the last entry, which covers all before it. Empty if there are no entries.
    pub head: String,
    /// The id of the entry whose hash is the known head, if one was given to check against.
    pub known_id: Option<u64>,
}

/// Where and how an audit trail fails its check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("the audit trail is broken: {detail}")]
#[non_exhaustive]
pub struct Broken {
    /// The kind of damage.
    pub flaw: Flaw,
    /// The id of the entry at fault. If several are missing, this is the entry at which the gap
    /// shows.
    pub entry: Option<u64>,
    /// A description of the damage, for a person.
    pub detail: String,
}

/// The ways in which an audit trail is [`Broken`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Flaw {
    /// An entry is not what was hashed, or is no entry at all.
    Changed,
    /// An entry is gone, and retention did not take it.
    Removed,
    /// An entry is out of its place, or there twice.
    Reordered,
    /// The chains hold, but do not lead to the head that was given.
    OtherHead,
}

impl Broken {
    pub(super) fn new(flaw: Flaw, entry: Option<u64>, detail: impl fmt::Display) -> Self {
        Self { flaw, entry, detail: detail.to_string() }
    }
}

#[derive(Default)]
struct ChainPosition {
    seq: u64,
    hash: String,
    /// The id of the chain's last entry. `bound` says whether the store's chain covers that entry.
    last_id: u64,
    bound: bool,
    /// How many ids had been skipped when the chain's last entry was read.
    skipped: u64,
}

impl ChainPosition {
    /// Names the missing entry, unless several ids were skipped since this chain's last.
    fn lacks_one_before(&self, entry: &AuditEntry, (skipped, last_skipped): (u64, u64)) -> Broken {
        let (id, gone) = match skipped - self.skipped {
            1 => (last_skipped, format!("entry {last_skipped}")),
            _ => (entry.id, format!("an entry between {} and {}", self.last_id, entry.id)),
        };
        Broken::new(
            Flaw::Removed,
            Some(id),
            format!("{gone} was removed, as {} shows", name(entry)),
        )
    }
}

#[derive(Default)]
pub(super) struct Checker {
    known: Option<String>,
    known_id: Option<u64>,
    own: ChainPosition,
    jobs: BTreeMap<String, ChainPosition>,
    /// Jobs that the store's chain names and that have no entries, with where it first does.
    absent: BTreeMap<String, u64>,
    last_id: u64,
    /// How many ids were skipped, and the last of them.
    skipped: (u64, u64),
    entries: u64,
    pruned_jobs: u64,
    pruned_entries: u64,
    lost_entries: u64,
    /// The first gap that was found. Whether its entry was removed or moved shows only further on.
    missed: Option<Broken>,
}

fn name(entry: &AuditEntry) -> String {
    let AuditEntry { id, kind, .. } = entry;
    match &entry.job {
        Some(job) => format!("entry {id} ({kind:?} of job {job:?})"),
        None => format!("entry {id} ({kind:?})"),
    }
}

pub(super) fn hash_holds(text: &str, hash: &str, previous: &str) -> bool {
    let Some(start) = text.strip_suffix("\"}").and_then(|it| it.strip_suffix(hash)) else {
        return false;
    };
    let digest = Sha256::new().chain_update(start).chain_update(previous).chain_update("\"}");
    start.ends_with(",\"hash\":\"") && hex::encode(digest.finalize()) == hash
}

impl Checker {
    /// `known` is a head from an earlier check, which the chain must pass through.
    pub(super) fn new(known: Option<&str>) -> Self {
        Self { known: known.map(|it| it.trim().to_ascii_lowercase()), ..Self::default() }
    }

    pub(super) fn check(&mut self, text: &str) -> Result<(), Broken> {
        let entry: AuditEntry = serde_json::from_str(text).map_err(|error| {
            let (id, before) = (self.last_id.saturating_add(1), self.last_id);
            let detail = format!("what follows entry {before} is not an entry: {error}");
            Broken::new(Flaw::Changed, Some(id), detail)
        })?;
        let at_fault =
            |flaw, how: &str| Broken::new(flaw, Some(entry.id), format!("{} {how}", name(&entry)));
        let before = std::mem::replace(&mut self.last_id, entry.id);
        if entry.id <= before {
            return Err(at_fault(
                Flaw::Reordered,
                &format!("is out of order, after entry {before}"),
            ));
        } else if self.missed.is_some() {
            return Ok(());
        } else if entry.id > before + 1 {
            self.skipped = (self.skipped.0 + (entry.id - before - 1), entry.id - 1);
        }
        let chain = match &entry.job {
            Some(job) if job.is_empty() || job.contains(['/', '\0']) => {
                return Err(at_fault(Flaw::Changed, "names a job that cannot exist"));
            }
            Some(job) => self.jobs.entry(job.clone()).or_default(),
            None => &mut self.own,
        };
        let holds = entry.raw.is_none() && hash_holds(text, &entry.hash, &chain.hash);
        if !holds && entry.seq > chain.seq + 1 {
            self.missed = Some(chain.lacks_one_before(&entry, self.skipped));
            return Ok(());
        } else if !holds || entry.seq != chain.seq + 1 {
            return Err(at_fault(Flaw::Changed, "does not match its hash"));
        }
        let (seq, hash, skipped) = (entry.seq, entry.hash.clone(), self.skipped.0);
        *chain = ChainPosition { seq, hash, last_id: entry.id, bound: false, skipped };
        self.entries += 1;
        if entry.job.is_none() {
            let record = entry.record().map_err(|e| at_fault(Flaw::Changed, &e.to_string()))?;
            record.map_or(Ok(()), |record| self.bind(&entry, record))?;
            if self.known.as_ref() == Some(&entry.hash) && self.unbound().is_none() {
                self.known_id = Some(entry.id);
            }
        }
        Ok(())
    }

    /// Compares what the store's chain says of a job with that job's own.
    fn bind(&mut self, entry: &AuditEntry, record: Record) -> Result<(), Broken> {
        if let Record::StoreRepaired { lost_entries, .. } = record {
            self.lost_entries = self.lost_entries.saturating_add(lost_entries);
        }
        let is_pruned = matches!(record, Record::JobPruned { .. });
        let (Record::JobHead { job, seq, hash } | Record::JobPruned { job, seq, hash }) = record
        else {
            return Ok(());
        };
        match self.jobs.get_mut(&job) {
            None if is_pruned => {
                self.absent.remove(&job);
                self.pruned_jobs += 1;
                self.pruned_entries = self.pruned_entries.saturating_add(seq);
            }
            None => _ = self.absent.entry(job).or_insert(entry.id),
            Some(chain) if chain.seq < seq => {
                self.missed = Some(chain.lacks_one_before(entry, self.skipped));
            }
            Some(chain) if chain.hash == hash && !is_pruned => chain.bound = true,
            Some(ChainPosition { last_id, .. }) => {
                let detail = format!(
                    "job {job:?}, up to entry {last_id}, is not what {} recorded",
                    name(entry)
                );
                return Err(Broken::new(Flaw::Changed, Some(*last_id), detail));
            }
        }
        Ok(())
    }

    /// Whether every entry so far has passed. After a gap, entries are only looked at to name it.
    pub(super) fn holds_so_far(&self) -> bool {
        self.missed.is_none()
    }

    fn unbound(&self) -> Option<u64> {
        self.jobs.values().find(|chain| !chain.bound).map(|chain| chain.last_id)
    }

    /// The verdict, once every entry was checked. The trail claims to end at `last_id` with `head`.
    pub(super) fn finish(self, last_id: u64, head: &str) -> Result<Verified, Broken> {
        let removed = |entry, detail| Err(Broken::new(Flaw::Removed, entry, detail));
        if let Some(missed) = self.missed {
            return Err(missed);
        } else if let Some((job, id)) = self.absent.first_key_value() {
            return removed(Some(*id), format!("job {job:?}, which entry {id} names, was removed"));
        } else if self.last_id < last_id {
            let first = self.last_id + 1;
            return removed(Some(first), format!("entries {first} to {last_id} were removed"));
        } else if let Some(id) = self.unbound() {
            let detail = format!("no head vouches for entry {id}");
            return Err(Broken::new(Flaw::Changed, Some(id), detail));
        } else if self.last_id != last_id || self.own.hash != head {
            let detail = format!("entry {} is not the recorded head", self.last_id);
            return Err(Broken::new(Flaw::Changed, Some(self.last_id), detail));
        } else if self.entries.saturating_add(self.pruned_entries).saturating_add(self.lost_entries)
            != last_id
        {
            let Self { entries, pruned_entries, .. } = self;
            let detail = format!(
                "of {last_id} entries, {entries} are there and {pruned_entries} were pruned"
            );
            return removed(None, detail);
        } else if let (Some(known), None) = (&self.known, self.known_id) {
            let detail = format!(
                "it does not pass through the head {known:?}: it was rewritten or cut short, or that is another store's"
            );
            return Err(Broken::new(Flaw::OtherHead, None, detail));
        }
        Ok(Verified {
            entries: self.entries,
            jobs: self.jobs.len() as u64,
            pruned_jobs: self.pruned_jobs,
            lost_entries: self.lost_entries,
            last_id,
            head: self.own.hash,
            known_id: self.known_id,
        })
    }
}
