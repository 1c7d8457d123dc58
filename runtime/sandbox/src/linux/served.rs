//! Handing FUSE mounts from init, which makes them, to the supervisor, which serves them.

use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

use super::mounts::Mounts;
use crate::fuse::{self, Served};
use crate::layer::Layer;

/// In init: mounts our overlay for the root with this index.
pub fn mount(
    index: usize,
    device: &Path,
    target: &Path,
    supervisor: &UnixStream,
) -> io::Result<()> {
    if target.starts_with("/dev") {
        fs::create_dir_all(target)?;
    }
    let device = fuse::mount(device, target)?;
    let (index, rights) = (index.to_ne_bytes(), [device.as_raw_fd()]);
    let (data, control) = ([IoSlice::new(&index)], [ControlMessage::ScmRights(&rights)]);
    sendmsg::<()>(supervisor.as_raw_fd(), &data, &control, MsgFlags::empty(), None)?;
    Ok(())
}

/// In the supervisor: serves each mount as it is made, until init has finished the view.
pub fn serve(mounts: &Mounts, init: &UnixStream) -> io::Result<Vec<Served>> {
    let (mut served, mut roots) = (Vec::new(), Vec::new());
    while let Some((index, device)) = receive(init)? {
        let root = &mounts.roots[index];
        let upper = root.upper.with_extension("fuse");
        fs::create_dir(&upper)?;
        served.push(Served::start(device, Layer::new(&root.lower, &upper, mounts.unreadable())?)?);
        roots.push(root.lower.clone());
    }
    mounts.on_fuse.get_or_init(|| roots);
    Ok(served)
}

fn receive(init: &UnixStream) -> io::Result<Option<(usize, OwnedFd)>> {
    let (mut index, mut space) = (0usize.to_ne_bytes(), nix::cmsg_space!(i32));
    let mut data = [IoSliceMut::new(&mut index)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(init.as_raw_fd(), &mut data, Some(&mut space), flags)?;
    let Some(ControlMessageOwned::ScmRights(rights)) = message.cmsgs()?.next() else {
        return Ok(None);
    };
    // SAFETY: the kernel has just made this descriptor for us, so nothing else owns it.
    Ok(Some((usize::from_ne_bytes(index), unsafe { OwnedFd::from_raw_fd(rights[0]) })))
}
