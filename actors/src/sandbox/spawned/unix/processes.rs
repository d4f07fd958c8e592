//! The machine's table of processes. Linux's is read only by the tests of this folder's code.

/// A living process that this one may look at.
pub(super) struct Process {
    pub id: i32,
    pub parent: i32,
    pub session: i32,
    /// When it started, which tells it from a later process with its id.
    pub started: u64,
    /// Bytes in memory, shared ones too.
    pub resident: u64,
    pub threads: u64,
}

pub(super) use os::{list, variables};

#[cfg(target_os = "macos")]
#[allow(unsafe_code, reason = "these system calls have no safe wrapper")]
mod os {
    use std::io;
    use std::ptr::null_mut;

    use nix::errno::Errno;
    use nix::unistd::{Pid, getsid};

    use super::Process;

    /// macOS gives no process a higher id.
    const MAX_PROCESSES: usize = 100_000;
    /// The most that the arguments and variables of a process can take.
    const MAX_ARGUMENT_BYTES: usize = 1 << 20;

    pub(in super::super) fn list() -> io::Result<Vec<Process>> {
        let mut ids = vec![0_i32; MAX_PROCESSES];
        let size = size_of_val(&*ids) as i32;
        // SAFETY: the buffer is live, and of the size that is given.
        let count =
            Errno::result(unsafe { libc::proc_listallpids(ids.as_mut_ptr().cast(), size) })?;
        Ok(ids.into_iter().take(count.unsigned_abs() as usize).filter_map(described).collect())
    }

    /// This fails for a process that has ended, or that is another user's.
    fn described(id: i32) -> Option<Process> {
        let mut about = std::mem::MaybeUninit::<libc::proc_taskallinfo>::uninit();
        let size = size_of_val(&about) as i32;
        // SAFETY: the buffer is live and of the size that is given, and is read only if all of it was written.
        let libc::proc_taskallinfo { pbsd, ptinfo } = unsafe {
            let written = libc::proc_pidinfo(
                id,
                libc::PROC_PIDTASKALLINFO,
                0,
                about.as_mut_ptr().cast(),
                size,
            );
            (written == size).then(|| about.assume_init())?
        };
        Some(Process {
            id,
            parent: pbsd.pbi_ppid.cast_signed(),
            session: getsid(Some(Pid::from_raw(id))).ok().filter(|_| id > 0)?.as_raw(),
            started: pbsd.pbi_start_tvsec * 1_000_000 + pbsd.pbi_start_tvusec,
            resident: ptinfo.pti_resident_size,
            threads: ptinfo.pti_threadnum.unsigned_abs().into(),
        })
    }

    /// The arguments and variables that a process started with, each ended by a zero.
    pub(in super::super) fn variables(id: i32) -> io::Result<Vec<u8>> {
        let (mut name, mut size) = ([libc::CTL_KERN, libc::KERN_PROCARGS2, id], MAX_ARGUMENT_BYTES);
        let mut text = vec![0_u8; size];
        // SAFETY: the name has three parts, and the buffer is live and of the size that is given.
        Errno::result(unsafe {
            libc::sysctl(
                name.as_mut_ptr(),
                3,
                text.as_mut_ptr().cast(),
                &raw mut size,
                null_mut(),
                0,
            )
        })?;
        text.truncate(size);
        Ok(text)
    }
}

#[cfg(target_os = "linux")]
mod os {
    use std::{fs, io};

    use super::Process;

    pub(in super::super) fn list() -> io::Result<Vec<Process>> {
        let ids =
            fs::read_dir("/proc")?.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
        Ok(ids.filter_map(described).collect())
    }

    fn described(id: i32) -> Option<Process> {
        let line = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let fields: Vec<_> = line.rsplit(')').next()?.split_ascii_whitespace().collect();
        let number = |at: usize| fields.get(at)?.parse::<u64>().ok().filter(|_| fields[0] != "Z");
        Some(Process {
            id,
            parent: number(1)? as i32,
            session: number(3)? as i32,
            started: number(19)?,
            resident: number(21)? * 4096,
            threads: number(17)?,
        })
    }

    pub(in super::super) fn variables(id: i32) -> io::Result<Vec<u8>> {
        fs::read(format!("/proc/{id}/environ"))
    }
}
