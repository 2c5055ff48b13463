"""Real processes and comparisons for the tests."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

import legation
from legation_envoy.sandbox.bubblewrap import find_problem

TESTS = Path(__file__).parent
ROOT = TESTS.parent
HAS_SANDBOX = not find_problem()
needs_sandbox = pytest.mark.skipif(not HAS_SANDBOX, reason="bubblewrap is not installed, or may not run here")


def until(condition, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_same(found, expected):
    """Equal in structure, type, dtype, shape and every bit."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, tuple | list):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()
    else:
        assert found == expected or (found != found and expected != expected)  # NaN


def labels(stream):
    return [int(label) for _, batch in stream for label in batch]


def site(template="Counting", access=None, workers=0, **params):
    """A shard config for a descriptor in `descriptors.py`."""
    access = {"stream": ["*"], "run": ["*"]} if access is None else access
    return {"template": f"descriptors.{template}", "params": params, "workers": workers, "access": access}


class Service(subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log_path = log
        with open(log, "wb") as file:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)

    @property
    def log(self):
        return self.log_path.read_text()

    def says(self, text):
        until(lambda: self.poll() is not None or text in self.log)
        assert text in self.log, self.log
        return self

    def refusal(self):
        assert self.wait(30) != 0
        assert "Traceback" not in self.log, self.log
        return self.log

    def crash(self):
        self.send_signal(signal.SIGKILL)
        self.wait()

    def children(self):
        return psutil.Process(self.pid).children(recursive=True)


class Cluster:
    """Runs the `legation` command as an operator would. Homes are named folders; the director's is "hq"."""

    def __init__(self, folder):
        self.folder = folder
        self.address = f"127.0.0.1:{free_port()}"
        self.services = []
        self._federations = []

    def environment(self, home="hq"):
        return {**os.environ, "LEGATION_HOME": str(self.folder / home), "PYTHONPATH": str(TESTS)}

    def run(self, *arguments, home="hq", ok=True, stream=None):
        """Returns what the command printed."""
        command = [sys.executable, "-m", "legation", *map(str, arguments)]
        done = subprocess.run(command, env=self.environment(home), cwd=self.folder, capture_output=True, text=True)
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        assert ok or "Traceback" not in done.stderr, done.stderr
        return getattr(done, stream or ("stdout" if ok else "stderr"))

    def start(self, *arguments, home="hq", prefix=(), python=sys.executable, **variables):
        command = [*prefix, python, "-m", "legation", *map(str, arguments), "--parent", str(os.getpid())]
        log = self.folder / f"service-{len(self.services)}.log"
        self.services.append(Service(command, log, env=self.environment(home) | variables, cwd=self.folder))
        return self.services[-1]

    def director(self, *arguments, **options):
        return self.start("director", "start", "--listen", self.address, *arguments, **options).says("is listening")

    def configure(self, name, config):
        """Unless the config says otherwise there is no sandbox, so tasks can use the test's files as signals."""
        (self.folder / f"{name}.yaml").write_text(yaml.safe_dump({"sandbox": False} | config))

    def envoy(self, name, config=None, *arguments, wait=True, **options):
        """Without a config, starts again with the last one."""
        if config:
            self.configure(name, config)
        service = self.start("envoy", "start", "-n", name, "-sc", f"{name}.yaml", *arguments, **options)
        return service.says("is online") if wait else service

    def invite(self, role, name, *arguments):
        path = self.folder / f"invitation-{len(list(self.folder.glob('invitation-*')))}"
        self.run("invite", role, name, "-o", path, *arguments)
        return path

    def user(self, name):
        self.run("join", self.invite("user", name), home=name)
        return self.federation(name)

    def federation(self, home="hq", **options):
        self._federations.append(legation.Federation(self.folder / home, **options))
        return self._federations[-1]

    def close(self):
        for federation in self._federations:
            federation.close()
        for service in self.services:
            service.crash()


def vectors(name):
    """Results recorded from the real systems. The file gives their provenance."""
    return json.loads((TESTS / "data/vectors.json").read_text())[name]["cases"]


def torchrun(*arguments):
    pytest.importorskip("torch")
    launch = ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    return [sys.executable, "-m", "torch.distributed.run", *launch, *arguments]


def on_loopback():
    interface = "lo" if sys.platform == "linux" else "lo0"
    return {**os.environ, "GLOO_SOCKET_IFNAME": interface, "UCX_TLS": "self,sm", "MPIR_CVAR_NOLOCAL": "0"}


def awaited(exp):
    """The digest that the site "oslo" is asked to approve."""
    until(lambda: exp.status == "awaiting_approval")
    return exp.waiting_for["oslo"].split()[-1]


def harm(path, how, at=None):
    data = bytearray(path.read_bytes())
    if how == "remove":
        path.unlink()
        return
    if how == "flip":
        data[len(data) * 9 // 10 if at is None else at] ^= 1
    path.write_bytes(data[: {"flip": None, "cut": len(data) * 2 // 3, "empty": 0}[how]])
