import compileall
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import ROOT, Cluster, site

import legation

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")


def pytest_configure(config):
    """Spares the thousands of processes that the tests start from compiling the source, and from idle BLAS threads."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    if not hasattr(config, "workerinput"):
        for folder in ("protos", "shared", "director", "envoy", "client"):
            compileall.compile_dir(ROOT / folder, quiet=2)  # also under PYTHONDONTWRITEBYTECODE


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("LEGATION_HOME", str(tmp_path / "unused-home"))


@pytest.fixture
def cluster(tmp_path):
    running = Cluster(tmp_path)
    yield running
    running.close()


@pytest.fixture(scope="session")
def fed():
    """Three sites whose labels count from 0 to 599."""
    sites = {"a": site(start=0, size=100), "b": site(start=100, size=300), "c": site(start=400, size=200)}
    with legation.LocalFederation(sites) as federation:
        yield federation


@pytest.fixture
def python_for_all():
    """A command prefix under which any account can reach this Python, even inside a private home."""
    paths = {Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), ROOT}
    closed = {folder for path in paths for folder in path.parents if not folder.stat().st_mode & 0o001}
    if not closed:
        return []
    if len(closed) > 1 or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("other accounts cannot reach this Python")
    # In a mount namespace of the envoy's own, an open folder that holds only those paths covers the closed one.
    [folder] = closed
    inside = [path.relative_to(folder) for path in paths if folder in path.parents]
    steps = ["cover=$(mktemp -d)", "mount -t tmpfs -o mode=755 tmpfs $cover"]
    steps += [f"mkdir -p $cover/{path} && mount --bind {folder / path} $cover/{path}" for path in inside]
    return ["unshare", "--mount", "sh", "-ec", "; ".join([*steps, f"mount --rbind $cover {folder}", 'exec "$@"']), "-"]
