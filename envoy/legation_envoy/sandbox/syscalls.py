"""The system calls that a task may not make, as a seccomp program. Namespaces do not confine these."""

import errno
import platform
import struct

from legation_shared.errors import ConfigError

_MACHINES = ("x86_64", "aarch64")
_ARCHITECTURES = (0xC000003E, 0xC00000B7)  # from linux/audit.h

# Each with its number on those machines.
_FORBIDDEN = {
    "add_key": (248, 217),  # the account's keyrings may hold tickets and disk keys
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),  # it would open sockets past this filter
}
_UNCOUNTED_MEMORY = {"memfd_create": (319, 279), "memfd_secret": (447, 447), "shmget": (29, 194)}
_SOCKET = (41, 198)
_AF_VSOCK = 40  # leads from a virtual machine to its host, whatever the network namespace
_X32_CALLS = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16  # offsets in struct seccomp_data
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000 | errno.ENOSYS


def seccomp_program(with_gpu: bool) -> bytes:
    """Builds the filter for this machine. Memory that cannot be counted is allowed only for a GPU's driver."""
    if platform.machine() not in _MACHINES:
        raise ConfigError(f"The sandbox runs on {' and '.join(_MACHINES)}, and this is {platform.machine()}.")
    at = _MACHINES.index(platform.machine())
    refused = _FORBIDDEN if with_gpu else _FORBIDDEN | _UNCOUNTED_MEMORY
    program = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, _ARCHITECTURES[at], skip_if=1), _step(_RETURN, _FAIL)]
    program += [_step(_LOAD, _NUMBER), _fail(_IF_AT_LEAST, _X32_CALLS)]
    program += [_fail(_IF_EQUAL, numbers[at]) for numbers in refused.values()]
    program += [
        _step(_IF_EQUAL, _SOCKET[at], skip_unless=3),
        _step(_LOAD, _FIRST_ARGUMENT),
        _fail(_IF_EQUAL, _AF_VSOCK),
    ]
    return b"".join([*program, _step(_RETURN, _ALLOW)])


def _fail(test: int, value: int) -> bytes:
    """Two steps, which fail the call if the test holds."""
    return _step(test, value, skip_unless=1) + _step(_RETURN, _FAIL)


def _step(code: int, value: int, skip_if: int = 0, skip_unless: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if, skip_unless, value)
