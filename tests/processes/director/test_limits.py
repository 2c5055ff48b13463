"""Input past a limit is refused, by services whose memory is capped."""

import shutil
import struct

import numpy as np
import pytest
from exchanges import submission
from support import Cluster, site

import legation
from legation_shared.experiments.job import Attachment
from legation_shared.text import Grid
from legation_shared.wire import rpc
from legation_shared.wire.director_client import EXPERIMENT_SERVICE
from legation_shared.wire.framing import to_messages

pytestmark = pytest.mark.timeout(30, func_only=True)


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("capped"))
    options = {
        "prefix": ["prlimit", f"--data={1 << 30}"] if shutil.which("prlimit") else [],
        "OPENBLAS_NUM_THREADS": "1",
    }
    cluster.director(**options)
    cluster.envoy("oslo", site(access={"stream": ["*"], "run": ["admin"]}), **options)
    yield cluster
    assert all(service.poll() is None for service in cluster.services)
    cluster.close()


@pytest.mark.parametrize(
    ("buffers", "expected"),
    [
        ([struct.pack("<QQ", 1 << 40, 8)], "over the limit"),
        ([struct.pack("<QQ", 16 + 10**6, 10**6), b"[" * 10**6], "malformed"),
        (submission(files={"a.py": "#" * (5 << 20)}), "The source has"),
        (submission(files={"../a.py": ""}), "not the path of a module"),
        (submission(files={"a.py": "# note\rhidden()"}), "carriage return"),
        (submission(params=b"junk"), "malformed"),
        (submission(name="<b>"), "not a valid experiment name"),
        (submission(tensors=[("w", "float32", (1 << 40,), True)]), "the limits are"),
        (submission(tensors=[("w", "float32", (1 << 30,), True)]), "ended early"),
        (submission(functions={"sum": "f"}, datasets={"sum": "train"}), "this release knows train and validate"),
        (submission(attachments=[Attachment("base", "../x", 1, "0" * 64)]), "not a plain path"),
        (submission(attachments=[Attachment("base", "x", 1 << 41, "0" * 64)]), "Deliver only what the task needs"),
        (submission(unknown=b"\xf8\x07\x01"), "something that this release does not know"),
    ],
    ids=range(13),
)
def test_submissions(capped, buffers, expected):
    messages = to_messages(buffers)
    with pytest.raises(legation.InvalidArgument, match=expected):
        capped.federation()._connection.director.using(
            lambda c: rpc.start_call(c, EXPERIMENT_SERVICE, "Submit", messages), 0
        )
    assert not list(capped.folder.glob("hq/director/experiments/" + "0" * 32))


def test_metrics(capped):
    exp = capped.federation().submit(lambda site, w: (w, {str(n): 0 for n in range(300)}), {}, 1)
    with pytest.raises(legation.ExperimentFailed, match="at most 256"):
        exp.wait()


def test_unfinished_experiments(capped):
    def train(site, weights):
        return weights

    alice = capped.user("alice")
    waiting = [alice.submit(train, {}, 1) for _ in range(32)]
    with pytest.raises(legation.InvalidArgument, match="32 unfinished"):
        alice.submit(train, {}, 1)
    waiting[0].cancel()
    assert alice.submit(train, {}, 1).round == 0


def test_open_streams(capped):
    dataset = capped.user("bob").dataset()
    streams = [dataset.batches(1, epochs=10**6) for _ in range(257)]
    assert [next(stream)[1] for stream in streams[:256]] == [0] * 256
    with pytest.raises(legation.InvalidArgument, match="256 open streams"):
        next(streams[256])
    assert capped.federation().dataset()[3][1] == 3


def test_nesting():
    sample = np.zeros(1)
    for _ in range(500):
        sample = (sample,)
    with pytest.raises(legation.SampleError, match="nested more than 32"):
        legation.Dataset([sample])[0]


def test_text_stays_text():
    table = Grid(["name"], [["<script>\x1b[2J\u202e"]])
    assert table.text() == "name\n<script>\\x1b[2J\\u202e"
    assert "<td>&lt;script&gt;" in table.html()
