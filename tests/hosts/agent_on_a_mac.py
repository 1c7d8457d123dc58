"""Runs a command as an agent's Seatbelt sandbox would, played by Landlock and seccomp.

    agent_on_a_mac.py FOLDER... -- COMMAND...

The command can connect to no socket, and open nothing for writing outside the folders and /dev,
not even a FIFO.
"""

import ctypes
import errno
import os
import struct
import sys

from container import (
    ALLOW,
    COLUMN,
    FAIL,
    JUMP_IF_EQUAL,
    LOAD,
    PR_SET_NO_NEW_PRIVS,
    PR_SET_SECCOMP,
    RETURN,
    prctl,
)

CONNECT = (42, 203)[COLUMN]
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
PATH_BENEATH = 1
WRITE_FILE, MAKE_FIFO, REFER = 1 << 1, 1 << 10, 1 << 13


def call(*arguments: int | bytes) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"system call {arguments[0]!r} failed")
    return result


def main() -> None:
    split = sys.argv.index("--")
    folders, command = sys.argv[1:split], sys.argv[split + 1 :]
    rights = WRITE_FILE | MAKE_FIFO | REFER
    ruleset = call(CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for folder in [*folders, "/dev"]:
        rule = struct.pack("=Qi", rights, os.open(folder, os.O_PATH))
        call(ADD_RULE, ruleset, PATH_BENEATH, rule, 0)
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    call(RESTRICT_SELF, ruleset, 0)
    steps = [
        (LOAD, 0, 0, 0),
        (JUMP_IF_EQUAL, 0, 1, CONNECT),
        (RETURN, 0, 0, FAIL | errno.EPERM),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl(PR_SET_SECCOMP, 2, ctypes.addressof(program))
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
