//! `slow_fs SOURCE MOUNTPOINT`: a read-only FUSE view of a folder that answers like a distant server.
//!
//! Each request takes a millisecond, and reading a file named like `notes.150ms.txt` takes that long.
//! It prints the name of each such file that it reads. Linux only; run it in a mount namespace.

#[cfg(target_os = "linux")]
mod slow {
    use std::ffi::OsStr;
    use std::fs::{self, File};
    use std::io;
    use std::os::unix::fs::FileExt;
    use std::path::{Path, PathBuf};
    use std::sync::Mutex;
    use std::thread::sleep;
    use std::time::Duration;

    use fuser::{
        Config, FileAttr, FileHandle, Filesystem, FopenFlags, Generation, INodeNo, LockOwner,
        MountOption, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEntry, ReplyOpen,
        Request,
    };

    const ROUND_TRIP: Duration = Duration::from_millis(1);

    /// How long the kernel may trust names and attributes, as on NFS.
    const CACHED: Duration = Duration::from_secs(3);

    /// The path of each inode, from number 1 on.
    struct Slow(Mutex<Vec<PathBuf>>);

    impl Slow {
        /// Every request but `open` starts here, and so pays the round trip.
        fn fetch(&self, number: INodeNo) -> PathBuf {
            sleep(ROUND_TRIP);
            self.0.lock().unwrap()[number.0 as usize - 1].clone()
        }

        fn attributes(&self, path: PathBuf) -> io::Result<FileAttr> {
            let attributes = FileAttr::try_from(&fs::metadata(&path)?)?;
            let mut paths = self.0.lock().unwrap();
            let index = paths.iter().position(|known| *known == path).unwrap_or_else(|| {
                paths.push(path);
                paths.len() - 1
            });
            Ok(FileAttr { ino: INodeNo(index as u64 + 1), ..attributes })
        }
    }

    fn delay(path: &Path) -> Option<Duration> {
        let name = path.file_name()?.to_str()?;
        name.split('.')
            .find_map(|part| part.strip_suffix("ms")?.parse().ok())
            .map(Duration::from_millis)
    }

    impl Filesystem for Slow {
        fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
            match self.attributes(self.fetch(parent).join(name)) {
                Ok(attributes) => reply.entry(&CACHED, &attributes, Generation(0)),
                Err(cause) => reply.error(cause.into()),
            }
        }

        fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
            match self.attributes(self.fetch(number)) {
                Ok(attributes) => reply.attr(&CACHED, &attributes),
                Err(cause) => reply.error(cause.into()),
            }
        }

        /// Past the page cache, so that a read ahead cannot gain by merely warming it.
        fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
            reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
        }

        fn read(
            &self,
            _: &Request,
            number: INodeNo,
            _: FileHandle,
            offset: u64,
            size: u32,
            _: OpenFlags,
            _: Option<LockOwner>,
            reply: ReplyData,
        ) {
            let (path, mut buffer) = (self.fetch(number), vec![0; size as usize]);
            let read = File::open(&path).and_then(|file| file.read_at(&mut buffer, offset));
            if let Some(delay) = delay(&path).filter(|_| offset == 0) {
                println!("{}", path.file_name().unwrap_or_default().display());
                sleep(delay);
            }
            match read {
                Ok(length) => reply.data(&buffer[..length]),
                Err(cause) => reply.error(cause.into()),
            }
        }

        fn readdir(
            &self,
            _: &Request,
            number: INodeNo,
            _: FileHandle,
            offset: u64,
            mut reply: ReplyDirectory,
        ) {
            let entries = fs::read_dir(self.fetch(number)).into_iter().flatten().flatten();
            for (next, entry) in (1..).zip(entries).skip(offset as usize) {
                if let Ok(found) = self.attributes(entry.path())
                    && reply.add(found.ino, next, found.kind, entry.file_name())
                {
                    break;
                }
            }
            reply.ok();
        }
    }

    pub fn serve(source: PathBuf, mountpoint: PathBuf) -> io::Result<()> {
        let mut config = Config::default();
        config.mount_options = vec![MountOption::RO];
        config.n_threads = Some(16);
        fuser::mount(Slow(Mutex::new(vec![source])), mountpoint, &config)
    }
}

fn main() -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    if let Ok([_, source, mountpoint]) = <[_; 3]>::try_from(Vec::from_iter(std::env::args_os())) {
        return Ok(slow::serve(source.into(), mountpoint.into())?);
    }
    anyhow::bail!("usage, on Linux: slow_fs SOURCE MOUNTPOINT")
}
