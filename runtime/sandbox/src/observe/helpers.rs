//! Helper daemons, by the rules of `helpers.toml`. A tool is shown the live one as dead, and starts
//! another in the run.

use std::fs;

use nix::errno::Errno;
use toolahead_model::FileKind;
use toolahead_profiles::{CommandLine, Helper, Role};
use toolahead_record::NodeId;

use super::stop::{Stop, Target};

impl Stop<'_> {
    /// A walk has come to `id`. Whoever names a helper's path first decides how it is treated.
    pub(super) fn pass(&mut self, id: NodeId) {
        let Some(path) = self.record[id].helper_path() else { return };
        let is_stranger = self.role(path.helper) == Role::Stranger;
        let mut helpers = self.scene.helpers.borrow_mut();
        match (is_stranger, self.record[id].is_apart()) {
            (false, true) => {}
            (true, false) => drop(helpers.ordinary.insert(id)),
            (false, false) if !helpers.ordinary.contains(&id) => self.record.set_apart(id),
            _ => self.taint_as_stranger(path.helper, self.record[id].path().display()),
        }
    }

    /// The error that a client or daemon gets for the live helper's address.
    pub(super) fn dead_address(&self, target: Target, kind: FileKind) -> Option<Errno> {
        let node = &self.record[target.id];
        let path = node.helper_path().filter(|it| it.is_address && node.is_apart())?;
        // A live socket stays dead while its removal is under way.
        let is_ours = node.is_touched() && (kind != FileKind::Socket || node.origin().is_none());
        if target.found() != Some(kind) || is_ours || !self.record.is_in_place(target.id) {
            return None;
        }
        self.scene.helpers.borrow_mut().sought.insert(path.helper);
        Some(if kind == FileKind::Socket { Errno::ECONNREFUSED } else { Errno::ENOENT })
    }

    /// The process binds a socket, to `port` unless that is 0. Says whether that is a helper's
    /// daemon taking the helper's port.
    pub fn binds_as_helper(&self, port: u16) -> bool {
        let mut daemons = self.all_helpers().filter(|(index, _)| self.role(*index) == Role::Daemon);
        let Some((index, helper)) = daemons.next() else { return false };
        let mut helpers = self.scene.helpers.borrow_mut();
        helpers.started.insert(index);
        let is_its_port = helper.has_port(port, &self.scene.stage.job.call.env);
        // The live one would have been in its way.
        if is_its_port && !helpers.sought.contains(&index) {
            self.taint(helper.taint("it started one without looking for another"));
        }
        if is_its_port && helpers.ports.insert(port) && !self.is_alive(helper) {
            helpers.unaccounted.push(port);
        }
        is_its_port
    }

    /// The process calls `port` on loopback. Says whether that is a client looking for its helper.
    pub fn calls_as_client(&self, port: u16) -> bool {
        let Some(index) = self.helper_on(port) else { return false };
        if self.role(index) != Role::Stranger {
            self.scene.helpers.borrow_mut().sought.insert(index);
            return true;
        }
        if self.scene.helpers.borrow().ports.contains(&port) {
            self.taint_as_stranger(index, format_args!("port {port}"));
        }
        false
    }

    pub fn is_helper(&self) -> bool {
        self.all_helpers().any(|(index, _)| self.role(index) == Role::Daemon)
    }

    /// Whether the process is one that looks for its helper among all processes.
    pub fn seeks_helper_in_proc(&self) -> bool {
        let mut listing = self.all_helpers().filter(|(_, helper)| helper.lists_processes);
        listing.any(|(index, _)| self.role(index) != Role::Stranger)
    }

    pub fn helper_on(&self, port: u16) -> Option<usize> {
        let env = &self.scene.stage.job.call.env;
        self.record.profile.helpers.iter().position(|helper| helper.has_port(port, env))
    }

    fn all_helpers(&self) -> impl Iterator<Item = (usize, &Helper)> {
        self.record.profile.helpers.iter().enumerate()
    }

    fn taint_as_stranger(&self, helper: usize, what: impl std::fmt::Display) {
        let reason = format!("a command that is not known as its client used {what}");
        self.taint(self.record.profile.helpers[helper].taint(reason));
    }

    fn role(&self, helper: usize) -> Role {
        let (tracee, mut commands) = (self.call.tracee, self.scene.commands.borrow_mut());
        let command = commands.entry(tracee).or_insert_with(|| command_line(tracee.0.as_raw()));
        self.record.profile.helpers[helper].role_of(command)
    }

    /// Whether a daemon of this helper runs outside the run.
    fn is_alive(&self, helper: &Helper) -> bool {
        let mut processes = procfs::process::all_processes().into_iter().flatten().flatten();
        processes.any(|process| {
            helper.role_of(&command_line(process.pid)) == Role::Daemon
                && process.status().is_ok_and(|status| status.tracerpid == 0)
        })
    }
}

pub(super) fn command_line(process: i32) -> CommandLine {
    CommandLine::new(&fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default())
}
