"""Stands in for the other party of an exchange."""

from legation_director.experiments.exchange import Answer, Ask, Quorum
from legation_director.experiments.programs.pooling import pool
from legation_protos.v1.experiments_pb2 import Submission
from legation_shared.encoding import encode
from legation_shared.experiments.job import Job
from legation_shared.experiments.metrics import to_message
from legation_shared.experiments.plan import Plan
from legation_shared.wire.framing import framed


def job_with(**changes):
    fields = {"user": "x", "name": "x", "files": {}, "params": b"".join(encode({})), "seed": 0, "tensors": []}
    fields |= {"functions": {"train": "f"}, "datasets": {"train": "train"}, "deterministic": False, "torch": False}
    return Job(**fields | changes)


def submission(unknown=b"", **changes):
    """The bytes of a Submit call for the site "oslo", up to the weights. `unknown` is put in as a further field."""
    job = job_with(**changes)
    message = Submission(id="0" * 32, plan=Plan(["oslo"], 0).to_message(), job=job.to_message())
    message.job.MergeFromString(unknown)
    return [framed(message), job.params]


def scored(number, phase, by_site):
    """The rows that the director makes of plain metrics by site."""
    answers = {}
    for name, values in by_site.items():
        metrics = [to_message(key, value) for key, value in values.items() if key != "num_examples"]
        answers[name] = Answer([], values["num_examples"], metrics)
    return play(pool(Ask(phase, number, list(by_site), Quorum()), answers), None).rows


def play(steps, respond):
    """Takes a program's generator to its end, with `respond(ask)` in place of the sites."""
    try:
        ask = next(steps)
        while True:
            ask = steps.send(respond(ask))
    except StopIteration as end:
        return end.value
