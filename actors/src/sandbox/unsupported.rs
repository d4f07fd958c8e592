//! Takes the place of `linux` on a system that has no sandbox. Every worker fails to start.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use flyball_policies::boundary::Boundary;
use serde_json::Value;

use super::hint::Signs;
use super::protocol::{CallEnd, CallRequest, Report, Streams, WorkerNews};
use super::{Confinement, Exit, StartError, WorkerLost};
use crate::record::protection::Protection;

pub(super) const THIS_PROGRAM: &str = "";

pub(super) enum WorkerProcess {}

pub(super) enum CallHandle {}

pub(super) struct Started {
    pub process: WorkerProcess,
    pub lost: Vec<Protection>,
    pub proxy: Option<std::net::TcpListener>,
    /// At that level, a listener for each of the confinement's ports.
    pub listeners: Vec<std::net::TcpListener>,
}

impl WorkerProcess {
    pub(super) async fn start(
        _: &Path,
        _: &Confinement,
        _: &[(OsString, OsString)],
        _: Option<&Self>,
    ) -> Result<Started, StartError> {
        Err(StartError::Failed("workers need Linux".to_owned()))
    }

    pub(super) fn begin(&self, _: &CallRequest, _: Streams) -> io::Result<CallHandle> {
        match *self {}
    }

    pub(super) fn kill(&self) {
        match *self {}
    }

    pub(super) async fn gone(&self) -> WorkerNews {
        match *self {}
    }
}

impl CallHandle {
    pub(super) async fn next(&self) -> Result<Report, WorkerLost> {
        match *self {}
    }

    pub(super) async fn end(&self, _: CallEnd) -> Result<WorkerNews, WorkerLost> {
        match *self {}
    }
}

pub(super) fn read_signs(_: &str, _: Exit, _: &str, _: &Boundary) -> Signs {
    Signs::default()
}

pub(super) fn input_file(_: &[u8]) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(super) fn try_new_namespace() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(super) fn serve_if_worker(_: &(dyn Fn(&str, Value) -> Result<String, String> + Sync)) {}

/// No change is observed here.
pub fn can_observe_changes(_: &Confinement) -> bool {
    false
}

pub(crate) fn is_open_for_writing(_: &std::fs::File) -> Option<bool> {
    None
}
