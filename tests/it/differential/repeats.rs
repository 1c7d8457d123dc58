//! The tracer's stub answers repeated calls inside a process. Nothing that a run does may show that.

use super::{T, never_replays, prepare, python, replays, voided_by};
use crate::support::{Host, differential};

/// `look` asks often enough for the last answers to be the stub's, and prints them.
const LOOK: &str = "import errno, os, subprocess
def ask(call):
    try: return call()
    except OSError as error: return errno.errorcode[error.errno]
def facts(found): return found.st_mode, found.st_nlink, found.st_size
def look(*names):
    for path in map(os.path.abspath, names):
        calls = [lambda: facts(os.stat(path)), lambda: facts(os.lstat(path)), lambda: os.readlink(path),
            lambda: os.access(path, os.R_OK), lambda: os.close(os.open(path, os.O_RDONLY))]
        print([[ask(call) for call in calls] for _ in range(3)])
";

/// A call that comes to the tracer makes its thread wait, which the kernel counts.
fn repeats_stay_in_the_process(host: &Host) {
    let script = "import resource
def waits(): return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
folder, before = os.getcwd(), waits()
# Ten of each, since one may lose its slot in the table to another.
for number in [*range(10)] * 100:
    there, absent = f'{folder}/d/{number}', f'{folder}/d/no{number}'
    os.stat(there), ask(lambda: os.readlink(there)), ask(lambda: os.stat(absent))
    ask(lambda: os.stat(f'{there}/x')), ask(lambda: os.open(absent, 0)), os.access(absent, os.R_OK)
    assert os.readlink(f'{folder}/d/link{number}') == str(number)
assert waits() - before < 500";
    replays(
        host,
        "mkdir d; cd d; for n in $(seq 0 9); do touch $n; ln -s $n link$n; done",
        &python(&format!("{LOOK}{script}")),
    );
}

fn so_do_opens_and_the_status_of_open_files(host: &Host) {
    let script = "import ctypes, resource
def waits(): return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(256)
written = [os.open(f'new{number}', os.O_RDWR | os.O_CREAT) for number in range(10)]
folder, before = os.getcwd(), waits()
for number in [*range(10)] * 100:
    file = os.open(f'{folder}/{number}', 0)
    assert os.access(f'{folder}/{number}', os.R_OK) and not libc.statx(file, b'', 0x1000, 0x7ff, buffer)
    os.close(file), os.fstat(written[number])
    assert os.listdir(f'{folder}/d/{number}') == ['a']
assert waits() - before < 500";
    replays(
        host,
        "for n in $(seq 0 9); do mkdir -p d/$n; touch $n d/$n/a; done",
        &python(&format!("{LOOK}{script}")),
    );
}

on_hosts!(opens [overlay_user, overlay] [] so_do_opens_and_the_status_of_open_files);

/// No call that the tracer sees comes between the looks.
fn the_status_of_an_open_file_follows_plain_writes(host: &Host) {
    let script = "for name in 'a', 'new':
    file = os.open(name, os.O_RDWR | os.O_CREAT); os.utime(file, (1000, 1000))
    for step in print, lambda: os.write(file, b'x'), lambda: os.write(file, b'xyz'), lambda: os.ftruncate(file, 1):
        step(); found = [os.fstat(file) for _ in range(3)]
        print([(facts(it), it.st_mtime == 1000, it.st_ino == os.stat(name).st_ino) for it in found])";
    replays(host, "echo 1 > a", &python(&format!("{LOOK}{script}")));
}

fn answers_follow_the_writes_of_any_process(host: &Host) {
    let script = "for change in ['echo 1 > d/new', 'echo more >> d/a', 'chmod 600 d/b', 'mkdir d/sub', 'rm d/c',
        'ln -s a d/c', 'ln -sfn e l', 'ln d/b d/second', 'mv d old', 'mv e d', 'rm -r d', 'ln -s old d']:
    look('l', 'd', 'd/a', 'd/b', 'd/c', 'd/new', 'd/sub/x', 'd/c/x', 'l/a', 'e/a', 'old/a')
    subprocess.run(change, shell=True, check=True)
look('l', 'd', 'd/a', 'l/a')";
    let setup = "mkdir d e; echo 1 | tee d/a d/b d/c; echo 12345 > e/a; ln -s d l";
    replays(host, setup, &python(&format!("{LOOK}{script}")));
}

fn a_links_target_is_cut_to_the_buffer(host: &Host) {
    let script = "import ctypes
libc, link = ctypes.CDLL(None), os.path.abspath('l').encode()
for room in [0, 1, 5, 6, 7, -1] * 3:
    one, other = (ctypes.create_string_buffer(b'........') for _ in range(2))
    print(libc.readlink(link, one, room), one.value, libc.readlinkat(7, link, other, room), other.value)";
    replays(host, "ln -s target l", &python(&format!("{LOOK}{script}")));
}

fn a_link_count_follows_the_other_name(host: &Host) {
    let script = "file = os.open('a', os.O_RDONLY)
for step in lambda: os.remove('b'), lambda: os.remove('c'), print:
    look('a'); print([os.fstat(file).st_nlink for _ in range(3)]); step()";
    replays(host, "echo 1 > a; ln a b; ln a c", &python(&format!("{LOOK}{script}")));
}

fn a_descriptor_shows_what_was_written(host: &Host) {
    let script = "import tempfile
open('new', 'w').close(); device = os.stat('new').st_dev
for _ in range(3):
    with tempfile.TemporaryFile(dir='.', buffering=0) as file:
        for mode in 0o600, 0o600, 0o640:
            os.fchmod(file.fileno(), mode); file.write(b'x'); found = os.fstat(file.fileno())
            print(facts(found), found.st_dev == device)
old = os.open('a', os.O_RDONLY); print([facts(os.fstat(old)) for _ in range(3)])
os.chmod('a', 0o600); print([facts(os.fstat(old)) for _ in range(3)])";
    replays(host, "echo 1 > a", &python(&format!("{LOOK}{script}")));
}

fn a_repeated_lock_still_keeps_others_out(host: &Host) {
    let script = "import fcntl
file, take = open('a', 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB
def lock(kind): return ask(lambda: fcntl.lockf(file, kind))
for kind in [take, fcntl.LOCK_UN, fcntl.LOCK_SH | fcntl.LOCK_NB] * 2:
    lock(kind)
    if not os.fork(): os._exit(lock(take) is None)
    print(os.wait()[1])";
    replays(host, "touch a", &python(&format!("{LOOK}{script}")));
}

fn a_lack_of_descriptors_comes_before_a_missing_path(host: &Host) {
    let script = "import resource
look('absent'); resource.setrlimit(resource.RLIMIT_NOFILE, (8, 8))
while isinstance(ask(lambda: os.dup(0)), int): look('absent')";
    replays(host, "", &python(&format!("{LOOK}{script}")));
}

fn a_process_finds_nothing_of_ours_in_itself(host: &Host) {
    let script = "look('a')
lines = [line.split(maxsplit=5) for line in open('/proc/self/maps')]
print(sorted({(it[1], it[5]) for it in lines if it[5:]}), sorted(os.listdir('/proc/self/fd')))";
    replays(host, "touch a", &python(&format!("{LOOK}{script}")));
}

fn a_signals_handler_can_unwind_the_stack(host: &Host) {
    let source = "#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>
static volatile int cleaned, opened;
static void clean(void *unused) { cleaned++; }
static void *spin(void *unused) {
    pthread_cleanup_push(clean, 0);
    for (;; opened++) open(\"/usr/share/absent\", O_RDONLY);
    pthread_cleanup_pop(0);
}
int main(void) {
    for (int round = 0; round < 200; round++) {
        pthread_t thread;
        opened = 0;
        pthread_create(&thread, 0, spin, 0);
        while (opened < 5) usleep(100);
        pthread_cancel(thread);
        pthread_join(thread, 0);
    }
    return cleaned != 200;
}";
    replays(host, &format!("echo '{source}' | cc -x c -fexceptions -pthread -o spin -"), "./spin");
}

/// The signals land all over the stub, and with relative paths, in the wait for the tracer.
fn a_signal_at_any_instruction_changes_no_answer(host: &Host) {
    let source = r#"#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
static volatile int has_come;
static void note(int unused) { has_come = 1; }
static int keeps_registers(char *path, struct stat *found) {
#ifdef __aarch64__
    register long x0 asm("x0") = SYS_newfstatat, x1 asm("x1") = AT_FDCWD, x2 asm("x2") = (long)path,
        x3 asm("x3") = (long)found, x4 asm("x4") = 0, x5 asm("x5") = 5, x6 asm("x6") = 6,
        x7 asm("x7") = 7, x16 asm("x16") = 16, x17 asm("x17") = 17;
    asm volatile("blr %[call]" : "+r"(x0), "+r"(x1), "+r"(x2), "+r"(x3), "+r"(x4), "+r"(x5), "+r"(x6),
        "+r"(x7), "+r"(x16), "+r"(x17) : [call] "r"(syscall) : "x8", "x30", "cc", "memory");
    return !x0 && x1 == (long)path && x2 == (long)found && !x3 && x4 == 5 && x5 == 6 && x6 == 7
        && x7 == 7 && x16 == 16 && x17 == 17;
#endif
    return 1;
}
int main(int count, char **paths) {
    int file = open(paths[1], O_RDONLY);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = note}, 0);
    for (int round = 0; round < 500; round++) {
        has_come = 0;
        ualarm(200 + round, 0);
        while (!has_come) {
            struct stat named = {0}, opened = {0};
            if (stat(paths[1], &named) || named.st_size != 2) return 1;
            if (fstat(file, &opened) || opened.st_ino != named.st_ino) return 2;
            if (open(paths[2], O_RDONLY) != -1 || errno != ENOENT) return 3;
            if (!keeps_registers(paths[1], &named)) return 4;
            if (open(paths[1], O_RDONLY) != file + 1 || close(file + 1)) return 5;
            DIR *folder = opendir(paths[3]);
            int entries = 0;
            while (readdir(folder)) entries++;
            if (entries != 3 || closedir(folder)) return 6;
        }
    }
}"#;
    let setup =
        format!("mkdir -p d/e; echo 1 | tee d/e/a > a; echo '{source}' | cc -x c -o storm -");
    replays(host, &setup, "./storm $PWD/a $PWD/absent $PWD/d/e && ./storm a absent d");
}

fn locking_all_memory_fits_the_usual_limit(host: &Host) {
    let source = "#include <sys/mman.h>\nint main(void) { return mlockall(MCL_CURRENT); }";
    replays(host, &format!("echo '{source}' | cc -x c -o lock -"), "./lock");
}

fn a_daemon_with_a_limit_on_files(host: &Host) {
    let wrapper = [&["prlimit".into(), "--fsize=4000000:".into()], &host.wrapper[..]].concat();
    replays(&Host { wrapper, ..host.clone() }, "touch a", &python(&format!("{LOOK}look('a')")));
}

/// Each of these is run a second time, without the stub.
fn what_would_show_the_stub_hits_all_the_same(host: &Host) {
    let refuse_readlink = format!(
        "steps = [(32, 0, 0, 0), (21, 0, 1, {}), (6, 0, 0, 0x50001), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
libc.prctl(38, 1, 0, 0, 0); print(libc.prctl(22, 2, struct.pack('HP', 4, ctypes.addressof(code))))",
        if cfg!(target_arch = "x86_64") { 89 } else { 78 }
    );
    for script in [
        "print(libc.access(ctypes.c_void_p(8), 0), ctypes.get_errno())",
        "print([it for it in open('/proc/self/smaps') if 'memfd' in it])",
        "import mmap, resource
used = sum(int(end, 16) - int(start, 16) for start, end in (it.split()[0].split('-') for it in open('/proc/self/maps')))
resource.setrlimit(resource.RLIMIT_AS, (used + (12 << 20),) * 2); print(len(mmap.mmap(-1, 8 << 20)))",
        &refuse_readlink,
    ] {
        let start = "import ctypes, struct\nlibc = ctypes.CDLL(None, use_errno=True); look('a')";
        replays(host, "touch a", &python(&format!("{LOOK}{start}\n{script}\nlook('a')")));
    }
}

fn an_open_folder_has_the_status_of_its_name(host: &Host) {
    let script = "import os
def look():
    for _ in range(3):
        try: folder = os.open('FOLDER', os.O_DIRECTORY | os.O_NONBLOCK)
        except OSError as error: return print(error.errno)
        status = os.fstat(folder)
    print(status == os.stat('FOLDER'), status.st_nlink, oct(status.st_mode), sorted(os.listdir(folder)))
look(); open('d/e/deep', 'w'); look(); os.mkdir('d/new'); look(); os.chmod('d', 0o700); look()
os.rename('d', 'old'); look(); os.rename('old/e', 'd'); look()";
    let script = script.replace("'FOLDER'", "os.path.abspath('d')");
    replays(host, "mkdir -p d/e", &python(&script));
}

fn a_listing_has_the_live_inodes_of_its_folder_and_the_one_above(host: &Host) {
    let script = "import ctypes, struct
libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(1 << 16)
def dots(path):
    folder = os.open(os.path.abspath(path), os.O_DIRECTORY)
    rest = b''
    while (length := libc.getdents64(folder, buffer, 1 << 16)) > 0: rest += buffer.raw[:length]
    while rest:
        inode, _, length = struct.unpack_from('QQH', rest)
        name, rest = rest[19:length].split(bytes(1))[0].decode(), rest[length:]
        if name in '..': yield name, inode == os.stat(f'{path}/{name}').st_ino
def show(): print([sorted(dots(path)) for path in ['.', 'd', 'd/e', 'd/e/f'] * 2])
show(); open('d/e/new', 'w'); show(); open('new', 'w'); show()";
    replays(host, "mkdir -p d/e/f", &python(&format!("{LOOK}{script}")));
}

fn a_walk_keeps_its_place_while_it_lists_many_folders(host: &Host) {
    let script = "def fill(folder): open(f'{folder.path}/a', 'w'); return os.listdir(folder)
open('new', 'w'); print(sum(len(fill(it)) for it in os.scandir() if it.name.isdigit()))";
    let setup = "seq 300 | xargs mkdir";
    replays(host, setup, &python(&format!("{LOOK}{script}")));
}

fn a_listing_with_wrong_arguments_fails_as_it_would(host: &Host) {
    let script = "import ctypes
libc, buffer = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(4096)
for _ in range(2):
    for path in '.', 'd', 'd/e':
        for flags, room, size in (0, buffer, 8), (0, ctypes.c_void_p(8), 4096), (os.O_PATH, buffer, 4096):
            print(libc.getdents64(os.open(path, flags), room, size), ctypes.get_errno())
        open(f'{path}/new', 'w')";
    replays(host, "mkdir -p d/e", &python(&format!("{LOOK}{script}")));
}

/// In a folder that the run has changed, two may be given the same entries, which is taint.
fn threads_that_share_a_listing_get_each_entry_once(host: &Host) {
    let script = "import ctypes, threading
libc, lengths, folder = ctypes.CDLL(None), [], os.open('d', os.O_DIRECTORY)
def take():
    buffer = ctypes.create_string_buffer(64)
    while (length := libc.getdents64(folder, buffer, 64)) > 0: lengths.append(length)
threads = [threading.Thread(target=take) for _ in range(4)]
[it.start() for it in threads]; [it.join() for it in threads]; print(sum(lengths))";
    let setup = "mkdir d; cd d; seq 1000 | xargs touch";
    replays(host, setup, &python(&format!("{LOOK}{script}")));
    differential(host, |play| {
        prepare(play, setup, &python(&format!("{LOOK}open('d/new', 'w')\n{script}")));
        play.ahead(T);
        assert_eq!(play.attempt(T).0.out(), format!("{}\n", 24 * 1003));
    });
}

/// Each first write comes while another process has the stub list that folder.
fn a_folder_that_the_run_changes_during_a_listing_keeps_the_stub(host: &Host) {
    let script = "import ctypes, resource, time
libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(1 << 16)
for name in os.listdir('d'):
    folder = os.open(f'd/{name}', os.O_DIRECTORY)
    if not os.fork(): time.sleep(0.005); os.mkdir(f'd/{name}/new'); os._exit(0)
    while not os.waitpid(-1, os.WNOHANG)[0]:
        for _ in range(20): os.lseek(folder, 0, 0); assert libc.getdents64(folder, buffer, 1 << 16) > 0
def waits(): return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
before = waits()
for number in [*range(10)] * 100: os.path.exists(f'/usr/share/absent{number}')
assert waits() - before < 500";
    let setup = "for n in $(seq 10); do mkdir -p d/$n; (cd d/$n; seq 300 | xargs touch); done";
    replays(host, setup, &python(&format!("{LOOK}{script}")));
}

fn calls_with_wrong_arguments_fail_as_they_would(host: &Host) {
    let script = "import ctypes
libc, buffer = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(256)
here = os.getcwd()
for path in f'{here}/a/', f'{here}/a/.', f'{here}/l/.', '/proc/self/cwd/a/.', '/proc/self/cwd/a/', '/proc/self/exe/.':
    print([[os.access(path, mode), ask(lambda: facts(os.stat(path)))] for mode in (os.W_OK, os.R_OK) * 2])
open('new', 'w').close()
for path in 'a/', 'new/':
    calls = os.mkdir, os.unlink, os.rmdir, os.utime, lambda it: os.chmod(it, 0o600), lambda it: os.open(it, os.O_CREAT)
    pairs = [lambda: os.rename(path, 'b'), lambda: os.rename('l', path), lambda: os.symlink('b', path), lambda: os.link(path, 'b')]
    print([ask(lambda: call(path)) for call in calls], [*map(ask, pairs)])
print(os.lstat('/proc/self/cwd/') == os.stat('.'), libc.statx(0, f'{here}/a'.encode(), 0x6000, 0, buffer))
for length in 4095, 4096, 4200, 4500:
    path = f'{here}/a'.rjust(length, '/')
    print(ask(lambda: facts(os.stat(path))), libc.access(path.encode(), 8), ctypes.get_errno())";
    replays(host, "touch a; ln -s /proc/self/cwd/a l", &python(&format!("{LOOK}{script}")));
}

/// Only our FUSE overlay shows it as removed.
fn the_status_of_a_live_folder_that_the_run_has_removed(host: &Host) {
    let script =
        "folder = os.open('d', os.O_DIRECTORY); os.rmdir('d'); print(os.fstat(folder).st_nlink)";
    never_replays(host, "mkdir d", &python(&format!("{LOOK}{script}")));
}

on_hosts!(removed [overlay_user, overlay, shadow] [] the_status_of_a_live_folder_that_the_run_has_removed);

/// A second walk through a path that the run has touched takes no new look at it.
fn a_touched_path_becomes_another_kind_of_file(host: &Host) {
    let script = "show() { cat a/b/f 2>&1; }
mkdir -p a/b; echo own > a/b/f; show; show
mv a gone; mkdir a; ln -s ../live a/b; show
rm a/b; echo > a/b; show; rm a/b; ln -s ../other a/b; show";
    let setup = "mkdir live other; echo 1 > live/f; echo 2 > other/f";
    for folder in ["live", "other"] {
        voided_by(host, setup, &format!("{script}; rm -r a gone"), &format!("echo 3 > {folder}/f"));
    }
}

on_every_traced_host!(
    an_open_folder_has_the_status_of_its_name,
    a_listing_has_the_live_inodes_of_its_folder_and_the_one_above,
    a_walk_keeps_its_place_while_it_lists_many_folders,
    a_listing_with_wrong_arguments_fails_as_it_would,
    threads_that_share_a_listing_get_each_entry_once,
    a_touched_path_becomes_another_kind_of_file,
    a_folder_that_the_run_changes_during_a_listing_keeps_the_stub,
    calls_with_wrong_arguments_fail_as_they_would,
    repeats_stay_in_the_process,
    the_status_of_an_open_file_follows_plain_writes,
    answers_follow_the_writes_of_any_process,
    a_links_target_is_cut_to_the_buffer,
    a_link_count_follows_the_other_name,
    a_descriptor_shows_what_was_written,
    a_repeated_lock_still_keeps_others_out,
    a_lack_of_descriptors_comes_before_a_missing_path,
    a_process_finds_nothing_of_ours_in_itself,
    a_signals_handler_can_unwind_the_stack,
    a_signal_at_any_instruction_changes_no_answer,
    a_daemon_with_a_limit_on_files,
    locking_all_memory_fits_the_usual_limit,
    what_would_show_the_stub_hits_all_the_same,
);
