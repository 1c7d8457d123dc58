//! What a run learns besides the content of files.

use std::fs::File;

use super::{T, never_replays, prepare, python, replays, replays_if};
use crate::support::{Host, differential};

fn a_mapping_shows_a_later_write(host: &Host) {
    let script = "import mmap
with open('a') as file: mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
with open('a', 'r+') as file: file.write('new')
print(mapped[:3])";
    replays_if(host.view == Some("fuse"), host, "echo old > a", &python(script));
}

fn an_open_file_that_is_replaced_has_no_link_left(host: &Host) {
    let script = "import os
file = open('a'); open('new', 'w').close(); os.replace('new', 'a')
print(os.fstat(file.fileno()).st_nlink)";
    replays(host, "echo old > a", &python(script));
}

fn a_removed_file_is_opened_again(host: &Host) {
    never_replays(host, "echo old > a", "exec 3< a; rm a; echo new >> /proc/self/fd/3");
}

fn a_file_that_ends_in_a_hole_grows(host: &Host) {
    replays(host, "echo one > a; truncate -s +200K a", "truncate -s +200K a");
}

fn a_changed_folder_keeps_its_blocks(host: &Host) {
    replays(host, "mkdir d; cd d; seq 600 | xargs touch", "touch d/new; stat -c %b d");
}

fn mtimes_stay_apart_in_a_double(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "touch out; sleep .05; touch source");
        play.ahead(T);
        play.hit(T);
        let compare = "from os.path import getmtime as t; print(t('source') > t('out'))";
        assert_eq!(play.real(&format!("python3 -BSc \"{compare}\"")).out(), "True\n");
    });
}

fn a_report_names_a_file_in_scratch(host: &Host) {
    differential(host, |play| {
        let script =
            r#"d="$TMPDIR/pytest-of-tester"; mkdir "$d"; echo kept > "$d/a"; echo "$d/a" > report"#;
        prepare(play, "", script);
        play.ahead(T);
        play.hit(T);
        assert_eq!(play.sh("cat $(cat report)"), "kept\n");
    });
}

fn going_back_to_the_last_folder(host: &Host) {
    differential(host, |play| {
        prepare(play, "mkdir a b", "cd - > /dev/null; touch here");
        let from = |folder| format!("OLDPWD=$PWD/{folder} @ ./t.sh");
        play.ahead(&from("a"));
        play.miss(&from("b"));
        play.ahead(&from("a"));
        play.hit(&from("a"));
    });
}

fn what_the_caller_passes_on_unasked(host: &Host) {
    let script = "import os, resource, signal
print(os.uname().machine, signal.pthread_sigmask(0, []), resource.getrlimit(resource.RLIMIT_MEMLOCK))";
    differential(host, |play| {
        prepare(play, "", &python(script));
        for call in [
            "exec setarch linux32 sh -c '@ ./t.sh'",
            "exec env --block-signal=USR1 bash -c '@ ./t.sh'",
            "ulimit -l 32; @ ./t.sh",
        ] {
            play.ahead(call);
            let confined = play.hit(call);
            play.ahead(call);
            assert_ne!(play.miss(T), confined);
        }
    });
}

fn an_empty_pipe_is_no_device(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "stat -Lc %F /dev/stdin");
        let piped = ": | sh -c 'cat; @ ./t.sh'";
        play.ahead(piped);
        assert_eq!(play.hit(piped).out(), "fifo\n");
        play.ahead(piped);
        play.miss(T);
    });
}

fn the_order_of_the_variables(host: &Host) {
    replays(host, "", &python("import os; print(*os.environ)"));
}

fn an_acl_names_another_user(host: &Host) {
    replays(host, "touch a; setfacl -m u:1234:r a", "getfacl -n a");
}

fn groups_owners_and_the_tracer(host: &Host) {
    let script =
        "id; stat -c '%u %g' / /etc/passwd; grep -e TracerPid -e Seccomp: /proc/self/status";
    // A container's own filter is the daemon's alone in these tests.
    let script = if host.private_network { script } else { &script.replace("-e Seccomp:", "") };
    replays(host, "", script);
}

fn a_process_has_the_name_that_it_was_started_by(host: &Host) {
    let script = "cat /proc/$$/comm; cp /bin/cat copy; ln -s copy link; ./link /proc/self/comm";
    replays(host, "", script);
}

fn the_groups_of_a_sockets_peer(host: &Host) {
    let script =
        "import socket; print(socket.socketpair()[0].getsockopt(socket.SOL_SOCKET, 59, 64))";
    replays(host, "", &python(script));
}

fn a_signal_ends_the_wait_for_a_lock(host: &Host) {
    let script = "import fcntl, os, signal, sys
file = open('new', 'w'); fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
if not os.fork():
    signal.signal(signal.SIGALRM, lambda *_: sys.exit('gave up')); signal.setitimer(0, 0.2)
    fcntl.lockf(file, fcntl.LOCK_EX)
os.wait()";
    replays(host, "", &python(script));
}

fn what_is_missing_fails_as_it_would(host: &Host) {
    let script = "import os
for path in ['no', 'no/a', 'a/no', 'l', 'l/', 'n' * 300, 'no/../a', '', 'shut/.', 'shut/../no'] * 2:
    for call in os.stat, os.lstat, os.readlink, os.chdir, open, lambda it: os.open(it, os.O_WRONLY):
        try: call(path)
        except OSError as error: print(path, error)
open('no', 'w'); print(os.stat('no').st_size, os.path.exists('l'))";
    replays(host, "touch a; ln -s no l; mkdir -m 444 shut", &python(script));
}

fn the_shared_memory_of_another_process(host: &Host) {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    never_replays(host, "", &format!("test -e {}/late; echo $?", folder.path().display()));
}

fn a_process_asks_about_the_lock_of_another(host: &Host) {
    let script = "import fcntl, os, struct
file = open('a'); fcntl.lockf(file, fcntl.LOCK_SH)
if not os.fork(): print(fcntl.fcntl(file, fcntl.F_GETLK, struct.pack('h30x', fcntl.F_WRLCK))[0])
else: os.wait()";
    replays_if(host.private_network, host, "touch a", &python(script));
}

fn the_cpus_of_the_caller(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "nproc");
        let call = "exec taskset 1 sh -c '@ ./t.sh'";
        play.ahead(call);
        assert_eq!(play.hit(call).out(), "1\n");
    });
}

fn the_network_interfaces(host: &Host) {
    replays(host, "", &python("import socket; print(socket.if_nameindex())"));
}

fn output_by_its_path(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "echo one >&2; echo two > /dev/stderr");
        let piped = "@ ./t.sh 2>&1 | cat";
        play.ahead(piped);
        play.hit(piped);
        play.ahead(piped);
        play.miss("@ ./t.sh > ../outside/log 2>&1");
    });
}

/// Longer than the interpreter's path, or shorter than a shadow's.
fn a_program_finds_its_name_as_it_was_called(host: &Host) {
    let source = "import ctypes; libc = ctypes.CDLL(None); libc.getauxval.restype = ctypes.c_char_p
print(len(libc.getauxval(31)))";
    let long = format!("{}show", "./".repeat(200));
    let setup = format!("echo '#!/usr/bin/python3 -BS\n{source}' > show; chmod +x show");
    replays(host, &setup, &format!("./show; {long}"));
}

fn the_owners_in_dev(host: &Host) {
    replays(host, "", "stat -c '%u %g' /dev /dev/shm /dev/pts /dev/null");
}

fn new_names_are_listed_where_the_file_system_puts_them(host: &Host) {
    // Too many for one call, and with a file that is a copy in the view.
    let script = "import os
for name in range(40): open(f'd/new{name}', 'w').close()
open('d/7', 'a').write('more'); os.remove('d/8')
names = os.listdir('d')
print(names if os.popen('stat -fc %T .').read() == 'ext2/ext3\\n' else sorted(names))
print(all(it.inode() == it.stat().st_ino for it in os.scandir('d') if it.name.isdigit()))";
    replays(host, "mkdir d; cd d; seq 1500 | xargs touch", &python(script));
}

fn a_renamed_folder_lists_the_inodes_of_its_files(host: &Host) {
    let script = "import os; os.rename('d', 'e')
print([it.inode() == it.stat().st_ino for it in os.scandir('e')])";
    replays(host, "mkdir d; touch d/a", &python(script));
}

fn a_caller_that_may_make_only_unix_sockets(host: &Host) {
    // Refuses `socket` unless its family is 1, and then executes its arguments.
    let confine = format!(
        "import ctypes, os, struct, sys
steps = [(32, 0, 0, 0), (21, 0, 3, {}), (32, 0, 0, 16), (21, 1, 0, 1), (6, 0, 0, 0x50001), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
program = ctypes.create_string_buffer(struct.pack('HP', len(steps), ctypes.addressof(code)))
for arguments in (38, 1, 0, 0, 0), (22, 2, ctypes.addressof(program), 0, 0):
    assert ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, arguments)) == 0
os.execvp(sys.argv[1], sys.argv[1:])",
        nix::libc::SYS_socket
    );
    let script = "import socket
for attempt in socket.socket, socket.if_nameindex:
    try: attempt()
    except OSError as error: print(error.errno)";
    differential(host, |play| {
        play.write("confine", python(&confine));
        let confined = "./confine sh -c '@ ./t.sh'";
        prepare(play, "", &python(script));
        play.ahead(confined);
        assert_eq!(play.hit(confined).out(), "1\n1\n");
        play.ahead(confined);
        assert_eq!(play.miss(T).out(), "");
    });
}

fn limits_of_the_machine(host: &Host) {
    replays(host, "", "cat /proc/sys/kernel/pid_max /proc/sys/user/max_user_namespaces");
}

fn the_command_is_no_orphan(host: &Host) {
    replays(host, "", "[ $PPID != 1 ] && sh -c '[ $PPID = $0 ]' $$");
}

fn a_stopped_child_is_looked_at(host: &Host) {
    let script = "import os, signal, time
child = os.fork() or time.sleep(60)
os.kill(child, signal.SIGSTOP); os.waitpid(child, os.WUNTRACED)
print(open(f'/proc/{child}/stat').read().split()[2]); os.kill(child, signal.SIGKILL); os.wait()";
    never_replays(host, "", &python(script));
}

fn space_is_reserved_in_a_live_file(host: &Host) {
    never_replays(host, "touch a", "fallocate -n -l 1M a");
    replays(host, "echo old > a", "fallocate -l 8K a; yes | head -c 8K 1<> a");
}

fn a_program_is_open_for_writing(host: &Host) {
    differential(host, |play| {
        prepare(play, "cp /bin/true tool", "./tool 2> /dev/null; echo $?");
        play.ahead(T);
        let _writer = File::options().append(true).open(play.path("tool")).unwrap();
        assert_eq!(play.miss(T).out(), "126\n");
    });
}

fn a_reader_gets_the_last_line_of_a_removed_log(host: &Host) {
    differential(host, |play| {
        prepare(play, "touch log", "echo last >> log; rm log");
        play.ahead(T);
        let reader = File::open(play.path("log")).unwrap();
        play.miss(T);
        assert_eq!(std::io::read_to_string(reader).unwrap(), "last\n");
        play.sh("touch log");
        play.ahead(T);
        play.hit(T);
    });
}

fn attributes_through_an_older_descriptor(host: &Host) {
    let script = "import os
file = open('a'); os.setxattr('a', 'user.mark', b'1'); print(os.listxattr(file.fileno()))";
    replays_if(host.private_network, host, "touch a", &python(script));
}

on_every_host!(
    a_process_has_the_name_that_it_was_started_by,
    the_groups_of_a_sockets_peer,
    a_signal_ends_the_wait_for_a_lock,
    what_is_missing_fails_as_it_would,
    the_shared_memory_of_another_process,
    a_process_asks_about_the_lock_of_another,
    new_names_are_listed_where_the_file_system_puts_them,
    a_renamed_folder_lists_the_inodes_of_its_files,
    a_caller_that_may_make_only_unix_sockets,
    limits_of_the_machine,
    the_command_is_no_orphan,
    a_stopped_child_is_looked_at,
    space_is_reserved_in_a_live_file,
    a_program_is_open_for_writing,
    a_reader_gets_the_last_line_of_a_removed_log,
    attributes_through_an_older_descriptor,
    a_mapping_shows_a_later_write,
    an_open_file_that_is_replaced_has_no_link_left,
    a_removed_file_is_opened_again,
    a_file_that_ends_in_a_hole_grows,
    a_changed_folder_keeps_its_blocks,
    mtimes_stay_apart_in_a_double,
    a_report_names_a_file_in_scratch,
    going_back_to_the_last_folder,
    what_the_caller_passes_on_unasked,
    an_empty_pipe_is_no_device,
    the_order_of_the_variables,
    an_acl_names_another_user,
    groups_owners_and_the_tracer,
    the_cpus_of_the_caller,
    the_network_interfaces,
    output_by_its_path,
    a_program_finds_its_name_as_it_was_called,
    the_owners_in_dev,
);
