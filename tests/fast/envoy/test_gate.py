"""The gate believes nothing that a worker says."""

import asyncio
from types import SimpleNamespace

import pytest
from exchanges import job_with

from legation_envoy.policy.failures import Refusal
from legation_envoy.policy.gate import Gate, Result, Withdrawn
from legation_envoy.policy.grant import Permit
from legation_envoy.policy.subjects import Subject
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.audit import Audit
from legation_shared.experiments.proposals import Proposal
from legation_shared.wire.flow import Inflow
from legation_shared.wire.framing import Incoming, unframed

JOB = job_with(tensors=[("w", "float32", (2,), True)], files={"a.py": "def f():\n    fail()\n"})


def through_gate(folder, sent, action, may_run=True):
    async def write(message):
        assert [entry["event"] for entry in Audit(folder).entries()] == ["sent" if b"12345678" in message else "failed"]
        sent.append(message)

    permit = Permit("test", is_bounded=True) if may_run else None
    grant = SimpleNamespace(subject=Subject.of(Proposal.of(JOB)), permit=lambda: permit, may_read_errors=lambda: False)
    gate = Gate("0" * 32, SimpleNamespace(write=write), folder)
    gate.learn(grant, JOB)
    asyncio.run(action(gate))
    return unframed(pb.Reply, Incoming(iter(sent)).frame())


def answering(operation="train", **changes):
    async def content():
        yield b"12345678"

    answer = pb.Answer(**{"sizes": [8], "examples": 1} | changes)
    return lambda gate: gate.pass_answer(
        JOB, pb.Task(operation=operation, sizes=[5, 8]), Result(answer, Inflow(content()), output="printed"), None
    )


def test_an_answer_is_on_record_before_it_leaves(tmp_path):
    reply = through_gate(tmp_path, sent := [], answering())
    assert sent[0].endswith(b"12345678") and not reply.output


@pytest.mark.parametrize(
    "action",
    [
        answering(sizes=[9]),
        answering(sizes=[8, 1]),
        answering("validate"),
        answering("rank"),
        answering("run", sizes=[1 << 40]),
        answering("run", metrics=[pb.Metric(name="m")]),
        answering(metrics=[pb.Metric(name="m", statistics=[1, 2])]),
        answering(metrics=[pb.Metric(name="m", kind="AUC", statistics=[0.3, 0.1, 0.9])]),
        answering(metrics=[pb.Metric(name="m" * 200)]),
        answering(metrics=[pb.Metric(name="m", kind="Confusion", statistics=[1] * 10_000)]),
    ],
    ids=range(10),
)
def test_nothing_leaves_of_an_answer_that_holds_more_than_was_asked_for(tmp_path, action):
    with pytest.raises(Refusal):
        through_gate(tmp_path, sent := [], action)
    assert not sent


def test_nothing_leaves_without_a_grant(tmp_path):
    with pytest.raises(Withdrawn):
        through_gate(tmp_path, sent := [], answering(), may_run=False)
    assert not sent


def test_frames_come_from_the_approved_source(tmp_path):
    raised = pb.WorkerReply.Raised(type="a secret", message="secret")
    for path, line, function in (("a.py", 2, "secret"), ("secret.py", 1, "f"), ("a.py", 99, "f")):
        raised.frames.add(path=path, line=line, function=function)
    reply = through_gate(tmp_path, [], lambda gate: gate.pass_failure(JOB, pb.WorkerReply(raised=raised), "secret"))
    assert "secret" not in str(reply) and "fail()" in reply.failure.text and "99" not in reply.failure.text[:70]
