"""Child processes of the envoy, each reached through a private socket."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from legation_shared.processes import die_with, exit_cause, keep_freed_memory
from legation_shared.wire.framing import widen

_SIGNALLED = 128  # bubblewrap, like a shell, exits with this plus the number of the signal


class Wrapper(NamedTuple):
    """A command that runs another in a sandbox, and the files that it needs to have open."""

    command: list[str]
    descriptors: list[int]


class Child:
    def __init__(
        self, module: str, environment: dict[str, str], wrapper: Wrapper | None = None, **options: Any
    ) -> None:
        """Runs `module`, which calls `meet_parent`. A fresh interpreter, as gRPC does not survive a fork."""
        self.socket, theirs = map(widen, socket.socketpair())
        self._is_wrapped = wrapper is not None
        prefix, descriptors = wrapper or ([], [])
        parent = 1 if wrapper else os.getpid()  # a sandbox's first process, which dies with this one
        with theirs:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-P", "-m", module, str(theirs.fileno()), str(parent)],
                pass_fds=[theirs.fileno(), *descriptors],
                stdin=subprocess.DEVNULL,
                env={**environment, "PYTHONHASHSEED": "0"},  # sets then have one order in every process
                start_new_session=True,  # out of Ctrl-C's reach, and in a group that can be ended whole
                **options,
            )

    def stop(self, grace: float = 0) -> str:
        """Ends the child and all that it started, and says how it ended."""
        if self.process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        code = self.process.wait()
        if self._is_wrapped and code - _SIGNALLED in list(signal.Signals):
            code = _SIGNALLED - code
        return exit_cause(code)


def meet_parent() -> socket.socket:
    """In a child: ties its life to the envoy's, and returns its end of their socket."""
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    # A forked helper that kept the socket open would hide this process's death from the envoy.
    os.register_at_fork(after_in_child=connection.close)
    die_with(int(sys.argv[2]))
    del sys.argv[1:]
    keep_freed_memory()
    return connection
