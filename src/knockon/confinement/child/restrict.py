"""Marks and restricts itself with Landlock, then becomes the command.

`restrict.py STATUS_FD MARK COMMAND...`, or with rules: `STATUS_FD MARK,RULESET_FD... COMMAND...`.
"""

import _signal  # type: ignore[import-not-found]  # `signal` takes as long to load as Python itself.
import ctypes
import os
import resource
import stat
import sys

_RLIMIT_LOCKS = 10
_PR_SET_NO_NEW_PRIVS = 38
_ADD_RULE, _RESTRICT_SELF = 445, 446
_PATH_BENEATH = 1
_WRITE_AND_TRUNCATE = 1 << 1 | 1 << 14
_CAPABILITY_VERSION = 0x20080522
_FILE_CAPABILITIES = 0b11011
"""CHOWN, DAC_OVERRIDE, FOWNER and FSETID, with which root uses the files of other users."""

libc = ctypes.CDLL(None, use_errno=True)


def _call(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _allow_own_output(ruleset: int) -> None:
    """Writing to `/dev/stderr` opens the file again, and that lies in Knockon's state."""
    for descriptor in (1, 2):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            rule = _WRITE_AND_TRUNCATE.to_bytes(8, sys.byteorder)
            rule += descriptor.to_bytes(4, sys.byteorder)
            libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)


def _drop_capabilities() -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()
    _call(libc.capget(header, sets))
    kept = sets[1] & _FILE_CAPABILITIES
    _call(libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def main(status: int, mark: int, rulesets: list[int], argv: list[str]) -> None:
    resource.setrlimit(_RLIMIT_LOCKS, (mark, mark))
    if rulesets:
        _allow_own_output(rulesets[0])
        _call(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        _drop_capabilities()
    for ruleset in rulesets:
        _call(libc.syscall(_RESTRICT_SELF, ruleset, 0))
        os.close(ruleset)
    # Python ignores these, and the command would inherit that.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    os.write(status, b'{"exit-code": null}\n')
    os.close(status)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
        sys.exit(127)


if __name__ == "__main__":
    mark, *rulesets = map(int, sys.argv[2].split(","))
    main(int(sys.argv[1]), mark, rulesets, sys.argv[3:])
