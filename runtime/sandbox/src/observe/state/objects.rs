//! The System V objects that a run has made.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use toolahead_model::{Asked, IpcKind, Taint};
use toolahead_process::remove_ipc_object;

pub struct Objects {
    /// By number: the key as the run knows it, or `None` once it is removed.
    pub made: HashMap<(IpcKind, i32), Option<i32>>,
    /// Without a namespace, keys are mixed with this, so that the run takes none from the user.
    pub salt: i32,
}

impl Objects {
    pub fn new(has_namespaces: bool) -> Self {
        let salt = if has_namespaces { 0 } else { RandomState::new().hash_one(()) as i32 | 1 };
        Self { made: HashMap::new(), salt }
    }

    /// Whether a list of mappings could show a key of ours in place of the run's.
    pub fn has_salted_memory(&self, asked: &Asked) -> bool {
        self.salt != 0 && asked.ipc_keys.iter().any(|(kind, _)| *kind == IpcKind::Memory)
    }

    /// A real run would leave them for the next.
    pub fn leftover(&self) -> Option<Taint> {
        let what = || Taint::WroteOutside("a System V object that it left".to_owned());
        self.made.values().any(Option::is_some).then(what)
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        let left = self.made.iter().filter(|(_, key)| key.is_some() && self.salt != 0);
        left.for_each(|((kind, number), _)| remove_ipc_object(*kind, *number));
    }
}
