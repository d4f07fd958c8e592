use std::io::{Cursor, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::*;
use crate::record::ending::ParkReason;
use crate::store::protocol::Prune;
use crate::store::{RowChanges, Storage, keys};

fn dump(memory: &Memory) -> RowChanges {
    let mut rows = RowChanges::new();
    memory.clone().scan("", "", &mut |key, value| rows.insert(key, Some(value)).is_none()).unwrap();
    rows.retain(|key, _| !key.starts_with("w/") && key != keys::IMPORT);
    rows
}

fn no_spending(_: &[TimedRecord]) -> flyball_policies::budget::Spent {
    Default::default()
}

/// The rows of a store in a folder.
async fn dump_of(journal: &Journal) -> RowChanges {
    let (mut memory, mut after) = (Memory::default(), String::new());
    loop {
        let rows = journal.ask(Scan { prefix: String::new(), after }).await.unwrap();
        let Some((last, _)) = rows.last() else { return dump(&memory) };
        after = last.clone();
        memory.apply(rows.into_iter().map(|(key, value)| (key, Some(value))).collect()).unwrap();
    }
}

#[tokio::test]
async fn an_import_rebuilds_every_table_and_the_chains_go_on() {
    let ((old, mut before), new) =
        (open().await, Actors::start(Location::Temporary).await.unwrap());
    two_jobs(&old.journal).await;
    old.journal.request_cancel("b").await.unwrap();
    let rows = [keys::raw(5), keys::window("tools")].map(|key| (key, Some("\"private\"".into())));
    before.apply(rows.into()).unwrap();
    assert_eq!(export(&old.journal, false).await.matches("private").count(), 1);

    let text = export(&old.journal, true).await;
    let imported = new.journal.import(Cursor::new(text), None, no_spending).await.unwrap();
    assert_eq!(dump_of(&new.journal).await, dump(&before));
    end(start(&new.journal, "c"), Halt::completed()).await;
    assert_eq!(new.journal.verify(Some(&imported.head)).await.unwrap().jobs, 3);
}

#[tokio::test]
async fn an_import_into_a_store_that_is_or_comes_into_use_changes_nothing() {
    /// An export, at whose end another process writes the store's first entry.
    struct Overtaken(Cursor<String>, Journal, tokio::runtime::Handle);
    impl Read for Overtaken {
        fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
            let count = self.0.read(bytes)?;
            if count == 0 {
                let note = self.1.note(None, AuditLevel::Info, "first".into(), json!({}));
                self.2.block_on(note).unwrap();
            }
            Ok(count)
        }
    }
    let ((old, _), new) = (open().await, Actors::start(Location::Temporary).await.unwrap());
    two_jobs(&old.journal).await;
    let text = Cursor::new(export(&old.journal, true).await);
    for _ in 0..2 {
        let from = Overtaken(text.clone(), new.journal.clone(), tokio::runtime::Handle::current());
        let refusal = new.journal.import(from, None, no_spending).await;
        assert!(matches!(refusal, Err(AuditError::Store(StoreError::NotEmpty))), "{refusal:?}");
        assert_eq!(new.journal.verify(None).await.unwrap().entries, 1);
    }
}

#[tokio::test]
async fn a_large_import_is_written_as_it_is_read_and_changes_nothing_if_its_end_is_missing() {
    /// An export without its last line, which notes the size of the staged files as it ends.
    struct Cut(Cursor<String>, PathBuf, Arc<AtomicU64>);
    impl Read for Cut {
        fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
            self.2.store(self.1.metadata()?.len(), Ordering::Relaxed);
            self.0.read(bytes)
        }
    }
    let ((old, mut rows), new) = (open().await, Actors::start(Location::Temporary).await.unwrap());
    two_jobs(&old.journal).await;
    rows.apply((1..=5).map(|id| (keys::raw(id), Some("1".repeat(600_000)))).collect()).unwrap();
    let mut text = export(&old.journal, true).await;
    text.truncate(text.rfind("{\"end\"").unwrap());
    let (staged, size) = (new.journal.store().path().join("data.import"), Arc::default());
    let cut = Cut(Cursor::new(text), staged.join("db"), Arc::clone(&size));
    let refusal = new.journal.import(cut, None, no_spending).await.unwrap_err();
    assert!(refusal.to_string().contains("cut short"), "{refusal}");
    assert!(size.load(Ordering::Relaxed) > 2_000_000 && !staged.exists());
    assert_eq!(dump_of(&new.journal).await, RowChanges::new());
}

#[tokio::test]
async fn an_export_cannot_bring_a_grant_that_no_entry_tells_of() {
    let text = export(&open().await.0.journal, false).await.replacen(
        '\n',
        "\n{\"row\":[\"g/1\",\"{}\"]}\n",
        1,
    );
    let refusal = Export::read(text.as_bytes(), None).unwrap_err();
    assert!(refusal.to_string().contains("no export has the row"), "{refusal}");
}

#[tokio::test]
async fn an_export_cannot_bring_a_file_outside_its_jobs_folder() {
    let piece =
        json!({ "key": "k", "name": "../a", "modified": "2020-01-01T00:00:00Z", "base64": "" });
    let line = format!("\n{}\n", json!({ "file": piece }));
    let text = export(&open().await.0.journal, true).await.replacen('\n', &line, 1);
    let refusal = Export::read(text.as_bytes(), None).unwrap_err();
    assert!(refusal.to_string().contains("no export has a file"), "{refusal}");
}

#[test]
fn an_export_of_a_newer_format_is_refused() {
    let refusal = Export::read(&b"{\"flyball_export\":2,\"other\":[]}\n"[..], None).unwrap_err();
    assert!(refusal.to_string().contains("has format 2"), "{refusal}");
    assert!(matches!(Export::read(&b"\xff"[..], None), Err(AuditError::NotAnExport)));
}

#[tokio::test]
async fn retention_takes_only_old_finished_jobs_and_leaves_a_chain_that_verifies() {
    let (actors, memory) = open().await;
    let journal = &actors.journal;
    two_jobs(journal).await;
    end(start(journal, "parked"), Halt::parked(ParkReason::Approval, None)).await;
    end(start(journal, "resuming"), Halt::cancelled()).await;
    let (_running, _resuming) = (start(journal, "running"), journal.try_log("resuming").unwrap());
    let head = journal.verify(None).await.unwrap().head;

    assert_eq!(journal.prune(Duration::from_secs(3600)).await.unwrap(), []);
    assert_eq!(journal.prune(Duration::MAX).await.unwrap(), []);
    let pruned = journal.prune(Duration::ZERO).await.unwrap();
    assert_eq!(Vec::from_iter(pruned.iter().map(|job| &job.id)), ["a"]);
    assert!(!format!("{:?}", dump(&memory)).contains("shell"));
    assert_eq!(journal.jobs().await.unwrap().len(), 4);

    end(start(journal, "a"), Halt::completed()).await;
    let verified = journal.verify(Some(&head)).await.unwrap();
    assert_eq!((verified.jobs, verified.pruned_jobs), (5, 1));
    let text = export(journal, false).await;
    assert_eq!(Export::verify(text.as_bytes(), Some(&head)).unwrap(), verified);
}

#[tokio::test]
async fn the_store_itself_refuses_to_prune_a_job_that_is_unfinished_or_was_touched_since() {
    let (actors, _) = open().await;
    two_jobs(&actors.journal).await;
    let before = jiff::Timestamp::now();
    actors.journal.note(Some("a"), AuditLevel::Info, "reviewed".into(), json!({})).await.unwrap();
    for job in ["a", "b"] {
        let answer = actors.journal.ask(Prune { job: job.into(), before }).await;
        assert_eq!(answer, Ok(false));
    }
}

#[tokio::test]
async fn a_long_job_is_recalled_without_reading_its_old_entries_unless_its_id_was_used_again() {
    let (actors, mut memory) = open().await;
    let (other, journal) = (
        Actors::start(Location::Storage(Box::new(memory.clone()))).await.unwrap(),
        &actors.journal,
    );
    let records = |past: &[TimedRecord]| Vec::from_iter(past.iter().map(|it| it.record.clone()));
    for (tool, steps) in [("first", 150), ("second", 200)] {
        // Another process prunes the job of the round before.
        other.journal.prune(Duration::ZERO).await.unwrap();
        let log = start(journal, "j");
        (1..steps).for_each(|step| call(&log, step, tool, &[]));
        let mut early = journal.recall("j").await.unwrap();
        assert_eq!(records(&early), records(&journal.past("j").await.unwrap()));
        early.push(early[1].clone());
        let list = |all: &mut Vec<Record>, it: &Record| all.push(it.clone());
        assert_eq!(early.fold(list), records(&early));
        drop(early);
        end(log, Halt::completed()).await;

        let (whole, key) = (journal.past("j").await.unwrap(), keys::numbered(&keys::chain("j"), 2));
        let id = memory.get(&key).unwrap();
        memory.apply([(key.clone(), None)].into()).unwrap();
        let mut late = journal.recall("j").await.unwrap();
        assert_eq!((records(&late), late.fold(list)), (records(&whole), records(&whole)));
        drop(late);
        memory.apply([(key, id)].into()).unwrap();
    }
}
