"""The secrets that a task's random draws follow from.

Anything that the user chose gives other draws, so that noise cannot be cancelled between two runs. So does other data,
or two runs would show what a new record adds.
"""

import ast
import hashlib
import hmac
from contextlib import suppress
from dataclasses import replace

from legation_protos.v1.exchange_pb2 import Task
from legation_shared.experiments.job import Job, digest_of


class Draws:
    def __init__(self, key: bytes, site: str, job: Job, fingerprints: str) -> None:
        """`key` is the site's, or empty if it has no secret to keep."""
        seen = replace(job, name="", purpose="", roster={})  # all that the task can depend on
        choices = seen.chosen() | {"params": hashlib.sha256(job.params).digest()}
        self._secret = hmac.digest(key, f"draws {digest_of((choices, fingerprints, site))}".encode(), "sha256")
        # Otherwise the total is left out, so that three rounds and then four equal seven.
        self._counts_total = bool(key) and any(map(_reads_total, job.files.values()))

    def secret(self, task: Task, state: bytes, params_digest: bytes) -> bytes:
        """`params_digest` is that of a call's params."""
        total = task.rounds if self._counts_total else None
        chosen = hashlib.sha256(f"{task.round} {total} {task.operation} {task.cohort}".encode())
        if task.operation == "call":  # its params and its state are the user's free choice
            chosen.update(hashlib.sha256(state).digest() + params_digest)
        return hmac.digest(self._secret, chosen.digest(), "sha256")


def _reads_total(source: str) -> bool:
    """Whether it has `x.rounds`, where x may be a site: an argument of some function, or more than a name."""
    with suppress(SyntaxError, ValueError, RecursionError):  # the worker reports those
        nodes = list(ast.walk(ast.parse(source)))
        arguments = {node.arg for node in nodes if isinstance(node, ast.arg)}
        owners = [node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "rounds"]
        return any(not isinstance(owner, ast.Name) or owner.id in arguments for owner in owners)
    return False
