//! The back end for Linux without ptrace: Landlock enforces the rules, and seccomp notifications
//! report on them.
//!
//! Landlock tells an ordinary user nothing of its denials, and does not guard `stat` or a missing
//! path at all. A notification holds its call until we have judged it, so none goes unreported.

mod caller;
mod files;
mod grants;
mod listener;
mod monitor;
mod signals;
mod sockets;

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::time::{ClockId, clock_gettime};
use toolahead_model::{Call, Isolation, Taint, ViewKind};
use toolahead_profiles::fence::Rules;

use self::monitor::Monitor;
use super::back_end::{BackEnd, Listener};
use super::group::{Kin, Start};
use crate::confine;
use crate::job::{Failure, Host, Job, Step};
use crate::stage::{Executed, Stage};
use crate::trace::Table;

/// The first that guards `truncate`.
const LEAST_ABI: i32 = 3;
/// A delay that a test's own timeout may see, beyond the third of its time that load costs too.
const TELLING_DELAY: Duration = Duration::from_millis(500);

pub struct Landlock;

impl BackEnd for Landlock {
    fn run(
        &self,
        stage: &Stage,
        call: &Call,
        rules: &Rules,
        listener: &dyn Listener,
    ) -> Result<Option<Executed>, Failure> {
        if stage.job.host.landlock_abi < LEAST_ABI {
            return Err("it needs Landlock ABI 3").step("fence a run");
        }
        // The calls that matter, and root's capabilities, are those of a strict shadow.
        let host =
            Host { view: ViewKind::Shadow, isolation: Isolation::Strict, ..stage.job.host.clone() };
        let job = Job { host, call: call.clone(), ..stage.job.clone() };
        stage.findings.record().asked.filters = toolahead_process::seccomp_filters();
        let table = Table::new(&job.host);
        let filter = listener::filter(&table)?;
        let (ours, theirs) = UnixStream::pair().step("make a socket pair")?;
        prctl::set_child_subreaper(true).step("adopt the run's orphans")?;
        let confine = move || {
            prctl::set_pdeathsig(Signal::SIGKILL).step("tie the run to its supervisor")?;
            prctl::set_no_new_privs().step("give up new privileges")?;
            grants::restrict(rules, job.host.landlock_abi).step("apply the Landlock rules")?;
            confine::drop_capabilities(&job)?;
            confine::take_on_call(&job)?;
            listener::install(&filter, &theirs).step("have the run's calls reported")
        };
        let (began, mut delay) = (Instant::now(), Duration::ZERO);
        let start = Start { stage, call, wrapper: Vec::new(), kin: Kin::Descendants, listener };
        let executed = start.run(confine, |leader| {
            Monitor::new(stage, rules, listener, leader).follow(&table, &ours);
            delay =
                clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::MAX, Into::into);
        })?;
        let is_slowed = delay > TELLING_DELAY + began.elapsed() / 3;
        let slowed = is_slowed.then_some(Taint::Slowed(delay.as_millis() as u64));
        Ok(executed.map(|executed| Executed { slowed, ..executed }))
    }
}
