"""Temporary folders, which can hold samples, do not pile up after crashes."""

import os
import subprocess
import sys
import tempfile

import pytest
from support import site, until

from legation_shared.scratch import Scratch


def test_a_killed_envoys_folders_go_with_the_next_start(cluster):
    def spill(site):
        with tempfile.NamedTemporaryFile(prefix="samples", delete=False) as file:
            file.write(site.data[0][0].tobytes())
        while True:
            os.sched_yield()

    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        cluster.director()
        envoy = cluster.envoy("a", site(), TMPDIR=name)
        cluster.envoy("b", site(), TMPDIR=name)
        cluster.federation().submit(lambda site, weights: spill(site), {}, 1, sites="a")
        until(lambda: [file for _, _, files in os.walk(name) for file in files if file.startswith("samples")])
        envoy.crash()
        before = set(os.listdir(name))
        cluster.envoy("c", site(), TMPDIR=name)
        assert len(before) == 3 and len(before & set(os.listdir(name))) == 1  # that of the envoy still running
        assert not [file for _, _, files in os.walk(name) for file in files if file.startswith("samples")]
        cluster.close()


def test_a_folder_in_use_a_users_copy_and_a_links_target_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "data").mkdir()
    (tmp_path / "data/scan").touch()
    first = Scratch()
    first.path.with_name(f"{first.path.name[:-8]}linklink").symlink_to(tmp_path / "data")
    (kept := first.path.with_name(f"{first.path.name}-copy")).mkdir()
    Scratch().close()
    assert first.path.stat().st_mode & 0o777 == 0o700 and (tmp_path / "data/scan").exists() and kept.exists()
    first.close()
    assert not first.path.exists()


@pytest.mark.parametrize("length", [43, 44, 45, 49, 120])
def test_a_worker_can_use_multiprocessing_however_long_the_temporary_path(length, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.mkdir(parent := f"{name}/".ljust(length, "x"))
        monkeypatch.setattr(tempfile, "tempdir", parent)
        folder = Scratch(for_sockets=True)
        program = "from multiprocessing.connection import Listener; print(Listener().address)"
        address = subprocess.check_output([sys.executable, "-c", program], env={"TMPDIR": str(folder.path)})
        assert len(address.strip()) <= 103  # the limit on macOS
        folder.close()
