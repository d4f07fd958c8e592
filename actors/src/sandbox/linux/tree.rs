//! Finds and kills the processes below one process.
//!
//! The top of a tree is always a subreaper, so a process cannot leave it by `setsid` or by
//! outliving its parent.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::sys::signal::{SIGKILL, kill, killpg};
use nix::unistd::{Pid, SysconfVar, getpgrp, sysconf};

use super::sys;

/// How long to go on killing. Only a process stuck in the kernel lasts that long.
const KILL_LIMIT: Duration = Duration::from_secs(5);

/// The processes that were alive at one moment, by parent.
pub(super) struct Table(HashMap<Pid, Vec<ProcessEntry>>);

pub(super) struct ProcessEntry {
    pub pid: Pid,
    group: Pid,
    pub threads: u64,
    /// Bytes in memory, shared ones too.
    pub resident: u64,
}

impl Table {
    pub(super) fn read() -> io::Result<Self> {
        let mut children = HashMap::<_, Vec<_>>::new();
        for entry in fs::read_dir("/proc")? {
            let pid = entry?.file_name().to_str().and_then(|name| name.parse().ok());
            // A process may end while the table is read.
            if let Some((parent, entry)) = pid.map(Pid::from_raw).and_then(stat) {
                children.entry(parent).or_default().push(entry);
            }
        }
        Ok(Self(children))
    }

    /// Every descendant, parents first.
    pub(super) fn below(&self, top: Pid) -> Vec<&ProcessEntry> {
        let children = |pid| self.0.get(&pid).into_iter().flatten().filter(|it| it.pid != top);
        let mut found: Vec<_> = children(top).collect();
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            found.extend(children(parent.pid));
            next += 1;
        }
        found
    }

    pub(super) fn kill_below(&self, top: Pid) {
        for entry in self.below(top) {
            // A signal to a group also reaches the children that are being forked just now.
            if entry.group != top && entry.group != getpgrp() && entry.group.as_raw() > 1 {
                _ = killpg(entry.group, SIGKILL);
            }
            // It may have ended by itself. Callers go on until the top has no child left.
            _ = kill(entry.pid, SIGKILL);
        }
    }
}

fn stat(pid: Pid) -> Option<(Pid, ProcessEntry)> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let fields = fields_of(&line)?;
    let id = |at: usize| fields.get(at)?.parse().ok().map(Pid::from_raw);
    let count = |at: usize| fields.get(at)?.parse::<u64>().ok();
    let page = sysconf(SysconfVar::PAGE_SIZE).ok()??.cast_unsigned();
    Some((
        id(1)?,
        ProcessEntry { pid, group: id(2)?, threads: count(17)?, resident: count(21)? * page },
    ))
}

/// The clock ticks for which one thread has run outside the kernel.
pub(super) fn user_ticks(thread: i32) -> Option<u64> {
    let line = fs::read(format!("/proc/{thread}/task/{thread}/stat")).ok()?;
    fields_of(&line)?.get(11)?.parse().ok()
}

/// The fields of a `stat` file that follow the process's name, which may hold any bytes, brackets too.
fn fields_of(line: &[u8]) -> Option<Vec<&str>> {
    let fields = str::from_utf8(line.rsplit(|byte| *byte == b')').next()?).ok()?;
    Some(fields.split_ascii_whitespace().collect())
}

/// Kills what is below `top` again and again, as it may be forking, until `done`.
pub(super) fn kill_until(top: Pid, mut done: impl FnMut() -> bool) -> io::Result<()> {
    let began = Instant::now();
    while !done() {
        if began.elapsed() > KILL_LIMIT {
            return Err(io::Error::other("some of its processes could not be killed"));
        }
        Table::read()?.kill_below(top);
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Kills and collects every descendant of this process, whose id is `this`.
pub(super) fn kill_all_below(this: Pid) -> io::Result<()> {
    kill_until(this, is_childless)
}

/// Collects the children that have ended, and says whether that was all of them.
pub(super) fn is_childless() -> bool {
    loop {
        match sys::wait_any(libc::WNOHANG) {
            Ok((pid, _)) if pid.as_raw() == 0 => return false,
            Ok(_) => {}
            Err(error) => return error.raw_os_error() == Some(libc::ECHILD),
        }
    }
}
