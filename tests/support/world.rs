//! A scratch home and workspace, and commands that see nothing else of the person who runs the tests.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use nix::unistd::{setgid, setuid};

use super::{Host, Run, toolchains};

/// The folders `home`, `ws` (the workspace), `tmp` and `outside` below one root. Dropping it stops
/// the workspace's daemon, however that was started, and removes them.
pub struct World {
    pub host: Host,
    /// The whole environment of every command.
    pub env: BTreeMap<String, OsString>,
    root: PathBuf,
}

impl World {
    pub fn new() -> Self {
        Self::on(&Host::default())
    }

    pub fn on(host: &Host) -> Self {
        super::process::close_inherited_descriptors();
        #[cfg(target_os = "linux")]
        if host.switches_to().is_some() {
            super::mounts::expose(toolchains::needed_folders());
        }
        // Not below /tmp, which a run sees in its own way, nor in a checkout, which tools would find.
        let base = env::var_os("TOOLAHEAD_TEST_SCRATCH").unwrap_or("/var/tmp".into());
        let root = tempfile::Builder::new().prefix("ta-").tempdir_in(base).unwrap().keep();
        let root = root.canonicalize().unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        chown(&root, host.switches_to(), host.switches_to()).unwrap();

        let mut world = Self { host: host.clone(), env: BTreeMap::new(), root };
        world.set("PATH", env::join_paths(toolchains::search_path()).unwrap());
        world.set("HOME", world.home());
        world.set("TMPDIR", world.temp());
        world.set("USER", "tester");
        world.set("LANG", "C.UTF-8");
        // The other tests keep the machine busy.
        world.set("TOOLAHEAD_GIVE_WAY", "0");
        for role in ["AUTHOR", "COMMITTER"] {
            world.set(&format!("GIT_{role}_NAME"), "Test");
            world.set(&format!("GIT_{role}_EMAIL"), "test@example.invalid");
            world.set(&format!("GIT_{role}_DATE"), "2020-01-01T00:00:00Z");
        }
        if let Some(home) = toolchains::rustup_home() {
            world.set("RUSTUP_HOME", home);
            world
                .env
                .extend(env::var_os("RUSTUP_TOOLCHAIN").map(|it| ("RUSTUP_TOOLCHAIN".into(), it)));
        }
        world.create_folders();
        world
    }

    fn create_folders(&self) {
        for folder in [self.home(), self.workspace(), self.temp(), self.outside()] {
            fs::create_dir(&folder).unwrap();
            chown(&folder, self.host.switches_to(), self.host.switches_to()).unwrap();
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub fn workspace(&self) -> PathBuf {
        self.root.join("ws")
    }

    pub fn temp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// A folder beside the workspace: `../outside` to a command.
    pub fn outside(&self) -> PathBuf {
        self.root.join("outside")
    }

    /// Resolves a path against the workspace.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.workspace().join(path)
    }

    /// Sets a variable for every later command.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
    }

    /// A command in the workspace, as the host's user, with a clean environment and null stdin.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.workspace()).stdin(Stdio::null());
        if let Some(id) = self.host.switches_to() {
            become_user(&mut command, id);
        }
        command
    }

    /// The binary under test.
    pub fn toolahead(&self, args: &[&str]) -> Command {
        let mut command = self.command(toolchains::binary());
        command.args(args);
        command
    }

    /// Runs a script with `sh -e`, requires success and returns its stdout.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.command("sh").args(["-ec", script]).ok()
    }

    /// Writes a file and its folders. One that starts with `#!` is made executable.
    #[track_caller]
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        // A child writes it: a descriptor open here would leak into other threads' forks, and
        // executing the file would then fail with ETXTBSY.
        let mode = if content.as_ref().starts_with(b"#!") { r#"chmod +x "$0""# } else { "" };
        let script = format!(r#"[ -d "${{0%/*}}" ] || mkdir -p "${{0%/*}}"; cat > "$0"; {mode}"#);
        let mut command = self.command("sh");
        let mut writer =
            command.args(["-ec", &script]).arg(self.path(&path)).stdin(Stdio::piped()).start();
        writer.0.stdin.take().unwrap().write_all(content.as_ref()).unwrap();
        assert!(writer.wait().success(), "cannot write {:?}", path.as_ref());
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|cause| panic!("cannot read {path:?}: {cause}"))
    }

    /// Empties the world, so that a second play happens at the same paths.
    pub fn reset(&self) {
        self.clear();
        self.create_folders();
    }

    fn clear(&self) {
        if self.home().join(".toolahead/run").exists() || self.env.contains_key("TOOLAHEAD_HOME") {
            let _ = self.toolahead(&["stop"]).output();
        }
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            if fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path())).is_err()
            {
                let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(entry.path()).output();
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

/// With a second group, as most people have.
#[allow(unsafe_code)]
fn become_user(command: &mut Command, id: u32) {
    let switch = move || {
        #[cfg(target_os = "linux")]
        nix::unistd::setgroups(&[id.into(), (id + 1).into()])?;
        Ok(setgid(id.into()).and_then(|()| setuid(id.into()))?)
    };
    // SAFETY: the closure makes three system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(switch) };
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() && env::var_os("TOOLAHEAD_TEST_KEEP").is_some() {
            let _ = self.toolahead(&["stop"]).output();
            return eprintln!("kept {}", self.root.display());
        }
        self.clear();
        let _ = fs::remove_dir(&self.root);
    }
}
