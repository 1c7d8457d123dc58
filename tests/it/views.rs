//! Which view a host gets, and what is particular to each.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MsFlags, mount, umount2};

use crate::differential::{T, prepare, python, replays};
use crate::hosts::{clone, container, shadow};
use crate::support::{Host, Run, World, differential, mounts, repository};

/// A mount in this thread's own namespace. The world's folder cannot go while it is there.
struct Mounted(PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = umount2(&self.0, nix::mount::MntFlags::MNT_DETACH);
    }
}

fn overlay(lower: &Path, layers: &Path, at: &Path) -> Mounted {
    let [upper, work] = ["upper", "work"].map(|name| layers.join(name));
    for folder in [&upper, &work, at] {
        fs::create_dir_all(folder).unwrap();
    }
    let [lower, upper, work] = [lower, &upper, &work].map(Path::display);
    let options = format!("lowerdir={lower},upperdir={upper},workdir={work}");
    mount(Some("overlay"), at, Some("overlay"), MsFlags::empty(), Some(&*options)).unwrap();
    Mounted(at.to_owned())
}

#[track_caller]
fn assert_view(world: &World, view: &str) {
    let status = world.toolahead(&["status"]).ok();
    assert!(status.contains(&format!("{view} view")), "not the {view} view:\n{status}");
}

/// A run ahead changes, renames and removes below `folder`, and its replay does the same.
#[track_caller]
fn assert_hits(world: &World, view: &str, folder: &str) {
    world.sh(&format!("mkdir -p {folder}/d; cd {folder}; echo one > a; touch d/b gone"));
    world.write(T, format!("#!/bin/sh -e\ncd {folder}; echo two >> a; mv d e; rm gone; cat a"));
    world.allow(T);
    let _daemon = world.serve();
    assert_view(world, view);
    world.ahead(&[T]);
    assert_eq!(world.read(format!("{folder}/a")), "one\n");
    let (ran, hit) = world.counting(|| world.run(&[T]));
    assert!(hit, "{}", world.why());
    assert_eq!(ran.out(), "one\ntwo\n");
    assert_eq!(world.sh(&format!("cd {folder}; cat a; ls . e")), "one\ntwo\n.:\na\ne\n\ne:\nb\n");
}

fn next_best(host: &Host) -> &'static str {
    if host.private_network { "fuse" } else { "shadow" }
}

fn a_workspace_with_a_submount(host: &Host) {
    let world = World::on(host);
    world.sh("mkdir sub");
    mounts::tmpfs(&world.path("sub"), "size=4m");
    let _mounted = Mounted(world.path("sub"));
    assert_hits(&world, next_best(host), "sub");
}

fn a_workspace_on_stacked_overlays(host: &Host) {
    let world = World::on(host);
    mounts::make_private();
    let (outside, middle) = (world.outside(), world.root().join("middle"));
    let _lower = overlay(&outside, &world.root().join("first"), &middle);
    let _upper = overlay(&middle, &world.root().join("second"), &world.workspace());
    assert_hits(&world, next_best(host), "src");
}

fn emptying_an_empty_file_in_memory_moves_its_mtime(host: &Host) {
    let world = World::on(host);
    mounts::tmpfs(&world.home(), "size=4g");
    let _mounted = Mounted(world.home());
    world.write(T, "#!/bin/sh\n: > empty; find empty -newer other\n");
    world.sh("touch -d 2001-01-01 empty; touch -d 2002-01-01 other");
    world.allow(T);
    let _daemon = world.serve();
    world.ahead(&[T]);
    let (ran, hit) = world.counting(|| world.run(&[T]));
    assert_eq!((ran.out().as_str(), hit), ("empty\n", true));
}

fn a_mount_below_temp(host: &Host) {
    let world = World::on(host);
    world.sh("mkdir ../tmp/sub");
    mounts::tmpfs(&world.temp().join("sub"), "size=4m");
    let _mounted = Mounted(world.temp().join("sub"));
    assert_hits(&world, next_best(host), "../tmp/work");
}

/// As in a container, where no upper folder of the kernel's can lie.
fn state_on_an_overlay(host: &Host) {
    let world = World::on(host);
    mounts::make_private();
    let _home = overlay(&world.outside(), &world.root().join("layers"), &world.home());
    assert_hits(&world, next_best(host), "src");
}

fn copies_are_reflinks_where_the_file_system_has_them(host: &Host) {
    let mut world = World::on(host);
    mounts::make_private();
    world.sh("truncate -s 320M ../outside/image; mkfs.xfs -q -m reflink=1 ../outside/image");
    let (image, workspace) = (world.outside().join("image"), world.workspace());
    Command::new("mount").args(["-o", "loop"]).arg(image).arg(&workspace).ok();
    let _mounted = Mounted(workspace);
    world.set("TOOLAHEAD_HOME", world.path(".toolahead"));
    world.sh("head -c 32M /dev/zero > large; sync large");
    world.write(T, "#!/bin/sh\necho more >> large");
    world.allow(T);
    let _daemon = world.serve();
    let free = || {
        nix::sys::statvfs::statvfs(&world.workspace())
            .map(|it| it.blocks_free() * it.fragment_size())
    };
    let before = free().unwrap();
    world.ahead(&[T]);
    assert_eq!(world.sh("find .toolahead -name large -size +32M | wc -l"), "1\n");
    assert!(before.saturating_sub(free().unwrap()) < 16 << 20, "the copy took room of its own");
    assert!(world.counting(|| world.run(&[T])).1, "{}", world.why());
    assert_eq!(fs::metadata(world.path("large")).unwrap().size(), (32 << 20) + 5);
}

#[test]
fn with_nothing_to_confine_it_no_command_runs_ahead() {
    let mut world = World::on(&container(&["--without", "landlock"]));
    let refused = world.serve_command().ran();
    assert!(!refused.status.success());
    assert!(refused.err().contains("Landlock") && refused.err().contains("--isolation off"));

    world.host.isolation = "auto";
    world.write(T, "#!/bin/sh\necho ran >> log");
    world.allow(T);
    let daemon = world.serve();
    assert!(world.ahead(&[T]).err().contains("Landlock"));
    assert!(daemon.log().contains("Landlock"));
    assert!(!world.counting(|| world.run(&[T])).1);
    assert_eq!((world.stat("sandbox_runs"), &*world.read("log")), (0, "ran\n"));
}

#[test]
fn without_ptrace_only_auto_gets_the_clone() {
    clone().play(|host| {
        let refused =
            World::on(&Host { isolation: "strict", ..host.clone() }).serve_command().ran();
        assert!(
            !refused.status.success() && refused.err().contains("--isolation auto"),
            "{refused:?}"
        );
        assert_hits(&World::on(host), "clone", "src");
    });
}

/// The container's own filter refuses `unshare` before ours could report it.
#[test]
fn a_clone_in_a_container_replays_nothing_to_a_caller_outside() {
    let host = Host { isolation: "auto", ..container(&["--without", "ptrace"]) };
    differential(&host.with("TOOLAHEAD_VERIFY_FIRST", 0), |play| {
        prepare(play, "", "unshare -r true; echo $?");
        play.ahead(T);
        play.miss(T);
        play.with_toolahead(|play| assert!(play.why().contains("less confined than the daemon")));
    });
}

/// Claude Code gives its commands a temporary folder of their own, in which the daemon does not look.
#[test]
fn a_caller_that_may_write_only_the_workspace_and_temp_reaches_the_daemon() {
    let world = World::new();
    world.write(T, "#!/bin/sh\necho made > out");
    world.allow(T);
    let _daemon = world.serve();
    for temp in [world.temp(), world.outside()] {
        let confined = |command: &[&str]| {
            let mut python = world.command("python3");
            python.arg("-BS").arg(repository().join("tests/hosts/agent_on_a_mac.py"));
            python.args([&world.workspace(), &temp]).arg("--").args(command).ran()
        };
        // Python ignores two signals, and its command inherits that.
        world.sh("trap '' PIPE XFSZ; toolahead ahead --wait -- ./t.sh");
        assert!(
            !confined(&["sh", "-c", "for it in ~/.toolahead/run/*/*.request; do : > $it; done"])
                .status
                .success()
        );
        assert!(
            world.counting(|| confined(&["sh", "-c", "toolahead run -- ./t.sh"])).1,
            "{}",
            world.why()
        );
        assert_eq!(world.sh("cat out; rm out; find . ../tmp -type p"), "made\n");
    }
}

#[test]
fn without_namespaces_only_auto_lets_a_run_call_its_own_server() {
    let script = python(
        "import socket\n\
         server = socket.create_server(('127.0.0.1', 0))\n\
         socket.create_connection(('localhost', server.getsockname()[1])).send(b'hello')\n\
         print(server.accept()[0].recv(5))",
    );
    replays(&Host { isolation: "auto", ..shadow() }, "", &script);
    differential(&shadow(), |play| {
        prepare(play, "", &script);
        play.ahead(T);
        play.miss(T);
    });
    // On every address, other machines could call it.
    differential(&Host { isolation: "auto", ..shadow() }, |play| {
        prepare(play, "", &script.replace("'127.0.0.1'", "''"));
        play.ahead(T);
        play.miss(T);
    });
}

/// A container's checkout often belongs to the user of the machine outside.
#[test]
fn root_writes_to_anothers_checkout() {
    for host in [shadow(), Host::default()] {
        replays(&host, "mkdir d; echo a > d/a; chown -R 1001:1001 .", "echo b >> d/a; ls > d/c");
    }
}

/// The path of the private copy shows nowhere.
fn what_a_run_makes_knows_its_real_path(host: &Host) {
    let script = r#"set -e; mkdir new; cd new; /bin/pwd; readlink /proc/self/cwd
        printf '#!/bin/sh -e\necho "$0" "$@"\n' > script; printf '#!%s  one two \n' "$PWD/script" > nested
        chmod +x script nested; ./script a; "$PWD/script" b; ./nested c
        cp /bin/readlink program; ./program /proc/self/exe /proc/self/fd/3 3< script
        cat ../old/../new/../old/a; ln -s "$PWD/../old" link; cat link/a; ! rmdir link/ 2>&1"#;
    replays(host, "mkdir old; echo a > old/a", script);
}

fn a_changed_folder_lists_and_stats_as_it_would(host: &Host) {
    let script = python(
        "import os\n\
         before, folder = os.stat('d'), os.open('d', os.O_RDONLY)\n\
         os.unlink('d/7'); os.mkdir('d/new'); os.rename('d/8', 'd/new/8')\n\
         after = os.stat('d')\n\
         print(os.path.samestat(before, after), after.st_mtime_ns > before.st_mtime_ns)\n\
         print(os.path.samestat(after, os.fstat(folder)))\n\
         for _ in range(2): print(sorted(os.listdir(folder)))\n\
         for entry in os.scandir('d'): entry.is_dir() or os.unlink(entry)\n\
         print(os.listdir('d'))",
    );
    replays(host, "mkdir d; cd d; seq 1500 | xargs touch; touch -d 2001-01-01 .", &script);
}

fn an_open_file_shows_a_later_write(host: &Host) {
    differential(host, |play| {
        prepare(play, "echo one > a", "exec 3< a; echo two >> a; cat <&3");
        play.ahead(T);
        assert_eq!(play.hit_if(host.view == Some("fuse"), T).out(), "one\ntwo\n");
    });
}

fn a_process_follows_its_folder_through_a_rename(host: &Host) {
    let script = "cd a/b; mv ../../a ../../c; /bin/pwd; cat file; echo more >> file; ls";
    replays(host, "mkdir -p a/b; echo one > a/b/file", script);
}

fn mappings_locks_and_channels_work_in_the_workspace(host: &Host) {
    let script = python(
        "import fcntl, mmap, os, socket\n\
         reader, file = open('copy'), open('a', 'r+b')\n\
         fcntl.flock(reader, fcntl.LOCK_SH); fcntl.flock(file, fcntl.LOCK_EX)\n\
         try: fcntl.flock(open('a'), fcntl.LOCK_SH | fcntl.LOCK_NB)\n\
         except BlockingIOError: print('held')\n\
         with mmap.mmap(file.fileno(), 0) as mapped: mapped[:3] = b'new'\n\
         print(open('a').read())\n\
         os.mkfifo('fifo'); fifo = os.open('fifo', os.O_RDWR); os.write(fifo, b'x')\n\
         print(os.read(fifo, 1)); os.unlink('fifo')\n\
         gone = open('gone', 'w+'); os.unlink('gone'); os.fchmod(gone.fileno(), 0o600)\n\
         gone.truncate(5); print(os.fstat(gone.fileno())[6], os.fstat(gone.fileno()).st_nlink)\n\
         server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)\n\
         server.bind('s'); server.listen(); client.connect('s'); client.send(b'y')\n\
         print(server.getsockname(), server.accept()[0].recv(1)); os.unlink('s')",
    );
    replays(host, "echo old > a; cp a copy", &script);
}

fn a_lock_of_a_run_ahead_holds_up_nobody(host: &Host) {
    differential(host, |play| {
        prepare(play, "touch lock", "exec 3< lock; flock 3; $GATE");
        play.ahead_to_gate(T);
        play.sh("flock -n lock true");
        play.settle();
        play.hit(T);
    });
}

mod awkward {
    use super::{
        a_mount_below_temp, a_workspace_on_stacked_overlays, a_workspace_with_a_submount,
        state_on_an_overlay,
    };

    on_host!(overlay: a_mount_below_temp, a_workspace_with_a_submount, a_workspace_on_stacked_overlays, state_on_an_overlay);
    on_host!(shadow: a_workspace_with_a_submount, a_workspace_on_stacked_overlays, state_on_an_overlay);
}

mod in_memory {
    use super::emptying_an_empty_file_in_memory_moves_its_mtime;

    on_host!(fuse: emptying_an_empty_file_in_memory_moves_its_mtime);
}

mod reflinks {
    use super::copies_are_reflinks_where_the_file_system_has_them;

    on_host!(fuse: copies_are_reflinks_where_the_file_system_has_them);
    on_host!(shadow: copies_are_reflinks_where_the_file_system_has_them);
}

macro_rules! on_our_own_views {
    ($($case:ident),+ $(,)?) => {
        on_host!(fuse: $($case),+);
        on_host!(shadow: $($case),+);
        on_host!(shadow_user: $($case),+);
    };
}

on_our_own_views!(
    what_a_run_makes_knows_its_real_path,
    a_changed_folder_lists_and_stats_as_it_would,
    an_open_file_shows_a_later_write,
    a_process_follows_its_folder_through_a_rename,
    mappings_locks_and_channels_work_in_the_workspace,
    a_lock_of_a_run_ahead_holds_up_nobody,
);
