"""Runs a command with no more than a default Docker container allows.

    container.py [--without CALL,...] -- COMMAND...

The command gets Docker's capabilities at most, and a seccomp filter that refuses namespaces,
mounts and the other calls that Docker's default profile leaves out. The calls named by --without
fail as on a kernel that lacks them.
"""

import ctypes
import errno
import os
import platform
import signal
import struct
import sys

COLUMN = {"x86_64": 0, "aarch64": 1}[platform.machine()]
CLONE = (56, 220)[COLUMN]
NUMBERS = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "clone3": (435, 435),
    "fanotify_init": (300, 262),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fsopen": (430, 430),
    "io_uring_setup": (425, 425),
    "kcmp": (312, 272),
    "keyctl": (250, 219),
    "mount": (165, 40),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "open_by_handle_at": (304, 265),
    "open_tree": (428, 428),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "pivot_root": (155, 41),
    "setns": (308, 268),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
OPTIONAL = {"landlock": (444, 444), "ptrace": (101, 117)}
NAMESPACE_FLAGS = 0x7E020000
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, SETPCAP, NET_BIND_SERVICE, NET_RAW,
# SYS_CHROOT, MKNOD, AUDIT_WRITE and SETFCAP.
CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31}

LOAD, JUMP_IF_EQUAL, JUMP_IF_SET, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x00050000
PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 22, 24, 38


def seccomp_filter(without: list[str]) -> bytes:
    errors = {numbers[COLUMN]: errno.EPERM for numbers in NUMBERS.values()}
    errors[NUMBERS["clone3"][COLUMN]] = errno.ENOSYS
    errors |= {OPTIONAL[name][COLUMN]: errno.ENOSYS for name in without}
    program = [(LOAD, 0, 0, 0)]
    for number, error in errors.items():
        program += [(JUMP_IF_EQUAL, 0, 1, number), (RETURN, 0, 0, FAIL | error)]
    program += [
        (JUMP_IF_EQUAL, 0, 3, CLONE),
        (LOAD, 0, 0, 16),
        (JUMP_IF_SET, 0, 1, NAMESPACE_FLAGS),
        (RETURN, 0, 0, FAIL | errno.EPERM),
        (RETURN, 0, 0, ALLOW),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def prctl(*arguments: int) -> None:
    padded = [ctypes.c_ulong(value) for value in (*arguments, 0, 0, 0)[:5]]
    if ctypes.CDLL(None, use_errno=True).prctl(*padded) != 0:
        raise OSError(ctypes.get_errno(), f"prctl({arguments[0]}) failed")


def main() -> None:
    split = sys.argv.index("--")
    options, command = sys.argv[1:split], sys.argv[split + 1 :]
    code = seccomp_filter(options[1].split(",") if options else [])
    instructions = ctypes.create_string_buffer(code)
    program = ctypes.create_string_buffer(
        struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    )
    if os.geteuid() != 0:
        prctl(PR_SET_NO_NEW_PRIVS, 1)
    prctl(PR_SET_SECCOMP, 2, ctypes.addressof(program))
    if os.geteuid() == 0:
        with open("/proc/sys/kernel/cap_last_cap") as last:
            for capability in set(range(int(last.read()) + 1)) - CAPABILITIES:
                prctl(PR_CAPBSET_DROP, capability)
    # Python ignores these two, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
