use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;
use crate::entry::Entry;
use crate::record::Level;

async fn commit(store: &Store, first: u64, kinds: &[&str]) {
    let entries = kinds
        .iter()
        .map(|kind| Arc::new(Entry::note(Some("j"), Level::Info, (*kind).into(), json!({}))));
    store
        .ask(Request::Commit {
            writer: "w".into(),
            first,
            entries: entries.collect(),
            driven: [].into(),
        })
        .await
        .unwrap();
}

async fn kinds(store: &Store) -> String {
    let asked = store.ask(Request::Entries { job: Some("j".into()), after: 0, raw: false }).await;
    let Ok(Response::Entries(entries)) = asked else { panic!("{asked:?}") };
    entries.into_iter().map(|entry| entry.kind).collect()
}

#[tokio::test]
async fn a_guest_takes_over_and_what_it_sends_again_is_kept_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a-name-longer-than-any-socket-may-have-".repeat(4));
    let holder = Store::open(Place::Folder(path.clone())).await.unwrap();
    let guest = Store::open(Place::Folder(path)).await.unwrap();
    commit(&guest, 1, &["a", "b"]).await;
    assert_eq!(kinds(&holder).await, "ab");
    holder.ask(Request::Leave { writer: "other".into() }).await.unwrap();
    commit(&guest, 2, &["b", "c"]).await;
    assert_eq!(kinds(&guest).await, "abc");
}

#[tokio::test]
async fn a_job_has_one_lease_at_a_time() {
    let store = Store::open(Place::Temporary).await.unwrap();
    let lease = store.try_lease("j").unwrap().unwrap();
    assert!(store.try_lease("j").unwrap().is_none() && store.is_leased("j").unwrap());
    drop(lease);
    assert!(!store.is_leased("j").unwrap() && store.try_lease("j").unwrap().is_some());
    assert!(store.try_lease(&"long".repeat(100)).unwrap().is_some());
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("format"), "2\n").unwrap();
    let refusal = Store::open(Place::Folder(folder.path().into())).await.unwrap_err();
    assert!(refusal.to_string().contains("format 2"), "{refusal}");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn the_folder_and_all_in_it_are_for_the_owner_alone() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
    for _ in 0..2 {
        let store = Store::open(Place::Folder(folder.path().into())).await.unwrap();
        commit(&store, 1, &["a"]).await;
        store.ask(Request::Leave { writer: "w".into() }).await.unwrap();
    }
    for found in
        ignore::WalkBuilder::new(folder.path()).standard_filters(false).build().map(Result::unwrap)
    {
        assert_eq!(
            found.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{}",
            found.path().display()
        );
    }
}

#[tokio::test]
async fn a_folder_that_others_use_is_not_taken_over() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    std::fs::write(folder.path().join("theirs"), "").unwrap();
    let refusal = Store::open(Place::Folder(folder.path().into())).await.unwrap_err();
    assert!(refusal.to_string().contains("holds other files"), "{refusal}");
    assert_eq!(folder.path().metadata().unwrap().permissions().mode() & 0o777, 0o777);
}

#[tokio::test]
async fn the_late_commit_of_a_driver_that_was_replaced_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let holder = Store::open(Place::Folder(folder.path().into())).await.unwrap();
    let guest = Store::open(Place::Folder(folder.path().into())).await.unwrap();
    let drive = |first, kind: &str| Request::Commit {
        writer: guest.writer(),
        first,
        entries: vec![Arc::new(Entry::note(Some("j"), Level::Info, kind.into(), json!({})))],
        driven: ["j".into()].into(),
    };
    let lease = guest.try_lease("j").unwrap().unwrap();
    guest.ask(drive(1, "a")).await.unwrap();
    drop(lease);
    let _successor = holder.try_lease("j").unwrap().unwrap();
    guest.ask(drive(2, "b")).await.unwrap_err();
    assert_eq!(kinds(&holder).await, "a");
}

#[tokio::test]
async fn a_program_that_seeds_its_dice_is_not_taken_for_an_earlier_writer() {
    let mut names = Vec::new();
    for _ in 0..2 {
        fastrand::seed(1);
        names.push(Store::open(Place::Temporary).await.unwrap().writer());
    }
    assert_ne!(names[0], names[1]);
}
