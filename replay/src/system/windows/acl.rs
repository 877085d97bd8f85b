//! An access control list that admits only this process's user.
#![expect(unsafe_code, reason = "the standard library has no call for these lists")]

use std::fs::File;
use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED};
use windows_sys::Win32::Security::{
    ACL, ACL_REVISION, AddAccessAllowedAceEx, CONTAINER_INHERIT_ACE, DACL_SECURITY_INFORMATION,
    GetTokenInformation, InitializeAcl, InitializeSecurityDescriptor, OBJECT_INHERIT_ACE, SE_DACL_PROTECTED,
    SECURITY_DESCRIPTOR, SetKernelObjectSecurity, SetSecurityDescriptorControl, SetSecurityDescriptorDacl,
    TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::FILE_ALL_ACCESS;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

/// Aligned room for a header and one security identifier, which has at most 68 bytes.
type Buffer = [u64; 16];
const BUFFER_BYTES: u32 = size_of::<Buffer>() as u32;
const DESCRIPTOR_REVISION: u32 = 1;

fn checked(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Replaces the list of `entry`, which must be open with `READ_CONTROL` and `WRITE_DAC`. The entry inherits nothing
/// afterwards. A directory passes the list on to what is made in it.
pub fn make_private(entry: &File) -> io::Result<()> {
    let inheritance = if entry.metadata()?.is_dir() { OBJECT_INHERIT_ACE | CONTAINER_INHERIT_ACE } else { 0 };
    let (mut user, mut list) = (Buffer::default(), Buffer::default());
    let (user, list) = (user.as_mut_ptr().cast::<TOKEN_USER>(), list.as_mut_ptr().cast::<ACL>());
    let mut descriptor = SECURITY_DESCRIPTOR::default();
    let descriptor = (&raw mut descriptor).cast();
    // SAFETY: the buffers have the size that the calls are told, and outlive the calls. Each is read only after the
    // call that fills it has succeeded. Nothing else owns the token's handle.
    let outcome = unsafe {
        let mut token = null_mut();
        checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let token = OwnedHandle::from_raw_handle(token);
        checked(GetTokenInformation(token.as_raw_handle(), TokenUser, user.cast(), BUFFER_BYTES, &mut 0))?;
        checked(InitializeAcl(list, BUFFER_BYTES, ACL_REVISION))?;
        checked(AddAccessAllowedAceEx(list, ACL_REVISION, inheritance, FILE_ALL_ACCESS, (*user).User.Sid))?;
        checked(InitializeSecurityDescriptor(descriptor, DESCRIPTOR_REVISION))?;
        checked(SetSecurityDescriptorDacl(descriptor, 1, list, 0))?;
        checked(SetSecurityDescriptorControl(descriptor, SE_DACL_PROTECTED, SE_DACL_PROTECTED))?;
        checked(SetKernelObjectSecurity(entry.as_raw_handle(), DACL_SECURITY_INFORMATION, descriptor))
    };
    outcome.or_else(|error| match error.raw_os_error().map(i32::cast_unsigned) {
        // FAT has no lists, as it has no modes on Linux.
        Some(ERROR_NOT_SUPPORTED | ERROR_INVALID_FUNCTION) => Ok(()),
        _ => Err(error),
    })
}
