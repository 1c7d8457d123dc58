//! The files below /proc, by the rules of `proc.toml`.

use std::fs;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use toolahead_model::{Attribute, Taint};
use toolahead_process::PRIVILEGE_LINES;
use toolahead_profiles::ProcFile;

use super::owner::{Owner, owner_of};
use super::stop::{Decision, Stop};
use crate::trace::{Lane, Look, Operation, Stub};

/// Besides the privileges, the lines of `status` and `limits` that would show the tracer or the sandbox.
const TELLING_LINES: [&str; 3] = ["TracerPid:", "Groups:", "Max core file size"];

impl Stop<'_> {
    /// The file that `rest`, below /proc, leads on to by one of the kernel's links, and how many
    /// of its names that takes.
    pub(super) fn through_proc(
        &mut self,
        rest: &[u8],
        follow: bool,
    ) -> nix::Result<Option<(PathBuf, usize)>> {
        let text = String::from_utf8_lossy(rest);
        let names: Vec<&str> = text.split('/').filter(|name| !["", "."].contains(name)).collect();
        let number = names[0].parse::<i32>().ok();
        if let Some(pid) = number
            && !self.in_view(&names[..1]).exists()
        {
            self.missed_process(pid);
        }
        // Without a process namespace the user's other processes show, and nothing validates them.
        if let Some(pid @ 2..) = number.filter(|_| !self.scene.has_namespaces)
            && owner_of(pid) == Owner::Outside
        {
            self.saw_other_processes(format!("process {pid}"));
        }
        let within = if names.get(1) == Some(&"task") { 3 } else { 1 };
        let end = match names.get(within..) {
            Some(["cwd" | "root" | "exe", ..]) => within + 1,
            Some(["fd", _, ..]) => within + 2,
            Some(["ns", _]) if self.scene.has_namespaces => {
                self.taint(Taint::Namespaces("which namespaces it is in".to_owned()));
                return Ok(None);
            }
            _ if names.contains(&"..") => return Err(Errno::ENOTSUP),
            _ => {
                self.in_proc = names.into_iter().map(str::to_owned).collect();
                return Ok(None);
            }
        };
        if number == Some(1) {
            self.taint(Taint::Differs("process 1".to_owned()));
        }
        let reads_link = matches!(self.call.operation, Operation::Look(_, Look::ReadLink));
        if end == names.len() && !follow && !(reads_link && names[within] == "fd") {
            return Ok(None);
        }
        let target = match number {
            Some(_) => fs::read_link(self.in_view(&names[..end])).ok(),
            None => match self.scene.link_of(self.call.tracee, &names[within..end].join("/")) {
                Err(Errno::EBADF) => None,
                found => Some(found?),
            },
        };
        if let Some(target) = &target {
            self.use_output(
                target,
                !matches!(self.call.operation, Operation::Status(..) | Operation::Access { .. }),
            );
        }
        if end == names.len() && !follow {
            return Ok(None);
        }
        self.nameless =
            target.clone().filter(|it| end == names.len() && self.scene.outputs.contains(it));
        Ok(target.and_then(|target| self.file_behind(target)).map(|file| (file, end)))
    }

    /// What the last walk ended at, if that is in a /proc of the run's own and is not about the run.
    pub(super) fn machines_file_in_proc(&self) -> Option<PathBuf> {
        let first = self.in_proc.first().filter(|_| self.scene.has_namespaces)?;
        let is_the_runs = first == "net" || first != "1" && is_process(first);
        (!is_the_runs).then(|| Path::new("/proc").join(self.in_proc.join("/")))
    }

    /// The decision on opening what the last walk ended at, if that lies below /proc.
    pub(super) fn open_in_proc(&mut self, writes: bool) -> nix::Result<Decision> {
        let names = std::mem::take(&mut self.in_proc);
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let name = match names[..] {
            [] => return Ok(Decision::Allow),
            [process, ref rest @ ..] if process != "1" && is_process(process) => match rest {
                ["task", _, rest @ ..] | rest if rest.first() == Some(&"net") => rest.join("/"),
                ["task", _, rest @ ..] | rest => [&["self"], rest].concat().join("/"),
            },
            _ => names.join("/"),
        };
        let shown = || format!("/proc/{}", names.join("/"));
        // A process that a signal has stopped shows as stopped by its tracer.
        if self.call.has_job_control && names[0].parse::<i32>().is_ok() {
            self.taint(Taint::Differs(format!("{}, after it had stopped a process", shown())));
        }
        if writes {
            let is_there = !names[0].starts_with(|c: char| c.is_ascii_digit())
                || self.in_view(&names).exists();
            if ProcFile::may_be_set(&name) && !is_there {
                return Ok(Decision::Return(Err(Errno::ENOENT)));
            } else if ProcFile::may_be_set(&name)
                && let Some(decision) = self.open_setting(&name)?
            {
                return Ok(decision);
            } else if !ProcFile::may_be_refused(&name) {
                self.taint(Taint::WroteOutside(shown()));
            }
            return Ok(Decision::Allow);
        }
        if self.scene.settings.borrow().has(&name) {
            self.taint(Taint::Differs(format!("{}, which it wrote", shown())));
        }
        if name.starts_with("self/oom_") && name.ends_with("adj") {
            self.ask_for(Attribute::OomScore);
        }
        if name.starts_with("self/fdinfo/") {
            self.depend_on_streams();
        }
        let shows_mappings = name.ends_with("maps") || name.starts_with("self/map_files");
        if shows_mappings && self.scene.ipc.borrow().has_salted_memory(&self.record.asked) {
            self.taint(Taint::Differs(format!("the System V keys in {}", shown())));
        }
        let outside = Path::new("/proc").join(&name);
        let served = match ProcFile::of(&name) {
            Some(ProcFile::AsItIs) if shows_mappings && self.stub().is_some() => {
                let maps = name == "self/maps" && self.call.lane == Lane::Notification;
                let own = Path::new("/proc").join(self.call.tracee.0.to_string()).join("maps");
                let file = if names[0].ends_with("self") { own } else { self.in_view(&names) };
                let served = maps.then(|| fs::read(file).ok()).flatten();
                if served.is_none() {
                    self.notice_stub();
                }
                served.map(|maps| Stub::hide_in(&maps))
            }
            Some(ProcFile::AsItIs) => None,
            Some(ProcFile::Mirrored) => {
                self.scene.has_namespaces.then(|| fs::read(outside).ok()).flatten()
            }
            Some(ProcFile::Interfaces) => {
                self.ask_for_interfaces().then(|| fs::read(outside).ok()).flatten()
            }
            Some(ProcFile::Edited) => self.edited(&names, &outside),
            None if names[0] == "1" && outside.symlink_metadata().is_ok() => {
                self.saw_other_processes(shown());
                None
            }
            None => {
                if outside.symlink_metadata().is_ok() {
                    self.saw_the_machine(shown());
                }
                None
            }
        };
        // Only a notification can be served, but most of /proc/sys is the same in every namespace.
        let is_as_in_view = |content: &Vec<u8>| {
            self.call.lane != Lane::Notification
                && names[0] == "sys"
                && names.get(1) != Some(&"net")
                && fs::read(self.in_view(&names)).is_ok_and(|it| it == *content)
        };
        Ok(served.filter(|it| !is_as_in_view(it)).map_or(Decision::Allow, Decision::Serve))
    }

    pub(super) fn saw_other_processes(&self, what: String) {
        if !self.seeks_helper_in_proc() {
            self.saw_the_machine(what);
        }
    }

    /// The run has looked at `what`, of processes or of the machine, which no claim can validate.
    pub(super) fn saw_the_machine(&self, what: String) {
        let shows_only_numbers = || {
            let process = procfs::process::Process::new(self.call.tracee.0.as_raw()).ok()?;
            let parent =
                procfs::process::Process::new(process.stat().ok()?.ppid).ok()?.exe().ok()?;
            Some(ProcFile::shows_only_numbers(
                &process.cmdline().ok()?,
                parent.file_stem()?.to_str()?,
                |pid| {
                    owner_of(pid) != Owner::Outside
                        || (self.scene.has_namespaces
                            && pid > 1
                            && self.in_view(&[&pid.to_string()]).exists())
                },
            ))
        };
        if shows_only_numbers() != Some(true) {
            self.taint(Taint::Differs(what));
        }
    }

    /// The run's own file, with its caller's privileges and the telling lines of `ours`.
    fn edited(&mut self, names: &[&str], ours: &Path) -> Option<Vec<u8>> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.call.tracee.0)).ok()?;
        let last = |field| {
            status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().last()
        };
        let process = match names[0] {
            "self" => last("NStgid:")?,
            "thread-self" => last("NSpid:")?,
            number => number,
        };
        let own = fs::read(self.in_view(&[&[process], &names[1..]].concat())).ok()?;
        let callers = if ours.ends_with("status") { self.ask_for_privileges() } else { "" };
        let ours = callers.to_owned() + &fs::read_to_string(ours).ok()?;
        // The thread that reads waits for us.
        let is_the_reader = names.get(2).copied().unwrap_or(process) == last("NSpid:")?;
        let label = |line: &[u8]| {
            line.split(|byte| matches!(byte, b':' | b'0'..=b'9')).next().map(<[u8]>::to_vec)
        };
        let lines = own.split_inclusive(|byte| *byte == b'\n').map(|line| {
            if is_the_reader && line.starts_with(b"State:") {
                return &b"State:\tR (running)\n"[..];
            }
            let mut starts = TELLING_LINES.iter().chain(&PRIVILEGE_LINES);
            let telling = starts.find(|start| line.starts_with(start.as_bytes()));
            let is_it = |it: &&[u8]| match telling {
                Some(start) if !start.contains(' ') => label(it) == label(line),
                telling => telling.is_some_and(|start| it.starts_with(start.as_bytes())),
            };
            let mut ours = ours.as_bytes().split_inclusive(|byte| *byte == b'\n');
            telling.and_then(|_| ours.find(is_it)).unwrap_or(line)
        });
        Some(lines.flatten().copied().collect())
    }

    fn in_view(&self, names: &[&str]) -> PathBuf {
        self.scene.sight.locate(&Path::new("/proc").join(names.join("/")))
    }
}

fn is_process(name: &str) -> bool {
    ["self", "thread-self"].contains(&name) || name.bytes().all(|byte| byte.is_ascii_digit())
}
