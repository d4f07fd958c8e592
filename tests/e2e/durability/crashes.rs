//! A job meets a crash, or a full disk, at each write that it makes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use flyball::{CallStatus, Status, Supervisor};
use flyball_actors::store::{Location, Memory, RowChanges, Storage};

use super::embedded::Embedded;
use super::world::World;

/// `FLYBALL_SEEDS` sets how many jobs each test of crashes makes up.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("FLYBALL_SEEDS").map_or(1, |count| count.parse().unwrap())
}

/// Storage that takes entries one by one, and fails for good at a given write.
#[derive(Clone)]
struct Failing {
    synced: Memory,
    writes_left: Arc<AtomicI64>,
    /// Whether the failing write still reaches the disk.
    keeps_last: bool,
}

impl Failing {
    fn after(writes: i64, synced: &Memory, keeps_last: bool) -> Self {
        Self { synced: synced.clone(), writes_left: Arc::new(writes.into()), keeps_last }
    }

    fn has_failed(&self) -> bool {
        self.writes_left.load(Ordering::SeqCst) < 0
    }

    async fn supervisor(&self) -> Supervisor {
        Supervisor::builder()
            .location(Location::Storage(Box::new(self.clone())))
            .start()
            .await
            .unwrap()
    }
}

impl Storage for Failing {
    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        self.synced.get(key)
    }

    fn scan(
        &mut self,
        prefix: &str,
        after: &str,
        visit: &mut dyn FnMut(String, String) -> bool,
    ) -> io::Result<()> {
        self.synced.scan(prefix, after, visit)
    }

    fn apply(&mut self, changes: RowChanges) -> io::Result<()> {
        let left = self.writes_left.fetch_sub(1, Ordering::SeqCst);
        if left > 0 || (left == 0 && self.keeps_last) {
            self.synced.apply(changes)?;
        }
        if left > 0 { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn group(&self) -> usize {
        1
    }
}

/// Runs the job in a runtime that leaves behind only what was synced. Returns whether it crashed.
async fn crash(world: &World, disk: Failing) -> bool {
    let supervisor = disk.supervisor().await;
    let status = world.carry_on(&supervisor).await;
    assert_eq!(supervisor.shutdown().await.is_err(), disk.has_failed());
    if status == Ok(Status::Completed) {
        let after = Failing::after(i64::MAX, &disk.synced, false).supervisor().await;
        assert_eq!(after.job(&world.id).await.unwrap().status, Status::Completed);
    }
    disk.has_failed()
}

async fn crash_at_every_boundary(seed: u64, keeps_last: bool) {
    let (mut dice, mut unknown) = (fastrand::Rng::with_seed(seed), 0);
    for writes in 0.. {
        let (world, synced) = (World::new(seed), Memory::default());
        let crashed = crash(&world, Failing::after(writes, &synced, keeps_last)).await;
        let again = dice.i64(0..16);
        if again < 8 {
            crash(&world, Failing::after(again, &synced, dice.bool())).await;
        }
        let case = format!("seed {seed}, crashes after {writes} and {again} writes");
        let supervisor = Failing::after(i64::MAX, &synced, false).supervisor().await;
        assert_eq!(world.carry_on(&supervisor).await, Ok(Status::Completed), "{case}");
        let ended = world.check(&supervisor, &case).await;
        for ((tool, status), usual) in world.calls().iter().zip(ended).zip(world.undisturbed()) {
            let is_unknown = status == CallStatus::Unknown && matches!(*tool, "send" | "pay");
            assert!(status == usual || is_unknown, "{case}: {tool} ended as {status}");
            unknown += usize::from(is_unknown);
        }
        if !crashed {
            return assert!(
                writes > 40 && unknown > 0,
                "{case}: it never met a crash that matters"
            );
        }
    }
}

#[tokio::test]
async fn a_crash_before_any_write_repeats_nothing_and_hides_nothing() {
    for seed in seeds() {
        crash_at_every_boundary(2 * seed, false).await;
    }
}

#[tokio::test]
async fn a_crash_after_any_write_repeats_nothing_and_hides_nothing() {
    for seed in seeds() {
        crash_at_every_boundary(2 * seed + 1, true).await;
    }
}

#[tokio::test]
async fn a_crash_at_any_write_loses_no_rewrite_reply_or_hand_off() {
    for writes in 0.. {
        let (world, synced, case) =
            (Embedded::new(), Memory::default(), format!("a crash after {writes} writes"));
        let disk = Failing::after(writes, &synced, writes % 2 == 0);
        let supervisor = disk.supervisor().await;
        let status = world.carry_on(&supervisor).await;
        assert_eq!(supervisor.shutdown().await.is_err(), disk.has_failed());
        let supervisor = Failing::after(i64::MAX, &synced, false).supervisor().await;
        assert_eq!(world.carry_on(&supervisor).await, Ok(Status::Completed), "{case}");
        world.check(&supervisor, &case).await;
        if !disk.has_failed() {
            return assert!(writes > 60 && status == Ok(Status::Completed), "{case}");
        }
    }
}

#[tokio::test]
async fn a_disk_that_fills_at_any_write_stops_the_job_until_there_is_room() {
    for writes in 1.. {
        let (world, case) = (World::new(5), format!("full after {writes} writes"));
        let disk = Failing::after(writes, &Memory::default(), writes % 2 == 0);
        let supervisor = disk.supervisor().await;
        let outcome = supervisor.run(world.job()).await.unwrap();
        if !disk.has_failed() {
            return assert!(writes > 40 && outcome.status == Status::Completed);
        }
        assert_eq!(outcome.status, Status::Failed, "{case}");
        assert!(outcome.reason.contains("no storage space"), "{case}: {}", outcome.reason);
        let effects = world.effects();
        disk.writes_left.store(i64::MAX, Ordering::SeqCst);
        supervisor.verify(None).await.unwrap();
        assert_eq!(world.effects(), effects, "{case}");

        assert_eq!(world.carry_on(&supervisor).await, Ok(Status::Completed), "{case}");
        let ended = world.check(&supervisor, &case).await;
        for ((tool, status), usual) in world.calls().iter().zip(ended).zip(world.undisturbed()) {
            // `relay` has already started when it calls `send`, so a crash can interrupt it.
            assert!(status == usual || *tool == "relay", "{case}: {tool} ended as {status}");
        }
    }
}
