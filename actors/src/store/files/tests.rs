use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use tempfile::TempDir;

use super::check::snapshots;
use super::disk::check_state;
use super::log::{Message, SEGMENT_BYTES, SEGMENT_HEADER_BYTES};
use super::values::{ValueChanges, Values, is_damage};
use super::*;
use crate::store::keys;

type Model = BTreeMap<String, Vec<u8>>;

fn state() -> TempDir {
    let state = TempDir::new().unwrap();
    Acknowledged::create(state.path()).unwrap();
    state
}

fn open(state: &TempDir) -> Disk {
    Disk::new(state.path().into(), false)
}

/// The files as a kill would leave them.
fn copy(state: &TempDir) -> TempDir {
    let copy = TempDir::new().unwrap();
    assert!(
        Command::new("cp")
            .arg("-r")
            .arg(state.path().join("."))
            .arg(copy.path())
            .status()
            .unwrap()
            .success()
    );
    copy
}

fn all(values: &mut impl Values) -> Model {
    let mut all = Model::new();
    values.scan("", "", &mut |key, value| Ok(all.insert(key, value).is_none())).unwrap();
    all
}

fn bytes(dice: &mut Rng, sizes: Range<usize>) -> Vec<u8> {
    let mut bytes = vec![0; dice.usize(sizes)];
    dice.fill(&mut bytes);
    bytes
}

/// Writes, overwrites and removes, so that pages split and merge, and slots are used again.
fn churn(disk: &mut Disk, model: &mut Model, dice: &mut Rng, commits: usize) {
    for _ in 0..commits {
        let (first, removes) = (dice.u64(..200), dice.u8(..4) == 0);
        let change = |id| (keys::numbered("j/", id), (!removes).then(|| bytes(dice, 0..6000)));
        let changes: ValueChanges =
            (first..first + if removes { 30 } else { 6 }).map(change).collect();
        disk.apply(&changes).unwrap();
        for (key, value) in changes {
            _ = match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
        }
    }
}

fn edit(file: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    edit(&mut bytes);
    fs::write(file, bytes).unwrap();
}

#[test]
fn the_files_read_the_same_with_and_without_sled_and_its_snapshot() {
    let (state, mut model, mut dice) = (state(), Model::new(), Rng::with_seed(1));
    for _ in 0..4 {
        let mut disk = open(&state);
        churn(&mut disk, &mut model, &mut dice, 70);
        let (killed, rebuilt) = (copy(&state), copy(&state));
        drop(disk);
        for snapshot in snapshots(&rebuilt.path().join("data")).unwrap() {
            edit(&snapshot, |it| it.truncate(30));
        }
        edit(&rebuilt.path().join("data/conf"), |it| it[3] ^= 1);
        edit(&rebuilt.path().join("acknowledged"), |it| it[5] ^= 1);
        fs::write(rebuilt.path().join("data/snap.00000000FFFFFFFF.generating"), "").unwrap();
        for state in [&killed, &rebuilt, &state] {
            assert!(all(&mut check_state(state.path(), false).unwrap().pages) == model);
            assert!(Salvage::open(state.path(), false).unwrap().has_all(Part::Derived));
            assert!(all(&mut open(state)) == model);
        }
    }
}

#[test]
fn a_commit_that_was_cut_before_it_was_acknowledged_is_no_damage() {
    let (state, mut model, mut dice) = (state(), Model::new(), Rng::with_seed(2));
    let mut disk = open(&state);
    churn(&mut disk, &mut model, &mut dice, 3);
    let before = copy(&state);
    disk.apply(&[("j/new".into(), Some(bytes(&mut dice, 9000..9001)))].into()).unwrap();
    let (short, long) =
        [&before, &state].map(|it| fs::read(it.path().join("data/db")).unwrap()).into();
    for cut in (short.len()..long.len()).step_by(997).chain([long.len() - 1]) {
        let (unacknowledged, acknowledged) = (copy(&before), copy(&state));
        for state in [&unacknowledged, &acknowledged] {
            fs::write(state.path().join("data/db"), &long[..cut]).unwrap();
        }
        assert!(Salvage::open(unacknowledged.path(), false).unwrap().has_all(Part::Derived));
        assert!(all(&mut open(&unacknowledged)) == model);
        assert!(is_damage(&open(&acknowledged).get("j/new").unwrap_err()));
        assert!(fs::read(acknowledged.path().join("data/db")).unwrap() == long[..cut]);
    }
}

#[test]
fn a_segment_that_is_gone_from_the_middle_of_the_log_is_noticed() {
    let (state, mut model, mut dice) = (state(), Model::new(), Rng::with_seed(3));
    let mut disk = open(&state);
    churn(&mut disk, &mut model, &mut dice, 100);
    let killed = copy(&state);
    drop(disk);
    let mut refusals = 0;
    for state in [&state, &killed] {
        let size = state.path().join("data/db").metadata().unwrap().len();
        for start in (0..size as usize).step_by(SEGMENT_BYTES as usize) {
            let damaged = copy(state);
            edit(&damaged.path().join("data/db"), |it| it[start..][..SEGMENT_HEADER_BYTES].fill(0));
            let mut disk = open(&damaged);
            match disk.get("j/") {
                Ok(_) => assert!(all(&mut disk) == model),
                Err(error) => refusals += usize::from(is_damage(&error)),
            }
        }
    }
    assert!(refusals > 1);
}

#[test]
fn damage_that_a_read_meets_closes_the_store_for_every_process() {
    let key = keys::numbered("z/", 1);
    let damaged_store = || {
        let (state, value) = (state(), vec![7; 3000]);
        let rows = (0..100).map(|id| {
            (keys::numbered("a/", id), Some(if id == 3 { value.clone() } else { vec![1; 3000] }))
        });
        open(&state).apply(&rows.collect()).unwrap();
        for _ in 0..2 {
            open(&state)
                .apply(&(0..99).map(|id| (keys::numbered("z/", id), Some(vec![2; 3000]))).collect())
                .unwrap();
        }
        edit(&state.path().join("data/db"), |bytes| {
            let found = Vec::from_iter(memchr::memmem::find_iter(bytes, &value));
            found.into_iter().for_each(|at| bytes[at] ^= 1);
        });
        state
    };
    // Where sled puts a page differs from run to run. If that is near the log's end, the opening finds the damage.
    let opened = (0..20).map(|_| damaged_store()).find_map(|state| {
        let mut disk = open(&state);
        let found = disk.get(&key).inspect_err(|error| assert!(is_damage(error), "{error}"));
        found.ok().map(|_| (state, disk))
    });
    let (state, mut disk) = opened.unwrap();
    assert!(is_damage(&disk.get(&keys::numbered("a/", 3)).unwrap_err()));
    drop(disk);
    assert!(is_damage(&open(&state).get(&key).unwrap_err()));
}

#[test]
fn a_salvage_finds_each_entry_whose_own_message_is_intact_and_corrects_any_one_bit() {
    let (state, mut model, mut dice) = (state(), Model::new(), Rng::with_seed(4));
    let mut disk = open(&state);
    for id in 0..250 {
        let (key, value) = (keys::numbered(keys::ENTRIES, id), bytes(&mut dice, 100..1500));
        disk.apply(&[(key.clone(), Some(value.clone()))].into()).unwrap();
        model.insert(key, value);
    }
    drop(disk);
    let whole = fs::read(state.path().join("data/db")).unwrap();
    let (mut messages, mut at) = (Vec::new(), 0);
    while at < whole.len() {
        let length = Message::read(&whole[at..]).map(|it| it.len());
        messages.extend(length.map(|length| at..at + length));
        at += length.unwrap_or(1);
    }
    let (mut lost, size) = (0, whole.len());
    for round in 0..30 {
        let (mut damaged, message) = (whole.clone(), dice.choice(&messages).unwrap());
        let start = dice.usize(..size);
        let range =
            if round % 3 == 0 { start..size.min(start + (4096 << (round % 7))) } else { 0..0 };
        match round % 3 {
            0 => damaged[range.clone()].fill(0),
            1 => damaged[dice.usize(message.clone())] ^= 1 << dice.u8(..8),
            _ => damaged[message.start + dice.usize(..9)] ^= 1 << dice.u8(..8),
        }
        fs::write(state.path().join("data/db"), damaged).unwrap();
        let (salvage, mut found) = (Salvage::open(state.path(), false).unwrap(), Vec::new());
        let mut keep = |_: &[u8], chunk: &[u8]| {
            found.push(chunk.to_vec());
            Ok(true)
        };
        salvage.chunks(keys::ENTRIES.as_bytes(), &mut keep).unwrap();
        assert_eq!(salvage.has_all(Part::Entries), found.len() == model.len());
        for (key, value) in model.iter().filter(|(_, value)| !found.contains(value)) {
            let mut hit = messages.iter().filter(|it| it.start < range.end && range.start < it.end);
            let is_touched =
                hit.any(|it| memchr::memmem::find(&whole[it.clone()], value).is_some());
            assert!(is_touched, "round {round}: {key}");
            lost += 1;
        }
    }
    assert!(lost > 0);
}

#[test]
fn a_compaction_keeps_what_is_written_meanwhile_and_may_be_killed_at_any_step() {
    let (state, mut model, mut dice) = (state(), Model::new(), Rng::with_seed(5));
    let (mut disk, secret) = (open(&state), b"the value that is removed".to_vec());
    model.extend(
        (0..6).map(|id| (format!("j/{id:015x}5-large"), bytes(&mut dice, 600_000..600_001))),
    );
    disk.apply(&model.iter().map(|(key, it)| (key.clone(), Some(it.clone()))).collect()).unwrap();
    disk.apply(&[("a/".into(), Some(secret.clone()))].into()).unwrap();
    assert!(!disk.compact("earlier").unwrap());
    disk.apply(&[("a/".into(), None)].into()).unwrap();
    let (mut steps, mut before) = (0, (copy(&state), model.clone()));
    while !disk.compact("later").unwrap() {
        churn(&mut disk, &mut model, &mut dice, 8);
        let killed = copy(&state);
        assert!(all(&mut open(&killed)) == model && !killed.path().join("data.new").exists());
        (steps, before) = (steps + 1, (copy(&state), model.clone()));
    }
    assert!(steps > 1 && all(&mut disk) == model);
    let db = fs::read(state.path().join("data/db")).unwrap();
    assert!(memchr::memmem::find(&db, &secret).is_none());
    assert_eq!(fs::read_dir(state.path()).unwrap().count(), 2);

    for has_moved_in in [false, true] {
        let (killed, new) = (copy(&before.0), copy(&state));
        fs::rename(killed.path().join("data"), killed.path().join("data.old")).unwrap();
        if has_moved_in {
            fs::rename(new.path().join("data"), killed.path().join("data")).unwrap();
        }
        assert!(all(&mut open(&killed)) == before.1);
        assert_eq!(fs::read_dir(killed.path()).unwrap().count(), 2);
    }
    churn(&mut disk, &mut model, &mut dice, 8);
    drop(disk);
    assert!(all(&mut open(&state)) == model);
}
