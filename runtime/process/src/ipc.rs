//! The System V objects of this process's namespace.

use nix::errno::Errno;
use toolahead_model::IpcKind;

/// The number of the object that has this key.
#[cfg(target_os = "linux")]
pub fn find_ipc_object(kind: IpcKind, key: i32) -> nix::Result<i32> {
    // SAFETY: these take no pointer, and with no flags they make nothing.
    Errno::result(unsafe {
        match kind {
            IpcKind::Memory => libc::shmget(key, 0, 0),
            IpcKind::Semaphores => libc::semget(key, 0, 0),
            IpcKind::Queue => libc::msgget(key, 0),
        }
    })
}

#[cfg(not(target_os = "linux"))]
pub fn find_ipc_object(_kind: IpcKind, _key: i32) -> nix::Result<i32> {
    Err(Errno::ENOSYS)
}

#[cfg(target_os = "linux")]
pub fn remove_ipc_object(kind: IpcKind, number: i32) {
    // SAFETY: this command reads no buffer.
    unsafe {
        match kind {
            IpcKind::Memory => libc::shmctl(number, libc::IPC_RMID, std::ptr::null_mut()),
            IpcKind::Semaphores => libc::semctl(number, 0, libc::IPC_RMID),
            IpcKind::Queue => libc::msgctl(number, libc::IPC_RMID, std::ptr::null_mut()),
        }
    };
}
