//! The values that a run has written to files of /proc.

use std::fs::{self, File};
use std::io::Read;

use toolahead_model::Taint;

use crate::findings::Findings;

/// The files that stand in, each with its name in `proc.toml`.
#[derive(Default)]
pub struct Settings(pub Vec<(String, File)>);

impl Settings {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(written, _)| written == name)
    }

    pub fn finish(self, findings: &Findings) {
        for (name, file) in self.0 {
            let (ours, mut value) = (format!("/proc/{name}"), Vec::new());
            let before = fs::read(&ours);
            let tried = file.take(64).read_to_end(&mut value).and_then(|_| fs::write(&ours, value));
            if let Err(cause) = tried {
                findings.taint(Taint::Differs(format!("{ours}, which refuses its value: {cause}")));
            }
            let _ = before.and_then(|before| fs::write(&ours, before));
        }
    }
}
