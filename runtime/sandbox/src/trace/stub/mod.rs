//! The stub: code of ours in each process of a run, which answers repeated calls by itself.
//!
//! Nine in ten calls that name a path repeat an earlier one. The tracer puts its answers into a
//! table that all processes map to read, and takes out each that a write may change. The loader and
//! the C library are patched to look there first. What the table lacks goes on to the kernel and
//! the seccomp filter as always, and so does every call of a program that we do not patch.

mod answers;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod code;
mod install;
mod shape;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::os::fd::OwnedFd;

use nix::sys::resource::{Resource, getrlimit};
use toolahead_model::Call;

pub use self::answers::{Answer, Answers, Ground};
use self::arch::base;
use self::code::SIZE;
use self::install::Libraries;
pub use self::shape::{Shape, Subject};
use super::table::Table;
use super::tracee::{SystemCall, Tracee};
use crate::findings::Findings;

pub struct Stub {
    /// Holds the code and the table. Only our own mapping of it can write.
    file: OwnedFd,
    pub answers: RefCell<Answers>,
    pub libraries: RefCell<Libraries>,
    /// The processes that have it, and whose loader has yet to load the C library.
    loading: RefCell<HashSet<Tracee>>,
    is_in_use: Cell<bool>,
}

impl Stub {
    /// Where the stub's own `fstat` calls come from, which the filter lets pass.
    pub fn own_fstats() -> u64 {
        base() + code::AFTER_OWN_FSTAT
    }

    /// The same for the calls that it makes in the caller's place.
    pub fn passed_calls() -> u64 {
        base() + code::AFTER_PASSED_CALL
    }

    /// Under a limit on the address space, a run would have less of it than a real one. Our own
    /// limit on files counts for the table.
    pub fn suits(call: &Call) -> bool {
        let mut limits = call.limits.iter().filter(|it| it.resource == libc::RLIMIT_AS as i32);
        limits.all(|it| it.soft == libc::RLIM_INFINITY)
            && getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(soft, _)| soft >= SIZE as u64)
    }

    /// Call it once init is cloned, which must not inherit the mapping that can write.
    pub fn create(table: &Table) -> nix::Result<Self> {
        let (answers, file) = Answers::create(table)?;
        Ok(Self {
            file,
            libraries: Libraries::new(answers.numbers()).into(),
            answers: answers.into(),
            loading: RefCell::default(),
            is_in_use: Cell::new(false),
        })
    }

    /// Whether any process has it.
    pub fn is_in_use(&self) -> bool {
        self.is_in_use.get()
    }

    /// The text of a `maps` file of /proc without our mapping.
    pub fn hide_in(maps: &[u8]) -> Vec<u8> {
        let ours = format!("{:x}-", base());
        let lines = maps.split_inclusive(|byte| *byte == b'\n');
        lines.filter(|line| !line.starts_with(ours.as_bytes())).collect::<Vec<_>>().concat()
    }

    /// Takes a stopped thread that is in our code back to the C library's, to make its call there.
    /// A signal's handler may unwind the stack, as `pthread_cancel` does, and ours has no tables for that.
    /// If the stub has made the call by now, the thread gets its result, and the call is returned.
    pub(super) fn back_out(tracee: Tracee) -> nix::Result<Option<SystemCall>> {
        arch::back_out(tracee)
    }

    /// Whether a fault of the stopped thread may be our code's.
    pub(super) fn is_to_blame(tracee: Tracee) -> nix::Result<bool> {
        arch::is_to_blame(tracee)
    }

    fn holds(address: u64) -> bool {
        (base()..base() + SIZE as u64).contains(&address)
    }

    /// The process has executed a program, and stands at its loader's first instruction.
    pub(super) fn executed(&self, tracee: Tracee, findings: &Findings) {
        if self.libraries.borrow_mut().patch_loader(tracee, findings).is_some() {
            self.loading.borrow_mut().insert(tracee);
            self.is_in_use.set(true);
        }
    }

    /// The file, if this is the call by which a process that has just executed asks for it.
    pub(super) fn file_for(&self, call: SystemCall) -> Option<&OwnedFd> {
        (call.number == libc::SYS_openat as u64 && call.arguments[1..4] == [0, 0, base()])
            .then_some(&self.file)
    }

    /// The first time, the loader has mapped all libraries, and no other thread can be in them yet.
    pub(super) fn sets_thread_pointer(&self, tracee: Tracee, findings: &Findings) {
        if self.loading.borrow_mut().remove(&tracee) {
            self.libraries.borrow_mut().patch_libc(tracee, findings);
        }
    }

    pub(super) fn forget(&self, tracee: Tracee) {
        self.loading.borrow_mut().remove(&tracee);
    }
}
