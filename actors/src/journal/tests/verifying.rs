use super::*;
use crate::store::{Storage, keys};

fn broken(lines: &[impl std::borrow::Borrow<str>]) -> Broken {
    match Export::verify(lines.join("\n").as_bytes(), None) {
        Err(AuditError::Broken(broken)) => broken,
        other => panic!("{other:?}"),
    }
}

async fn exported() -> String {
    let (actors, _) = open().await;
    two_jobs(&actors.journal).await;
    export(&actors.journal, false).await
}

#[tokio::test]
async fn a_changed_entry_is_named() {
    let text = exported().await;
    let last_id = Export::verify(text.as_bytes(), None).unwrap().last_id;
    for id in 1..=last_id {
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        lines[id as usize] = lines[id as usize].replace("\"time\":\"2", "\"time\":\"1");
        let found = broken(&lines);
        assert_eq!((found.flaw, found.entry), (Flaw::Changed, Some(id)), "{found}");
    }
}

#[tokio::test]
async fn no_byte_of_an_export_can_change_unseen() {
    let text = exported().await;
    for at in 0..text.len() - 1 {
        let mut bytes = text.clone().into_bytes();
        bytes[at] ^= 1;
        assert!(Export::verify(&bytes[..], None).is_err(), "{}", &text[..at]);
    }
}

#[tokio::test]
async fn a_removed_entry_is_found_and_so_is_a_cut() {
    let text = exported().await;
    let lines: Vec<_> = text.lines().collect();
    for at in 1..lines.len() {
        let found = broken(&[&lines[..at], &lines[at + 1..]].concat());
        assert_eq!(found.flaw, Flaw::Removed, "{found}");
        assert!(
            at + 1 == lines.len() || found.detail.contains(&format!(" {at} ")),
            "{at}: {found}"
        );
        assert_eq!(broken(&lines[..at]).flaw, Flaw::Removed);
    }
    let without_b: Vec<_> = lines.into_iter().filter(|it| !it.contains("\"b\",\"seq\":")).collect();
    assert_eq!(broken(&without_b).flaw, Flaw::Removed);
}

#[tokio::test]
async fn an_entry_that_was_moved_or_doubled_is_named() {
    let text = exported().await;
    let lines: Vec<_> = text.lines().collect();
    for at in 1..lines.len() - 2 {
        let (mut swapped, mut doubled) = (lines.clone(), lines.clone());
        swapped.swap(at, at + 1);
        doubled.insert(at, lines[at]);
        for found in [broken(&swapped), broken(&doubled)] {
            assert_eq!((found.flaw, found.entry), (Flaw::Reordered, Some(at as u64)), "{found}");
        }
    }
}

#[tokio::test]
async fn damage_in_the_store_is_named() {
    let (actors, mut memory) = open().await;
    two_jobs(&actors.journal).await;
    let key = keys::numbered(keys::ENTRIES, 5);
    let whole = memory.get(&key).unwrap().unwrap();
    for (value, flaw) in
        [(Some(whole.replace("shell", "sheep")), Flaw::Changed), (None, Flaw::Removed)]
    {
        memory.apply([(key.clone(), value)].into()).unwrap();
        let Err(AuditError::Broken(found)) = actors.journal.verify(None).await else { panic!() };
        assert!(found.flaw == flaw && found.detail.starts_with("entry 5 "), "{found}");
    }
    memory.apply([(key, Some(whole))].into()).unwrap();
    actors.journal.verify(None).await.unwrap();
}

#[tokio::test]
async fn a_job_with_a_gap_in_its_journal_is_not_resumed() {
    let (actors, mut memory) = open().await;
    two_jobs(&actors.journal).await;
    memory.apply([(keys::numbered(&keys::chain("b"), 2), None)].into()).unwrap();
    let refusal = actors.journal.past("b").await.unwrap_err();
    assert!(refusal.to_string().contains("lacks its entry 2"), "{refusal}");
}

#[tokio::test]
async fn only_a_kept_head_shows_a_trail_that_was_rewritten_or_rolled_back() {
    let (actors, _) = open().await;
    two_jobs(&actors.journal).await;
    let (first, earlier) =
        (actors.journal.verify(None).await.unwrap(), export(&actors.journal, false).await);
    end(start(&actors.journal, "c"), Halt::completed()).await;
    let second = actors.journal.verify(Some(&first.head)).await.unwrap();
    assert_eq!(second.known_id, Some(first.last_id));
    for other in [earlier, exported().await] {
        Export::verify(other.as_bytes(), None).unwrap();
        let found = Export::verify(other.as_bytes(), Some(&second.head));
        assert!(matches!(found, Err(AuditError::Broken(Broken { flaw: Flaw::OtherHead, .. }))));
    }
}

#[tokio::test]
async fn a_fuzzed_export_is_taken_only_if_it_still_says_the_same() {
    let text = exported().await;
    let whole = Export::verify(text.as_bytes(), None).unwrap();
    let spaced = format!("\u{feff}{text}").replace('\n', &format!("{}\r\n\r\n", " ".repeat(100)));
    crate::mutation::fuzz(&[&text, &spaced], |bytes, _| {
        let Ok(verified) = Export::verify(bytes, None) else { return false };
        let changed = String::from_utf8_lossy(bytes);
        assert_eq!(verified, whole);
        assert!(text.lines().skip(1).take(whole.entries as usize).all(|it| changed.contains(it)));
        true
    });
}

#[tokio::test]
async fn a_line_without_end_is_refused() {
    use std::io::{BufReader, Read, repeat};
    let header = exported().await.lines().next().unwrap().to_owned() + "\n";
    for (start, why) in [("", "no header"), (&*header, "longer than any")] {
        let endless = BufReader::with_capacity(1 << 20, start.as_bytes().chain(repeat(b'a')));
        assert!(Export::verify(endless, None).unwrap_err().to_string().contains(why));
    }
}
