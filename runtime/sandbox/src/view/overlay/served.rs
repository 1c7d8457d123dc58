//! Handing FUSE mounts from init, which makes them, to the supervisor, which serves them.

use std::fs;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::roots::Root;
use crate::secrets::Secrets;
use crate::trace::handover;
use crate::view::fuse::{self, Served};
use crate::view::layer::Layer;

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
    handover::send(supervisor, index, &fuse::mount(device, target)?)
}

/// In the supervisor: serves each mount as it is made, until init has finished the view.
pub fn serve(roots: &[Root], secrets: &Secrets, init: &UnixStream) -> io::Result<Vec<Served>> {
    let mut served = Vec::new();
    while let Some((index, device)) = handover::receive(init)? {
        let root = &roots[index];
        let upper = root.fuse_upper();
        fs::create_dir(&upper)?;
        served.push(Served::start(device, Layer::new(&root.lower, &upper, secrets.unreadable())?)?);
    }
    Ok(served)
}
