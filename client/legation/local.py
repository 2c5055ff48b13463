"""A whole federation on this machine, in real processes."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import yaml

from legation.federation import Federation
from legation_shared.errors import ConfigError, InvalidArgument, Timeout, Unavailable
from legation_shared.identity.principal import check_name
from legation_shared.processes import exit_cause, finalizer
from legation_shared.scratch import Scratch

SiteConfig = str | os.PathLike[str] | Mapping[str, Any]

_POLL_SECONDS = 0.02
_STOP_SECONDS = 3  # between asking the processes to stop and killing them


class LocalFederation(Federation):
    """Starts a director and one envoy for each site in a throwaway home, and returns once all are online.

    Its owner may stream and run code at every site. Closing it stops the processes and removes the home.

    Args:
        sites: For each name, the path of a shard config, or its content as a dict. In a dict, relative
            paths start at the working directory. A list of them gives the site several collections.
        timeout: Seconds to wait for the sites to load their data.
        sandbox: Run tasks in the sandbox, as real sites do. It needs bubblewrap.
    """

    def __init__(
        self,
        sites: Mapping[str, SiteConfig | list[SiteConfig]],
        *,
        timeout: float = 300,
        reconnect_timeout: float = 60,
        sandbox: bool = False,
    ) -> None:
        if not isinstance(sites, Mapping):
            raise InvalidArgument(f'Found a {type(sites).__name__}; expected a dict such as {{"a": "a.yaml"}}.')
        if sandbox:
            _require_sandbox()
        home = Scratch()
        self.home = home.path
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._stop = finalizer(self, _stop, self._processes, home)
        try:
            self._start("the director", "director", "start", "--listen", "127.0.0.1:0")
            count = 0
            for name, configs in sites.items():
                arguments: list[object] = ["envoy", "start", "-n", check_name("site", name)]
                if sandbox:
                    arguments.append("--local-sandbox")
                for config in configs if isinstance(configs, list | tuple) else [configs]:
                    count += 1
                    path, folder = self._config(name, count, config)
                    arguments += ["-sc", path, "--local-folder", folder]
                self._start(f'site "{name}"', *arguments)
            self._await(count, timeout, reconnect_timeout)
        except BaseException:
            self._stop()
            raise

    def _config(self, name: str, number: int, config: SiteConfig) -> tuple[Path, Path]:
        """Returns the config's file, writing it for a dict, and the folder where its relative paths start."""
        if not isinstance(config, Mapping):
            return Path(config).absolute(), Path(config).absolute().parent
        path = self.home / f"{name}-{number}.yaml"
        try:
            path.write_text(yaml.dump(dict(config), Dumper=_Dumper, sort_keys=False), encoding="utf-8")
        except yaml.representer.RepresenterError as error:
            raise ConfigError(
                f'The config of site "{name}" holds a {type(error.args[1]).__name__}; expected what YAML can hold. '
                "Save data to a file and pass its path."
            ) from None
        return path, Path.cwd()

    def _start(self, label: str, *arguments: object) -> None:
        # Whatever this process can import, a template can name.
        search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        with open(self._log(len(self._processes)), "wb") as log:
            self._processes[label] = subprocess.Popen(
                [sys.executable, "-P", "-m", "legation", *map(str, arguments), "--parent", str(os.getpid())],
                env={**os.environ, "LEGATION_HOME": str(self.home), "PYTHONPATH": search_path},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # interrupting a notebook cell must not stop the federation
            )

    def _log(self, number: int) -> Path:
        return self.home / f"process-{number}.log"

    def _await(self, count: int, timeout: float, reconnect_timeout: float) -> None:
        """Returns once `count` collections are online, over all sites."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            self._check_processes()
            if not hasattr(self, "_connection"):
                if not (self.home / "user.json").exists():
                    time.sleep(_POLL_SECONDS)
                    continue
                super().__init__(self.home, reconnect_timeout=reconnect_timeout)
            with suppress(Unavailable):
                if sum(site.online for site in self._connection.sites(patience=0)) >= count:
                    return
            time.sleep(_POLL_SECONDS)
        raise Timeout(f"The sites were not all online after {timeout:g} seconds. Pass a longer timeout=.")

    def _check_processes(self) -> None:
        """Raises if one has ended, with the last error in its log."""
        for number, (label, process) in enumerate(self._processes.items()):
            if (code := process.poll()) is not None:
                log = self._log(number).read_text(errors="replace")
                _, found, said = f"\n{log}".rpartition("\nError: ")
                raise ConfigError(f"Could not start {label}: {said.strip() if found else exit_cause(code)}")

    def close(self) -> None:
        super().close()
        self._stop()


def _require_sandbox() -> None:
    from legation_envoy.sandbox.bubblewrap import find_problem

    if problem := find_problem(alternative="Or leave out sandbox=True."):
        raise ConfigError(f"No sandbox can start. {problem}")


def _stop(processes: dict[str, "subprocess.Popen[bytes]"], home: Scratch) -> None:
    for process in processes.values():
        process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for process in processes.values():
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))
        process.kill()
        process.wait()
    home.close()


class _Dumper(yaml.SafeDumper):
    """Quotes all text, so that none is read back as a number."""


def _quoted(dumper: yaml.SafeDumper, value: object) -> yaml.Node:
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(value), style='"')


def _class_name(dumper: yaml.SafeDumper, kind: type) -> yaml.Node:
    if kind.__module__ == "__main__" or "." in kind.__qualname__:
        raise ConfigError(f"An envoy cannot import {kind.__qualname__}. Move it to the top of a module of its own.")
    return _quoted(dumper, f"{kind.__module__}.{kind.__name__}")


_Dumper.add_representer(str, _quoted)
_Dumper.add_multi_representer(PurePath, _quoted)
_Dumper.add_multi_representer(type, _class_name)
for _kind in (np.number, np.bool_):
    _Dumper.add_multi_representer(_kind, lambda dumper, value: dumper.represent_data(value.item()))
