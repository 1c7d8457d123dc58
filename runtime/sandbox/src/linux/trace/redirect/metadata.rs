//! Modes, owners, times, sizes and extended attributes. Landlock does not guard most of these, so
//! the supervisor performs each on a file that it has pinned in the upper.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::truncate;
use toolahead_model::{FileKind, Taint};

use super::{Call, Mapped, Outcome, Walk};
use crate::layer::{self, Pinned, set_attribute};
use crate::linux::trace::resolve::Target;
use crate::linux::trace::table::Place;

const LARGEST_ATTRIBUTE: u64 = 1 << 16;

impl Call<'_, '_, '_> {
    pub(super) fn modify(&mut self, place: Place) -> Mapped {
        let walk = self.walk(0)?;
        // What follows the path, or else the descriptor, says what to do.
        let first = usize::from(place.path.or(place.descriptor).unwrap_or(0)) + 1;
        let values = self.stop.arguments[first..].to_vec();
        if walk.written.is_empty() && !self.means_descriptor(place) {
            return Err(Errno::ENOENT.into());
        }
        let file = match walk.target {
            Some(target) => self.pin_copy(self.reached(target)?, &walk, values[0] as u32)?,
            None => self.pin_nameless(place, &walk)?,
        };
        self.perform(&file.path(), &values)?;
        Ok(Outcome::Answer(0))
    }

    fn means_descriptor(&self, place: Place) -> bool {
        use crate::linux::trace::table::Follow;
        let allows_empty = matches!(place.follow, Follow::Unless(flags) if self.stop.int(flags) & libc::AT_EMPTY_PATH != 0);
        allows_empty || place.path.is_none_or(|index| self.arguments[usize::from(index)] == 0)
    }

    fn pin_copy(
        &mut self,
        Target { id, kind, .. }: Target,
        walk: &Walk,
        mode: u32,
    ) -> Mapped<Pinned> {
        let found = self.metadata(id)?;
        let is_folder = kind == Some(FileKind::Directory);
        if walk.written.ends_with(b"/") && !is_folder {
            return Err(Errno::ENOTDIR.into());
        }
        let is_chmod = self.stop.name.contains("chmod");
        if self.stop.name == "truncate" {
            self.copy_up_to_write(id)?;
        } else if self.is_own(id) {
            self.copy_up(id)?;
        } else if is_chmod {
            return Err(Errno::EPERM.into());
        } else {
            let path = self.stop.tree[id].path().display();
            return Err(
                self.denied(format_args!("{} on {path}, which is another's", self.stop.name))
            );
        }
        // What lies below it is still reached through the live folder, with its old mode.
        let closes = is_chmod && (found.mode() ^ mode) & 0o500 != 0 && !self.stop.is_root;
        if closes && self.place(id) == layer::Place::Merged {
            let what = format!("it changed who may enter {}", self.stop.tree[id].path().display());
            self.stop.findings.taint(Taint::Differs(what));
        }
        Ok(self.shadow.layer.borrow().pin(self.stop.tree[id].path())?)
    }

    /// The file behind a descriptor that has no path, if it is the run's own.
    pub(super) fn pin_nameless(&self, place: Place, walk: &Walk) -> Mapped<Pinned> {
        let written = String::from_utf8_lossy(&walk.written);
        let descriptor = match written.strip_prefix("/proc/self/fd/") {
            Some(number) => number.parse().ok(),
            None if written.is_empty() => place.descriptor.map(|index| self.stop.int(index)),
            None if written.starts_with('/') => None,
            None => return Err(Errno::ENOENT.into()),
        };
        if let Some(number) = descriptor {
            let file =
                Pinned::behind(format!("/proc/{}/fd/{number}", self.stop.tracee.0).as_ref())?;
            let real = fs::read_link(file.path())?;
            let is_memory = real.as_os_str().as_bytes().starts_with(b"/memfd:")
                && fs::metadata(file.path())?.nlink() == 0;
            let is_channel =
                ["pipe:", "socket:"].iter().any(|kind| real.to_string_lossy().starts_with(kind));
            if is_memory || is_channel || self.shadow.unmapped(&real).is_some() {
                return Ok(file);
            }
        }
        Err(self.denied(format_args!("{} on a file that is not the run's", self.stop.name)))
    }

    fn perform(&self, file: &Path, values: &[u64]) -> Mapped<()> {
        let name = self.stop.name;
        let attribute = || self.stop.tracee.read_path(values[0]).map(OsString::from_vec);
        if name.contains("chmod") {
            fs::set_permissions(file, Permissions::from_mode(values[0] as u32 & 0o7777))?;
        } else if name.contains("chown") {
            chown(file, Some(values[0] as u32), Some(values[1] as u32))?;
        } else if name == "truncate" {
            truncate(file, values[0].cast_signed())?;
        } else if name.ends_with("removexattr") {
            xattr::remove_deref(file, attribute()?)?;
        } else if name.ends_with("setxattr") {
            if values[2] > LARGEST_ATTRIBUTE {
                return Err(Errno::E2BIG.into());
            }
            let mut value = vec![0; values[2] as usize];
            self.stop.tracee.read(values[1], &mut value)?;
            set_attribute(file, &attribute()?, &value, values[3] as i32)?;
        } else {
            let [accessed, modified] = self.times(values[0])?;
            utimensat(AT_FDCWD, file, &accessed, &modified, UtimensatFlags::FollowSymlink)?;
        }
        Ok(())
    }

    /// The two times of a `utime` call, in whichever of the three layouts it has.
    fn times(&self, address: u64) -> Mapped<[TimeSpec; 2]> {
        if address == 0 {
            return Ok([TimeSpec::UTIME_NOW; 2]);
        }
        let word =
            |index: u64| self.stop.tracee.read_word(address + 8 * index).map(u64::cast_signed);
        let time = |index: u64| match self.stop.name {
            "utime" => Ok(TimeSpec::new(word(index)?, 0)),
            "utimensat" => Ok(TimeSpec::new(word(2 * index)?, word(2 * index + 1)?)),
            _ => nix::Result::Ok(TimeSpec::new(
                word(2 * index)?,
                word(2 * index + 1)?.saturating_mul(1000),
            )),
        };
        Ok([time(0)?, time(1)?])
    }
}
