//! Carries messages and file descriptors between the runtime and a worker.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sys;

/// A worker's first argument. Unlike a variable, it is not handed down to what the worker runs.
pub(super) const WORKER_NAME: &str = "flyball-worker";

const MAX_MESSAGE_BYTES: u64 = 256 << 20;

/// One end of a socket pair.
pub(super) type Channel = OwnedFd;

pub(super) fn pair() -> io::Result<(Channel, Channel)> {
    Ok(socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?)
}

pub(super) fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("message", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// Carries typed messages and descriptors over a channel.
///
/// A message travels in a memory file, so that one of any size is a single packet and a sender
/// never waits for its reader.
pub(super) trait Wire: AsRawFd {
    fn send(&self, message: &impl Serialize, with: &[BorrowedFd]) -> io::Result<()> {
        let body = memory_file(&serde_json::to_vec(message)?)?;
        let fds: Vec<_> = with.iter().map(AsRawFd::as_raw_fd).chain([body.as_raw_fd()]).collect();
        let rights = [ControlMessage::ScmRights(&fds)];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        socket::sendmsg::<()>(self.as_raw_fd(), &[IoSlice::new(&[0])], &rights, flags, None)?;
        Ok(())
    }

    /// The next message and its descriptors, or `None` once the other end has closed.
    fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 8]));
        let mut data = [IoSliceMut::new(&mut byte)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let packet =
            match socket::recvmsg::<()>(self.as_raw_fd(), &mut data, Some(&mut space), flags) {
                Err(Errno::ECONNRESET) => return Ok(None),
                packet => packet?,
            };
        let mut fds = Vec::new();
        for control in packet.cmsgs()? {
            if let ControlMessageOwned::ScmRights(received) = control {
                fds.extend(received.into_iter().map(sys::adopt));
            }
        }
        let Some(body) = fds.pop() else { return Ok(None) };
        let mut text = Vec::new();
        File::from(body).take(MAX_MESSAGE_BYTES).read_to_end(&mut text)?;
        Ok(Some((serde_json::from_slice(&text)?, fds)))
    }
}

impl Wire for Channel {}
impl Wire for tokio::net::UnixStream {}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use flyball_policies::boundary::Violation;
    use serde_json::json;

    use super::*;
    use crate::sandbox::protocol::{CallEnd, CallRequest, Report, Work, WorkerNews};
    use crate::sandbox::{Exit, ResourceLimit};

    /// Sends `bytes` as a message, and tells whether they are one of type `T`.
    fn arrives<T: Serialize + DeserializeOwned>(
        (from, to): &(Channel, Channel),
        bytes: &[u8],
    ) -> bool {
        let body = memory_file(bytes).unwrap();
        let rights = [ControlMessage::ScmRights(&[body.as_raw_fd()])];
        let byte = [IoSlice::new(&[0])];
        socket::sendmsg::<()>(from.as_raw_fd(), &byte, &rights, MsgFlags::empty(), None).unwrap();
        let Ok(received) = to.receive::<T>() else { return false };
        let (message, _) = received.unwrap();
        from.send(&message, &[body.as_fd()]).unwrap();
        let (again, fds) = to.receive::<T>().unwrap().unwrap();
        assert_eq!((json!(again), fds.len()), (json!(message), 1));
        true
    }

    #[test]
    fn a_fuzzed_message_is_read_or_refused_and_the_channel_stays_in_step() {
        let planted = vec![Violation::git_control("/work/.git/hooks/run".as_ref())];
        let request = |work| {
            let env = vec![("A".into(), "b".into())];
            json!(CallRequest {
                work,
                env,
                allowed_paths: vec!["docs/**".into()],
                in_background: false
            })
        };
        let samples = [
            request(Work::Program(vec!["sh".into(), "-c".into(), "true".into()])),
            request(Work::Tool { name: "count".into(), input: json!({ "n": [1, 2.5] }) }),
            json!(Report::Exited { exit: Exit::Code(3), alone: true }),
            json!(Report::Exited { exit: Exit::OverLimit(ResourceLimit::Memory), alone: false }),
            json!(Report::Ended(WorkerNews {
                planted,
                killed: vec![ResourceLimit::Memory],
                ..WorkerNews::default()
            })),
            json!(CallEnd::Release),
        ];
        let channels = pair().unwrap();
        crate::mutation::fuzz(&samples.map(|it| it.to_string()), |bytes, _| {
            let kinds = [arrives::<CallRequest>, arrives::<Report>, arrives::<CallEnd>];
            kinds.into_iter().any(|arrives| arrives(&channels, bytes))
        });
    }
}
