"""docker-compose.yml. Its commands run here in network namespaces, with folders for volumes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest
import yaml
from network import Network, can_make_hosts
from support import ROOT, Service, needs_sandbox, until

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_compose_accepts_the_file():
    tool = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(tool[0]) or subprocess.run([*tool, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")
    services = json.loads(subprocess.check_output([*tool, "config", "--format", "json"], cwd=ROOT))["services"]
    assert [(port["host_ip"], name) for name in services for port in services[name].get("ports", [])] == [
        ("127.0.0.1", "jupyter")
    ]
    assert all(service["healthcheck"]["test"] for service in services.values())


def test_no_service_shares_its_keys():
    users = Counter(volume.split(":")[0] for service in SERVICES.values() for volume in service["volumes"])
    assert {count for name, count in users.items() if name.endswith("-state")} == {1}
    assert {count for name, count in users.items() if name.endswith("-invitation")} == {2}


@needs_sandbox
@pytest.mark.skipif(not can_make_hosts(), reason="making network namespaces is not permitted here")
def test_the_services_work_together(tmp_path, cluster):
    shutil.copytree(ROOT / "examples", tmp_path / "volumes/notebooks")
    (tmp_path / "jupyter_server_config.json").write_text('{"ServerApp": {"allow_root": true}}')
    places = {}
    for name, service in SERVICES.items():
        (work := tmp_path / name / "invitations").mkdir(parents=True)
        (work.parent / "configs").symlink_to(ROOT / "configs/compose")
        for volume, target, *_ in (volume.split(":") for volume in service["volumes"]):
            assert target in (ROOT / "Dockerfile").read_text()
            (tmp_path / "volumes" / volume).mkdir(exist_ok=True)
            (work.parent / target.removeprefix("/legation/")).symlink_to(tmp_path / "volumes" / volume)
        environment = {
            "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
            "HOME": str(work.parent),
            "LEGATION_HOME": str(work.parent / "state"),
            "JUPYTER_CONFIG_DIR": str(tmp_path),
        }
        places[name] = {"cwd": work.parent, "env": environment | service.get("environment", {})}

    with closing(Network(tmp_path, list(SERVICES))) as network:

        def run(name, *command):
            return subprocess.run([*network.on(name), *command], capture_output=True, text=True, **places[name])

        for _ in ("first start", "restart"):
            running = {}
            for name, service in SERVICES.items():
                command = [*network.on(name), *shlex.split(service["command"])]
                running[name] = Service(command, tmp_path / f"{name}.log", **places[name])
                cluster.services.append(running[name])
                until(lambda: run(name, *service["healthcheck"]["test"][1:]).returncode == 0)  # noqa: B023
            assert re.search("token=[0-9a-f]{32}", running["jupyter"].log)
            assert not re.search(
                r"^\s*\d+: \S+ \S+ 0A", run("oslo", "cat", "/proc/net/tcp", "/proc/net/tcp6").stdout, re.M
            )
            done = run("jupyter", "jupyter", "execute", "notebooks/digits_numpy.ipynb")
            assert done.returncode == 0, done.stderr
            for service in running.values():
                service.terminate()
                service.wait(20)
        assert "streamed user=researcher" in run("oslo", "legation", "audit").stdout
