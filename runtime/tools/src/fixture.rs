//! A scratch workspace, with a folder beside it that the tools must not reach.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::{ToolCall, Workspace};

pub struct Fixture {
    pub workspace: Workspace,
    pub outside: PathBuf,
    _scratch: TempDir,
}

impl Fixture {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let real = scratch.path().canonicalize().unwrap();
        let (root, outside) = (real.join("ws"), real.join("ws-outside"));
        fs::create_dir(&root).unwrap();
        fs::create_dir(&outside).unwrap();
        let fixture = Self { workspace: Workspace::new(root), outside, _scratch: scratch };
        files.iter().for_each(|(name, content)| fixture.put(name, content));
        fixture
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.workspace.root().join(name)
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn content(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The text of a call, or `error: ` and its message.
    pub fn call(&self, tool: &str, arguments: Value) -> String {
        ToolCall::parse(tool, arguments.as_object().unwrap())
            .and_then(|call| match call {
                ToolCall::Read(call) => self.workspace.read(&call),
                ToolCall::Edit(call) => Ok(self.workspace.edit(&call)?.text),
                ToolCall::Write(call) => Ok(self.workspace.write(&call)?.text),
                ToolCall::Run(command) => Ok(command),
            })
            .unwrap_or_else(|error| format!("error: {error}"))
    }
}
