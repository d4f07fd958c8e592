//! The limits on memory, processes and file size.
//!
//! An ordinary user has no control group to write to, and a limit on address space breaks Node, Java
//! and Go, which reserve far more than they use. So the server measures what the calls hold, more
//! often as they near the limit, and kills the largest. That also tells which limit it was.

use std::time::{Duration, Instant};
use std::{fs, io};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

use crate::sandbox::linux::tree::{ProcessEntry, Table};
use crate::sandbox::{Confinement, ResourceLimit};

/// More bytes than a process can touch in a second.
const BYTES_A_SECOND: f64 = 16e9;
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_millis(100);

/// Spare process ids: the kernel does not reuse the lowest ones, and monitors need some too.
const SPARE_IDS: u64 = 400;

pub(in crate::sandbox::linux) struct Meter {
    memory: u64,
    processes: u64,
    file_size: u64,
    enclosed: bool,
    due: Instant,
}

impl Meter {
    pub(super) fn new(confinement: &Confinement, enclosed: bool) -> Self {
        let limit = |value| if value == 0 { u64::MAX } else { value };
        Self {
            memory: limit(confinement.memory),
            processes: limit(confinement.max_processes),
            file_size: limit(confinement.max_file_size),
            enclosed,
            due: Instant::now(),
        }
    }

    /// Where the kernel stops a burst of forks that outruns the meter.
    fn ceiling(&self) -> u64 {
        self.processes.saturating_mul(2).saturating_add(SPARE_IDS)
    }

    /// Sets the ceiling for root, whom `RLIMIT_NPROC` does not bind. Call it in the new namespaces.
    pub(super) fn cap_process_ids(&self) -> io::Result<()> {
        const PID_MAX: &str = "/proc/sys/kernel/pid_max";
        let number = |text: &str| text.trim().parse::<u64>().unwrap_or(0);
        let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
        let version: Vec<_> = release.split(['.', '-']).take(2).map(number).collect();
        // Before Linux 6.14 this setting is the whole machine's.
        let is_ours = version >= vec![6, 14] && nix::unistd::geteuid().is_root();
        if is_ours && self.ceiling() < number(&fs::read_to_string(PID_MAX)?) {
            // The kernel has a floor that grows with the number of processors.
            let below_floor = |error: &io::Error| error.kind() == io::ErrorKind::InvalidInput;
            let written = fs::write(PID_MAX, self.ceiling().to_string());
            return written.or_else(|error| if below_floor(&error) { Ok(()) } else { Err(error) });
        }
        Ok(())
    }

    /// Puts this process, and all that it starts, under the limits that the kernel keeps.
    pub(super) fn set_limits(&self) -> io::Result<()> {
        // Outside a user namespace, all of the user's processes would count.
        let processes = if self.enclosed { self.ceiling() } else { u64::MAX };
        let limits =
            [(Resource::RLIMIT_FSIZE, self.file_size), (Resource::RLIMIT_NPROC, processes)];
        for (resource, most) in limits.into_iter().chain([(Resource::RLIMIT_CORE, 0)]) {
            let (soft, hard) = getrlimit(resource)?;
            setrlimit(resource, soft.min(most), hard.min(most))?;
        }
        Ok(())
    }

    /// How long until the next reading.
    pub(in crate::sandbox::linux) fn wait(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Takes a reading if one is due, and gives the monitor whose call has to go.
    pub(in crate::sandbox::linux) fn read(
        &mut self,
        monitors: &[Pid],
    ) -> io::Result<Option<(Pid, ResourceLimit)>> {
        let began = Instant::now();
        if began < self.due {
            return Ok(None);
        }
        let table = Table::read()?;
        let measure = |of: fn(&ProcessEntry) -> u64| {
            let each = monitors.iter().map(|it| (table.below(*it).into_iter().map(of).sum(), *it));
            let each: Vec<(u64, _)> = each.collect();
            (each.iter().map(|it| it.0).sum::<u64>(), each.into_iter().max().map(|it| it.1))
        };
        let (threads, busiest) = measure(|entry| entry.threads);
        let (mut bytes, mut largest) = measure(|entry| entry.resident);
        if bytes > self.memory {
            (bytes, largest) = measure(own_share);
        }
        let room = self.memory.saturating_sub(bytes) as f64;
        let pause = Duration::from_secs_f64(room / BYTES_A_SECOND).clamp(SHORTEST, LONGEST);
        self.due = Instant::now() + pause.max(began.elapsed() * 2).min(LONGEST * 5);

        let crowded =
            busiest.filter(|_| threads > self.processes).map(|it| (it, ResourceLimit::Processes));
        Ok(crowded
            .or(largest.filter(|_| bytes > self.memory).map(|it| (it, ResourceLimit::Memory))))
    }
}

/// A process's memory without mapped files, and with its part of what it shares. Slow to read.
fn own_share(entry: &ProcessEntry) -> u64 {
    let text = match fs::read_to_string(format!("/proc/{}/smaps_rollup", entry.pid)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return entry.resident,
        // If the file cannot be read, the process has ended.
        text => text.unwrap_or_default(),
    };
    let kilobytes = |line: &str| {
        let (name, rest) = line.split_once(':')?;
        let counted = ["Pss_Anon", "Pss_Shmem", "SwapPss"].contains(&name);
        rest.split_ascii_whitespace().next().filter(|_| counted)?.parse::<u64>().ok()
    };
    text.lines().filter_map(kilobytes).sum::<u64>() * 1024
}
