//! Enters a job's namespaces.

use std::os::fd::OwnedFd;
use std::{fs, io};

use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{Pid, getegid, geteuid};

use crate::record::protection::Mechanism;
use crate::sandbox::StartError;
use crate::sandbox::linux::sys;

const OWN: CloneFlags = CloneFlags::CLONE_NEWNS
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWUTS);

/// Moves to new namespaces. The next child is the first process in them.
pub(in crate::sandbox::linux) fn create() -> io::Result<()> {
    Ok(unshare(OWN | CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)?)
}

/// Moves to new namespaces, but shares another worker's user and network namespaces.
pub(in crate::sandbox::linux) fn join(shared: Vec<OwnedFd>) -> io::Result<()> {
    shared.into_iter().try_for_each(|namespace| setns(namespace, CloneFlags::empty()))?;
    Ok(unshare(OWN)?)
}

/// Lets a child that has called [`create`] keep its user and group.
pub(in crate::sandbox::linux) fn map_ids(child: Pid) -> io::Result<()> {
    fs::write(format!("/proc/{child}/setgroups"), "deny")?;
    for (map, id) in [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())] {
        let ours = fs::read_to_string(format!("/proc/self/{map}"))?;
        let as_they_are = |line: &str| {
            let fields: Vec<_> = line.split_ascii_whitespace().collect();
            Some(format!("{0} {0} {1}\n", fields.first()?, fields.get(2)?))
        };
        let all: String = ours.lines().filter_map(as_they_are).collect();
        // Only root may map other users, whose files it can then work on as it does outside.
        let map = format!("/proc/{child}/{map}");
        fs::write(&map, all).or_else(|_| fs::write(&map, format!("{id} {id} 1")))?;
    }
    Ok(())
}

/// Whether this process can make a user namespace. Only one with a single thread may ask.
pub(in crate::sandbox) fn try_new_namespace() -> io::Result<()> {
    if sys::fork()?.is_none() {
        sys::exit(i32::from(unshare(CloneFlags::CLONE_NEWUSER).is_err()));
    }
    sys::wait_any(0)?.1.success().then_some(()).ok_or(io::ErrorKind::PermissionDenied.into())
}

pub(in crate::sandbox::linux) fn unavailable(error: &io::Error) -> StartError {
    StartError::Unavailable { mechanism: Mechanism::Namespaces, cause: error.to_string() }
}
