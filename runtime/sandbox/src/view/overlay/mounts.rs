//! The file system that a run sees: overlays where it may write, and the rest read-only.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError,
};
use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sys::stat::Mode;
use nix::sys::statvfs::statvfs;
use toolahead_fs::Pinned;
use toolahead_model::{FileKind, Foreseen, Taint, ViewKind};

use super::roots::{self, Root};
use super::{loopback, served};
use crate::confine::{DEVICES, Entrance};
use crate::job::{Failure, Step};
use crate::observe::devpts_options;
use crate::secrets::Secrets;
use crate::stage::Stage;
use crate::surroundings::make_empty;

const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
const PTMX: &str = "/dev/ptmx";
/// What stands in for a secret. With no mode bits and no capabilities, nobody can read it.
const FOLDER_MASK: &str = "/dev/.masked-folder";
const FILE_MASK: &str = "/dev/.masked-file";

pub struct Mounts {
    pub roots: Vec<Root>,
    secrets: Secrets,
    foreseen: Vec<Foreseen>,
    view: ViewKind,
    workspace: PathBuf,
    /// Where process numbers start, so that `$$` makes names that differ between runs.
    first_pid: u32,
    /// Of a new terminal, in octal.
    terminal_mode: String,
}

impl Entrance for Mounts {
    fn build(&self, supervisor: &UnixStream) -> Result<Vec<PathBuf>, Failure> {
        let writable = self.mount(supervisor)?;
        // Only now that the live files are read-only.
        for entry in &self.foreseen {
            place(entry).step(format_args!("put {} into the view", entry.path.display()))?;
        }
        loopback::raise().step("bring up the private loopback")?;
        Ok(writable.into_iter().map(Path::to_owned).collect())
    }

    /// A second wall behind the read-only mounts, and the only one for FIFOs and Unix sockets on them.
    fn restrict(&self, abi: ABI, writable: &[PathBuf]) -> Result<(), RulesetError> {
        let writes = AccessFs::from_write(abi);
        let mut rules = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(writes)?
            .create()?;
        for folder in writable.iter().flat_map(PathFd::new) {
            rules = rules.add_rule(PathBeneath::new(folder, writes))?;
        }
        rules.restrict_self().map(drop)
    }

    fn leftovers(&self) -> Vec<Taint> {
        let shared = fs::read_dir("/dev/shm").into_iter().flatten().flatten().map(|it| it.path());
        let mut left =
            shared.filter(|path| !self.roots.iter().any(|root| root.lower.starts_with(path)));
        let left = left.next().map(|path| Taint::WroteOutside(path.display().to_string()));
        let called = loopback::tried_the_network()
            .then(|| Taint::Network("an address that was not its own".to_owned()));
        left.into_iter().chain(called).collect()
    }
}

impl Mounts {
    pub fn plan(stage: &Stage) -> Self {
        let (job, mut record) = (stage.job, stage.findings.record());
        let view = job.host.view;
        let mut roots = roots::plan(&record.profile, stage.folder, view);
        for root in roots.iter_mut().filter(|root| root.lower == job.workspace) {
            root.cover.take_if(|_| view == ViewKind::Fuse);
        }
        // Recorded before they are mounted, so that the run cannot see an older folder than we do.
        for root in roots.iter().filter(|root| root.cover.is_none()) {
            record.at(&root.lower);
        }
        let pid_max = fs::read_to_string("/proc/sys/kernel/pid_max").unwrap_or_default();
        let pid_max: u32 = pid_max.trim().parse().unwrap_or(32768);
        Self {
            roots,
            secrets: stage.secrets.clone(),
            foreseen: record.foreseen().to_vec(),
            view,
            workspace: job.workspace.clone(),
            first_pid: (std::process::id() + pid_max / 2) % pid_max,
            terminal_mode: devpts_options().remove("mode").flatten().unwrap_or("600".to_owned()),
        }
    }

    /// Returns the folders in which the run may write.
    fn mount(&self, supervisor: &UnixStream) -> Result<Vec<&Path>, Failure> {
        mount_on("/", None, None, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None)
            .step("make the mounts private")?;
        // Opened first: each mount may cover what a later one needs.
        let devices: Vec<_> =
            DEVICES.iter().filter_map(|path| Some((*path, handle(path).ok()?))).collect();
        let lowers: Vec<_> = self.roots.iter().map(|root| handle(&root.lower).ok()).collect();
        let folder =
            self.roots.first().and_then(|root| root.upper.parent()).unwrap_or(Path::new("/"));
        let folder = handle(folder).step("open the run's folder")?;

        let fuse = handle("/dev/fuse");

        let mut writable: Vec<&Path> = mount_dev(&devices, &self.terminal_mode)?;
        let mut covered = Vec::new();
        for (index, (root, lower)) in self.roots.iter().zip(&lowers).enumerate() {
            let mut is_covered = root.cover.is_some_and(|cover| covered[cover]);
            if !is_covered {
                let mounted = lower.as_ref().ok_or(Errno::ENOENT.into()).and_then(|lower| {
                    let on_fuse = || {
                        let device = by_number(fuse.as_ref().map_err(|errno| *errno)?);
                        served::mount(index, device.as_ref(), &root.lower, supervisor)
                    };
                    match self.view {
                        ViewKind::Fuse if root.lower == self.workspace => on_fuse(),
                        // The kernel's is quicker, and home holds whole toolchains.
                        ViewKind::Fuse => {
                            mount_overlay(root, lower, &folder).or_else(|_| on_fuse())
                        }
                        _ => mount_overlay(root, lower, &folder),
                    }
                });
                is_covered = mounted.is_ok();
                writable.extend(is_covered.then_some(root.lower.as_path()));
                // Any other root stays read-only, where a write is taint.
                if root.lower == self.workspace {
                    mounted.step(format_args!("mount an overlay on {}", root.lower.display()))?;
                }
            }
            covered.push(is_covered);
        }
        self.hide_secrets()?;
        let hardened = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount_on("/proc", None, Some("proc"), hardened, None).step("mount a private /proc")?;
        let _ = fs::write("/proc/sys/kernel/ns_last_pid", self.first_pid.to_string());

        let closed = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV;
        set_attributes(Path::new("/"), libc::AT_RECURSIVE, closed, 0)
            .step("make the file system read-only")?;
        for path in &writable {
            set_attributes(path, 0, 0, libc::MOUNT_ATTR_RDONLY)
                .step(format_args!("make {} writable", path.display()))?;
        }
        // They stay read-only as files, so that root cannot chmod the host's.
        let ptmx = Some(PTMX).filter(|it| !Path::new(it).is_symlink());
        for path in devices.iter().map(|(path, _)| *path).chain(["/dev/pts"]).chain(ptmx) {
            set_attributes(Path::new(path), 0, 0, libc::MOUNT_ATTR_NODEV)
                .step(format_args!("open up {path}"))?;
        }
        writable.push(Path::new("/dev"));
        Ok(writable)
    }

    fn hide_secrets(&self) -> Result<(), Failure> {
        for (index, (path, content)) in self.secrets.redacted.iter().enumerate() {
            let copy = format!("/dev/.redacted-{index}");
            fs::write(&copy, content).step(format_args!("redact {}", path.display()))?;
            bind(&copy, path).step(format_args!("redact {}", path.display()))?;
        }
        for path in &self.secrets.hidden {
            match bind(if path.is_dir() { FOLDER_MASK } else { FILE_MASK }, path) {
                Ok(()) | Err(Errno::ENOENT) => {}
                Err(cause) => return Err(cause).step(format_args!("hide {}", path.display())),
            }
        }
        Ok(())
    }
}

/// As the agent's own sandbox does it.
fn place(entry: &Foreseen) -> io::Result<()> {
    make_empty(entry, &entry.path)?;
    if entry.kind == FileKind::Device {
        bind("/dev/null", &entry.path)?;
        set_attributes(&entry.path, 0, libc::MOUNT_ATTR_NODEV, 0)?;
    }
    Ok(())
}

/// A `/dev` of harmless devices only: root owns the disks, capabilities or not. Returns its writable mounts.
fn mount_dev(
    devices: &[(&str, OwnedFd)],
    terminal_mode: &str,
) -> Result<Vec<&'static Path>, Failure> {
    // A container's is often too small for a browser.
    let shared = statvfs("/dev/shm").map_or(0, |live| live.blocks() * live.fragment_size());
    let ptmx_link = fs::read_link(PTMX);
    mount_on("/dev", None, Some("tmpfs"), MsFlags::MS_NOSUID, Some("mode=755"))
        .step("mount a private /dev")?;
    for (path, device) in devices {
        File::create(path).step(format_args!("create {path}"))?;
        bind(&by_number(device), Path::new(path)).step(format_args!("mount {path}"))?;
    }
    for (link, target) in DEVICE_LINKS {
        symlink(target, link).step(format_args!("create {link}"))?;
    }
    for folder in ["/dev/pts", "/dev/shm", FOLDER_MASK] {
        fs::create_dir(folder).step(format_args!("create {folder}"))?;
    }
    File::create(FILE_MASK).step(format_args!("create {FILE_MASK}"))?;
    for path in [FOLDER_MASK, FILE_MASK] {
        fs::set_permissions(path, Permissions::from_mode(0o0))
            .step(format_args!("set the mode of {path}"))?;
    }
    let options = format!("mode=1777,size={shared}");
    mount_on("/dev/shm", None, Some("tmpfs"), MsFlags::MS_NOSUID, Some(&options))
        .step("mount a private /dev/shm")?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
    let options = format!("ptmxmode=0666,mode=0{terminal_mode}");
    mount_on("/dev/pts", None, Some("devpts"), flags, Some(&options))
        .step("mount a private /dev/pts")?;
    // A container has a link there, and a machine the device itself.
    match ptmx_link {
        Ok(target) => symlink(target, PTMX),
        Err(_) => File::create(PTMX).and_then(|_| Ok(bind("/dev/pts/ptmx", Path::new(PTMX))?)),
    }
    .step(format_args!("create {PTMX}"))?;
    Ok(vec![Path::new("/dev/shm"), Path::new("/dev/pts")])
}

fn mount_overlay(root: &Root, lower: &OwnedFd, folder: &OwnedFd) -> io::Result<()> {
    let within =
        |path: &Path| Path::new(&by_number(folder)).join(path.file_name().unwrap_or_default());
    let (lower, upper, work) = (by_number(lower), within(&root.upper), within(&root.work));
    fs::create_dir(&upper)?;
    fs::create_dir(&work)?;
    // The top of an overlay shows the attributes of its upper folder.
    toolahead_fs::copy_meta(&Pinned::behind(lower.as_ref())?, &Pinned::at(&upper)?)?;
    if root.lower.starts_with("/dev") {
        fs::create_dir_all(&root.lower)?;
    }
    // Without `userxattr`, removing a lower folder gives EIO; without `volatile`, unmounting waits for the disk.
    let options = format!(
        "userxattr,volatile,lowerdir={lower},upperdir={},workdir={}",
        upper.display(),
        work.display()
    );
    Ok(mount_on(&root.lower, None, Some("overlay"), MsFlags::empty(), Some(&options))?)
}

fn handle(path: impl AsRef<Path>) -> nix::Result<OwnedFd> {
    open(path.as_ref(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
}

/// A name that holds no comma or colon, and still leads to the file once a mount covers it.
fn by_number(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

fn bind(source: &str, target: &Path) -> nix::Result<()> {
    mount_on(target, Some(source), None, MsFlags::MS_BIND, None)
}

fn mount_on(
    target: impl AsRef<Path>,
    source: Option<&str>,
    kind: Option<&str>,
    flags: MsFlags,
    options: Option<&str>,
) -> nix::Result<()> {
    mount(source.or(kind), target.as_ref(), kind, flags, options)
}

fn set_attributes(path: &Path, flags: libc::c_int, set: u64, clear: u64) -> nix::Result<()> {
    let attributes =
        libc::mount_attr { attr_set: set, attr_clr: clear, propagation: 0, userns_fd: 0 };
    let size = size_of_val(&attributes);
    // SAFETY: both pointers outlive the call, which only reads them, and `size` is the structure's.
    let result = path.with_nix_path(|path| unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            &attributes,
            size,
        )
    })?;
    Errno::result(result).map(drop)
}
