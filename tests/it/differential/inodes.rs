//! A replay does to each inode what a real run does, and a run is shown each as a real run is.

use super::{T, never_replays, prepare, python, replays, survives, voided_by};
use crate::support::{Gate, Host, Run, differential};

fn a_log_that_a_server_holds_gets_its_later_lines(host: &Host) {
    let scripts = [
        (": > log", "echo run >> log"),
        ("echo old > log", "echo run > log"),
        (": > log", "mv log old"),
    ];
    for (setup, script) in scripts {
        differential(host, |play| {
            prepare(play, setup, script);
            play.ahead(T);
            let gate = Gate::new();
            let script = format!("exec >> log; {} || echo server", gate.command());
            let mut server = play.command("sh").args(["-c", &script]).start();
            gate.wait_reached();
            play.hit(T);
            gate.open();
            server.wait();
            play.checkpoint();
        });
    }
}

fn holes_stay_holes(host: &Host) {
    let script = "echo 1 >> image; truncate -s 900K small; printf x | dd of=image bs=1 seek=9000 conv=notrunc status=none
        cp --sparse=always image copy";
    replays(host, "echo header | tee image small; truncate -s 2M image", script);
}

fn zeroes_that_are_written_fill_a_hole(host: &Host) {
    let script = "dd if=/dev/zero of=image bs=4096 seek=4 count=2 conv=notrunc status=none";
    replays(host, "echo header > image; truncate -s 2M image", script);
}

/// As Gradle's caches are. Its own server keeps the run from falling back to a shadow.
fn a_sparse_file_is_written_beside_a_server(host: &Host) {
    let script = "import os, socket; socket.create_server(('127.0.0.1', 0))
for name, data in ('a', b'x'), ('b', b''):
    file = os.open(name, os.O_RDWR); os.pwrite(file, data, 20000); found = os.fstat(file)
    print(os.lseek(file, 0, os.SEEK_HOLE), found.st_blocks, found.st_mtime == 1000)";
    let setup = "echo header | tee a b; truncate -s 3M a b; echo end >> a; touch -d @1000 a b";
    super::replays_if(host.private_network, host, setup, &python(script));
}

fn a_moved_file_is_searched_for_holes(host: &Host) {
    let script =
        "import os; os.rename('a', 'b'); print(os.lseek(os.open('b', 0), 0, os.SEEK_HOLE))";
    replays(host, "echo header > a; truncate -s 2M a", &python(script));
}

fn reserved_space_is_given_back(host: &Host) {
    never_replays(host, "fallocate -l 1M a", "fallocate --punch-hole -l 1M a");
}

fn a_link_that_ends_in_a_slash_asks_for_a_folder(host: &Host) {
    let script = "for link in to_file to_folder; do stat -L -c %F $link; cat $link; done; touch to_file; true";
    replays(host, "touch f; mkdir d; ln -s f/ to_file; ln -s d/ to_folder", script);
}

/// Only the shadow does not keep a file's inode through both.
fn a_file_is_changed_and_removed_while_open(host: &Host) {
    let script = "import os; file = os.open('a', os.O_RDONLY); inode = os.fstat(file).st_ino
os.chmod('a', 0o600); os.remove('a'); print(os.fstat(file).st_ino == inode, os.fstat(file).st_mode)";
    super::replays_if(host.private_network, host, "touch a", &python(script));
}

fn a_changed_file_shows_its_holes(host: &Host) {
    let script = "printf x | dd of=a bs=1 seek=9000 conv=notrunc status=none; mv b c
        touch c; chmod 4555 c; mv d e; stat -c '%b %a' a c e/f";
    let setup = "mkdir d; echo header | tee a b d/f; truncate -s 3000001 a b d/f; echo end >> a";
    replays(host, setup, script);
}

fn a_folders_mtime_is_put_back(host: &Host) {
    replays(host, "mkdir d; touch d/a; touch -d @1000 d", "rm d/a; touch -d @1000 d");
}

fn a_moved_folder_keeps_its_attributes(host: &Host) {
    replays(
        host,
        "mkdir -p d/e; touch d/e/a; setfattr -n user.a -v 1 d d/e; setfacl -d -m o::- d",
        "mv d new; touch new/b",
    );
}

fn a_folders_attributes_and_default_acl_are_inputs(host: &Host) {
    voided_by(host, "mkdir d; touch d/.keep", "getfattr -d d", "setfattr -n user.a -v 1 d");
    voided_by(
        host,
        "mkdir d",
        "touch d/f; stat -c %a d/f; rm d/f",
        "setfacl -d -m u::rwx,g::-,o::- d",
    );
}

fn a_folders_mtime_counts_whoever_asks(host: &Host) {
    let setup = "mkdir src; touch -d 2001-01-01 src; touch -d 2002-01-01 built";
    for script in ["[ src -nt built ] && echo newer; true", "find src -maxdepth 0 -newer built"] {
        voided_by(host, setup, script, "touch src/b");
    }
    survives(host, "mkdir src; echo one > src/a", "cat src/a", "touch src/b unread");
}

fn a_copy_shows_the_identity_of_its_original(host: &Host) {
    let script = python(
        "import os
def facts(s): return s.st_dev, s.st_ino, s.st_uid
a, inner, folder = (os.stat(name) for name in ('a', 'd/c', 'd'))
os.link('a', 'b'); os.rename('d', 'e'); os.mkdir('e/sub')
with open('b', 'a') as file: assert facts(a) == facts(os.stat('b')) == facts(os.fstat(file.fileno()))
assert inner.st_ctime_ns == os.stat('e/c').st_ctime_ns
assert facts(folder) == facts(os.stat('e')) and not os.path.ismount('.')
print(os.stat('a').st_nlink, os.stat('e').st_nlink, a.st_dev, os.stat('e/sub').st_dev, os.statvfs('.').f_fsid)",
    );
    replays(host, "mkdir d; echo one | tee a d/c", &script);
}

fn git_clones_a_local_repository(host: &Host) {
    let script = r#"d=$(mktemp -d); git clone -q . "$d/c" && echo cloned; rm -rf "$d""#;
    differential(host, |play| {
        play.vary_contents(r"/index$");
        prepare(play, "git init -q; echo one > a; git add a; git commit -qm first", script);
        play.ahead(T);
        assert_eq!(play.hit(T).out(), "cloned\n");
    });
}

fn a_file_that_is_moved_into_scratch_is_there(host: &Host) {
    let folder = r#"d="$TMPDIR/pytest-of-tester/pytest-0"; mkdir -p "$d""#;
    replays(host, "echo precious > a", &format!(r#"{folder}; mv a "$d""#));
    replays(host, "", &format!(r#"{folder}; echo log > "$d/log"; ln -s "$d/log" latest"#));
}

fn a_path_near_the_kernels_limit_is_a_miss(host: &Host) {
    let script = "import os, shutil\np = os.getcwd()\nwhile len(p) < 3850: p += '/' + 'd' * 200
os.makedirs(p); open(p + '/' + 'f' * (4089 - len(p)), 'w').close(); shutil.rmtree('d' * 200)";
    never_replays(host, "", &python(script));
}

fn a_command_never_runs_on_top_of_its_own_effects(host: &Host) {
    differential(host, |play| {
        prepare(
            play,
            "mkdir out; touch out/a; echo 1 > number",
            "echo $(($(cat number) + 1)) > number; rm -r out",
        );
        play.ahead("@ ./t.sh 2>&1");
        play.miss("@ ./t.sh > out/log 2>&1");
        assert_eq!(play.read("number"), "2\n");
    });
}

in_every_view!(
    a_log_that_a_server_holds_gets_its_later_lines,
    holes_stay_holes,
    a_sparse_file_is_written_beside_a_server,
    a_moved_file_is_searched_for_holes,
    reserved_space_is_given_back,
    a_link_that_ends_in_a_slash_asks_for_a_folder,
    a_file_is_changed_and_removed_while_open,
    zeroes_that_are_written_fill_a_hole,
    a_folders_mtime_is_put_back,
    a_changed_file_shows_its_holes,
    a_moved_folder_keeps_its_attributes,
    a_folders_attributes_and_default_acl_are_inputs,
    a_folders_mtime_counts_whoever_asks,
    a_copy_shows_the_identity_of_its_original,
    git_clones_a_local_repository,
    a_file_that_is_moved_into_scratch_is_there,
    a_path_near_the_kernels_limit_is_a_miss,
    a_command_never_runs_on_top_of_its_own_effects,
);
