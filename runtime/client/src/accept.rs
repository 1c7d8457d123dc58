//! Validating a prepared result and applying it, with the caller's own rights.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use toolahead_model::{Asked, Attribute, Call, Miss, Origin, Prepared, Stream, Streams, Timestamp};
use toolahead_replay::{Failed, HeldLocks, Journals, Times, manifest};
use toolahead_snapshot::Rights;
use toolahead_store::{Door, Project};

use crate::fifo::lock_within;
use crate::link::PATIENCE;
use crate::outputs;
use crate::readers::{self, Shown, Unprinted};
use crate::replay::Replay;

/// How long a commit may make no progress before its client counts as stopped. A busy machine holds
/// one up for a while, and a command that does not wait runs on top of half of its own effects.
const STANDSTILL: Duration = Duration::from_secs(5);

/// Who claims a result.
pub struct Caller<'a> {
    pub project: &'a Project,
    pub call: &'a Call,
    pub origin: Origin,
    pub rights: Rights,
}

/// A prepared result that holds for its caller. No other replay begins while this lives.
pub struct Validated<'a> {
    pub prepared: Prepared,
    caller: &'a Caller<'a>,
    folder: PathBuf,
    claimed: Timestamp,
    replay: Replay,
    _locks: (File, HeldLocks),
}

/// A replay that has left the files as they were.
pub struct RolledBack {
    pub miss: Miss,
    /// How much of the output it had printed, if it began to.
    pub(crate) shown: Option<Shown>,
}

impl From<Miss> for RolledBack {
    fn from(miss: Miss) -> Self {
        Self { miss, shown: None }
    }
}

impl Caller<'_> {
    /// Checks that running the command now would give what `manifest` holds.
    pub fn validate(&self, manifest: &Path) -> Result<Validated<'_>, Miss> {
        let claimed = toolahead_fs::now();
        let turn = lock_within(&Door::of(self.project).claim_lock(), PATIENCE)
            .map_err(|_| Miss::Busy("the workspace, by another replay,".to_owned()))?;
        let unreadable = |cause| Miss::SandboxFailed(format!("{}: {cause}", manifest.display()));
        let mut prepared = manifest::load(manifest).map_err(unreadable)?;
        if self.call.streams == Streams::Merged {
            if prepared.output.must_stay_apart {
                return Err(Miss::CallDiffers(Streams::IN_WORDS.to_owned()));
            }
            prepared.output.chunks.iter_mut().for_each(|chunk| chunk.0 = Stream::Stdout);
        }
        let replay =
            Replay::new(prepared.status, prepared.wall, &prepared.output).map_err(unreadable)?;
        if prepared.asked.refused_sockets && !self.call.surroundings.only_unix_sockets {
            return Err(Miss::CallDiffers("the sockets that it may make".to_owned()));
        }
        check_network(&prepared)?;
        check_processes(&prepared.asked)?;
        // The MCP server gives a command a session and pipes of its own, as a run has them.
        let is_shell = self.origin == Origin::Shell;
        if prepared.asked.terminal && is_shell && File::open("/dev/tty").is_ok() {
            return Err(Miss::CallDiffers("having a terminal, which the command opens".to_owned()));
        }
        outputs::check(&prepared, self.call, self.origin)?;
        let old_folder = prepared.asked.old_folder.as_ref();
        if old_folder.is_some_and(|it| self.call.env.get("OLDPWD") != Some(it)) {
            return Err(Miss::CallDiffers("OLDPWD, to which the command goes".to_owned()));
        }
        if prepared.asked.filters > 0
            && toolahead_process::seccomp_filters() < prepared.asked.filters
        {
            return Err(Miss::CallDiffers("being less confined than the daemon".to_owned()));
        }
        let locks = HeldLocks::take(&prepared)?;
        toolahead_snapshot::validate(&prepared.inputs, prepared.snapshot_hash, self.rights)?;
        let folder = manifest.parent().unwrap_or(manifest).to_owned();
        Ok(Validated { prepared, caller: self, folder, claimed, replay, _locks: (turn, locks) })
    }
}

impl Validated<'_> {
    pub fn into_prepared(self) -> Prepared {
        self.prepared
    }

    /// After a miss the files are as they were. A commit that is torn is replayed as a failure.
    pub fn apply(self) -> Result<Replay, RolledBack> {
        let (prepared, Caller { project, call, origin, .. }) = (&self.prepared, self.caller);
        let times =
            Times::choose(prepared, project.workspace(), &call.surroundings.foreseen, self.claimed);
        let (mut replay, mut shown) = (self.replay, None);
        let print = || {
            if *origin != Origin::Shell || !readers::may_leave() {
                return Ok(());
            }
            let (bytes, printed) = replay.print(prepared.asked.outlets.is_some());
            shown = Some(bytes);
            match printed {
                Ok(()) => {}
                Err(Unprinted::Failed(cause)) => {
                    replay = Replay::failure(&format_args!("cannot write the output: {cause}"));
                }
                Err(Unprinted::ReaderLeft) => {
                    let how = "having a reader that left before the end of the output";
                    return Err(Miss::CallDiffers(how.to_owned()));
                }
                Err(Unprinted::ReaderLags) => {
                    return Err(Miss::CallDiffers(
                        "having a reader that may lag behind its output".to_owned(),
                    ));
                }
            }
            Ok(())
        };
        match toolahead_replay::apply(prepared, &self.folder, times, &journals(project), print) {
            Ok(()) => Ok(replay),
            Err(Failed::RolledBack(miss)) => Err(RolledBack { miss, shown }),
            Err(Failed::Torn(torn)) => Ok(Replay::failure(&torn)),
        }
    }
}

/// Waits for a commit in progress, and rolls back that of a client which was killed, so that no
/// command runs on top of half of its own effects. Returns the failure to show if that is torn.
pub fn await_earlier_commit(project: &Project) -> Option<Replay> {
    let journals = journals(project);
    let (mut progress, mut moved) = (journals.progress()?, Instant::now());
    while moved.elapsed() < STANDSTILL {
        if let Ok(_turn) = lock_within(&Door::of(project).claim_lock(), PATIENCE / 10) {
            return toolahead_replay::recover(&journals).err().map(|torn| Replay::failure(&torn));
        }
        let now = journals.progress()?;
        if now != std::mem::replace(&mut progress, now) {
            moved = Instant::now();
        }
    }
    // Its client is stopped, and is as much in the way as any stopped command.
    None
}

fn journals(project: &Project) -> Journals {
    Journals::of(project.workspace(), &project.runtime_dir())
}

/// The caller must find no System V object where the run found none, have its attributes, and be let
/// trace as it was.
fn check_processes(asked: &Asked) -> Result<(), Miss> {
    for (kind, key) in &asked.ipc_keys {
        match toolahead_process::find_ipc_object(*kind, *key) {
            Err(Errno::ENOENT) => {}
            Err(Errno::EPERM | Errno::ENOSYS) => {
                return Err(Miss::NoRight("use System V IPC".to_owned()));
            }
            _ => return Err(Miss::Busy(format!("the System V key {key:#x}"))),
        }
    }
    let differs =
        |(it, value): &(&Attribute, &String)| toolahead_process::attribute(**it) != **value;
    if let Some((attribute, _)) = asked.attributes.iter().find(differs) {
        return Err(Miss::CallDiffers(attribute.in_words().to_owned()));
    }
    // We are nobody's tracer, so only a filter would refuse it for another reason.
    if asked.ptrace && ptrace::cont(Pid::this(), None) != Err(Errno::ESRCH) {
        return Err(Miss::NoRight("use ptrace".to_owned()));
    }
    Ok(())
}

/// The run had a loopback of its own; the caller must be able to do there what the run did.
fn check_network(prepared: &Prepared) -> Result<(), Miss> {
    if prepared
        .asked
        .interfaces
        .is_some_and(|shown| Some(shown) != toolahead_snapshot::interfaces())
    {
        return Err(Miss::CallDiffers(
            "the network interfaces, which the command asks for".to_owned(),
        ));
    }
    if prepared.sockets.internet && TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).is_err() {
        return Err(Miss::NoRight("listen on loopback".to_owned()));
    }
    if prepared.sockets.unix && UnixDatagram::unbound().is_err() {
        return Err(Miss::NoRight("open a Unix socket".to_owned()));
    }
    let in_use = |error: io::Error| error.kind() == io::ErrorKind::AddrInUse;
    for &port in &prepared.sockets.ports {
        let taken = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).is_err()
            || UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).is_err()
            || TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).is_err_and(in_use);
        if taken {
            return Err(Miss::Busy(format!("port {port}")));
        }
    }
    Ok(())
}
