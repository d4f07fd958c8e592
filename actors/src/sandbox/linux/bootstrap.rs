//! Starts a worker's server, inside the sandbox if the level asks for one.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::confine::{Built, Confined, namespaces};
use super::fork_server::Channels;
use super::wire::{Channel, Wire};
use super::{fork_server, sys};
use crate::record::protection::Protection;
use crate::sandbox::tool::RunTool;
use crate::sandbox::{Confinement, SandboxLevel, StartError};

/// A message to the reaper from the child that is becoming the server.
#[derive(Serialize, Deserialize)]
enum BootstrapMessage {
    /// Only a process outside a user namespace can map more than one user into it.
    NeedsIds,
    Settled(Result<(), StartError>),
}

/// Runs in the reaper. Writes the child's id maps, and waits until it is ready or has failed.
pub(super) fn wait_until_ready(child: Pid, reaper_link: &Channel) -> Result<(), StartError> {
    loop {
        match reaper_link.receive()? {
            Some((BootstrapMessage::NeedsIds, _)) => {
                namespaces::map_ids(child).map_err(|error| namespaces::unavailable(&error))?;
                reaper_link.send(&(), &[])?;
            }
            Some((BootstrapMessage::Settled(outcome), _)) => return outcome,
            None => return Err(StartError::Failed("it died while it was confined".to_owned())),
        }
    }
}

/// Runs in the reaper's child, and makes it the server. It enters no namespace if `lost` is not empty.
pub(super) fn become_server(
    confinement: &Confinement,
    lost: Vec<Protection>,
    shared: Vec<OwnedFd>,
    channels: Channels,
    run_tool: RunTool,
) -> io::Result<()> {
    let built = match confine(confinement, lost, shared, &channels.reaper_link) {
        Ok(built) => built,
        Err(error) => {
            return channels.reaper_link.send(&BootstrapMessage::Settled(Err(error)), &[]);
        }
    };
    channels.reaper_link.send(&BootstrapMessage::Settled(Ok(())), &[])?;
    let (confined, lost, handles) =
        built.map_or_else(Default::default, |it| (Some(it.confined), it.lost, it.handles));
    let fds: Vec<_> = handles.iter().map(AsFd::as_fd).collect();
    channels.control.send(&Ok::<_, StartError>(lost), &fds)?;
    drop(handles);
    if confinement.is_trial { Ok(()) } else { fork_server::serve(channels, confined, run_tool) }
}

fn confine(
    confinement: &Confinement,
    lost: Vec<Protection>,
    shared: Vec<OwnedFd>,
    reaper_link: &Channel,
) -> Result<Option<Built>, StartError> {
    let workspace = confinement.boundary.workspace();
    let enter = || {
        std::env::set_current_dir(workspace)
            .map_err(|error| StartError::Failed(format!("{}: {error}", workspace.display())))
    };
    enter()?;
    if confinement.level < SandboxLevel::Full {
        return Ok(None);
    }
    let host_sockets = File::open("/proc/net/unix")?;
    if lost.is_empty() {
        if shared.is_empty() {
            namespaces::create().map_err(|error| namespaces::unavailable(&error))?;
            reaper_link.send(&BootstrapMessage::NeedsIds, &[])?;
            reaper_link.receive::<()>()?.ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?;
        } else {
            namespaces::join(shared)?;
        }
        // Only a child enters the new process namespace. The reaper adopts it.
        if sys::fork()?.is_some() {
            sys::exit(0);
        }
    }
    let built = Confined::build(confinement, lost, host_sockets)?;
    enter()?;
    Ok(Some(built))
}
