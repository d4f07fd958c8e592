mod keeping;
mod replicas;
mod verifying;

use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::actor::handles::Actors;
use crate::record::call::{CallId, Subject};
use crate::record::ending::{Ending, Halt};
use crate::store::{Location, Memory};

async fn open() -> (Arc<Actors>, Memory) {
    let memory = Memory::default();
    (Actors::start(Location::Storage(Box::new(memory.clone()))).await.unwrap(), memory)
}

fn start(journal: &Journal, id: &str) -> JobLog {
    let log = journal.try_log(id).unwrap().unwrap();
    let started = json!({"job_started": {
        "name": id, "scope": null, "workspace": "/work", "key": id, "settings": {"z": 0.1, "a": "ü"},
    }});
    log.append(serde_json::from_value(started).unwrap());
    log
}

fn call(log: &JobLog, step: u64, tool: &str, labels: &[&str]) {
    let labels = labels.iter().map(|label| (*label).to_owned()).collect();
    let subject = Subject { call: CallId::new(step, 0), tool: tool.into(), labels };
    log.append(Record::CallStarted { subject, in_process: true });
}

async fn end(log: JobLog, halt: Halt) {
    log.end(Ending { halt, output: String::new(), spent: Default::default(), copy: None }).await;
}

/// The job `a`, which has completed, and `b`, which has crashed. Their entries alternate.
async fn two_jobs(journal: &Journal) {
    let (a, b) = (start(journal, "a"), start(journal, "b"));
    for step in 1..=3 {
        call(&a, step, "shell", &[]);
        call(&b, step, "pay", &["money", "billing"]);
    }
    end(a, Halt::completed()).await;
}

async fn export(journal: &Journal, raw: bool) -> String {
    let mut bytes = Vec::new();
    journal.export(&mut bytes, raw).await.unwrap();
    String::from_utf8(bytes).unwrap()
}

#[tokio::test]
async fn each_part_of_a_filter_narrows_the_trail() {
    let (actors, _) = open().await;
    let journal = &actors.journal;
    two_jobs(journal).await;
    journal.note(Some("b"), AuditLevel::Error, "alarm".into(), json!("text")).await.unwrap();
    let count = async |set: &dyn Fn(&mut AuditFilter)| {
        let mut filter = AuditFilter::default();
        set(&mut filter);
        journal.trail(filter).all().await.unwrap().len()
    };
    let all = journal.trail(AuditFilter::default()).all().await.unwrap();
    assert_eq!(all.len(), 13);
    assert_eq!(count(&|it| it.job = Some("a".into())).await, 5);
    assert_eq!(count(&|it| it.level = Some(AuditLevel::Info)).await, 10);
    assert_eq!(count(&|it| it.level = Some(AuditLevel::Warning)).await, 1);
    assert_eq!(count(&|it| it.kinds = vec!["job_started".into(), "alarm".into()]).await, 3);
    assert_eq!(count(&|it| it.tool = Some("shell".into())).await, 3);
    assert_eq!(count(&|it| it.label = Some("billing".into())).await, 3);
    assert_eq!(count(&|it| (it.job, it.label) = (Some("a".into()), Some("money".into()))).await, 0);
    assert_eq!(count(&|it| it.since = Some(all[12].time)).await, 1);
    assert_eq!(count(&|it| it.until = Some(all[12].time)).await, 12);
}

#[tokio::test]
async fn a_trail_follows_another_process_over_many_pages() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Actors::start(Location::Folder(folder.path().into())).await.unwrap();
    let reader = Actors::start(Location::Folder(folder.path().into())).await.unwrap();
    let mut trail =
        reader.journal.trail(AuditFilter { tool: Some("rare".into()), ..AuditFilter::default() });
    assert_eq!(trail.next().await.unwrap(), None);
    let log = start(&writer.journal, "j");
    let (found, ()) = tokio::join!(trail.follow(), async {
        (1..1500).for_each(|step| call(&log, step, "common", &[]));
        call(&log, 1500, "rare", &[]);
        writer.shutdown().await.unwrap();
    });
    assert_eq!(found.unwrap().correlation, "j/1500.0");
    reader.journal.verify(None).await.unwrap();
}

#[tokio::test]
async fn a_programs_entry_needs_a_real_job_and_is_never_acted_on() {
    let (actors, _) = open().await;
    let journal = &actors.journal;
    let _log = start(journal, "j");
    let note =
        |job| journal.note(Some(job), AuditLevel::Info, "cancel_requested".into(), json!({}));
    assert_eq!((note("j").await, note("j/..").await), (Ok(true), Ok(false)));
    assert!(!journal.is_cancel_requested("j").await.unwrap());
}

#[tokio::test]
async fn data_nested_deeper_than_json_is_read_does_not_spoil_the_store() {
    let folder = tempfile::tempdir().unwrap();
    let _server = Actors::start(Location::Folder(folder.path().into())).await.unwrap();
    let client = Actors::start(Location::Folder(folder.path().into())).await.unwrap();
    let deep = (0..200).fold(json!("kernel"), |inner, _| json!([inner]));
    client.journal.note(None, AuditLevel::Info, "deep".into(), deep).await.unwrap();
    let entries = client.journal.trail(AuditFilter::default()).all().await.unwrap();
    assert!(entries[0].data.to_string().contains("kernel"));
}

#[tokio::test]
async fn a_trail_since_a_time_skips_what_is_earlier_however_the_clock_went() {
    let (actors, mut memory) = open().await;
    let (journal, at) = (&actors.journal, |second| jiff::Timestamp::from_second(second).unwrap());
    let seconds = [10, 10, 12, 11, 20, 15, 20, 30, 5, 31];
    for (index, second) in seconds.into_iter().enumerate() {
        let job = (index % 2 == 0).then_some("j");
        let note = AuditEntry::note(job, AuditLevel::Info, "a".into(), json!({}));
        journal.push(AuditEntry { time: at(second), ..note }, None);
    }
    let all = journal.trail(AuditFilter::default()).all().await.unwrap();
    let since = async |second, job: Option<&str>| {
        let filter = AuditFilter {
            since: Some(at(second)),
            job: job.map(Into::into),
            ..AuditFilter::default()
        };
        let wanted =
            all.iter().filter(|it| it.time >= at(second) && (job.is_none() || it.job.is_some()));
        let mut wanted = Vec::from_iter(wanted.cloned());
        assert_eq!(journal.trail(filter.clone()).all().await.unwrap(), wanted, "{second}");
        wanted.reverse();
        assert_eq!(
            journal.entries_before(&filter, |_| true, 0..u64::MAX, 99).await.unwrap(),
            (wanted, None)
        );
    };
    for second in -1..33 {
        since(second, None).await;
        since(second, Some("j")).await;
    }
    // An entry that was read would now be an error.
    let spoiled = (1..=4).map(|id| (keys::numbered(keys::ENTRIES, id), Some("spoiled".into())));
    crate::store::Storage::apply(&mut memory, spoiled.collect()).unwrap();
    since(13, None).await;
    since(13, Some("j")).await;
}
