//! Starts a worker's server, inside the sandbox if the level asks for one.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::cage::{Built, Cage, namespaces};
use super::server::{self, Channels};
use super::sys;
use super::warden::RunTool;
use super::wire::{Channel, Wire};
use crate::sandbox::{Confinement, Level, Protection, StartError};

/// What the keeper hears from the child that is to become the server.
#[derive(Serialize, Deserialize)]
enum Progress {
    /// Only a process outside a user namespace can map more than one user into it.
    NeedsIds,
    Settled(Result<(), StartError>),
}

/// In the keeper: helps its child along until that serves or has failed.
pub(super) fn attend(child: Pid, lifeline: &Channel) -> Result<(), StartError> {
    loop {
        match lifeline.receive()? {
            Some((Progress::NeedsIds, _)) => {
                namespaces::map_ids(child).map_err(|error| namespaces::unavailable(&error))?;
                lifeline.send(&(), &[])?;
            }
            Some((Progress::Settled(outcome), _)) => return outcome,
            None => return Err(StartError::Failed("it died while it was confined".to_owned())),
        }
    }
}

/// In the keeper's child: becomes the server. Namespaces are left out if anything is `lost`.
pub(super) fn found(
    confinement: &Confinement,
    lost: Vec<Protection>,
    shared: Vec<OwnedFd>,
    channels: Channels,
    run_tool: RunTool,
) -> io::Result<()> {
    let built = match confine(confinement, lost, shared, &channels.lifeline) {
        Ok(built) => built,
        Err(error) => return channels.lifeline.send(&Progress::Settled(Err(error)), &[]),
    };
    channels.lifeline.send(&Progress::Settled(Ok(())), &[])?;
    let (cage, lost, handles) =
        built.map_or_else(Default::default, |it| (Some(it.cage), it.lost, it.handles));
    let fds: Vec<_> = handles.iter().map(AsFd::as_fd).collect();
    channels.control.send(&Ok::<_, StartError>(lost), &fds)?;
    drop(handles);
    if confinement.is_trial { Ok(()) } else { server::serve(channels, cage, run_tool) }
}

fn confine(
    confinement: &Confinement,
    lost: Vec<Protection>,
    shared: Vec<OwnedFd>,
    lifeline: &Channel,
) -> Result<Option<Built>, StartError> {
    let workspace = confinement.boundary.workspace();
    let enter = || {
        std::env::set_current_dir(workspace)
            .map_err(|error| StartError::Failed(format!("{}: {error}", workspace.display())))
    };
    enter()?;
    if confinement.level < Level::Full {
        return Ok(None);
    }
    let host_sockets = File::open("/proc/net/unix")?;
    if lost.is_empty() {
        if shared.is_empty() {
            namespaces::create().map_err(|error| namespaces::unavailable(&error))?;
            lifeline.send(&Progress::NeedsIds, &[])?;
            lifeline.receive::<()>()?.ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?;
        } else {
            namespaces::join(shared)?;
        }
        // Only a child enters the new process namespace. The keeper adopts it.
        if sys::fork()?.is_some() {
            sys::exit(0);
        }
    }
    let built = Cage::build(confinement, lost, host_sockets)?;
    enter()?;
    Ok(Some(built))
}
