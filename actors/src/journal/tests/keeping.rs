use std::time::Duration;

use super::*;
use crate::record::ending::ParkReason;
use crate::store::protocol::{Import, Prune};
use crate::store::{RowChanges, Storage, keys};

fn dump(memory: &Memory) -> RowChanges {
    let mut rows = RowChanges::new();
    memory.clone().scan("", "", &mut |key, value| rows.insert(key, Some(value)).is_none()).unwrap();
    rows.retain(|key, _| !key.starts_with("w/") && key != keys::IMPORT);
    rows
}

#[tokio::test]
async fn an_import_rebuilds_every_table_and_the_chains_go_on() {
    let ((old, mut before), (new, after)) = (open().await, open().await);
    two_jobs(&old.journal).await;
    old.journal.request_cancel("b").await.unwrap();
    let rows = [keys::raw(5), keys::window("tools")].map(|key| (key, Some("\"private\"".into())));
    before.apply(rows.into()).unwrap();
    assert_eq!(export(&old.journal, false).await.matches("private").count(), 1);

    let text = export(&old.journal, true).await;
    let imported = new.journal.import(Export::read(text.as_bytes(), None).unwrap()).await.unwrap();
    assert_eq!(dump(&after), dump(&before));
    end(start(&new.journal, "c"), Halt::completed()).await;
    assert_eq!(new.journal.verify(Some(&imported.head)).await.unwrap().jobs, 3);
}

#[tokio::test]
async fn an_import_into_a_store_in_use_changes_nothing() {
    let (actors, memory) = open().await;
    two_jobs(&actors.journal).await;
    let export = Export::read(export(&actors.journal, true).await.as_bytes(), None).unwrap();
    let before = dump(&memory);
    assert_eq!(actors.journal.import(export).await, Err(StoreError::NotEmpty));
    assert_eq!(dump(&memory), before);
}

#[tokio::test]
async fn an_import_that_fails_at_its_last_entry_changes_nothing() {
    let ((old, _), (new, memory)) = (open().await, open().await);
    two_jobs(&old.journal).await;
    let text = export(&old.journal, false).await;
    let entries = text.lines().skip(1).map(str::to_owned).collect();
    let import = Import { token: "t".into(), entries, rows: Vec::new() };
    new.journal.ask(import).await.unwrap_err();
    assert_eq!(dump(&memory), RowChanges::new());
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
