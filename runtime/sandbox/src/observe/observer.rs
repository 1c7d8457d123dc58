//! Taking each decoded call to the code that judges it.

use std::fs::File;
use std::io::Write as _;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use toolahead_model::{Attribute, Sockets, Taint};
use toolahead_record::{QuickMap, Write};

use super::lookups::{Batch, EarlierLookups, Lookups};
use super::network::Network;
use super::scene::Scene;
use super::stop::{Decision, Pending, Stop};
use crate::trace::{
    Handler, Lane, Operation, PROMPT_LOCKS, Reply, SocketCall, Stopped, Table, Tracee,
};

pub struct Observer<'a> {
    scene: Scene<'a>,
    network: Network,
    /// `None` where no spare would use them.
    lookups: Option<Lookups>,
    at_the_gate: Batch,
    pending: QuickMap<Tracee, (Stopped, Pending)>,
}

impl<'a> Observer<'a> {
    pub fn new(scene: Scene<'a>) -> Self {
        let network = Network::new(&scene.stage.job.host);
        let lookups = scene.stage.job.may_have_spare().then(Lookups::default);
        Self {
            scene,
            network,
            lookups,
            at_the_gate: Batch::default(),
            pending: QuickMap::default(),
        }
    }

    pub fn finish(self) -> Sockets {
        let findings = self.scene.stage.findings;
        let _ = self.lookups.map(|lookups| lookups.save(&self.scene));
        self.scene.ipc.borrow().leftover().into_iter().for_each(|taint| findings.taint(taint));
        self.scene.settings.take().finish(findings);
        self.scene.sweeps.take().finish(&mut findings.record());
        let helper_ports = self.scene.helpers.take().finish(findings);
        let mut sockets = self.network.finish(findings);
        sockets.ports.extend(helper_ports);
        sockets
    }

    /// Has `judge` decide on a call. It is given the usual judgement, to ask for or not.
    pub fn decide_by(
        &mut self,
        call: &Stopped,
        judge: impl FnOnce(
            &mut Stop,
            &mut dyn FnMut(&mut Stop) -> nix::Result<Decision>,
        ) -> nix::Result<Decision>,
    ) -> nix::Result<Reply> {
        let mut record = self.scene.stage.findings.record();
        self.scene.unconfirmed.borrow_mut().confirm(call.tracee, &mut record);
        let is_notified = call.lane == Lane::Notification;
        let mut stop = Stop::new(*call, &mut record, &self.scene);
        stop.ask_if_on_socket();
        let decision = match judge(&mut stop, &mut |stop| stop.decide(&mut self.network)) {
            // The kernel knows which argument it refuses first. In a shadow no write may get there.
            Err(Errno::ENAMETOOLONG) if self.scene.has_namespaces || is_notified => Decision::Allow,
            // Its own arguments are wrong, and the kernel would say the same.
            Err(errno @ (Errno::EFAULT | Errno::ENAMETOOLONG | Errno::EBADF | Errno::EACCES)) => {
                Decision::Return(Err(errno))
            }
            decided => decided?,
        };
        if let (Some(lookups), Decision::Allow | Decision::Return(_)) =
            (&mut self.lookups, &decision)
        {
            lookups.note(&stop);
        }
        Ok(match decision {
            Decision::Allow => Reply::Continue,
            Decision::AllowToBlock => Reply::ContinueToBlock,
            Decision::Return(result) => Reply::Return(result),
            Decision::Await(_) if is_notified => Reply::Interrupt,
            Decision::Await(pending) => {
                let may_block = matches!(pending, Pending::Blocking);
                self.pending.insert(call.tracee, (*call, pending));
                if may_block { Reply::ContinueToBlock } else { Reply::Continue }
            }
            Decision::Hand { file, closes_on_exec } if is_notified => {
                Reply::Hand { file, closes_on_exec }
            }
            Decision::Serve(content) if is_notified => {
                let mut file = File::from(memfd_create(c"proc", MFdFlags::MFD_CLOEXEC)?);
                // Opened again, since it was asked for only to read, and Chromium checks that.
                let again = format!("/proc/self/fd/{}", file.as_raw_fd());
                let file = file.write_all(&content).and_then(|()| File::open(again));
                let file = file.map_err(|_| Errno::EIO)?;
                Reply::Hand {
                    file: file.into(),
                    closes_on_exec: stop.open_flags & libc::O_CLOEXEC != 0,
                }
            }
            Decision::Hand { .. } | Decision::Serve(_) => {
                stop.taint(Taint::Namespaces(format!("what it asked for with {}", call.name)));
                Reply::Continue
            }
        })
    }

    /// Concludes an awaited call. `adjust` may first change its result.
    pub fn conclude_by(
        &mut self,
        tracee: Tracee,
        result: Result<i64, Errno>,
        adjust: impl FnOnce(&mut Stop, Result<i64, Errno>) -> nix::Result<Result<i64, Errno>>,
    ) -> nix::Result<()> {
        let Some((call, pending)) = self.pending.remove(&tracee) else { return Ok(()) };
        let mut record = self.scene.stage.findings.record();
        let mut stop = Stop::new(call, &mut record, &self.scene);
        let adjusted = adjust(&mut stop, result);
        let result = adjusted.unwrap_or(result);
        match stop.conclude(pending, result) {
            concluded if concluded == result => adjusted.map(drop),
            concluded => tracee.set_result(concluded),
        }
    }
}

impl Handler for Observer<'_> {
    fn prepare(&mut self, table: &Table) {
        let early;
        (early, self.at_the_gate) = EarlierLookups::load_into(&self.scene);
        early.make_again(self.scene.stage.findings, table, |call| drop(self.decide(call)));
    }

    fn begin(&mut self, table: &Table) {
        let late = std::mem::take(&mut self.at_the_gate);
        late.make_again(self.scene.stage.findings, table, |call| drop(self.decide(call)));
    }

    fn decide(&mut self, call: &Stopped) -> nix::Result<Reply> {
        self.decide_by(call, |stop, as_usual| as_usual(stop))
    }

    fn awaits(&self, tracee: Tracee) -> bool {
        self.pending.contains_key(&tracee)
    }

    fn returned(&mut self, tracee: Tracee, result: Result<i64, Errno>) -> nix::Result<()> {
        self.conclude_by(tracee, result, |_, result| Ok(result))
    }

    fn catch_up(&mut self) -> Option<Duration> {
        self.scene.unconfirmed.borrow_mut().confirm_old(self.scene.stage.findings)
    }

    /// Nobody knows whether a write that was cut off took effect.
    fn forget(&mut self, tracee: Tracee) {
        self.scene.commands.borrow_mut().remove(&tracee);
        self.scene.output_looks.borrow_mut().remove(&tracee);
        let mut record = self.scene.stage.findings.record();
        self.scene.unconfirmed.borrow_mut().confirm(tracee, &mut record);
        let Some((call, Pending::Write(write, _))) = self.pending.remove(&tracee) else { return };
        let is_change = matches!(write, Write::Change(..));
        if !is_change && write.paths().any(|id| record[id].origin().is_some()) {
            record
                .taint(Taint::Hole(format!("a process was killed in the middle of {}", call.name)));
        }
        record.end(write, is_change);
    }
}

impl Stop<'_> {
    fn decide(&mut self, network: &mut Network) -> nix::Result<Decision> {
        match self.call.operation {
            Operation::Status(at, layout) => self.status(at, layout),
            Operation::FileSystem(at) => self.file_system(at),
            Operation::Look(at, look) => self.look(at, look),
            Operation::Access { at, mode } => self.access(at, self.int(mode)),
            Operation::Open(at, flags) => self.open(at, flags),
            Operation::Execute(at) => self.execute(at),
            Operation::List { is_old } => self.list(is_old),
            Operation::MakeFolder(at) => self.make(at, Write::CreateFolder),
            Operation::Make(at) => self.make(at, Write::Create),
            Operation::Remove(at, _) => self.remove(at),
            Operation::Rename { from, to, flags } => {
                self.rename(from, to, flags.map_or(0, |index| self.int(index) as u32))
            }
            Operation::Link { from, to } => self.link(from, to),
            Operation::Modify(at, modification) => self.modify(at, modification),
            Operation::Reserve => self.reserve(),
            Operation::OnOutput(call) => self.on_output(call),
            Operation::Flock => {
                let shares = matches!(self.int(1) & !libc::LOCK_NB, libc::LOCK_SH | libc::LOCK_UN);
                self.lock(self.int(1) & libc::LOCK_EX != 0, shares)
            }
            Operation::Fcntl => {
                let kind = self.lock_kind()?;
                let asks = matches!(self.int(1), libc::F_GETLK | libc::F_OFD_GETLK);
                let shares = !asks && matches!(kind, libc::F_RDLCK | libc::F_UNLCK);
                Ok(match self.lock(kind == libc::F_WRLCK, shares)? {
                    Decision::Allow if !PROMPT_LOCKS.contains(&self.int(1)) => {
                        Decision::AllowToBlock
                    }
                    decision => decision,
                })
            }
            Operation::Ioctl => self.ioctl(),
            Operation::Socket => network.socket(self),
            Operation::Bind => network.bind(self),
            Operation::Reach(address) => network.reach(self, address),
            Operation::OnProcess(call) => Ok(self.on_process(call)),
            Operation::Limit { resource, new, old, .. } => self.limit(resource, new, old),
            Operation::OnSocket(SocketCall::Option) => Ok(self.peer_groups()),
            Operation::OnSocket(_) | Operation::WorkingDirectory | Operation::ThreadPointer => {
                Ok(Decision::Allow)
            }
            Operation::Ipc(kind, call) => self.ipc(kind, call),
            Operation::Parent => Ok(self.parent()),
            Operation::Groups => self.groups(),
            Operation::Capabilities => self.capabilities(),
            Operation::Prctl => self.prctl(),
            Operation::LockMemory => Ok(self.lock_memory()),
            Operation::Scheduling => {
                self.ask_for(Attribute::Scheduling);
                Ok(Decision::Allow)
            }
            Operation::Privileged => Ok(Decision::Await(Pending::Privileged)),
            Operation::Confine if self.word(1) & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER == 0 => {
                Ok(self.confine())
            }
            Operation::Denied | Operation::Confine | Operation::Debug(_) => {
                Ok(self.deny(Taint::Denied(self.call.name.to_owned()), Errno::EPERM))
            }
            Operation::Absent => Ok(Decision::Return(Err(Errno::ENOSYS))),
            Operation::Unknown => Ok(self
                .deny(Taint::Hole(format!("{} that is not known", self.call.name)), Errno::ENOSYS)),
        }
    }

    /// Returns the result that the run is to see.
    pub fn conclude(&mut self, pending: Pending, result: Result<i64, Errno>) -> Result<i64, Errno> {
        match (pending, result) {
            (Pending::Write(write, kinds), result) => return self.wrote(write, kinds, result),
            (Pending::Access(id, mode), Err(errno)) if errno != Errno::ENOTDIR => {
                return self.accessed(id, mode, errno);
            }
            (Pending::Listed { saved, length, offset }, _) => {
                return self.listed(*saved, length, offset, result);
            }
            (Pending::Dots { folder, is_old }, Ok(length @ 1..))
                if self.mend_dots(folder, is_old, length as usize).is_err() =>
            {
                self.taint(Taint::Hole("cannot mend a listing".to_owned()));
            }
            (Pending::Setting(saved, name), _) => self.opened_setting(*saved, name, result),
            (Pending::Ipc(awaited), _) => self.ipc_returned(awaited, result),
            (Pending::Guarded(id), Err(Errno::EACCES)) => self.refused_on(id, Errno::EACCES),
            (Pending::Bind, Err(errno)) if errno != Errno::EADDRINUSE => {
                self.taint(Taint::Network(format!("it could not bind an address: {errno}")));
            }
            (Pending::Signal(pid), Err(Errno::ESRCH)) => self.missed_process(pid),
            (Pending::Privileged, Err(Errno::EPERM | Errno::EACCES | Errno::EINVAL)) => {
                self.taint(Taint::Denied(format!("{}, which root may do outside", self.call.name)));
            }
            _ => {}
        }
        result
    }
}
