//! A connection to the daemon. Nothing on it waits without a limit.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use toolahead_model::{Reply, Request, wire};
use toolahead_store::{Door, Project};

use crate::fifo::Fifos;

/// How long a daemon may stay silent before it counts as hung. It speaks at least five times as often.
pub(crate) const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) trait Link: Read + Write + Send {
    fn wait_up_to(&mut self, limit: Duration) -> io::Result<()>;

    /// The process at the other end, if the kernel says.
    fn peer(&self) -> Option<i32> {
        None
    }
}

impl Link for std::os::unix::net::UnixStream {
    fn wait_up_to(&mut self, limit: Duration) -> io::Result<()> {
        self.set_read_timeout(Some(limit))
    }

    #[cfg(target_os = "linux")]
    fn peer(&self) -> Option<i32> {
        use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
        getsockopt(self, PeerCredentials).ok().map(|peer| peer.pid())
    }
}

pub struct Daemon {
    link: Box<dyn Link>,
}

impl Daemon {
    /// Connects over the socket, or over the FIFOs where the caller's own sandbox closes sockets.
    pub fn connect(project: &Project) -> io::Result<Self> {
        let door = Door::of(project);
        match Self::at(&door.socket()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                // Still "denied", so that nobody starts a daemon from inside that sandbox.
                Ok(Self { link: Box::new(Fifos::open(&door).map_err(|_| error)?) })
            }
            connected => connected,
        }
    }

    pub(crate) fn at(socket: &Path) -> io::Result<Self> {
        Ok(Self { link: Box::new(Door::connect(socket, PATIENCE)?) })
    }

    /// Sets how long `receive` and `ask` wait for a reply.
    pub fn wait_up_to(&mut self, limit: Duration) -> io::Result<()> {
        self.link.wait_up_to(limit.max(Duration::from_millis(1)))
    }

    pub(crate) fn has_our_rights(&self) -> bool {
        self.link.peer().is_some_and(crate::rights::are_those_of)
    }

    pub fn send(&mut self, request: &Request) -> io::Result<()> {
        wire::send(&mut *self.link, request)
    }

    pub fn receive(&mut self) -> io::Result<Reply> {
        wire::receive(&mut *self.link)
    }

    pub fn ask(&mut self, request: &Request) -> io::Result<Reply> {
        self.send(request)?;
        self.receive()
    }
}
