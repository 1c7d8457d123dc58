//! What a run does with its stdout and stderr that depends on what takes them.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::unistd::{getegid, geteuid};
use procfs::FromRead;
use procfs::process::{MMapPath, MemoryMaps, Process, StatFlags};
use rustix::fs::{AtFlags, Statx, StatxFlags, statx};
use toolahead_model::{Foreseen, OutputFile, Taint};
use toolahead_profiles::{Question, Runtime};
use toolahead_record::NodeId;

use super::helpers::command_line;
use super::stop::{Decision, Stop};
use crate::elf::{is_built_by_go, is_libc};
use crate::output::rewritten_output;
use crate::trace::{Operation, OutputCall};

impl Stop<'_> {
    /// A process may have pointed the descriptor elsewhere.
    pub(super) fn on_output(&mut self, call: OutputCall) -> nix::Result<Decision> {
        let descriptor = self.int(match call {
            OutputCall::Poll => 2,
            OutputCall::Ask(_, index) => index,
            _ => 0,
        });
        let target = self.scene.link_of(self.call.tracee, &format!("fd/{descriptor}"))?;
        if !self.scene.outputs.contains(&target) {
            return Ok(Decision::Allow);
        }
        match call {
            OutputCall::Seek if (self.word(1), self.int(2)) == (0, libc::SEEK_CUR) => {
                if !self.is_accounted_for(descriptor, Question::Position) {
                    self.depend_on_outlets();
                    self.record.asked.output_position |= target.is_absolute();
                }
            }
            OutputCall::Ask(question, _) => {
                if self.record.asked.outlets.is_none()
                    && !self.is_accounted_for(descriptor, question)
                {
                    self.depend_on_outlets();
                }
            }
            OutputCall::Seek | OutputCall::Rewrite => self.use_output(&target, true),
            // libuv removes each descriptor as it closes it, and does not mind an error.
            OutputCall::Poll if self.int(1) == libc::EPOLL_CTL_DEL => {}
            OutputCall::Sync | OutputCall::Poll => self.use_output(&target, false),
        }
        Ok(Decision::Allow)
    }

    /// Does nothing unless `target`, as /proc names it, takes the run's output. A replay only
    /// appends, so it cannot do to the caller's file what a call that `may_rewrite` would.
    pub(super) fn use_output(&mut self, target: &Path, may_rewrite: bool) {
        if !self.scene.outputs.iter().any(|output| output == target) {
            return;
        }
        self.depend_on_streams();
        if may_rewrite && target.is_absolute() {
            self.taint(rewritten_output());
        }
    }

    /// Its descriptor is on `link`, which has no path and may be an output.
    pub(super) fn use_output_by_descriptor(&mut self, link: &Path) {
        match self.call.operation {
            Operation::Status(..) => {}
            // As `make -O` does. Only a holder outside the run would change the answer.
            Operation::Fcntl => {
                self.record.asked.locks_output |= self.scene.outputs.iter().any(|it| it == link)
            }
            _ => self.use_output(link, true),
        }
    }

    /// For `output` as /proc names it, if that is a file. Ours is in memory and has no name.
    /// `fstat` is the descriptor if the call is that one, by which programs set up their streams.
    pub(super) fn status_of_output(
        &mut self,
        output: &Path,
        fstat: Option<i32>,
        mask: StatxFlags,
    ) -> Option<Statx> {
        let is_accounted_for = fstat.is_some_and(|it| self.is_accounted_for(it, Question::Status));
        if !is_accounted_for {
            self.depend_on_size_of_output();
        }
        let link = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let mut files = self.scene.output_files.iter().filter(|_| output.is_absolute());
        let (stream, file) =
            files.find(|it| link(&it.1).read_link().is_ok_and(|it| it == output))?;
        let take = |path: &Path| toolahead_fs::status(path, AtFlags::empty(), mask).ok();
        let redirect = self.record.foreseen().iter().find(|it| it.redirect == Some(*stream));
        if let Some(path) = redirect.filter(|_| !is_accounted_for).map(|it| it.path.clone()) {
            let (id, (_, status)) = (self.record.at(&path), take(&self.scene.sight.locate(&path))?);
            return Some(self.as_redirect(id, status));
        }
        let (call, (_, mut status)) = (&self.scene.stage.job.call, take(&link(file))?);
        // Unless a call has shown another, it is one that a shell has made in the temp folder.
        let usual = || {
            let device = toolahead_fs::stamp_behind(Path::new("/tmp")).ok()??.device;
            Some(OutputFile {
                device,
                mode: 0o666 & !call.umask,
                links: 1,
                owner: geteuid().as_raw(),
                group: getegid().as_raw(),
            })
        };
        let told = call.surroundings.output_files[*stream as usize].or_else(usual)?;
        if !is_accounted_for {
            self.record.asked.output_files[*stream as usize] = Some(told);
        }
        (status.stx_nlink, status.stx_mode) =
            (told.links as u32, (libc::S_IFREG | told.mode) as u16);
        (status.stx_uid, status.stx_gid) = (told.owner, told.group);
        Some(self.with_new_inode(status, told.device))
    }

    pub(super) fn depend_on_size_of_output(&mut self) {
        self.depend_on_streams();
        self.record.asked.output_position = true;
    }

    /// Comes before a view's own handling of a call on a socket, which an output may be.
    pub(super) fn ask_if_on_socket(&mut self) {
        if let (Operation::OnSocket(_), 1 | 2) = (self.call.operation, self.int(0)) {
            let _ = self.on_output(OutputCall::Ask(Question::Flags, 0));
        }
    }

    /// The caller will send output to this file of the workspace, which the view has empty.
    fn redirect_to(&self, id: NodeId) -> Option<&Foreseen> {
        let node = Some(&self.record[id]).filter(|node| node.is_foreseen())?;
        self.record.foreseen().iter().find(|it| it.path == node.path() && it.redirect.is_some())
    }

    pub(super) fn check_reading_redirect(&self, id: NodeId) {
        if self.redirect_to(id).is_some() {
            let path = self.record[id].path().display();
            self.taint(Taint::Differs(format!("{path}, where its output goes")));
        }
    }

    /// Test runners take the status of each file in the workspace. That one holds the output so far.
    pub(super) fn as_redirect(&mut self, id: NodeId, mut status: Statx) -> Statx {
        let Some(entry) = self.redirect_to(id).cloned() else { return status };
        let file = self.scene.output_files.iter().find(|it| Some(it.0) == entry.redirect);
        let now =
            file.and_then(|it| statx(&it.1, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS).ok());
        let folder = self.record[self.record[id].parent()].live().copied();
        let Some((now, folder)) = now.zip(folder) else {
            self.check_reading_redirect(id);
            return status;
        };
        (status.stx_size, status.stx_blocks) = (now.stx_size, now.stx_blocks);
        if now.stx_size > 0 {
            (status.stx_mtime, status.stx_ctime) = (now.stx_mtime, now.stx_ctime);
        }
        if !self.record.asked.redirects.contains(&entry) {
            self.record.asked.redirects.push(entry);
        }
        self.depend_on_streams();
        self.on_device(status, folder.device)
    }

    /// It can tell what its two outputs are, and whether they are one.
    pub(super) fn depend_on_streams(&mut self) {
        self.depend_on_outlets();
        self.record.asked.streams = true;
    }

    fn depend_on_outlets(&mut self) {
        self.record.asked.outlets = Some(self.scene.stage.job.call.surroundings.outlets);
    }

    /// Whether the C library or a runtime of `runtimes.toml` asks, to set up its own stream.
    fn is_accounted_for(&mut self, descriptor: i32, question: Question) -> bool {
        let runtime = self.runtime();
        if runtime.is_some_and(|it| it.keeps) {
            self.depend_on_outlets();
        }
        if runtime.is_some_and(|it| it.always.contains(&question))
            || question == Question::Status && self.is_called_by_libc()
        {
            return true;
        }
        let Some(runtime) = runtime else { return false };
        let mut looks = self.scene.output_looks.borrow_mut();
        let looks = looks.entry(self.call.tracee).or_default();
        looks.push((descriptor, question));
        // A thread or a forked child has its streams already.
        let stat = || Process::new(self.call.tracee.0.as_raw()).and_then(|it| it.stat());
        looks.iter().filter(|it| **it == (descriptor, question)).count()
            <= runtime.times_at_start(question)
            && stat().is_ok_and(|it| it.flags & StatFlags::PF_FORKNOEXEC.bits() == 0)
    }

    fn is_called_by_libc(&self) -> bool {
        let Some(caller) = self.call.tracee.return_address() else { return false };
        let maps = MemoryMaps::from_file(format!("/proc/{}/maps", self.call.tracee.0));
        let mut maps = maps.into_iter().flatten();
        maps.find(|it| (it.address.0..it.address.1).contains(&caller))
            .is_some_and(|it| matches!(it.pathname, MMapPath::Path(path) if is_libc(&path)))
    }

    fn runtime(&self) -> Option<&'static Runtime> {
        let program = self.scene.link_of(self.call.tracee, "exe").ok()?;
        let command = command_line(self.call.tracee.0.as_raw());
        let environ =
            || std::fs::read(format!("/proc/{}/environ", self.call.tracee.0)).unwrap_or_default();
        Runtime::of(program.file_name()?.as_encoded_bytes(), &command, environ).or_else(|| {
            let file = File::open(format!("/proc/{}/exe", self.call.tracee.0)).ok()?;
            Runtime::of(b"go", &command, environ).filter(|_| is_built_by_go(&file))
        })
    }
}
