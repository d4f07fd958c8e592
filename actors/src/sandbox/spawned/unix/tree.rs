//! Finds the processes of one call, which the kernel does not keep together here.
//!
//! A process is the call's if it is in the monitor's session, has the call's marker among its variables,
//! or is a child of one that is. A process that sheds all three between two looks is not found. It stays
//! confined, but is neither measured nor killed.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;

use super::processes::{self, Process};
use crate::sandbox::{Confinement, ResourceLimit};

/// Its value is the worker's id, a dot and the id of the call's monitor.
const MARKER: &str = "FLYBALL_CALL";

/// How long to go on killing. Only a process stuck in the kernel lasts that long.
const KILL_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Tree {
    worker: u64,
    monitor: i32,
    /// For each process by its id and start, its call's monitor if it is one of this worker's.
    known: HashMap<(i32, u64), Option<i32>>,
    /// The worker's processes as they were last seen, each with its call's monitor.
    members: Vec<(i32, Process)>,
}

impl Tree {
    pub(super) fn new(worker: u64) -> Self {
        Self { worker, monitor: Pid::this().as_raw(), known: HashMap::new(), members: Vec::new() }
    }

    /// The variable that the call's first process must get.
    pub(super) fn marker(&self) -> (&'static str, String) {
        (MARKER, format!("{}.{}", self.worker, self.monitor))
    }

    pub(super) fn refresh(&mut self) -> io::Result<()> {
        let mut all = processes::list()?;
        // A parent starts before its children.
        all.sort_unstable_by_key(|it| (it.started, it.id));
        let (before, mut calls) = (std::mem::take(&mut self.known), HashMap::new());
        self.members.clear();
        for process in all.into_iter().filter(|it| it.id != self.monitor) {
            let identity = (process.id, process.started);
            let by_kin = (process.session == self.monitor).then_some(self.monitor);
            let by_kin = by_kin.or_else(|| calls.get(&process.parent).copied());
            let found = by_kin.map(Some).or_else(|| before.get(&identity).copied());
            let Some(call) = found.or_else(|| self.marked_call(process.id)) else { continue };
            self.known.insert(identity, call);
            calls.extend(call.map(|call| (process.id, call)));
            self.members.extend(call.map(|call| (call, process)));
        }
        Ok(())
    }

    /// The call that a process's variables name. There is no answer while they cannot be read.
    fn marked_call(&self, process: i32) -> Option<Option<i32>> {
        let text = processes::variables(process).ok().filter(|it| !it.is_empty())?;
        let start = format!("{MARKER}={}.", self.worker);
        let value = text.split(|byte| *byte == 0).find_map(|it| it.strip_prefix(start.as_bytes()));
        Some(value.and_then(|it| str::from_utf8(it).ok()?.parse().ok()))
    }

    fn own(&self) -> impl Iterator<Item = &Process> {
        self.members.iter().filter(|(call, _)| *call == self.monitor).map(|(_, process)| process)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.own().next().is_none()
    }

    /// The limit that the worker's processes together are over, if this call has the largest share of it.
    pub(super) fn broken_limit(&self, confinement: &Confinement) -> Option<ResourceLimit> {
        let is_broken = |most: u64, amount: fn(&Process) -> u64| {
            let mut shares = HashMap::<_, u64>::new();
            self.members
                .iter()
                .for_each(|(call, it)| *shares.entry(*call).or_default() += amount(it));
            let largest = shares.iter().max_by_key(|(call, share)| (**share, **call));
            most > 0
                && shares.values().sum::<u64>() > most
                && largest.is_some_and(|it| *it.0 == self.monitor)
        };
        if is_broken(confinement.memory, |it| it.resident) {
            return Some(ResourceLimit::Memory);
        }
        is_broken(confinement.max_processes, |it| it.threads).then_some(ResourceLimit::Processes)
    }

    /// Kills the call's processes again and again, as they may be forking, until none is left.
    pub(super) fn kill(&mut self) -> io::Result<()> {
        let began = Instant::now();
        loop {
            self.refresh()?;
            if self.is_empty() {
                return Ok(());
            } else if began.elapsed() > KILL_LIMIT {
                return Err(io::Error::other("some of its processes could not be killed"));
            }
            // One may have ended by itself.
            self.own().for_each(|it| _ = kill(Pid::from_raw(it.id), SIGKILL));
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
