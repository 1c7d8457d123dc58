//! A program that stops its own threads to read their registers, as a sanitizer's leak check does.
//!
//! It clones a helper that shares its memory, and that attaches to each thread. A thread has only
//! one tracer, so we hold the thread and answer in the kernel's place. Any other `ptrace` is denied.

use std::collections::HashSet;

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use procfs::process::{Process, Status};
use toolahead_process::wait_for;

use super::handler::Reply;
use super::operation::Debugging;
use super::stub::Stub;
use super::table::NEW_NAMESPACES;
use super::tracee::Tracee;
use crate::findings::Findings;

/// What `wait4` says of a thread that has been attached to.
const STOPPED: i32 = libc::SIGSTOP << 8 | 0x7f;
/// More than any set of registers takes.
const MOST_BYTES: u64 = 1 << 16;

#[derive(Default)]
pub struct Attachments {
    /// The processes that have cloned a helper.
    cloners: HashSet<i32>,
    held: Vec<Held>,
    /// Threads that have been let go, each with the stop that has yet to be served.
    pub released: Vec<(Tracee, i32)>,
}

struct Held {
    helper: Tracee,
    /// As the helper knows it.
    number: i32,
    thread: Tracee,
    status: i32,
    is_reported: bool,
}

impl Attachments {
    /// `None` for a call that is denied.
    pub fn answer(
        &mut self,
        caller: Tracee,
        call: Debugging,
        words: [u64; 6],
        findings: &Findings,
    ) -> Option<Reply> {
        let find = |held: &[Held], number: u64| {
            held.iter().position(|it| (it.helper, it.number) == (caller, number as i32))
        };
        let [first, second, third, fourth, ..] = words;
        let result = match (call, first as libc::c_uint) {
            (Debugging::Clone, _) => return self.clone_helper(caller, words),
            (Debugging::WaitById, _) => return Some(Reply::Continue),
            (Debugging::Wait, _) => {
                let held = find(&self.held, first).map(|index| &mut self.held[index]);
                let Some(held) = held.filter(|it| !it.is_reported) else {
                    return Some(Reply::Continue);
                };
                held.is_reported = true;
                let written = (second != 0).then(|| caller.write(second, &STOPPED.to_ne_bytes()));
                written.transpose().map(|_| held.number.into())
            }
            (Debugging::Ptrace, libc::PTRACE_ATTACH) => {
                self.attach(caller, second as i32, findings)?
            }
            (Debugging::Ptrace, libc::PTRACE_DETACH) if fourth == 0 => {
                let held = self.held.swap_remove(find(&self.held, second)?);
                self.released.push((held.thread, held.status));
                Ok(0)
            }
            (Debugging::Ptrace, libc::PTRACE_GETREGSET) => {
                copy_registers(self.held[find(&self.held, second)?].thread, third, caller, fourth)
            }
            (Debugging::Ptrace, request) if Some(request) == Tracee::GET_REGISTERS => {
                let thread = self.held[find(&self.held, second)?].thread;
                let all = thread.register_set(libc::NT_PRSTATUS as u64, MOST_BYTES as usize);
                all.and_then(|bytes| caller.write(fourth, &bytes)).map(|()| 0)
            }
            (Debugging::Ptrace, _) => return None,
        };
        Some(Reply::Return(result))
    }

    /// A thread has ended, and with it all that it held.
    pub fn ended(&mut self, tracee: Tracee) {
        self.held.retain(|it| it.thread != tracee);
        let orphans = self.held.extract_if(.., |it| it.helper == tracee);
        self.released.extend(orphans.map(|it| (it.thread, it.status)));
    }

    /// The helper asks not to be traced, and is all the same.
    fn clone_helper(&mut self, caller: Tracee, mut words: [u64; 6]) -> Option<Reply> {
        if words[0] as i32 & (NEW_NAMESPACES | libc::CLONE_VM) != libc::CLONE_VM {
            return None;
        }
        words[0] &= !(libc::CLONE_UNTRACED as u64);
        caller.set_arguments(words).ok()?;
        self.cloners.insert(status_of(caller)?.tgid);
        Some(Reply::Continue)
    }

    fn attach(
        &mut self,
        helper: Tracee,
        number: i32,
        findings: &Findings,
    ) -> Option<Result<i64, Errno>> {
        let parent = Some(status_of(helper)?.ppid).filter(|it| self.cloners.contains(it))?;
        let mut threads = Process::new(parent).and_then(|it| it.tasks()).ok()?.flatten();
        let is_it = |it: &Status| it.nspid.as_ref().and_then(|all| all.last()) == Some(&number);
        let Some(found) = threads.find_map(|it| it.status().ok().filter(is_it)) else {
            return Some(Err(Errno::ESRCH));
        };
        let thread = Tracee(Pid::from_raw(found.pid));
        if found.state.starts_with(['Z', 'X']) || self.held.iter().any(|it| it.thread == thread) {
            return Some(Err(Errno::EPERM));
        }
        let stop = ptrace::interrupt(thread.0).and_then(|()| wait_for(found.pid, libc::__WALL));
        Some(stop.map(|(_, status)| {
            // A leak check looks for pointers in its registers.
            // It had yet to check what the call has found.
            if let Ok(Some(_)) = Stub::back_out(thread) {
                findings.recheck();
            }
            let status = std::os::unix::process::ExitStatusExt::into_raw(status);
            self.held.push(Held { helper, number, thread, status, is_reported: false });
            0
        }))
    }
}

fn status_of(thread: Tracee) -> Option<Status> {
    Process::new(thread.0.as_raw()).and_then(|it| it.status()).ok()
}

/// `vector` is the address of an `iovec` in the helper.
fn copy_registers(thread: Tracee, set: u64, helper: Tracee, vector: u64) -> Result<i64, Errno> {
    let (buffer, room) = (helper.read_word(vector)?, helper.read_word(vector + 8)?);
    let bytes = thread.register_set(set, room.min(MOST_BYTES) as usize)?;
    helper.write(buffer, &bytes)?;
    helper.write(vector + 8, &bytes.len().to_ne_bytes()).map(|()| 0)
}
