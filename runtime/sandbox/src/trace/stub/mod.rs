//! The stub: code of ours in each process of a run, which answers repeated calls by itself.
//!
//! Nine in ten calls that name a path repeat an earlier one. The tracer puts its answers into a
//! table that all processes map to read, and takes out each that a write may change. The loader and
//! the C library are patched to look there first. What the table lacks goes on to the kernel and
//! the seccomp filter as always, and so does every call of a program that we do not patch.
//!
//! The code exists for x86-64 only.

mod answers;
mod code;
mod install;
mod shape;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::os::fd::OwnedFd;

use nix::sys::resource::{Resource, getrlimit};
use toolahead_model::Call;

pub use self::answers::{Answer, Answers, Ground};
use self::code::{BASE, SIZE};
use self::install::Libraries;
pub use self::shape::{Shape, Subject};
use super::table::Table;
use super::tracee::{SystemCall, Tracee};
use crate::findings::Findings;

pub struct Stub {
    /// Holds the code and the table. Only our own mapping of it can write.
    file: OwnedFd,
    pub answers: RefCell<Answers>,
    libraries: RefCell<Libraries>,
    /// The processes that have it, and whose loader has yet to load the C library.
    loading: RefCell<HashSet<Tracee>>,
    is_in_use: Cell<bool>,
}

impl Stub {
    /// Where the stub's own calls come from, which the filter lets pass.
    pub const OWN_CALLS: u64 = BASE + code::AFTER_OWN_CALL;

    /// Under a limit on the address space, a run would have less of it than a real one. Our own
    /// limit on files counts for the table.
    pub fn suits(call: &Call) -> bool {
        let mut limits = call.limits.iter().filter(|it| it.resource == libc::RLIMIT_AS as i32);
        cfg!(target_arch = "x86_64")
            && limits.all(|it| it.soft == libc::RLIM_INFINITY)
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
        let ours = format!("{BASE:x}-");
        let lines = maps.split_inclusive(|byte| *byte == b'\n');
        lines.filter(|line| !line.starts_with(ours.as_bytes())).collect::<Vec<_>>().concat()
    }

    /// Takes a stopped thread that is in our code back to the C library's, to make its call there.
    /// A signal's handler may unwind the stack, as `pthread_cancel` does, and ours has no tables for that.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn back_out(tracee: Tracee) -> nix::Result<()> {
        let mut it = nix::sys::ptrace::getregs(tracee.0)?;
        if !Self::holds(it.rip) {
            let Some(site) = install::site_before(tracee, it.rip) else { return Ok(()) };
            it.rip = site;
        } else if it.rip < BASE + code::ALL_SAVED {
            it.rip = it.r11;
        } else {
            let mut saved = [[0; 8]; 10];
            tracee.read(it.rsp - code::SAVED_BELOW, saved.as_flattened_mut())?;
            [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9, _, it.rbx, it.rax, it.rip] =
                saved.map(u64::from_ne_bytes);
        }
        nix::sys::ptrace::setregs(tracee.0, it)
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub(super) fn back_out(_: Tracee) -> nix::Result<()> {
        Ok(())
    }

    pub(super) fn holds(address: u64) -> bool {
        (BASE..BASE + SIZE as u64).contains(&address)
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
        (call.number == libc::SYS_openat as u64 && call.arguments[1..4] == [0, 0, BASE])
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
