//! A signal can end a call before we have taken its notification. If the handler does not restart
//! calls, `stat` then fails with EINTR, and `[ -e file ]` is false.
//!
//! The kernel numbers the notifications, so a lost one shows as a gap.

use syscalls::Sysno;
use toolahead_model::Taint;

use super::caller::Caller;

/// The calls that install a handler or cause a signal, and each process's last, which ends any gap.
pub const WATCHED: &[Sysno] = &[
    Sysno::rt_sigaction,
    Sysno::tkill,
    Sysno::tgkill,
    #[cfg(target_arch = "x86_64")]
    Sysno::alarm,
    Sysno::setitimer,
    Sysno::timer_create,
    Sysno::exit_group,
];

/// Each set has a bit for each signal.
#[derive(Default)]
pub struct Signals {
    next: Option<u64>,
    has_gap: bool,
    interrupting: u128,
    caused: u128,
}

impl Signals {
    pub fn note(&mut self, id: u64, call: Option<Sysno>, caller: &Caller) -> nix::Result<()> {
        self.has_gap |= self.next.replace(id.wrapping_add(1)).is_some_and(|next| next != id);
        let bit = |signal: i32| 1u128 << (signal & 127);
        self.caused |= match call.map_or("", |call| call.name()) {
            "kill" | "tkill" | "rt_sigqueueinfo" => bit(caller.int(1)),
            "tgkill" | "rt_tgsigqueueinfo" => bit(caller.int(2)),
            "alarm" | "setitimer" => bit(libc::SIGALRM) | bit(libc::SIGVTALRM) | bit(libc::SIGPROF),
            "timer_create" if caller.word(1) == 0 => bit(libc::SIGALRM),
            "timer_create" => bit(caller.read_word(caller.word(1) + 8)? as i32),
            _ => 0,
        };
        if call != Some(Sysno::rt_sigaction) || caller.word(1) == 0 {
            return Ok(());
        }
        let (handler, flags) = (caller.word(1), caller.word(1) + 8);
        let (found, restart) = (caller.read_word(flags)?, libc::SA_RESTART as u64);
        if found & restart != 0 || caller.read_word(handler)? <= libc::SIG_IGN as u64 {
            return Ok(());
        }
        // dash gets this one all the time. It waits in `sigsuspend`, which no flag restarts.
        if caller.int(0) == libc::SIGCHLD {
            return caller.write_word(flags, found | restart);
        }
        // Node's, which tidies the terminal and dies of the signal after all.
        let is_ending = matches!(caller.int(0), libc::SIGINT | libc::SIGTERM);
        if is_ending && found as i32 & libc::SA_RESETHAND != 0 {
            return Ok(());
        }
        self.interrupting |= bit(caller.int(0));
        Ok(())
    }

    pub fn taint(&self) -> Option<Taint> {
        let is_doubtful = self.has_gap && self.interrupting & self.caused != 0;
        is_doubtful
            .then(|| Taint::Hole("a signal may have failed a call that waited for us".to_owned()))
    }
}
