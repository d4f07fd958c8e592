//! A job object: a set of processes, with all that they start, which share limits and end together.

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle, RawHandle};
use std::ptr::{null, null_mut};

use tokio::process::Child;
use windows_sys::Win32::Foundation::{INVALID_HANDLE_VALUE, RtlNtStatusToDosError};
use windows_sys::Win32::System::IO::{CreateIoCompletionPort, GetQueuedCompletionStatus};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_ACTIVE_PROCESS,
    JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION, JOB_OBJECT_LIMIT_JOB_MEMORY,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_ASSOCIATE_COMPLETION_PORT,
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectAssociateCompletionPortInformation, JobObjectBasicAccountingInformation,
    JobObjectExtendedLimitInformation, QueryInformationJobObject, SetInformationJobObject,
    TerminateJobObject,
};
use windows_sys::Win32::System::SystemServices::{
    JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT, JOB_OBJECT_MSG_JOB_MEMORY_LIMIT,
};

use crate::os::checked;
use crate::sandbox::ResourceLimit;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtResumeProcess(process: RawHandle) -> i32;
}

/// For each, 0 means no limit.
#[derive(Default)]
pub(super) struct Limits {
    /// The bytes that all processes together may commit.
    pub memory: u64,
    pub processes: u64,
}

pub(super) struct Job {
    handle: OwnedHandle,
    /// Where the kernel tells of each limit that is reached, if there are limits.
    port: Option<OwnedHandle>,
}

fn owned(handle: RawHandle) -> io::Result<OwnedHandle> {
    checked((!handle.is_null()).into())?;
    // SAFETY: the handle has just been made, and nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

fn handle_of(child: &Child) -> io::Result<RawHandle> {
    child.raw_handle().ok_or_else(|| io::Error::other("the process has ended"))
}

impl Job {
    pub(super) fn new(Limits { memory, processes }: Limits) -> io::Result<Self> {
        // SAFETY: without attributes or a name, the handle is not inherited and no one else can open it.
        let handle = owned(unsafe { CreateJobObjectW(null(), null()) })?;
        let mut job = Self { handle, port: None };
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        let when = |amount: u64, flag| if amount > 0 { flag } else { 0 };
        // A program that crashes would otherwise wait for someone to close a dialog.
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
            | when(memory, JOB_OBJECT_LIMIT_JOB_MEMORY)
            | when(processes, JOB_OBJECT_LIMIT_ACTIVE_PROCESS);
        limits.BasicLimitInformation.ActiveProcessLimit = processes.try_into().unwrap_or(u32::MAX);
        limits.JobMemoryLimit = memory.try_into().unwrap_or(usize::MAX);
        job.set(JobObjectExtendedLimitInformation, &limits)?;
        if memory > 0 || processes > 0 {
            // SAFETY: with these arguments the call only makes a new port.
            let port =
                owned(unsafe { CreateIoCompletionPort(INVALID_HANDLE_VALUE, null_mut(), 0, 1) })?;
            let link = JOBOBJECT_ASSOCIATE_COMPLETION_PORT {
                CompletionKey: null_mut(),
                CompletionPort: port.as_raw_handle(),
            };
            job.set(JobObjectAssociateCompletionPortInformation, &link)?;
            job.port = Some(port);
        }
        Ok(job)
    }

    fn set<T>(&self, class: i32, value: &T) -> io::Result<()> {
        let (handle, size) = (self.handle.as_raw_handle(), size_of::<T>() as u32);
        // SAFETY: the handle is open, and `value` is live and of the size that is given.
        checked(unsafe {
            SetInformationJobObject(handle, class, std::ptr::from_ref(value).cast(), size)
        })
    }

    pub(super) fn add(&self, child: &Child) -> io::Result<()> {
        let process = handle_of(child)?;
        // SAFETY: both handles are open.
        checked(unsafe { AssignProcessToJobObject(self.handle.as_raw_handle(), process) })
    }

    pub(super) fn kill(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        checked(unsafe { TerminateJobObject(self.handle.as_raw_handle(), 1) })
    }

    pub(super) fn is_empty(&self) -> io::Result<bool> {
        let mut counts = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let (handle, size) = (self.handle.as_raw_handle(), size_of_val(&counts) as u32);
        let (class, start) = (JobObjectBasicAccountingInformation, (&raw mut counts).cast());
        // SAFETY: the handle is open, and `counts` has the type and the size that are asked for.
        checked(unsafe { QueryInformationJobObject(handle, class, start, size, null_mut()) })?;
        Ok(counts.ActiveProcesses == 0)
    }

    /// The last limit that was reached since this was last asked.
    pub(super) fn take_reached_limit(&self) -> Option<ResourceLimit> {
        let port = self.port.as_ref()?.as_raw_handle();
        let next = || {
            let (mut message, mut key, mut process) = (0, 0, null_mut());
            // SAFETY: the port is open, and the three places are live for the system to write.
            let found = unsafe {
                GetQueuedCompletionStatus(port, &raw mut message, &raw mut key, &raw mut process, 0)
            };
            (found != 0).then_some(message)
        };
        let limits = std::iter::from_fn(next).filter_map(|message| match message {
            JOB_OBJECT_MSG_JOB_MEMORY_LIMIT => Some(ResourceLimit::Memory),
            JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT => Some(ResourceLimit::Processes),
            _ => None,
        });
        limits.last()
    }
}

/// Lets a process run that was started suspended. The standard library keeps its thread's handle to itself.
pub(super) fn resume(child: &Child) -> io::Result<()> {
    let process = handle_of(child)?;
    // SAFETY: the handle is open, and the second call only translates a number.
    match unsafe { RtlNtStatusToDosError(NtResumeProcess(process)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.cast_signed())),
    }
}
