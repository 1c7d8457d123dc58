//! What a run has seen decides whether it may be replayed, and nothing else does.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::{T, prepare, python, survives, voided_by};
use crate::support::{Host, Run, differential};

fn content(host: &Host) {
    voided_by(host, "echo one > a", "cat a", "echo two > a");
}

fn content_of_the_same_length_and_mtime(host: &Host) {
    let setup = "echo one > a; touch -d 2001-01-01 a";
    voided_by(host, setup, "cat a", "echo two > a; touch -d 2001-01-01 a");
}

fn content_deep_in_a_large_file(host: &Host) {
    let change = "printf x | dd of=a bs=1 seek=2000000 conv=notrunc; touch -d 2001-01-01 a";
    voided_by(host, "truncate -s 3M a; touch -d 2001-01-01 a", "cksum a", change);
}

fn content_changed_through_another_hard_link(host: &Host) {
    voided_by(host, "echo one > a; ln a ../outside/a", "cat a", "echo two > ../outside/a");
}

fn a_file_replaced_by_an_older_one(host: &Host) {
    voided_by(host, "echo one > a; echo two > b; touch -d 2001-01-01 a b", "cat a", "mv b a");
}

fn a_file_removed(host: &Host) {
    voided_by(host, "echo one > a", "cat a", "rm a");
}

fn a_file_that_was_absent(host: &Host) {
    voided_by(host, "", "cat deep/down/a", "mkdir -p deep/down; echo here > deep/down/a");
}

fn a_file_where_a_folder_was_needed(host: &Host) {
    voided_by(host, "touch d", "cat d/a", "rm d");
}

fn the_execute_bit(host: &Host) {
    voided_by(host, "echo 'echo ok' > check", "./check", "chmod +x check");
}

fn the_mode_of_a_folder(host: &Host) {
    voided_by(host, "mkdir d", "stat -c %a d", "chmod 700 d");
}

fn an_mtime(host: &Host) {
    let setup = "touch -d 2001-01-01 a; touch -d 2002-01-01 b";
    voided_by(host, setup, "[ a -nt b ] && echo rebuild", "touch a");
}

fn the_mtime_of_a_folder_that_make_depends_on(host: &Host) {
    let setup = r"mkdir d; touch -d 2020-01-01 d; touch -d 2021-01-01 out; printf 'out: d\n\t@echo rebuilt\n' > Makefile";
    voided_by(host, setup, "make -r", "touch d");
}

fn a_link_count(host: &Host) {
    voided_by(host, "touch a", "stat -c %h a", "ln a b");
}

fn an_extended_attribute(host: &Host) {
    let change = r#"python3 -S -c 'import os; os.setxattr("a", "user.mark", b"1")'"#;
    voided_by(host, "touch a", &python("import os; print(os.listxattr('a'))"), change);
}

fn a_new_empty_folder(host: &Host) {
    voided_by(host, "", "ls -d out", "mkdir out");
}

fn a_new_name_in_a_listing(host: &Host) {
    voided_by(host, "mkdir d; touch d/a", "echo d/*", "touch d/b");
}

fn a_new_name_in_a_listing_that_is_only_counted(host: &Host) {
    voided_by(host, "mkdir d; touch d/a", "ls -A | wc -l", "touch notes.txt");
}

fn a_new_type_in_a_listing(host: &Host) {
    let script = python("import os; print([entry.is_dir() for entry in os.scandir('d')])");
    voided_by(host, "mkdir d; touch d/a", &script, "rm d/a; mkdir d/a");
}

fn a_folder_that_is_no_longer_empty(host: &Host) {
    voided_by(host, "mkdir d", "rmdir d && mkdir d", "touch d/a");
}

fn a_folder_that_is_now_empty(host: &Host) {
    voided_by(host, "mkdir d; touch d/a", "rmdir d && mkdir d", "rm d/a");
}

fn a_parent_swapped_for_another(host: &Host) {
    let setup = "mkdir -p p/d q/d; echo one > p/d/a; echo two > q/d/a";
    voided_by(host, setup, "cat p/d/a", "mv p old; mv q p");
}

fn a_parent_swapped_for_a_link(host: &Host) {
    voided_by(host, "mkdir -p p/d", "cd p/d && pwd -P", "mv p q; ln -s q p");
}

fn a_folder_link_retargeted(host: &Host) {
    let setup = "mkdir v1 v2; echo one > v1/c; echo two > v2/c; ln -s v1 cur";
    voided_by(host, setup, "cat cur/c", "ln -sfn v2 cur");
}

fn the_middle_of_a_chain_of_links(host: &Host) {
    let setup = "echo one > a; echo two > b; ln -s ../ws/a ../outside/m; ln -s ../outside/m l";
    voided_by(host, setup, "cat l", "ln -sf ../ws/b ../outside/m");
}

fn the_text_of_a_link(host: &Host) {
    voided_by(host, "touch a; ln -s a l", "readlink l", "ln -sf ./a l");
    voided_by(host, "mkdir d e", "realpath d", "rmdir d; ln -s e d");
}

fn an_absolute_link_into_the_workspace(host: &Host) {
    voided_by(host, r#"echo one > a; ln -s "$PWD/a" l"#, "cat l", "echo two > a");
}

fn the_outside_target_of_a_link(host: &Host) {
    let setup = "echo one > ../outside/a; ln -s ../outside/a l";
    voided_by(host, setup, "cat l", "echo two > ../outside/a");
}

fn a_dangling_link_that_gains_a_target(host: &Host) {
    voided_by(host, "ln -s a l", "cat l", "echo here > a");
}

fn a_loop_of_links(host: &Host) {
    voided_by(host, "ln -s m l; ln -s l m", "cat l", "rm m; echo here > m");
}

fn dot_dot_after_a_link(host: &Host) {
    let setup = "mkdir -p d/e; ln -s d/e l; echo one > d/a; echo decoy > a";
    voided_by(host, setup, "cat l/../a", "echo two > d/a");
}

fn a_live_file_behind_a_link_that_the_run_made(host: &Host) {
    voided_by(host, "echo one > a", "ln -s a l; cat l; rm l", "echo two > a");
}

fn a_file_read_after_the_run_moved_it(host: &Host) {
    voided_by(host, "echo one > a", "mv a b; cat b; mv b a", "echo two > a");
}

fn a_file_read_through_proc_self(host: &Host) {
    voided_by(host, "echo one > a", "cat /proc/self/cwd/a", "echo two > a");
    voided_by(host, "echo one > a", r#"cat "/proc/self/root$PWD/a""#, "echo two > a");
}

fn a_file_read_through_a_folder_descriptor(host: &Host) {
    let setup = "mkdir d; echo one > d/a";
    voided_by(host, setup, "exec 3< d; cat /dev/fd/3/a", "echo two > d/a");
    let script = python(
        "import os; d = os.open('d', os.O_PATH); os.chdir('/'); print(os.read(os.open('a', 0, dir_fd=d), 9))",
    );
    voided_by(host, setup, &script, "echo two > d/a");
}

fn nothing_lies_below_a_descriptor_on_a_link(host: &Host) {
    let script = "import os
try: print(os.stat('a', dir_fd=os.open('link', os.O_PATH | os.O_NOFOLLOW)).st_size)
except OSError as error: print(error)";
    super::replays(host, "mkdir d; echo one > d/a; ln -s d link", &python(script));
}

fn a_file_read_by_a_thread(host: &Host) {
    let script = python(
        "import threading; threading.Thread(target=lambda: print(open('a').read())).start()",
    );
    voided_by(host, "echo one > a", &script, "echo two > a");
}

fn a_file_read_with_raw_system_calls(host: &Host) {
    let setup = r#"echo one > a; cc -static -x c -o reader - <<'END'
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(void) {
    char text[4];
    struct open_how how = {0};
    long file = syscall(SYS_openat2, AT_FDCWD, "a", &how, sizeof how);
    return write(1, text, read(file, text, 4)) != 4;
}
END"#;
    voided_by(host, setup, "./reader", "echo two > a");
}

fn a_name_that_is_not_utf8(host: &Host) {
    let name = r#""$(printf 'caf\351\n\033x')""#;
    voided_by(host, &format!("echo one > {name}"), "cat caf*", &format!("echo two > {name}"));
}

fn a_file_that_git_ignores(host: &Host) {
    let setup = "git init -q; echo .env > .gitignore; echo A=1 > .env";
    voided_by(host, setup, "cat .env", "echo A=2 > .env");
}

fn a_file_in_a_folder_that_watchers_skip(host: &Host) {
    let setup = "mkdir -p node_modules/m target; echo 1 | tee node_modules/m/a target/a";
    voided_by(host, setup, "cat node_modules/m/a target/a", "echo 2 > node_modules/m/a");
}

fn a_file_in_home(host: &Host) {
    voided_by(host, "", "cat ~/.toolrc", "echo strict > ~/.toolrc");
}

fn a_file_in_temp(host: &Host) {
    voided_by(host, r#"echo one > "$TMPDIR/a""#, r#"cat "$TMPDIR/a""#, r#"echo two > "$TMPDIR/a""#);
}

fn a_module_outside_the_workspace(host: &Host) {
    let script = "PYTHONPATH=../outside python3 -BS -c 'import library; assert library.N == 1'";
    voided_by(
        host,
        "echo N = 1 > ../outside/library.py",
        script,
        "echo N = 22 > ../outside/library.py",
    );
}

fn a_program_that_comes_earlier_on_the_path(host: &Host) {
    let change =
        "printf '#!/bin/sh\necho shadowed\n' > ../outside/uname; chmod +x ../outside/uname";
    voided_by(host, "", "PATH=$PWD/../outside:$PATH uname", change);
}

fn the_interpreter_of_a_script(host: &Host) {
    let setup = r##"cp /bin/cat ../outside/i; echo "#!$PWD/../outside/i" > s; chmod +x s"##;
    voided_by(host, setup, "./s", "cp /bin/echo ../outside/i");
}

fn the_loader_of_a_program(host: &Host) {
    let setup = r#"cp "$(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*' | tail -1)" ../outside/ld
        echo 'int main(void) { return 0; }' | cc -x c -o p - -Wl,--dynamic-linker="$PWD/../outside/ld""#;
    voided_by(host, setup, "./p", "rm ../outside/ld");
}

/// Only the first store to a shared mapping moves the ctime, and none is an event.
fn stores_through_a_shared_mapping(host: &Host) {
    let writer = "import mmap, sys\nfile = open('a', 'r+b'); mapped = mmap.mmap(file.fileno(), 0)\n\
        for line in sys.stdin.buffer: mapped[:4] = line; print(flush=True)";
    differential(host, |play| {
        prepare(play, "echo one > a", "cat a");
        let mut command = play.command("python3");
        let mut writer =
            command.args(["-S", "-c", writer]).stdin(Stdio::piped()).stdout(Stdio::piped()).start();
        let mut stored = BufReader::new(writer.0.stdout.take().unwrap()).lines();
        for word in ["two\n", "six\n", "ten\n"] {
            play.ahead(T);
            writer.0.stdin.as_ref().unwrap().write_all(word.as_bytes()).unwrap();
            stored.next();
            assert_eq!(play.miss(T).out(), word);
        }
        // The view has its copy from before the store.
        prepare(play, "", "chmod 600 a; $GATE; cat a");
        play.ahead_to_gate(T);
        writer.0.stdin.as_ref().unwrap().write_all(b"end\n").unwrap();
        stored.next();
        play.settle();
        assert_eq!(play.attempt(T).0.out(), "end\n");
    });
}

fn not_an_unread_file(host: &Host) {
    survives(host, "echo one > a; echo docs > README", "cat a", "echo more >> README");
}

fn not_a_new_neighbour(host: &Host) {
    let script = r#"cat d/a; test -d ~ -a -d "$TMPDIR""#;
    survives(host, "mkdir d; echo one > d/a", script, r#"touch d/b new ~/new "$TMPDIR/new""#);
}

fn not_the_content_of_a_file_that_was_only_listed(host: &Host) {
    survives(host, "mkdir d; echo one > d/a", "echo d/*", "echo two > d/a");
}

fn a_file_in_shared_memory(host: &Host) {
    differential(host, |play| {
        let path = std::path::Path::new("/dev/shm").join(play.root().file_name().unwrap());
        prepare(play, "", &format!("cat {}", path.display()));
        play.ahead(T);
        let shared = tempfile::TempPath::try_from_path(path).unwrap();
        play.write(&shared, "shared");
        assert_eq!(play.miss(T).out(), "shared");
        play.ahead(T);
        assert_eq!(play.miss(T).out(), "shared");
    });
}

fn a_file_in_the_shared_temp_folder(host: &Host) {
    differential(host, |play| {
        let path = std::path::Path::new("/tmp").join(play.root().file_name().unwrap());
        let shared = tempfile::TempPath::try_from_path(path).unwrap();
        prepare(play, "", &format!("cat {0}; echo more >> {0}", shared.display()));
        play.write(&shared, "one\n");
        play.ahead(T);
        assert_eq!(play.hit(T).out(), "one\n");
        play.ahead(T);
        play.write(&shared, "two\n");
        assert_eq!(play.miss(T).out(), "two\n");
        assert_eq!(play.read(&shared), "two\nmore\n");
    });
}

on_every_host!(
    content,
    content_of_the_same_length_and_mtime,
    content_deep_in_a_large_file,
    content_changed_through_another_hard_link,
    a_file_replaced_by_an_older_one,
    a_file_removed,
    a_file_that_was_absent,
    a_file_where_a_folder_was_needed,
    the_execute_bit,
    the_mode_of_a_folder,
    an_mtime,
    the_mtime_of_a_folder_that_make_depends_on,
    a_link_count,
    an_extended_attribute,
    a_new_empty_folder,
    a_new_name_in_a_listing,
    a_new_name_in_a_listing_that_is_only_counted,
    a_new_type_in_a_listing,
    a_folder_that_is_no_longer_empty,
    a_folder_that_is_now_empty,
    a_parent_swapped_for_another,
    a_parent_swapped_for_a_link,
    a_folder_link_retargeted,
    the_middle_of_a_chain_of_links,
    the_text_of_a_link,
    an_absolute_link_into_the_workspace,
    the_outside_target_of_a_link,
    a_dangling_link_that_gains_a_target,
    a_loop_of_links,
    dot_dot_after_a_link,
    a_live_file_behind_a_link_that_the_run_made,
    a_file_read_after_the_run_moved_it,
    a_file_read_through_proc_self,
    a_file_read_through_a_folder_descriptor,
    nothing_lies_below_a_descriptor_on_a_link,
    a_file_read_by_a_thread,
    a_file_read_with_raw_system_calls,
    a_name_that_is_not_utf8,
    a_file_that_git_ignores,
    a_file_in_a_folder_that_watchers_skip,
    a_file_in_home,
    a_file_in_temp,
    a_module_outside_the_workspace,
    a_program_that_comes_earlier_on_the_path,
    the_interpreter_of_a_script,
    the_loader_of_a_program,
    stores_through_a_shared_mapping,
    not_an_unread_file,
    not_a_new_neighbour,
    not_the_content_of_a_file_that_was_only_listed,
    a_file_in_shared_memory,
    a_file_in_the_shared_temp_folder,
);
