//! The later stages of the shell's pipeline, as Linux's `/proc` shows them.

use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

/// They wait for nothing but their input and their output.
const QUICK_FILTERS: &[&str] =
    &["head", "tail", "grep", "rg", "wc", "cut", "tr", "cat", "sed", "sort", "uniq", "tee", "jq"];

/// The processes that one of our outputs flows through, in order, each by its folder in `/proc`.
pub(crate) struct Pipeline(Vec<PathBuf>);

impl Pipeline {
    pub fn after(output: BorrowedFd) -> Self {
        // The shim's function may have a subshell of its own.
        let parent = nix::unistd::getppid().to_string();
        let grandparent = stat_field(&PathBuf::from("/proc").join(&parent), 1);
        let children = |pid| fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok();
        let lists: String =
            [Some(parent), grandparent].into_iter().flatten().filter_map(children).collect();
        let mut others: Vec<_> =
            lists.split_whitespace().map(|pid| PathBuf::from("/proc").join(pid)).collect();

        let (mut stages, mut end) =
            (Vec::new(), PathBuf::from(format!("/proc/self/fd/{}", output.as_raw_fd())));
        while let Some(pipe) = fs::read_link(&end).ok().filter(|it| it.is_relative())
            && let Some(next) = others
                .iter()
                .position(|it| fs::read_link(it.join("fd/0")).is_ok_and(|it| it == pipe))
        {
            let stage = others.swap_remove(next);
            end = stage.join("fd/1");
            stages.push(stage);
        }
        Self(stages)
    }

    /// Whether what the first stage has read may still be on its way to a later one.
    pub fn is_passing_on(&self) -> bool {
        // Twice, since the end of a later stage wakes an earlier one.
        self.0.len() > 1 && self.0.iter().chain(&self.0).any(|stage| is_busy(stage))
    }

    /// Whether each stage is known to read as fast as it can. A busy one may yet have to be executed.
    pub fn keeps_up(&self, patience: Duration) -> bool {
        let is_quick = |name: String| QUICK_FILTERS.contains(&name.trim_end());
        let began = Instant::now();
        self.0.iter().all(|stage| {
            loop {
                let may_change = is_busy(stage) && began.elapsed() < patience;
                let is_quick = fs::read_to_string(stage.join("comm")).is_ok_and(is_quick);
                if is_quick || !may_change {
                    return is_quick;
                }
                thread::yield_now();
            }
        })
    }

    /// The files that its stages have open, such as the log of `tee`.
    pub fn open_files(&self) -> impl Iterator<Item = PathBuf> {
        let descriptors = self.0.iter().flat_map(|stage| fs::read_dir(stage.join("fd"))).flatten();
        descriptors.flatten().flat_map(|descriptor| fs::read_link(descriptor.path()))
    }
}

fn is_busy(process: &Path) -> bool {
    stat_field(process, 0).is_some_and(|it| it == "R" || it == "D")
}

/// Counted from the state, which follows the name.
fn stat_field(process: &Path, index: usize) -> Option<String> {
    let stat = fs::read_to_string(process.join("stat")).ok()?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().nth(index)?.to_owned())
}
