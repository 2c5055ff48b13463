"""Starts a process in a sandbox, with bubblewrap."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from legation_envoy.children import Wrapper
from legation_envoy.config import SandboxSettings
from legation_envoy.sandbox.caps import SCRATCH_FOLDERS
from legation_envoy.sandbox.syscalls import seccomp_program
from legation_envoy.sandbox.view import View, concealing, view_of
from legation_shared.errors import ConfigError
from legation_shared.processes import drop_inherited_capabilities
from legation_shared.scratch import socket_parent

TASK_FOLDER = Path("/tmp/legation-task")

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--uid", "65534", "--gid", "65534", "--hostname", "task", "--new-session", "--die-with-parent"),
    *("--proc", "/proc", "--dev", "/dev"),
)
_ACCOUNTS = {"/etc/passwd": f"task:x:65534:65534::{TASK_FOLDER}:/bin/sh\n", "/etc/group": "task:x:65534:\n"}
_OWN_HOSTS = {"/etc/hosts": "127.0.0.1 localhost task\n::1 localhost\n"}
_FOR_A_NETWORK = ("hosts", "resolv.conf", "nsswitch.conf", "ssl/certs", "pki/tls/certs", "pki/ca-trust")
_GPU_DEVICES = ("nvidia*", "dxg")  # the second is WSL's
_TRIAL_SECONDS = 30
_OR_WITHOUT = "To run tasks unconfined instead, put `sandbox: false` in the config."


@dataclass(frozen=True)
class Sandbox:
    settings: SandboxSettings
    folder: Path
    """Where relative paths in the settings start."""
    with_gpu: bool = False

    def exposed(self) -> list[Path]:
        return [Path(os.path.abspath(self.folder / os.path.expanduser(path))) for path in self.settings.expose]

    def concealed(self) -> set[Path]:
        return {(self.folder / os.path.expanduser(path)).resolve() for path in self.settings.hide}

    def check(self) -> None:
        for path in self.exposed():
            if not path.exists():
                raise ConfigError(f"sandbox.expose has {path}, which does not exist. Check the path.")
            if any(Path(own).resolve().is_relative_to(path.resolve()) for own in (socket_parent(), "/proc", "/dev")):
                raise ConfigError(f"sandbox.expose has {path}, which would show other tasks. Name a folder within it.")

    def remarks(self, hidden: Collection[Path]) -> list[str]:
        """Says which exposed paths tasks will not see."""
        return [
            f"Tasks do not see {path}, as {cause} holds the site's data, config or keys. Expose a copy elsewhere."
            for path in self.exposed()
            if (cause := concealing(path, hidden))
        ]

    def view(self, hidden: Collection[Path]) -> View:
        """Reads the file system, and so may block."""
        needed = [Path("/etc", name) for name in _FOR_A_NETWORK] if self.settings.network else []
        if self.with_gpu:
            needed += [Path("/sys"), *Path("/etc").glob("nvidia*")]
        return view_of([*needed, *self.exposed()], hidden, Path(socket_parent()).resolve())

    @contextmanager
    def wrapper(self, view: View, given: Mapping[str, Path]) -> Iterator[Wrapper]:
        """What to start a command with. The paths `given` appear in the task's folder under their names."""
        with ExitStack() as stack:
            descriptors = []

            def holding(content: bytes) -> str:
                file = stack.enter_context(tempfile.TemporaryFile(buffering=0))
                file.write(content)
                file.seek(0)
                descriptors.append(file.fileno())
                return str(file.fileno())

            program = _find_program()
            options = self._options(view, given)
            made_up = _ACCOUNTS if self.settings.network else _ACCOUNTS | _OWN_HOSTS
            for path, text in made_up.items():
                options += ["--ro-bind-data", holding(text.encode()), path]
            for folder in (*view.rebuilt, "/dev", "/"):
                options += ["--remount-ro", str(folder)]
            options += ["--seccomp", holding(seccomp_program(self.with_gpu)), "--chdir", str(TASK_FOLDER)]
            # In a file, the options stay out of the command line that the task can read.
            arguments = holding(b"".join(os.fsencode(option) + b"\0" for option in options))
            yield Wrapper([program, "--args", arguments, "--"], descriptors)

    def _options(self, view: View, given: Mapping[str, Path]) -> list[str]:
        options = list(_ISOLATION)
        if self.settings.network:
            options.append("--share-net")
        if self.with_gpu:
            for pattern in _GPU_DEVICES:
                for device in map(str, Path("/dev").glob(pattern)):
                    options += ["--dev-bind", device, device]
        for folder in SCRATCH_FOLDERS:
            options += ["--size", str(self.settings.scratch_bytes), "--tmpfs", folder]
        for folder in map(str, view.rebuilt):
            options += ["--tmpfs", folder]
        for path in map(str, sorted(view.shown)):
            options += ["--ro-bind-try", path, path]
        for link, target in view.links.items():
            options += ["--symlink", target, str(link)]
        options += ["--dir", str(TASK_FOLDER)]
        for name, source in given.items():
            options += ["--ro-bind", str(source), str(TASK_FOLDER / name)]
        return options


class Confined(NamedTuple):
    """A sandbox, and what one worker sees in it."""

    sandbox: Sandbox
    view: View


def _find_program() -> str:
    if sys.platform != "linux":
        raise ConfigError("The sandbox needs Linux. Run the envoy there, or in a Linux virtual machine.")
    if not (program := shutil.which("bwrap")):
        raise ConfigError(
            "bubblewrap is not installed: there is no bwrap on PATH. Install version 0.8 or later, as with "
            "`apt install bubblewrap` or `dnf install bubblewrap`."
        )
    return os.path.abspath(program)


def find_problem(alternative: str = _OR_WITHOUT) -> str:
    """Starts Python in a sandbox. Returns why that failed and what to do, or "" if it worked."""
    sandbox = Sandbox(SandboxSettings(), Path("/"))
    try:
        with sandbox.wrapper(sandbox.view(()), {}) as wrapper:
            drop_inherited_capabilities()
            trial = subprocess.run(
                [*wrapper.command, sys.executable, "-S", "-c", ""],
                pass_fds=wrapper.descriptors,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TRIAL_SECONDS,
            )
    except (ConfigError, OSError, subprocess.TimeoutExpired) as error:
        return f"{error} {alternative}"
    if not trial.returncode:
        return ""
    said = trial.stderr.decode(errors="replace").strip()
    return f'bubblewrap says "{said}". {_remedy(said)} {alternative}'


def _remedy(said: str) -> str:
    if "Unknown option" in said:
        return "Install version 0.8 or later; conda-forge has it where the system's is older."
    return (
        "This account must be allowed to create user namespaces. See that the sysctl user.max_user_namespaces is "
        "above 0, and on Debian that kernel.unprivileged_userns_clone is 1. On Ubuntu 24.04 and later, load the "
        "AppArmor profile bwrap-userns-restrict, from the package apparmor-profiles. In a container, use the "
        "security_opt lines of Legation's docker-compose.yml."
    )
