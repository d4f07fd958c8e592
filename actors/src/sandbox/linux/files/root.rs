//! Builds a job's file tree in its mount namespace.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, pivot_root};

use super::masks::Masks;
use super::mounts::{NO_DEVICES, READ_ONLY, at, bind, bind_at, fresh, locate, seal};
use crate::sandbox::posix::{Layout, Visibility};

/// Where the machine's tree and the job's temporary files are, while the new tree is built.
const HOST: &str = "/.host";
const SCRATCH: &str = "/.scratch";

const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty"];

#[rustfmt::skip]
const DEVICE_LINKS: &[(&str, &str)] = &[
    ("fd", "/proc/self/fd"), ("stdin", "/proc/self/fd/0"), ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"), ("ptmx", "pts/ptmx"),
];

/// Moves to an empty root with `/dev` and `/proc`. If this fails, the kernel is the cause.
pub(in crate::sandbox::linux) fn leave_host() -> io::Result<Masks> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    fresh("tmpfs", "/tmp", "mode=755")?;
    let host = format!("/tmp{HOST}");
    fs::create_dir(&host)?;
    pivot_root("/tmp", host.as_str())?;
    std::env::set_current_dir("/")?;

    for name in DEVICES {
        let device = Path::new("/dev").join(name);
        // A device on a read-only mount can be written, but not even root can change its mode.
        bind_at(&on_host(&device)?, &device, READ_ONLY)?;
    }
    for (name, target) in DEVICE_LINKS {
        symlink(target, Path::new("/dev").join(name))?;
    }
    fresh("devpts", "/dev/pts", "newinstance,ptmxmode=666,mode=620")?;
    // Mounting `/proc` next hides the staging folder from every path.
    let masks = Masks::new(Path::new("/proc/staging"))?;
    fresh("proc", "/proc", "").map_err(at(Path::new("/proc")))?;
    Ok(masks)
}

/// Mounts the layout, and lets go of the machine's tree. Temporary files get `room` bytes.
pub(in crate::sandbox::linux) fn build_root(layout: &Layout, room: u64) -> io::Result<()> {
    // Each file costs the kernel about a kilobyte that `size` does not count.
    fresh("tmpfs", SCRATCH, &format!("size={room},nr_inodes={}", room.div_ceil(4096)))?;
    for (number, (path, way)) in layout.places.iter().enumerate() {
        let own = Path::new(SCRATCH).join(number.to_string());
        show(path, way, &own).map_err(at(path))?;
    }
    for folder in [HOST, SCRATCH] {
        umount2(folder, MntFlags::MNT_DETACH)?;
        fs::remove_dir(folder)?;
    }
    seal("/")?;
    seal("/proc")?;
    // The old descriptors lead to the machine's own, writable `/dev`.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?)
}

/// Makes the empty folders around a package read-only where they lie in a private folder, such as the
/// job's home. Git would otherwise leave copies of the repository's other files there.
pub(in crate::sandbox::linux) fn close_parents(top: &Path, layout: &Layout) -> io::Result<()> {
    let is_place = layout.places.iter().any(|(place, _)| place == top);
    if !is_place && layout.visibility(top) == Some(&Visibility::Private) {
        let folder = locate(top)?;
        bind(&folder, &folder, 0).and_then(|()| seal(top))?;
    }
    Ok(())
}

fn show(path: &Path, way: &Visibility, own: &Path) -> io::Result<()> {
    let restrictions = match way {
        Visibility::Link(target) => {
            path.parent().map(fs::create_dir_all).transpose()?;
            return symlink(target, path);
        }
        Visibility::Private => {
            fs::create_dir(own)?;
            let temporary = path.ends_with("tmp") || path.ends_with("shm");
            fs::set_permissions(
                own,
                PermissionsExt::from_mode(if temporary { 0o1777 } else { 0o700 }),
            )?;
            return bind_at(&locate(own)?, path, NO_DEVICES);
        }
        // Some file systems cannot lie under an overlay. Read-only, the cache still serves.
        Visibility::Cache if overlay(path, own).is_ok() => return Ok(()),
        Visibility::Write => 0,
        _ => READ_ONLY,
    };
    let source = on_host(path)?;
    // A device that the job names is meant to be used.
    let devices = if source.metadata()?.is_dir() { NO_DEVICES } else { 0 };
    bind_at(&source, path, restrictions | devices)
}

fn overlay(path: &Path, own: &Path) -> io::Result<()> {
    let (upper, work) = (own.join("upper"), own.join("work"));
    fs::create_dir_all(&upper).and(fs::create_dir_all(&work))?;
    // The folder is named by its descriptor, since a path in mount options cannot hold a comma or a colon.
    let lower = on_host(path)?;
    let (fd, upper, work) = (lower.as_raw_fd(), upper.display(), work.display());
    let options = format!("lowerdir=/proc/self/fd/{fd},upperdir={upper},workdir={work},userxattr");
    fresh("overlay", path, &options)
}

fn on_host(path: &Path) -> io::Result<File> {
    locate(Path::new(HOST).join(path.strip_prefix("/").unwrap_or(path)))
}
