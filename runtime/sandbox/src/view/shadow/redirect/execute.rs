//! Executing a program that the run has made, or one whose interpreter it has.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, access};
use toolahead_model::{FileKind, Taint};
use toolahead_profiles::Class;
use toolahead_record::NodeId;

use super::call::{Call, Mapped, Outcome};
use super::kept::Then;
use crate::observe::Target;
use crate::trace::{Follow, PathArgument};
use crate::view::layer;

/// As much of a `#!` line as the kernel reads.
const HEAD: u64 = 256;

impl Call<'_, '_, '_> {
    /// The kernel would hand an interpreter the shadow's path as `$0`, so `#!` is done here.
    pub(super) fn execute(&mut self, at: PathArgument) -> Mapped {
        // The program, its interpreters, and the loader.
        let mut chain = self.stop.walks.clone();
        let mut is_loader = false;
        for walk in &mut chain {
            let Some(Target { id, .. }) =
                walk.target.filter(|it| it.found() == Some(FileKind::File))
            else {
                continue;
            };
            self.lend(id)?;
            // While a live program runs, nobody can write to it, the user included.
            if !is_loader
                && !walk.written.is_empty()
                && self.stop.record[id].class() == Class::Exact
                && self.is_own(id)
            {
                self.shadow.layer.borrow_mut().copy_up(self.stop.record[id].path())?;
                self.stop.record.touch(id);
                walk.crossed = true;
            }
            is_loader = self.interpreter_line(id).is_ok_and(|line| line.is_empty());
        }
        let Some((program, _)) = self.subject()? else { return Ok(Outcome::Pass) };
        let Some(last) = chain.iter().rposition(|walk| walk.crossed) else {
            return Ok(Outcome::Pass);
        };
        // What the kernel would put in place of argv[0].
        let mut name = self.script_name(at, &program.written);
        let mut words = vec![name.clone()];
        for (index, walk) in chain.iter().enumerate() {
            let target = self.reached(walk.target.ok_or(Errno::ENOENT)?)?;
            let line = match target.kind {
                Some(FileKind::File) => self.interpreter_line(target.id)?,
                _ => Vec::new(),
            };
            if !line.is_empty() {
                words.splice(..0, line);
                continue;
            }
            if index < last {
                let what = "a program whose loader the run has made".to_owned();
                return Err(self.give_up(Taint::Hole(what), Errno::ENOENT));
            }
            if index > 0 {
                self.replace_first_argument(at, &words)?;
            }
            let real = self.shadow.layer.borrow().locate(self.stop.record[target.id].path());
            // `execveat` may be told to follow no link.
            let follows = at.follow == Follow::Yes;
            let named = if follows { self.named_as(&program.written, real)? } else { real };
            // With room for the name that is to take its place.
            let length = name.len().max(named.as_os_str().len());
            let mut padded = OsString::from("/".repeat(length - named.as_os_str().len()));
            padded.push(named);
            self.point_at(at, walk, Path::new(&padded))?;
            name.resize(length + 1, 0);
            return Ok(Outcome::Rewrite(None, Then::NameProgram(name)));
        }
        Err(Errno::ELOOP.into())
    }

    /// A path of `real` that ends as `written` does, since a process is named after that.
    fn named_as(&mut self, written: &[u8], real: PathBuf) -> Mapped<PathBuf> {
        let name = Path::new(OsStr::from_bytes(written)).file_name();
        let Some(name) = name.filter(|name| real.file_name() != Some(name)) else {
            return Ok(real);
        };
        self.state.served += 1;
        let folder = self.shadow.aliases.join(format!("program-{}", self.state.served));
        fs::create_dir(&folder)?;
        symlink(real, folder.join(name))?;
        Ok(folder.join(name))
    }

    fn script_name(&self, at: PathArgument, written: &[u8]) -> Vec<u8> {
        match at.descriptor.map(|index| self.stop.int(index)) {
            Some(number) if number != libc::AT_FDCWD && !written.starts_with(b"/") => {
                [format!("/dev/fd/{number}/").as_bytes(), written].concat()
            }
            _ => written.to_vec(),
        }
    }

    /// The interpreter of a script and its one optional argument; nothing for any other file.
    fn interpreter_line(&self, id: NodeId) -> Mapped<Vec<Vec<u8>>> {
        let (layer, path) = (self.shadow.layer.borrow(), self.stop.record[id].path());
        access(&layer.locate(path), AccessFlags::X_OK)?;
        let file = match layer.place(path) {
            layer::Place::Upper => {
                layer.open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK, Mode::empty()).map(File::from)
            }
            _ => fs::File::open(path),
        };
        let mut head = Vec::new();
        let _ = file.and_then(|file| file.take(HEAD).read_to_end(&mut head));
        let Some(line) = head.strip_prefix(b"#!") else { return Ok(Vec::new()) };
        let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
        let trim = |text: &[u8]| {
            let start = text.iter().position(|byte| !is_blank(byte)).unwrap_or(0);
            let end = text.iter().rposition(|byte| !is_blank(byte)).map_or(0, |last| last + 1);
            text[start..end].to_vec()
        };
        let line = trim(line.split(|byte| matches!(byte, b'\n' | 0)).next().unwrap_or_default());
        Ok(line.splitn(2, is_blank).map(trim).filter(|word| !word.is_empty()).collect())
    }

    fn replace_first_argument(&mut self, at: PathArgument, words: &[Vec<u8>]) -> Mapped<()> {
        let index = usize::from(at.path.unwrap_or(0)) + 1;
        let mut pointers: Vec<u64> =
            words.iter().map(|word| self.store_text(word)).collect::<Mapped<_>>()?;
        let (tracee, list) = (self.stop.call.tracee, self.arguments[index]);
        if list != 0 && tracee.read_word(list)? != 0 {
            for address in (list + 8..).step_by(8) {
                match tracee.read_word(address)? {
                    0 => break,
                    pointer => pointers.push(pointer),
                }
            }
        }
        let bytes: Vec<u8> = pointers.into_iter().chain([0]).flat_map(u64::to_ne_bytes).collect();
        self.arguments[index] = self.store(&bytes)?;
        Ok(())
    }
}
