use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;
use crate::record::AuditLevel;
use crate::record::entry::AuditEntry;
use crate::store::protocol::{Commit, Entries, Leave, StoreRequest, StoreResponse};

async fn commit(store: &Store, first: u64, kinds: &[&str]) {
    let entries = kinds.iter().map(|kind| {
        Arc::new(AuditEntry::note(Some("j"), AuditLevel::Info, (*kind).into(), json!({})))
    });
    store
        .ask(Commit { writer: "w".into(), first, entries: entries.collect(), driven: [].into() })
        .await
        .unwrap();
}

async fn kinds(store: &Store) -> String {
    let entries = store.ask(Entries { job: Some("j".into()), after: 0, raw: false }).await.unwrap();
    entries.into_iter().map(|entry| entry.kind).collect()
}

#[tokio::test]
async fn a_replica_shares_the_local_rows_of_its_state_folder() {
    struct EmptyLog;
    impl replica::SharedLog for EmptyLog {
        fn news(&mut self) -> Result<Vec<String>, StoreError> {
            Ok(Vec::new())
        }
        fn append(&mut self, _: &replica::Page) -> Result<bool, StoreError> {
            panic!("a local row reached the shared log")
        }
        fn answers(&mut self) -> Result<Option<RowChanges>, StoreError> {
            Ok(None)
        }
        fn count(
            &mut self,
            _: &replica::LimitRequest,
        ) -> Result<replica::LimitResponse, StoreError> {
            Err(StoreError::Closed)
        }
    }
    let home = Store::open(Location::Temporary).await.unwrap();
    let replica = Box::new(Replica::new(EmptyLog, &[]).unwrap());
    let worker = Store::open(Location::Replica(Some(home.path().into()), replica)).await.unwrap();
    home.local_rows().apply([("a".into(), Some("1".into()))].into()).unwrap();
    worker.local_rows().apply([("b".into(), Some("2".into()))].into()).unwrap();
    for store in [worker, home] {
        assert_eq!(store.local_rows().values("").unwrap(), ["1", "2"]);
    }
}

#[tokio::test]
async fn a_client_takes_over_and_what_it_sends_again_is_kept_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a-name-longer-than-any-socket-may-have-".repeat(4));
    let server = Store::open(Location::Folder(path.clone())).await.unwrap();
    let client = Store::open(Location::Folder(path)).await.unwrap();
    commit(&client, 1, &["a", "b"]).await;
    assert_eq!(kinds(&server).await, "ab");
    server.ask(Leave { writer: "other".into() }).await.unwrap();
    commit(&client, 2, &["b", "c"]).await;
    assert_eq!(kinds(&client).await, "abc");
    commit(&client, u64::MAX, &["d"]).await;
    assert_eq!(kinds(&client).await, "abcd");
}

#[tokio::test]
async fn a_job_has_one_lease_at_a_time() {
    let store = Store::open(Location::Temporary).await.unwrap();
    let lease = store.try_lease("j").unwrap().unwrap();
    assert!(store.try_lease("j").unwrap().is_none() && store.is_leased("j").unwrap());
    drop(lease);
    assert!(!store.is_leased("j").unwrap() && store.try_lease("j").unwrap().is_some());
    assert!(store.try_lease(&"long".repeat(100)).unwrap().is_some());
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("format"), "3\n").unwrap();
    let refusal = Store::open(Location::Folder(folder.path().into())).await.unwrap_err();
    assert!(refusal.to_string().contains("format 3"), "{refusal}");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn the_folder_and_all_in_it_are_for_the_owner_alone() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
    for _ in 0..2 {
        let store = Store::open(Location::Folder(folder.path().into())).await.unwrap();
        commit(&store, 1, &["a"]).await;
        store.ask(Leave { writer: "w".into() }).await.unwrap();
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
    let refusal = Store::open(Location::Folder(folder.path().into())).await.unwrap_err();
    assert!(refusal.to_string().contains("holds other files"), "{refusal}");
    assert_eq!(folder.path().metadata().unwrap().permissions().mode() & 0o777, 0o777);
}

#[tokio::test]
async fn the_late_commit_of_a_driver_that_was_replaced_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let server = Store::open(Location::Folder(folder.path().into())).await.unwrap();
    let client = Store::open(Location::Folder(folder.path().into())).await.unwrap();
    let drive = |first, kind: &str| Commit {
        writer: client.writer(),
        first,
        entries: vec![Arc::new(AuditEntry::note(
            Some("j"),
            AuditLevel::Info,
            kind.into(),
            json!({}),
        ))],
        driven: ["j".into()].into(),
    };
    let lease = client.try_lease("j").unwrap().unwrap();
    client.ask(drive(1, "a")).await.unwrap();
    drop(lease);
    let _successor = server.try_lease("j").unwrap().unwrap();
    client.ask(drive(2, "b")).await.unwrap_err();
    assert_eq!(kinds(&server).await, "a");
}

#[tokio::test]
async fn a_program_that_seeds_its_dice_is_not_taken_for_an_earlier_writer() {
    let mut names = Vec::new();
    for _ in 0..2 {
        fastrand::seed(1);
        names.push(Store::open(Location::Temporary).await.unwrap().writer());
    }
    assert_ne!(names[0], names[1]);
}

/// One request of each kind, for a store that the first has been sent to.
fn every_request() -> Vec<String> {
    let entry = |id: u64, kind: &str, data| {
        json!({
            "id": id, "time": "2027-03-14T15:09:26Z", "job": "j", "seq": id, "level": "info",
            "source": "supervisor", "correlation": "j", "type": kind, "data": data, "hash": "",
        })
    };
    let spent = flyball_policies::budget::Spent::default();
    let ending = crate::record::ending::Ending {
        copy: None,
        halt: crate::record::ending::Halt::completed(),
        output: "a".into(),
        spent,
    };
    let started =
        json!({ "name": "j", "scope": null, "workspace": "/w", "key": "k", "settings": {} });
    let entries = [
        entry(1, "job_started", started),
        entry(
            2,
            "model_replied",
            json!({ "usage": { "input_tokens": 9 }, "attempt": { "cost_usd": 0.5 } }),
        ),
        entry(3, "cancel_requested", json!({})),
        entry(4, "job_ended", json!(ending)),
    ];
    let rate = json!([["w", { "max": 2, "window": "1m" }]]);
    let window = keys::window("w");
    let rows = json!({
        format!("{window}kept"): r#"{"oldest": 0, "next": 1, "lasting": [ 60 , 0 ]}"#,
        keys::numbered(&window, 0): "[ 5 , 0 ]",
    });
    let requests = [
        json!({ "Commit": { "writer": "w", "first": 1, "entries": entries, "driven": ["j"] } }),
        json!({ "Keep": { "rows": rows } }),
        json!({ "Compact": { "token": "t" } }),
        json!({ "Slots": { "windows": rate, "take": true } }),
        json!({ "Get": { "key": "j/j" } }),
        json!({ "Scan": { "prefix": "z/", "after": "" } }),
        json!({ "Entries": { "job": "j", "after": 1, "raw": true } }),
        json!({ "Keep": { "rows": { "xo/1": "pYQ==", "xo/2": null } } }),
        json!({ "Present": { "keys": ["xo/1"] } }),
        json!({ "ClearWindow": { "window": "w" } }),
        json!("Signal"),
        json!("Seal"),
        json!({ "Prune": { "job": "j", "before": "2028-01-01T00:00:00Z" } }),
        json!({ "Leave": { "writer": "w" } }),
    ];
    requests.map(|it| it.to_string()).into()
}

#[test]
fn no_entry_is_added_after_one_that_was_imported_with_the_greatest_number() {
    let note = AuditEntry::note(Some("j"), AuditLevel::Info, "a".into(), json!({}));
    for (id, seq) in [(u64::MAX, 1), (1, u64::MAX)] {
        let mut storage = Memory::default();
        let entries = vec![json!(AuditEntry { id, seq, ..note.clone() }).to_string()];
        let mut txn = txn::Txn::new(&mut storage);
        handler::restore(&mut txn, &entries, &[]).unwrap();
        txn.commit().unwrap();
        let entries = vec![Arc::new(note.clone())];
        let commit = StoreRequest::Commit(Commit {
            writer: "w".into(),
            first: 1,
            entries,
            driven: [].into(),
        });
        let refusal = StoreError::Damaged(format!("no entry can follow {}", u64::MAX));
        assert_eq!(handler::answer(&mut storage, &commit).err(), Some(refusal));
    }
}

#[test]
fn a_fuzzed_request_gets_an_answer_and_so_does_each_after_it() {
    let samples = every_request();
    let usual: Vec<StoreRequest> =
        samples.iter().map(|it| serde_json::from_str(it).unwrap()).collect();
    crate::mutation::fuzz(&samples, |bytes, dice| {
        assert!(protocol::receive::<StoreRequest>(&mut &*bytes).is_err(), "it has no length");
        let frame = [&u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat();
        assert!(
            protocol::receive::<StoreRequest>(&mut &frame[..dice.usize(..frame.len())]).is_err()
        );
        let Ok(request) = protocol::receive(&mut &frame[..]) else { return false };

        let mut storage = Memory::default();
        let mut ask = |request| {
            let (answer, mut wire) = (handler::answer(&mut storage, request), Vec::new());
            protocol::send(&mut wire, &answer).unwrap();
            protocol::receive::<Result<StoreResponse, StoreError>>(&mut &wire[..])
                .is_ok_and(|it| it.is_ok())
        };
        assert!(ask(&usual[0]));
        let is_taken = ask(&request);
        usual.iter().for_each(|request| _ = ask(request));
        is_taken
    });
}
