//! System V shared memory, semaphores and message queues. A run may use those that it makes.

use nix::errno::Errno;
use toolahead_model::{IpcKind, Taint};
use toolahead_process::find_ipc_object;

use super::stop::{Awaited, Decision, Pending, Stop};
use crate::trace::IpcCall;

/// Says which layout a command's buffer has.
const IPC_64: i32 = 0x100;

impl Stop<'_> {
    pub(super) fn ipc(&mut self, kind: IpcKind, call: IpcCall) -> nix::Result<Decision> {
        let known = self.scene.ipc.borrow().made.get(&(kind, self.int(0))).copied();
        let awaited = match (call, known) {
            (IpcCall::Get, _) => return self.get_object(kind),
            (_, None) => return Ok(self.foreign_object()),
            // Its number may be another's by now.
            (_, Some(None)) if kind != IpcKind::Memory => {
                return Ok(Decision::Return(Err(Errno::EINVAL)));
            }
            (IpcCall::Use, _) => return Ok(Decision::Allow),
            (IpcCall::Control { command }, Some(key)) => match self.int(command) & !IPC_64 {
                libc::IPC_RMID => Awaited::Remove(kind),
                libc::IPC_STAT => {
                    Awaited::Status { key: key.unwrap_or(0), buffer: self.word(command + 1) }
                }
                libc::IPC_SET => return Ok(Decision::Allow),
                libc::GETPID..=libc::SETALL if kind == IpcKind::Semaphores => {
                    return Ok(Decision::Allow);
                }
                // The others list the machine's objects.
                _ => return Ok(self.foreign_object()),
            },
        };
        Ok(Decision::Await(Pending::Ipc(awaited)))
    }

    fn get_object(&mut self, kind: IpcKind) -> nix::Result<Decision> {
        let (key, objects) = (self.int(0), self.scene.ipc.borrow());
        let mut arguments = self.call.arguments;
        if key != libc::IPC_PRIVATE {
            let is_foreign = |number| !objects.made.contains_key(&(kind, number));
            let found = (objects.salt != 0).then(|| find_ipc_object(kind, key ^ objects.salt));
            if found.is_some_and(|it| it.map_or_else(|errno| errno != Errno::ENOENT, is_foreign)) {
                return Ok(self.foreign_object());
            }
            self.record.asked.ipc_keys.insert((kind, key));
            arguments[0] = (key ^ objects.salt) as u64;
        }
        let saved = Box::new(self.call.tracee.rewrite(None, arguments)?);
        Ok(Decision::Await(Pending::Ipc(Awaited::Get { kind, key, saved })))
    }

    fn foreign_object(&self) -> Decision {
        let what = format!("{} on an object that is not its own", self.call.name);
        self.deny(Taint::Denied(what), Errno::EINVAL)
    }

    pub(super) fn ipc_returned(&self, awaited: Awaited, result: Result<i64, Errno>) {
        let (tracee, made) = (self.call.tracee, &mut self.scene.ipc.borrow_mut().made);
        // Either fails only if the thread has been killed.
        let _ = match (awaited, result) {
            (Awaited::Get { kind, key, saved }, _) => {
                made.extend(result.map(|number| ((kind, number as i32), Some(key))));
                tracee.restore(*saved, result)
            }
            (Awaited::Status { key, buffer }, Ok(_)) => tracee.write(buffer, &key.to_ne_bytes()),
            (Awaited::Remove(kind), Ok(_)) => {
                made.insert((kind, self.int(0)), None);
                Ok(())
            }
            (_, Err(_)) => Ok(()),
        };
    }
}
