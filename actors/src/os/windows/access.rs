//! Who may use a file, which Windows keeps in access lists.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::ERROR_SUCCESS;
use windows_sys::Win32::Security::Authorization::{SE_FILE_OBJECT, SetNamedSecurityInfoW};
use windows_sys::Win32::Security::{
    ACL, ACL_REVISION, AddAccessAllowedAceEx, CONTAINER_INHERIT_ACE, DACL_SECURITY_INFORMATION,
    GetFileSecurityW, GetSecurityDescriptorControl, GetSecurityDescriptorDacl, GetTokenInformation,
    InitializeAcl, OBJECT_INHERIT_ACE, PROTECTED_DACL_SECURITY_INFORMATION, SE_DACL_PROTECTED,
    SetFileSecurityW, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_ALL_ACCESS, FILE_FLAG_BACKUP_SEMANTICS, FILE_WRITE_DATA, WRITE_DAC,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::checked;
use super::paths::wide_path;

/// Room, aligned for pointers, for a user's id or for an access list that names one user.
type Buffer = [usize; 64];

/// Makes a folder, with any that are missing above it, for this user alone. One that exists stays as it is.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    make_private(path)
}

/// Options under which a new file is for this user alone. On Windows, its folder must be so too.
pub fn private_options() -> OpenOptions {
    OpenOptions::new()
}

/// Gives a file or folder an access list that names this user alone, and that what it holds inherits.
pub fn make_private(path: &Path) -> io::Result<()> {
    let (mut user, mut list): (Buffer, Buffer) = ([0; _], [0; _]);
    let (mut token, mut used, size) = (null_mut(), 0, size_of::<Buffer>() as u32);
    let (name, list) = (wide_path(path)?, list.as_mut_ptr().cast::<ACL>());
    let inherited = if path.is_dir() { OBJECT_INHERIT_ACE | CONTAINER_INHERIT_ACE } else { 0 };
    let what = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
    // SAFETY: both buffers are live, aligned and of the size that is given. The token is owned once it
    // is open, and `user` holds a `TOKEN_USER`, which points into `user`, once the call has succeeded.
    let status = unsafe {
        checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &raw mut token))?;
        let (token, user) = (OwnedHandle::from_raw_handle(token), user.as_mut_ptr());
        let token = token.as_raw_handle();
        checked(GetTokenInformation(token, TokenUser, user.cast(), size, &raw mut used))?;
        let id = (*user.cast::<TOKEN_USER>()).User.Sid;
        checked(InitializeAcl(list, size, ACL_REVISION))?;
        checked(AddAccessAllowedAceEx(list, ACL_REVISION, inherited, FILE_ALL_ACCESS, id))?;
        let (owner, group, audit) = (null_mut(), null_mut(), null_mut());
        SetNamedSecurityInfoW(name.as_ptr(), SE_FILE_OBJECT, what, owner, group, list, audit)
    };
    match status {
        ERROR_SUCCESS => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.cast_signed())),
    }
}

/// Whether `path` has an access list of its own with a single entry, as [`make_private`] gives it.
pub fn is_private(path: &Path) -> io::Result<bool> {
    let mut owned = access_of(path)?;
    let (descriptor, mut control, mut revision) = (owned.as_mut_ptr().cast(), 0, 0);
    let (mut has_list, mut list, mut is_default) = (0, null_mut(), 0);
    // SAFETY: the descriptor is one that the system has written, and the list that it gives lies within it.
    unsafe {
        checked(GetSecurityDescriptorControl(descriptor, &raw mut control, &raw mut revision))?;
        let (has_list, is_default) = (&raw mut has_list, &raw mut is_default);
        checked(GetSecurityDescriptorDacl(descriptor, has_list, &raw mut list, is_default))?;
        Ok(control & SE_DACL_PROTECTED != 0 && list.as_ref().is_some_and(|it| it.AceCount == 1))
    }
}

/// Does nothing: a file's name decides whether it runs, and one that is read-only could not be removed.
pub fn make_runnable(_: &Path) -> io::Result<()> {
    Ok(())
}

fn is_denied(path: &Path, right: u32) -> bool {
    let mut options = File::options();
    let opened = options.access_mode(right).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path);
    opened.is_err_and(|error| {
        matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
    })
}

/// Whether `path` exists, and this process may not write to it.
pub fn is_read_only(path: &Path) -> bool {
    is_denied(path, FILE_WRITE_DATA)
}

/// Whether this user can neither write to `path` nor grant itself that right.
pub fn is_out_of_reach(path: &Path) -> bool {
    is_read_only(path) && is_denied(path, WRITE_DAC)
}

/// Gives the file `to` the access list of the file `from`.
pub(crate) fn copy_access(from: &Path, to: &Path) -> io::Result<()> {
    let (mut descriptor, name) = (access_of(from)?, wide_path(to)?);
    let descriptor = descriptor.as_mut_ptr().cast();
    // SAFETY: the name ends in a zero, and the descriptor is one that the system has written.
    checked(unsafe { SetFileSecurityW(name.as_ptr(), DACL_SECURITY_INFORMATION, descriptor) })
}

/// A security descriptor that holds the access list of `path`.
fn access_of(path: &Path) -> io::Result<Vec<usize>> {
    // An access list has at most 64 KiB.
    let (name, mut descriptor, mut used) = (wide_path(path)?, vec![0_usize; 1 << 14], 0);
    let (start, size) = (descriptor.as_mut_ptr().cast(), size_of_val(&*descriptor) as u32);
    // SAFETY: the name ends in a zero, and the buffer is live, aligned and of the size that is given.
    checked(unsafe {
        GetFileSecurityW(name.as_ptr(), DACL_SECURITY_INFORMATION, start, size, &raw mut used)
    })?;
    Ok(descriptor)
}
