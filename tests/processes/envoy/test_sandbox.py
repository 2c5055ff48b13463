"""What a task must not reach, and what must still work, in the sandbox. Without one, the same task does reach it."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from support import HAS_SANDBOX, TESTS, Cluster, gone, needs_sandbox, site, until

import legation

as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can start a process as another account")

LAZY = """
import numpy as np
class Lazy:
    def __len__(self): return 60
    def __getitem__(self, index): return np.load(f"patients/{index}/study/series/{index}.npy")
"""


def sandboxed(settings=True, **params):
    return site(**params) | {"sandbox": settings}


def attempts(fed, statements):
    """Which of these statements, by name, run without an error at the site "oslo"."""

    def attempt(site, statements):
        worked = []
        for name, statement in statements.items():
            try:
                exec(f"import ctypes, os, socket, subprocess, sys\n{statement}", {"site": site})
                worked.append(name)
            except Exception as error:
                print(name, repr(error))
        return worked

    return set(fed.run(attempt, {"statements": statements}, files={"base": __file__})["oslo"])


def reading(**paths):
    return {name: f"open({str(path)!r}, 'rb').read()" for name, path in paths.items()}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("small"))) as cluster:
        cluster.director()
        cluster.envoy("oslo", sandboxed({"memory_gb": 0.6, "scratch_gb": 0.05, "processes": 12}))
        yield cluster.federation()


@needs_sandbox
@pytest.mark.parametrize("is_on", [True, False])
def test_what_a_task_must_not_reach(cluster, is_on):
    folder = cluster.folder
    (folder / "elsewhere.txt").write_text("x")
    cluster.director()
    envoy = cluster.envoy("oslo", sandboxed(is_on), SECRET="x")
    own_socket = f"\0legation-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as port, socket.create_server(own_socket, family=socket.AF_UNIX):
        forbidden = reading(
            key=folder / "hq/sites/oslo/identity.json",
            config=folder / "oslo.yaml",
            log=envoy.log_path,
            other_file=folder / "elsewhere.txt",
            environment=f"/proc/{envoy.pid}/environ",
        ) | {
            "port": f"socket.create_connection({port.getsockname()}).close()",
            "abstract socket": f"socket.socket(socket.AF_UNIX).connect({own_socket!r})",
            "process": f"os.kill({envoy.pid}, 0)",
            "process list": "assert sum(name.isdigit() for name in os.listdir('/proc')) > 2",
            "package": "import legation; open(legation.__file__, 'a').close()",
            "packages": f"assert os.access({sysconfig.get_path('purelib')!r}, os.W_OK)",
            "its files": "os.chmod(site.path('base'), 0o400)",
            "uncounted memory": "import ctypes; assert ctypes.CDLL(None).memfd_create(b'x', 0) > 0",
        }
        allowed = {
            "data": "assert site.data[3][1] == 3",
            "scratch": "open('a', 'w').close(); import tempfile; tempfile.TemporaryFile(dir='/tmp').close()",
            "files": "assert 'LAZY' in site.path('base').read_text()",
            "programs": "subprocess.check_call([sys.executable, '-c', 'import numpy, getpass; getpass.getuser()'])",
            "loopback": "socket.create_server(('localhost', 0)).close()",
        }
        assert attempts(cluster.federation(), forbidden | allowed) == set(allowed if is_on else forbidden | allowed)


@needs_sandbox
def test_it_has_no_capabilities_and_gets_none(small):
    def status(site):
        return dict(line.split(":\t") for line in Path("/proc/self/status").read_text().splitlines() if ":\t" in line)

    found = small.run(status)["oslo"]
    assert {int(found[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert (found["NoNewPrivs"], found["Seccomp"]) == ("1", "2")
    keyctl = 250 if os.uname().machine == "x86_64" else 219
    statements = {
        "user namespace": "subprocess.run(['unshare', '--user', 'true'], check=True)",
        "keyring": f"assert ctypes.CDLL(None).syscall({keyctl}, 0, -3, 1) > 0",
        "vsock": "socket.socket(socket.AF_VSOCK)",
        "root folder": "open('/a', 'w')",
        "devices": "open('/dev/a', 'w')",
        "limits": "import resource; resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))",
        "nothing": "pass",
    }
    assert attempts(small, statements) == {"nothing"}


@needs_sandbox
def test_data_stays_hidden_in_exposed_and_importable_folders(cluster):
    folder = cluster.folder
    for number in range(60):
        (folder / f"patients/{number}/study/series").mkdir(parents=True)
        np.save(folder / f"patients/{number}/study/series/{number}.npy", np.zeros(2))
    for name in ("lib/package", "models", "linked", "arrays", "lib/other-1.dist-info"):
        (folder / name).mkdir(parents=True)
    np.save(folder / "lib/package/rows.npy", np.zeros((3, 2)))
    np.save(folder / "models/more.npy", np.zeros((3, 2)))
    (folder / "arrays/link.npy").symlink_to(folder / "models/more.npy")
    (folder / "models/door").symlink_to(folder / "patients")
    (folder / "lazy.py").write_text(LAZY)
    texts = ["lib/package/__init__.py", "lib/package/words.txt", "lib/helper.py", "lib/unknown.csv", "my-oslo.yaml"]
    for name in (*texts, "models/private.txt", "oslo.yaml~"):
        (folder / name).write_text("")
    arrays = {"template": "legation.readers.Numpy", "params": {"path": ["lib/package/rows.npy", "arrays"]}}
    cluster.configure("second", arrays | {"collection": "second"})
    cluster.director()
    settings = {"expose": [str(folder), "hq/sites"], "hide": "models/private.txt"}
    config = {"template": "lazy.Lazy", "access": {"run": "*"}, "sandbox": settings}
    invitation = cluster.invite("site", "oslo")
    envoy = cluster.envoy("oslo", config, "-sc", "second.yaml", "--invite", invitation, PYTHONPATH=str(folder / "lib"))
    assert f"Tasks do not see {folder}/hq/sites" in envoy.log
    hidden = [f"patients/{number}/study/series/{number}.npy" for number in range(60)]
    hidden += ["lib/package/rows.npy", "models/more.npy", "arrays/link.npy", "models/door/1/study/series/1.npy"]
    hidden += ["oslo.yaml", "oslo.yaml~", "second.yaml", "hq/director/ca.json", "hq/sites/oslo/identity.json"]
    hidden += ["models/private.txt", invitation.name, envoy.log_path.name]
    statements = reading(**{name: folder / name for name in hidden + texts})
    statements |= {name: f"open('{folder}/{name}/new', 'w')" for name in ("lib", "models", "linked")}
    assert attempts(cluster.federation(), statements) == set(texts)
    assert f"hidden data:  {folder}/models/private.txt, {folder}/patients/0" in cluster.run(
        "envoy", "check", "-sc", "oslo.yaml"
    )

    envoy.crash()
    cluster.envoy("oslo", config | {"sandbox": True}, "-sc", "second.yaml", PYTHONPATH=str(folder / "lib"))
    statements["import"] = "import helper, package"
    assert attempts(cluster.federation(), statements) == {*texts[:3], "import"}


@needs_sandbox
def test_data_in_a_package_is_hidden_even_if_its_collection_fails(cluster):
    package = cluster.folder / "lib/hospital"
    package.mkdir(parents=True)
    files = {
        "__init__.py": "",
        "cohort.py": "ROWS = open(__file__.replace('cohort.py', 'cohort.csv')).read()",
        "shards.py": "from . import cohort\ndef Notes(): int(open(__file__.replace('shards.py', 'notes.txt')).read())",
        **dict.fromkeys(["cohort.csv", "notes.txt", "words.json"], "x"),
    }
    for name, text in files.items():
        (package / name).write_text(text)
    cluster.configure("notes", {"collection": "notes", "template": "hospital.shards.Notes"})
    cluster.configure("lost", sandboxed({"expose": "unmounted"}) | {"collection": "lost"})
    cluster.director()
    others = "-sc", "notes.yaml", "-sc", "lost.yaml"
    envoy = cluster.envoy("oslo", sandboxed(), *others, PYTHONPATH=f"{package.parent}:{TESTS}")
    assert '"notes" is not served' in envoy.log and '"lost" is not served: sandbox.expose' in envoy.log
    statements = reading(**{name: package / name for name in files})
    assert set(files) - attempts(cluster.federation(), statements) == {"cohort.csv", "notes.txt"}


@needs_sandbox
def test_a_config_that_is_saved_anew_stays_hidden(cluster):
    cluster.director()
    cluster.envoy("oslo", sandboxed({"expose": "."}))
    path = cluster.folder / "oslo.yaml"
    with cluster.federation().open(lambda site, path: os.path.exists(path)) as call:
        assert call(path=str(cluster.folder / "service-0.log")) == {"oslo": True}
        Path(shutil.copy(path, cluster.folder / "draft")).replace(path)
        assert call(path=str(path)) == {"oslo": False}


@needs_sandbox
def test_the_operator_can_give_the_network_and_variables(cluster):
    cluster.director()
    cluster.envoy("oslo", sandboxed({"network": True, "env": {"HF_HOME": "/models", "COUNT": 3}}))
    with socket.create_server(("127.0.0.1", 0)) as port:
        statements = {
            "port": f"socket.create_connection(('localhost', {port.getsockname()[1]})).close()",
            "variables": "assert (os.environ['HF_HOME'], os.environ['COUNT']) == ('/models', '3')",
        }
        assert attempts(cluster.federation(), statements) == set(statements)


HOLD = "import time; held = b'x' * 150_000_000; time.sleep(100)"


@needs_sandbox
@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("b'x' * 700_000_000", "MemoryError"),
        ("m = mmap.mmap(-1, 900_000_000); [m.write(bytes(10**6)) for _ in range(900)]; time.sleep(100)", "memory_gb"),
        (f"[subprocess.Popen([sys.executable, '-c', {HOLD!r}]) for _ in range(5)]; time.sleep(100)", "memory_gb"),
        ("[subprocess.Popen(['sleep', '100']) for _ in range(20)]; time.sleep(100)", "sandbox.processes"),
        ("open('big', 'wb').write(bytes(60_000_000))", "No space left"),
        ("open('/dev/shm/big', 'wb').write(bytes(60_000_000))", "No space left"),
        ("os.kill(os.getpid(), 11)", "signal SIGSEGV"),
    ],
    ids=["allocation", "shared memory", "several processes", "processes", "scratch", "shm", "a crash"],
)
def test_caps(small, statement, said):
    with pytest.raises(legation.ExperimentFailed, match=said):
        small.run(lambda site, text: exec(f"import mmap, os, subprocess, sys, time\n{text}", {}), {"text": statement})
    assert small.run(lambda site: sorted(os.listdir())) == {"oslo": ["code", "data"]}


@needs_sandbox
def test_memory_that_forked_children_share_counts_once(small):
    def fork(site):
        import multiprocessing
        import time

        held = np.ones(200_000_000, np.uint8)
        with multiprocessing.get_context("fork").Pool(4) as pool:
            pool.map(time.sleep, [0.7] * 4)
        return len(held)

    assert small.run(fork) == {"oslo": 200_000_000}


@needs_sandbox
def test_saved_weights_cannot_fill_the_disk(small):
    with small.open(lambda site: site.save(f"n{site.round}", {"w": np.zeros(130_000_000, np.uint8)})) as call:
        [call() for _ in range(4)]
        with pytest.raises(legation.ExperimentFailed, match="site.save together take more"):
            call()


@needs_sandbox
def test_nothing_outlives_the_envoy(cluster):
    cluster.director()
    envoy = cluster.envoy("oslo", sandboxed())
    call = cluster.federation().open(lambda site: subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
    call()
    children = envoy.children()
    assert "sleep" in [child.name() for child in children]
    envoy.crash()
    until(lambda: all(gone(child.pid) for child in children))


@needs_sandbox
def test_data_loader_workers_and_the_trainer():
    pytest.importorskip("transformers")

    def train(site):
        import torch
        import transformers

        sums = []
        for start in ("fork", "spawn"):
            loader = torch.utils.data.DataLoader(site.data, 10, num_workers=2, multiprocessing_context=start)
            sums.append(sum(int(labels.sum()) for _, labels in loader))
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=100, n_embd=8, n_layer=1, n_head=1))
        data = site.data.map(lambda sample: dict.fromkeys(["input_ids", "labels"], sample[0].astype("int64")))
        arguments = transformers.TrainingArguments("out", max_steps=2, dataloader_num_workers=1, report_to=[])
        return sums, transformers.Trainer(model, arguments, train_dataset=data).train().global_step, os.listdir("out")

    with legation.LocalFederation({"a": site()}, sandbox=True) as fed:
        assert fed.run(train)["a"] == ([4950, 4950], 2, ["checkpoint-2"])


@needs_sandbox
def test_user_and_editable_installs(cluster):
    """The second is laid out as setuptools does it: a hook finds the package, in a folder that is on no path."""
    folder, version = cluster.folder, f"python{sys.version_info[0]}.{sys.version_info[1]}"
    user = folder / f"local/lib/{version}/site-packages"
    hook = (
        "import importlib.machinery, sys\n"
        "class Finder:\n"
        "    def find_spec(name, path=None, target=None):\n"
        "        if name == 'lab':\n"
        f"            return importlib.machinery.PathFinder.find_spec(name, ['{folder}/project'])\n"
        "sys.meta_path.append(Finder)\n"
    )
    files = {
        user / "mine.py": "",
        user / "lab_finder.py": hook,
        user / "all.pth": f"import lab_finder, site; site.addsitedir({sysconfig.get_path('purelib')!r})",
        user / "lab-1.dist-info/METADATA": "Name: lab\n",
        user / "lab-1.dist-info/direct_url.json": '{"dir_info": {"editable": true}}',
        folder / "project/lab/__init__.py": "",
        folder / "project/records.csv": "",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    cluster.director()
    cluster.envoy("oslo", sandboxed(), python=Path(sys.executable).resolve(), PYTHONUSERBASE=str(folder / "local"))
    statements = {"import": "import lab, mine", **reading(beside=folder / "project/records.csv")}
    assert attempts(cluster.federation(), statements) == {"import"}


@as_root
@pytest.mark.parametrize("is_on", [pytest.param(True, marks=needs_sandbox), False])
def test_an_ordinary_account_whose_capabilities_do_not_pass_on(cluster, python_for_all, is_on):
    def look(site):
        import threading
        import time

        status, label = Path("/proc/self/status").read_text(), int(site.data[3][1])
        with suppress(RuntimeError):
            for started in range(100):  # noqa: B007
                threading.Thread(target=time.sleep, args=[9], daemon=True).start()
        return status.split("CapEff:")[1].split()[0], label, started

    cluster.director()
    invitation = cluster.invite("site", "oslo")
    for path in (cluster.folder, *(path for path in cluster.folder.parents if "pytest" in str(path))):
        path.chmod(0o777 if path == cluster.folder else 0o711)
    invitation.chmod(0o644)
    capabilities = "--inh-caps=+dac_override", "--ambient-caps=+dac_override"
    prefix = [*python_for_all, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *capabilities]
    config = sandboxed({"processes": 8} if is_on else False)
    cluster.envoy("oslo", config, "--invite", invitation, home="oslo", prefix=prefix, HOME=str(cluster.folder))
    effective, label, threads = cluster.federation().run(look)["oslo"]
    assert (int(effective, 16), label, threads < 64) == (0, 3, is_on)


def test_without_bubblewrap_no_task_runs_and_the_envoy_says_why(cluster, monkeypatch):
    (programs := cluster.folder / "bin").mkdir()
    real = shutil.which("bwrap")
    monkeypatch.setenv("PATH", str(programs))
    cluster.director()
    cluster.configure("oslo", site())
    (config := cluster.folder / "oslo.yaml").write_text(config.read_text().replace("sandbox: false", ""))
    envoy, fed, marker = cluster.envoy("oslo"), cluster.federation(), str(cluster.folder / "ran")
    exp = fed.submit(lambda site, w: Path(marker).touch() or w, {}, 1)
    with pytest.raises(legation.ExperimentFailed, match='"oslo".*sandbox cannot start.*bubblewrap'):
        exp.wait()
    assert not os.path.exists(marker) and len(fed.dataset()) == 100
    doctor = cluster.run("doctor", "-n", "oslo", ok=False, stream="stdout")
    assert all("apt install bubblewrap" in text and "sandbox: false" in text for text in (envoy.log, doctor))
    with pytest.raises(legation.ConfigError, match="bubblewrap is not installed"):
        legation.simulate([(1, 2)], 1, sandbox=True)
    with legation.simulate([(1, 2)], 1) as local:
        assert local.run(lambda site: len(site.data)) == {"site0": 1}

    (programs / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    (programs / "bwrap").chmod(0o755)
    assert "bwrap-userns-restrict" in cluster.run("doctor", "-n", "oslo", ok=False, stream="stdout")
    if HAS_SANDBOX:
        (programs / "bwrap").write_text(f'#!/bin/sh\nexec {real} "$@"')
        envoy.says("The sandbox works now")
        assert fed.run(lambda site: os.getuid()) == {"oslo": 65534}
        assert "A sandbox can start" in cluster.run("doctor", "-n", "oslo")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"worker_user": "nobody"}, "replaced by the sandbox"),
        ({"sandbox": {"expose": ["gone"]}}, "does not exist"),
        ({"sandbox": {"expose": ["/"]}}, "would show other tasks"),
        ({"sandbox": "perhaps"}, "expected true, false, or keys"),
        ({"sandbox": {"memory": 1}}, 'Did you mean "memory_gb"'),
    ],
)
def test_a_wrong_setting_is_refused(cluster, change, said):
    assert said in cluster.envoy("oslo", site() | change, wait=False).refusal()
